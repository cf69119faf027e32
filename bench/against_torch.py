"""A list of workloads against eager torch, the memory floor and, if asked, other engines."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench import peers, workloads
from bench.timing import Call, compare
from bench.workloads import LAYOUTS, PASSES, Workload, bind, outputs

Row = dict[str, Any]


def _check(workload: Workload, x: Tensor, grad: Tensor) -> None:
    # torch's 16-bit sums are not accurate enough to compare with, and in some releases its CUDA
    # gradient of a padded average is wrong for channels-last.
    tolerance = max(2 * torch.finfo(x.dtype).eps, 1e-4)
    for g in (None, grad):
        ours = bind(workload.pool(), x, g)()
        plain = [t if t is None else t.float().contiguous() for t in (x, g)]
        expected = bind(workload.pool(F), *plain)()
        torch.testing.assert_close(ours, expected, rtol=tolerance, atol=1e-4, check_dtype=False)


def _rivals(
    workload: Workload, x: Tensor, grad: Tensor | None, with_peers: bool
) -> dict[str, Call]:
    stock = workload.pool(F)
    if x.is_cpu and x.element_size() == 2 and workload.op == "avg_pool3d":
        return {}  # torch has no such kernel.
    calls = {"eager": bind(stock, x, grad)}
    if "avg" in workload.op and workload.kwargs.get("output_size") == 1:
        calls["mean"] = bind(lambda t: t.mean(list(range(2, t.dim())), keepdim=True), x, grad)
    if with_peers:
        calls["compile"] = bind(peers.compiled(stock), x, grad)
        if grad is None and x.is_cpu and x.is_contiguous() and x.dtype == torch.float32:
            calls |= peers.inference_engines(stock, x)
    return calls


def run(workload: Workload, options: Namespace) -> Iterator[Row]:
    for layout in LAYOUTS:
        x = workload.input(layout, getattr(torch, options.dtype), options.device)
        ours = workload.pool()
        results = list(outputs(ours(x)))
        grad = torch.randn_like(results[0])
        _check(workload, x, grad)
        for name, g in zip(PASSES, (None, grad), strict=True):
            read, written = ([x], results) if g is None else ([x, g], [*results, x])
            calls = {"ours": bind(ours, x, g), **_rivals(workload, x, g, options.peers)}
            calls["floor"] = (
                workloads.floor(read, written) if x.is_cpu else workloads.copy(read + written)
            )
            row = {"name": workload.name, "layout": layout, "pass": name}
            row["seconds"] = compare(calls, options.rounds)
            if g is not None and "eager" in calls:
                pools = {"ours": ours, "eager": workload.pool(F)}
                row["saved_bytes"] = {k: workloads.saved_bytes(p, x) for k, p in pools.items()}
            yield row
