"""Times pooling calls, and prints tables of the results."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Pool = Callable[[Tensor], Tensor]

_FEWEST_RUNS = 3


class Seconds(NamedTuple):
    forward: float
    backward: float


def now(device: torch.device | None = None) -> float:
    """The time once the device, or by default the current GPU, has finished its work."""
    if torch.cuda.is_initialized() and (device is None or device.type == "cuda"):
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _time_once(pool: Pool, input: Tensor) -> Seconds:
    """There is a backward pass if `input` requires grad."""
    start = now(input.device)
    output = pool(input)
    forward = now(input.device) - start
    if not input.requires_grad:
        return Seconds(forward, 0.0)
    grad_output = torch.ones_like(output)
    start = now(input.device)
    torch.autograd.grad(output, input, grad_output)
    return Seconds(forward, now(input.device) - start)


def time_pool(pool: Pool, input: Tensor, duration: float) -> Seconds:
    """The median of the runs that fit in `duration` seconds, after one to warm up.

    Rivals must not take turns: a slow one lets threads fall asleep, which the fast one pays for.
    """
    _time_once(pool, input)
    runs: list[Seconds] = []
    end = time.perf_counter() + duration
    while len(runs) < _FEWEST_RUNS or time.perf_counter() < end:
        runs.append(_time_once(pool, input))
    return Seconds(*(sorted(times)[len(runs) // 2] for times in zip(*runs, strict=True)))


def table(rows: Sequence[Sequence[str]], text_columns: int) -> str:
    """Aligns the first `text_columns` to the left, and the numbers after them to the right.

    The first row is the heading. A cell beyond its length is a remark, and is not aligned.
    """
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = []
    for row in rows:
        cells = [
            cell.ljust(width) if column < text_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=False))
        ]
        lines.append("  ".join([*cells, *row[len(widths) :]]).rstrip())
    return "\n".join(lines)
