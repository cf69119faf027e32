"""What the switch adds to a tiny call of torch's pooling, when it is on and when off again."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from statistics import median
from timeit import timeit

import torch
import torch.nn.functional as F
from torch import Tensor

import torchpool
from bench.against_torch import Row
from bench.timing import Call
from bench.workloads import LAYOUTS, Pool, Workload, bind, outputs
from torchpool._timing import now

WORKLOADS = [
    Workload(f"{op} {shape}", op, shape, options)
    for op, shape, options in (
        ("max_pool1d", [1, 2, 8], {"kernel_size": 3, "stride": 2}),
        ("max_pool2d", [1, 2, 8, 8], {"kernel_size": 3, "stride": 2}),
        ("max_pool2d_with_indices", [1, 2, 8, 8], {"kernel_size": 3, "stride": 2}),
        ("avg_pool2d", [1, 2, 8, 8], {"kernel_size": 3, "stride": 2}),
        ("avg_pool3d", [1, 2, 4, 4, 4], {"kernel_size": 2}),
        ("adaptive_max_pool2d", [1, 2, 8, 8], {"output_size": 3}),
        ("adaptive_avg_pool2d", [1, 2, 8, 8], {"output_size": 1}),
    )
]
PASSES = ("forward", "forward with grad", "forward+backward")


def _call(pool: Pool, x: Tensor, pass_name: str) -> Call:
    grad = outputs(pool(x))[0] if pass_name == "forward+backward" else None
    return bind(pool, x.detach().requires_grad_(pass_name != "forward"), grad)


def _seconds(call: Call, times: int = 100) -> float:
    return timeit(call, timer=now, number=times) / times


def run(options: Namespace) -> Iterator[Row]:
    dtype, device = getattr(torch, options.dtype), options.device
    calls = {
        (w.name, name): _call(w.pool(F), w.input(LAYOUTS[0], dtype, "cpu").to(device), name)
        for w in WORKLOADS
        if options.filter.search(w.name)
        for name in PASSES
    }
    # The states cannot take turns, since torch is untouched only until the first `enable`. So the
    # machine's drift is divided out, by a call that does no pooling.
    control = _call(torch.sin, torch.ones(2, device=device), "forward+backward")

    def in_controls(call: Call) -> float:
        return median(_seconds(call) / _seconds(control) for _ in range(10 * options.rounds))

    unit = median(_seconds(control) for _ in range(10 * options.rounds))
    found = {}
    switches = {"eager": nullcontext, "enabled": torchpool.enable, "disabled": nullcontext}
    for state, switch in switches.items():
        with switch():
            found[state] = {key: float(f"{unit * in_controls(c):.4g}") for key, c in calls.items()}
    for name, pass_name in calls:
        seconds = {state: times[name, pass_name] for state, times in found.items()}
        yield {"name": name, "layout": LAYOUTS[0], "pass": pass_name, "seconds": seconds}
