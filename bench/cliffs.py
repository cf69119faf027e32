"""Seeded calls with extreme aspect ratios and long windows, on one thread.

Each is timed beside its transpose and, if it records taps, beside the same call without them.
Those do about the same work, so a call that takes many times as long has a bad plan.
"""

import math
import random
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

import torchpool.functional as P
from bench.against_torch import Row
from bench.sweep import Problem, _between
from bench.timing import Call, compare_quickly

COUNT = 5000
ELEMENTS = 1 << 15, 1 << 19
TYPES = ("float32",) * 3 + ("bfloat16", "float64")
CLIFF = 10


def _window(rng: random.Random, length: int) -> tuple[int, int, int, int]:
    """A kernel, a stride, a padding and a dilation."""
    dilation = rng.choice((1,) * 6 + (2, _between(rng, 1, length)))
    most = (length - 1) // dilation + 1
    kernel = rng.choice((min(3, most), _between(rng, 1, most), rng.randint(1, most), most))
    stride = rng.choice((1, 1, 1, 2, 3, _between(rng, 1, kernel), kernel))
    return kernel, stride, rng.choice((0, (kernel - 1) * dilation // 2)), dilation


def _draw(rng: random.Random) -> Problem:
    batch, channels = rng.choice((1, 1, 2)), rng.choice((1, 1, 2, 3, 8, 32))
    volume = _between(rng, *ELEMENTS) // (batch * channels)
    lengths = [_between(rng, 1, 40) for _ in range(rng.choice((1, 1, 2)))]
    lengths.insert(0, max(volume // math.prod(lengths), 2))
    if rng.random() < 0.3:  # In a volume, the long axis can also be the middle one.
        rng.shuffle(lengths)
    kind = rng.choice(("max", "max", "avg"))
    kwargs: dict[str, Any]
    if rng.random() < 0.2:
        kind = f"adaptive_{kind}"
        kwargs = {"output_size": tuple(rng.choice((n, _between(rng, 1, n))) for n in lengths)}
    else:
        options = zip(*(_window(rng, n) for n in lengths), strict=True)
        kwargs = dict(zip(("kernel_size", "stride", "padding", "dilation"), options, strict=True))
        if kind == "avg":
            kwargs["count_include_pad"] = rng.random() < 0.5
    op, shape = f"{kind}_pool{len(lengths)}d", (batch, channels, *lengths)
    is_last = channels > 1 and rng.random() < 0.5
    return Problem(op, shape, kwargs, rng.choice(TYPES), is_last, rng.random() < 0.6)


def _transposed(problem: Problem) -> Problem:
    kwargs = {name: v[::-1] if isinstance(v, tuple) else v for name, v in problem.kwargs.items()}
    return replace(problem, shape=(*problem.shape[:2], *problem.shape[:1:-1]), kwargs=kwargs)


def _calls(problem: Problem) -> dict[str, Call]:
    """The forward pass alone shows what taps cost, which a backward pass would hide."""
    x = problem.input()
    calls = {"ours": problem.calls(x)["ours"]}
    if problem.has_backward and "max" in problem.op:
        pool = partial(getattr(P, problem.op), **problem.kwargs)
        calls["with taps"] = partial(pool, x.detach().requires_grad_())
        calls["without taps"] = partial(pool, x)
    return calls


def run(options: Namespace) -> Iterator[Row]:
    torch.set_num_threads(1)
    rng = random.Random(options.seed)
    for _ in range(COUNT):
        problem = _draw(rng)
        pair = problem, _transposed(problem)
        if any(options.filter.search(str(each)) for each in pair):
            first, second = (compare_quickly(_calls(each), options.rounds) for each in pair)
            yield pair[0].row(first | {"transposed": second["ours"]})
            yield pair[1].row(second | {"transposed": first["ours"]})


def summary(rows: list[Row]) -> str:
    """The cliffs, worst last, and then the counts."""
    lines, counts = [], []
    for slow, quick in (("ours", "transposed"), ("with taps", "without taps")):
        ratios = sorted(
            (row["seconds"][slow] / row["seconds"][quick], i)
            for i, row in enumerate(rows)
            if quick in row["seconds"]
        )
        cliffs = [(ratio, rows[i]) for ratio, i in ratios if ratio > CLIFF]
        lines += [
            f"{ratio:6.1f} x {quick}, {row['seconds'][slow] * 1e3:.2f} ms  "
            f"{row['name']}, {row['layout']}, {row['pass']}"
            for ratio, row in cliffs
        ]
        if ratios:
            counts.append(
                f"Of {len(ratios)} calls, {len(cliffs)} take more than {CLIFF} times as long as "
                f"{quick}. The worst takes {ratios[-1][0]:.1f} times."
            )
    return "\n".join(lines + counts)
