"""Seeded calls with extreme aspect ratios and long windows, on one thread.

Each is timed beside its transpose and, if it records taps, beside the same call without them.
Those do about the same work, so a call that takes many times as long has a bad plan.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from bench.problem import Problem
from bench.results import BOTH_PASSES, LAYOUTS, PASSES, Result
from bench.runner import Case, Options, Sides, Suite
from bench.suites.sweep import between
from bench.timing import Budget, timer

COUNT = 1000
ELEMENTS = 1 << 15, 1 << 19
TYPES = ("float32",) * 3 + ("bfloat16", "float64")
STEP, CLIFF = 5, 10


def _window(rng: random.Random, length: int) -> tuple[int, int, int, int]:
    """A kernel, a stride, a padding and a dilation."""
    dilation = rng.choice((1,) * 6 + (2, between(rng, 1, length)))
    most = (length - 1) // dilation + 1
    kernel = rng.choice((min(3, most), between(rng, 1, most), rng.randint(1, most), most))
    stride = rng.choice((1, 1, 1, 2, 3, between(rng, 1, kernel), kernel))
    return kernel, stride, rng.choice((0, (kernel - 1) * dilation // 2)), dilation


def _draw(rng: random.Random, device: str) -> Problem:
    batch, channels = rng.choice((1, 1, 2)), rng.choice((1, 1, 2, 3, 8, 32))
    volume = between(rng, *ELEMENTS) // (batch * channels)
    lengths = [between(rng, 1, 40) for _ in range(rng.choice((1, 1, 2)))]
    lengths.insert(0, max(volume // math.prod(lengths), 2))
    if rng.random() < 0.3:  # In a volume, the long axis can also be the middle one.
        rng.shuffle(lengths)
    kind = rng.choice(("max", "max", "avg"))
    kwargs: dict[str, Any]
    if rng.random() < 0.2:
        kind = f"adaptive_{kind}"
        kwargs = {"output_size": tuple(rng.choice((n, between(rng, 1, n))) for n in lengths)}
    else:
        options = zip(*(_window(rng, n) for n in lengths), strict=True)
        kwargs = dict(zip(("kernel_size", "stride", "padding", "dilation"), options, strict=True))
        if kind == "avg":
            kwargs["count_include_pad"] = rng.random() < 0.5
    op, shape = f"{kind}_pool{len(lengths)}d", (batch, channels, *lengths)
    layout = LAYOUTS[channels > 1 and rng.random() < 0.5]
    return Problem(op, shape, kwargs, rng.choice(TYPES), layout, PASSES[rng.random() < 0.6], device)


def _transposed(problem: Problem) -> Problem:
    kwargs = {name: v[::-1] if isinstance(v, tuple) else v for name, v in problem.kwargs.items()}
    return replace(problem, shape=(*problem.shape[:2], *problem.shape[:1:-1]), kwargs=kwargs)


def _beside_transpose(problem: Problem) -> Sides:
    pair = {"call": problem, "twin": _transposed(problem)}
    return Sides({side: each.timers("ours")["ours"] for side, each in pair.items()})


def _beside_no_taps(problem: Problem) -> Sides:
    """The forward pass alone shows what taps cost, which a backward pass would hide."""
    pool, (x,) = problem.pool("ours"), problem.inputs()
    pair = {"call": x.detach().requires_grad_(), "twin": x}
    return Sides({side: timer(partial(pool, each)) for side, each in pair.items()})


def _cases(options: Options) -> Iterator[Case]:
    torch.set_num_threads(1)
    rng = random.Random(options.seed)
    for _ in range(COUNT):
        problem = _draw(rng, options.device)
        yield Case(problem.labels(str(problem), "transpose"), partial(_beside_transpose, problem))
        if problem.passes == BOTH_PASSES and "max" in problem.op:
            for each in (problem, _transposed(problem)):
                yield Case(each.labels(str(each), "taps"), partial(_beside_no_taps, each))


def height(result: Result) -> float:
    """How many times as long the slower of the two takes."""
    return max(result.seconds.values()) / min(result.seconds.values())


SUITE = Suite(
    "extreme shapes against their transposes, and against the same without taps",
    _cases,
    Budget(rounds=5, seconds=0.004, turn_seconds=0.0003),
    options=("device", "seed"),
    stands_out=lambda result: height(result) > STEP,
)
