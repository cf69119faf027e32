"""Morphology, min pooling, unpooling and dilation, against what users would write without us."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import torchpool.functional as P
from bench.against_torch import Row
from bench.timing import Call, compare
from bench.workloads import LAYOUTS, PASSES, Workload, bind, floor

Case = tuple[str, str, str, dict[str, Call]]


def _masks() -> Iterator[Case]:
    from scipy import ndimage

    torch.manual_seed(0)
    mask = torch.rand(1, 1, 2048, 2048) < 0.01
    as_bytes = mask.to(torch.uint8)
    for k in (3, 15):
        for x in (as_bytes, mask):
            yield (
                f"max {k}x{k} {str(x.dtype).removeprefix('torch.')}",
                LAYOUTS[0],
                PASSES[0],
                {
                    "ours": partial(P.max_pool2d, x, k, 1, k // 2),
                    "eager": partial(F.max_pool2d, as_bytes, k, 1, k // 2),
                    "scipy": partial(ndimage.maximum_filter, x.numpy(), (1, 1, k, k)),
                },
            )


def _unpool(library, indices: Tensor, x: Tensor) -> Tensor:
    return library.max_unpool2d(x, indices, 2)


def _dilate_with_torch(stride: int, x: Tensor) -> Tensor:
    lengths = [(n - 1) * stride + 1 for n in x.shape[2:]]
    memory_format = torch.contiguous_format if x.is_contiguous() else torch.channels_last
    y = torch.empty(*x.shape[:2], *lengths, memory_format=memory_format).zero_()
    y[..., ::stride, ::stride] = x
    return y


def _floats(layout: str) -> Iterator[Case]:
    x = Workload("", "", [8, 64, 112, 112]).input(layout, torch.float32, "cpu")
    pooled, indices = P.max_pool2d(x, 2, return_indices=True)
    functions = {
        "min 3x3": (
            x,
            {
                "ours": lambda t: P.min_pool2d(t, 3, 2, 1),
                "eager": lambda t: -F.max_pool2d(-t, 3, 2, 1),
                "our max": lambda t: P.max_pool2d(t, 3, 2, 1),
            },
        ),
        "unpool 2x2": (
            pooled,
            {"ours": partial(_unpool, P, indices), "eager": partial(_unpool, F, indices)},
        ),
    }
    for stride in (2, 3):
        ours = partial(P.dilate, strides=(1, 1, stride, stride))
        functions[f"dilate {stride}"] = (
            pooled,
            {"ours": ours, "eager": partial(_dilate_with_torch, stride)},
        )
    for name, (t, candidates) in functions.items():
        y = candidates["ours"](t)
        grad = torch.randn_like(y)
        for pass_name, g in zip(PASSES, (None, grad), strict=True):
            calls = {key: bind(function, t, g) for key, function in candidates.items()}
            if g is not None:
                # A gradient may come as a view, which would leave its cost to whoever reads it.
                calls = {key: lambda call=call: _dense(call()[0]) for key, call in calls.items()}
            calls["floor"] = floor([t], [y]) if g is None else floor([t, g], [y, t])
            yield name, layout, pass_name, calls


def _dense(x: Tensor) -> Tensor:
    return x if x.untyped_storage().nbytes() == x.nbytes else x.clone()


def run(options: Namespace) -> Iterator[Row]:
    for cases in (_masks(), *map(_floats, LAYOUTS)):
        for name, layout, pass_name, calls in cases:
            if options.filter.search(name):
                torch.testing.assert_close(calls["ours"](), calls["eager"](), check_dtype=False)
                seconds = compare(calls, options.rounds)
                yield {"name": name, "layout": layout, "pass": pass_name, "seconds": seconds}
