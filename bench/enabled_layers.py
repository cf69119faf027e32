"""torch's own functions on single layers, with the switch off and on. Unpooling is among them."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import torchpool
import torchpool.functional as P
from bench import workloads
from bench.against_torch import Row
from bench.timing import Call, compare
from bench.workloads import LAYOUTS, PASSES, Pool, Workload, bind, outputs

UNPOOLED = [
    Workload("unpool_2x2", "", [8, 64, 112, 112]),
    Workload("unpool_3d", "", [2, 32] + [48] * 3),
]


def _switched(devices: str | list[str], call: Call) -> Call:
    """Both sides throw the switch, so that both pay for it."""

    def run() -> object:
        with torchpool.enable(devices=devices):
            return call()

    return run


def _unpooling(x: Tensor) -> tuple[Tensor, Pool, Pool]:
    rank = x.dim() - 2
    pooled, indices = getattr(P, f"max_pool{rank}d")(x, 2, return_indices=True)
    stock, ours = (getattr(library, f"max_unpool{rank}d") for library in (F, P))
    return pooled, *(partial(f, indices=indices, kernel_size=2) for f in (stock, ours))


def run(options: Namespace) -> Iterator[Row]:
    dtype = getattr(torch, options.dtype)
    for workload in [*UNPOOLED, *workloads.load("workloads")]:
        if not options.filter.search(workload.name):
            continue
        if options.device == "cpu" and dtype.itemsize == 2 and workload.op == "avg_pool3d":
            continue  # torch has no such kernel.
        for layout in LAYOUTS:
            x = workload.input(layout, dtype, options.device)
            if workload in UNPOOLED:
                x, stock, ours = _unpooling(x)
            else:
                stock, ours = workload.pool(F), workload.pool()
            grad = torch.randn_like(outputs(stock(x))[0])
            for name, g in zip(PASSES, (None, grad), strict=True):
                calls = {
                    "ours": _switched(options.device, bind(stock, x, g)),
                    "eager": _switched([], bind(stock, x, g)),
                    "our function": _switched([], bind(ours, x, g)),
                }
                seconds = compare(calls, options.rounds)
                yield {"name": workload.name, "layout": layout, "pass": name, "seconds": seconds}
