"""Seeded random calls against eager torch on one thread, to find those that no kernel suits."""

import math
import random
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import torchpool.functional
from bench.against_torch import Row
from bench.timing import Call, compare_quickly
from bench.workloads import LAYOUTS, PASSES, bind, outputs

COUNT = 1465
CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 2048)
TYPES = ("float32",) * 4 + ("float64", "float16", "bfloat16") * 2
TYPES += ("uint8", "int8", "int16", "int32", "int64", "int64")
ELEMENTS = 1 << 15, 1 << 21
LONGEST = {1: 20_000, 2: 300, 3: 48}


@dataclass
class Problem:
    op: str
    shape: tuple[int, ...]
    kwargs: dict[str, Any]
    dtype: str = "float32"
    is_channels_last: bool = False
    has_backward: bool = False

    def __str__(self) -> str:
        options = " ".join(f"{name}={value}" for name, value in self.kwargs.items())
        return f"{self.op} {self.dtype} {'x'.join(map(str, self.shape))} {options}"

    def input(self) -> Tensor:
        x = (torch.randn(self.shape).relu_() * 30).to(getattr(torch, self.dtype))
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if self.is_channels_last else x

    def calls(self, x: Tensor) -> dict[str, Call]:
        ours, stock = getattr(torchpool.functional, self.op), getattr(F, self.op)
        grad = None
        if self.has_backward:
            grad = torch.randn_like(outputs(ours(x, **self.kwargs))[0])
        return {
            "ours": bind(lambda x: ours(x, **self.kwargs), x, grad),
            "eager": bind(lambda x: stock(x, **self.kwargs), x, grad),
        }

    def row(self, seconds: dict[str, float]) -> Row:
        layout, pass_name = LAYOUTS[self.is_channels_last], PASSES[self.has_backward]
        return {"name": str(self), "layout": layout, "pass": pass_name, "seconds": seconds}


def _between(rng: random.Random, low: int, high: int) -> int:
    """Each doubling is as likely as the next."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _sliding(rng: random.Random, kind: str, lengths: list[int]) -> dict[str, Any]:
    axes = []
    for length in lengths:
        kernel = rng.choice((1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 8, _between(rng, 2, 100), length))
        stride = rng.choice((1, 1, 2, 2, 3, kernel, kernel))
        axes.append((kernel, stride, rng.choice((0, kernel // 2)), rng.choice((1,) * 7 + (2, 3))))
    if rng.random() < 0.7:
        axes = axes[-1:] * len(axes)
    kernel, stride, padding, dilation = zip(*axes, strict=True)
    kwargs = {"kernel_size": kernel, "stride": stride, "padding": padding}
    if rng.random() < 0.2:
        kwargs["ceil_mode"] = True
    if kind == "max" and max(dilation) > 1:
        kwargs["dilation"] = dilation
    if kind == "avg" and rng.random() < 0.3:
        kwargs["count_include_pad"] = False
    return kwargs


def _draw(rng: random.Random) -> Problem | None:
    rank, kind, channels = (
        rng.choice((1, 2, 2, 3)),
        rng.choice(("max", "avg")),
        rng.choice(CHANNELS),
    )
    lengths = [_between(rng, 2, LONGEST[rank]) for _ in range(rank)]
    if rng.random() < 0.5:
        lengths = lengths[-1:] * rank
    batch = round(_between(rng, *ELEMENTS) / (channels * math.prod(lengths)))
    if not 1 <= batch <= 256:
        return None
    if rng.random() < 0.3:
        sizes = [rng.choice((1, 1, 2, 3, 6, 7, _between(rng, 1, n), n // 2)) for n in lengths]
        op = f"adaptive_{kind}_pool{rank}d"
        kwargs = {"output_size": tuple(sizes[-1:] * rank if rng.random() < 0.5 else sizes)}
    else:
        op, kwargs = f"{kind}_pool{rank}d", _sliding(rng, kind, lengths)
    if kind == "max" and rng.random() < 0.3:
        kwargs["return_indices"] = True
    dtype = rng.choice(TYPES)
    has_backward = "float" in dtype and rng.random() < 0.5
    return Problem(op, (batch, channels, *lengths), kwargs, dtype, rng.random() < 0.5, has_backward)


def _suits_torch(problem: Problem) -> bool:
    """Whether torch takes the call, and is done in a fraction of a second."""
    stock = getattr(F, problem.op)
    x = torch.zeros(1, 1, *problem.shape[2:], dtype=getattr(torch, problem.dtype))
    try:
        result = outputs(stock(x.to("meta"), **problem.kwargs))[0]
        taps = math.prod(problem.kwargs.get("kernel_size", ()))
        if not 0 < result.numel() * math.prod(problem.shape[:2]) * taps <= 32 * ELEMENTS[1]:
            return False
        # Its backward pass writes out of bounds where a window has no real element.
        if "dilation" in problem.kwargs and stock(x.float(), **problem.kwargs)[0].isinf().any():
            return False
        stock(problem.input(), **problem.kwargs)
    except (RuntimeError, ValueError):
        return False
    return True


def problems(seed: int) -> Iterator[Problem]:
    rng = random.Random(seed)
    for _ in range(COUNT):
        while (problem := _draw(rng)) is None or not _suits_torch(problem):
            pass
        yield problem


def run(options: Namespace) -> Iterator[Row]:
    torch.set_num_threads(1)
    for problem in problems(options.seed):
        if options.filter.search(str(problem)):
            yield problem.row(compare_quickly(problem.calls(problem.input()), options.rounds))


def summary(rows: list[Row]) -> str:
    """The calls that take more than 1.25 times torch's time, worst last, and then the counts."""
    ratios = [row["seconds"]["ours"] / row["seconds"]["eager"] for row in rows]
    slow = sorted(
        (ratio, f"{row['name']}, {row['layout']}, {row['pass']}")
        for ratio, row in zip(ratios, rows, strict=True)
        if ratio > 1.25
    )
    return "".join(f"{ratio:5.2f}  {call}\n" for ratio, call in slow) + (
        f"Of {len(rows)} calls, {len(slow)} take more than 1.25 times torch's time, and "
        f"{sum(ratio > 2 for ratio in ratios)} more than twice. The worst takes {max(ratios):.2f} "
        f"times, and the geometric mean is {geometric_mean(ratios):.2f}."
    )
