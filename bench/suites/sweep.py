"""Seeded random calls against eager torch on one thread, to find those that no kernel suits."""

import math
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from bench.problem import Problem, outputs
from bench.results import LAYOUTS, PASSES
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget

COUNT = 1000
CHANNELS = (1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 2048)
TYPES = ("float32",) * 4 + ("float64", "float16", "bfloat16") * 2
TYPES += ("uint8", "int8", "int16", "int32", "int64", "int64")
ELEMENTS = 1 << 15, 1 << 21
LONGEST = {1: 20_000, 2: 300, 3: 48}


def between(rng: random.Random, low: int, high: int) -> int:
    """Each doubling is as likely as the next."""
    return round(math.exp(rng.uniform(math.log(low), math.log(high))))


def _sliding(rng: random.Random, kind: str, lengths: list[int]) -> dict[str, Any]:
    axes = []
    for length in lengths:
        kernel = rng.choice((1, 2, 2, 2, 3, 3, 3, 4, 5, 7, 8, between(rng, 2, 100), length))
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


def _draw(rng: random.Random, device: str) -> Problem | None:
    rank, kind, channels = (
        rng.choice((1, 2, 2, 3)),
        rng.choice(("max", "avg")),
        rng.choice(CHANNELS),
    )
    lengths = [between(rng, 2, LONGEST[rank]) for _ in range(rank)]
    if rng.random() < 0.5:
        lengths = lengths[-1:] * rank
    batch = round(between(rng, *ELEMENTS) / (channels * math.prod(lengths)))
    if not 1 <= batch <= 256:
        return None
    if rng.random() < 0.3:
        sizes = [rng.choice((1, 1, 2, 3, 6, 7, between(rng, 1, n), n // 2)) for n in lengths]
        op = f"adaptive_{kind}_pool{rank}d"
        kwargs = {"output_size": tuple(sizes[-1:] * rank if rng.random() < 0.5 else sizes)}
    else:
        op, kwargs = f"{kind}_pool{rank}d", _sliding(rng, kind, lengths)
    if kind == "max" and rng.random() < 0.3:
        kwargs["return_indices"] = True
    dtype = rng.choice(TYPES)
    passes = PASSES["float" in dtype and rng.random() < 0.5]
    layout = LAYOUTS[rng.random() < 0.5]
    return Problem(op, (batch, channels, *lengths), kwargs, dtype, layout, passes, device)


def _suits_torch(problem: Problem) -> bool:
    """Whether torch takes the call, and is done in a fraction of a second."""
    stock = problem.pool("torch")
    x = torch.zeros(1, 1, *problem.shape[2:], dtype=getattr(torch, problem.dtype))
    try:
        result = outputs(stock(x.to("meta")))[0]
        taps = math.prod(problem.kwargs.get("kernel_size", ()))
        if not 0 < result.numel() * math.prod(problem.shape[:2]) * taps <= 32 * ELEMENTS[1]:
            return False
        # Its backward pass writes out of bounds where a window has no real element.
        if "dilation" in problem.kwargs and stock(x.float())[0].isinf().any():
            return False
        stock(*problem.inputs())
    except (RuntimeError, ValueError):
        return False
    return True


def _sides(problem: Problem) -> Sides:
    return Sides(problem.timers("torch", "ours"))


def _cases(options: Options) -> Iterator[Case]:
    torch.set_num_threads(1)
    rng = random.Random(options.seed)
    for _ in range(COUNT):
        while (problem := _draw(rng, options.device)) is None or not _suits_torch(problem):
            pass
        yield Case(problem.labels(str(problem), "random"), partial(_sides, problem))


SUITE = Suite(
    "random calls against torch; those that lose are printed",
    _cases,
    Budget(rounds=5, seconds=0.01, turn_seconds=0.0005),
    options=("device", "seed"),
    stands_out=lambda result: result.speedup("ours") < 1,
)
