"""How the cost moves with the window, the threads and the input, and what a tiny call costs."""

from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace

import torch
import torch.nn.functional as F

from bench.against_torch import Row
from bench.timing import Call, compare
from bench.workloads import LAYOUTS, PASSES, Workload, bind, outputs


def _sliding(op: str, shape: list[int], kernel: int, stride: int = 1) -> Workload:
    kwargs = {"kernel_size": kernel, "stride": stride, "padding": kernel // 2}
    return Workload(f"{op} {'x'.join(map(str, shape))}", op, shape, kwargs)


def _call(workload: Workload, layout: str, pass_name: str, options: Namespace) -> Call:
    x = workload.input(layout, getattr(torch, options.dtype), options.device)
    pool = workload.pool()
    return bind(pool, x, None if pass_name == "forward" else torch.randn_like(outputs(pool(x))[0]))


def _rows(
    name: str,
    variants: dict[str, Workload],
    options: Namespace,
    threads: dict[str, int] | None = None,
) -> Iterator[Row]:
    has_channels = next(iter(variants.values())).shape[1] > 1
    for layout in LAYOUTS if has_channels else LAYOUTS[:1]:
        for pass_name in PASSES:
            if options.filter.search(name):
                calls = {k: _call(w, layout, pass_name, options) for k, w in variants.items()}
                seconds = compare(calls, options.rounds, threads)
                yield {"name": name, "layout": layout, "pass": pass_name, "seconds": seconds}


def windows(options: Namespace) -> Iterator[Row]:
    for kind in ("max", "avg"):
        for shape in ([8, 64, 4096], [2, 32, 256, 256]):
            op = f"{kind}_pool{len(shape) - 2}d"
            variants = {f"k={k}": _sliding(op, shape, k) for k in (7, 3, 15, 31, 63)}
            yield from _rows(variants["k=7"].name, variants, options)


def threads(options: Namespace) -> Iterator[Row]:
    counts = {f"{torch.get_num_threads()} threads": torch.get_num_threads(), "1 thread": 1}
    for workload in (
        _sliding("max_pool2d", [16, 256, 20, 20], 13),
        _sliding("max_pool2d", [1, 1, 1024, 1024], 9),
        _sliding("avg_pool1d", [1, 1, 1_000_000], 31),
    ):
        yield from _rows(workload.name, dict.fromkeys(counts, workload), options, counts)


def sizes(options: Namespace) -> Iterator[Row]:
    for small in (
        _sliding("max_pool2d", [1, 1, 2000, 2000], 3, 2),
        _sliding("max_pool2d", [1, 16, 500, 500], 9),
        _sliding("avg_pool1d", [1, 1, 4_000_000], 31),
    ):
        batch, channels, length, *rest = small.shape
        large = replace(small, shape=[batch, channels, 10 * length, *rest])
        yield from _rows(small.name, {"1x": small, "10x": large}, options)


def tiny_calls(options: Namespace) -> Iterator[Row]:
    for workload in (
        _sliding("max_pool2d", [1, 2, 8, 8], 3, 2),
        _sliding("avg_pool2d", [1, 2, 8, 8], 3, 2),
        Workload(
            "adaptive_avg_pool2d 1x2x8x8", "adaptive_avg_pool2d", [1, 2, 8, 8], {"output_size": 1}
        ),
    ):
        if not options.filter.search(workload.name):
            continue
        for pass_name in ("forward", "forward with grad"):
            x = workload.input(LAYOUTS[0], getattr(torch, options.dtype), "cpu").to(options.device)
            x.requires_grad_(pass_name != "forward")
            calls = {
                "ours": bind(workload.pool(), x, None),
                "eager": bind(workload.pool(F), x, None),
            }
            seconds = compare(calls, 5 * options.rounds)
            yield {
                "name": workload.name,
                "layout": LAYOUTS[0],
                "pass": pass_name,
                "seconds": seconds,
            }
