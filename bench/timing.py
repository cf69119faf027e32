"""Times several functions side by side."""

import statistics
import time
from collections.abc import Callable, Mapping
from operator import truediv

import torch
from torch.utils.benchmark import Timer

from torchpool._timing import now

Call = Callable[[], object]

BLOCK_SECONDS = 0.01


def _timer(call: Call, threads: int) -> Timer:
    return Timer("call()", globals={"call": call}, num_threads=threads)


def compare(
    calls: Mapping[str, Call], rounds: int, threads: Mapping[str, int] | None = None
) -> dict[str, float]:
    """Returns each call's median seconds. They take turns, so that drift reaches all alike."""
    timers = {
        name: _timer(call, (threads or {}).get(name, torch.get_num_threads()))
        for name, call in calls.items()
    }
    numbers = dict.fromkeys(timers, 1)
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            time.sleep(0.005)  # Lets the last one's threads stop spinning.
            seconds[name].append(timer.timeit(numbers[name]).mean)
            numbers[name] = max(1, round(BLOCK_SECONDS / min(seconds[name])))
    return {name: float(f"{statistics.median(times):.4g}") for name, times in seconds.items()}


def compare_quickly(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """As `compare`, for very many problems: each call's best time, from single runs in turn."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    while len(runs := next(iter(seconds.values()))) < rounds or sum(runs) < BLOCK_SECONDS / 5:
        for name, call in calls.items():
            start = now()
            call()
            seconds[name].append(now() - start)
    return {name: float(f"{min(times):.4g}") for name, times in seconds.items()}


def compare_programs(calls: Mapping[str, Call], rounds: int) -> dict[str, float]:
    """As `compare`, for long calls: one each in every round, and each round starts with another.

    The machine's speed drifts, so a call is measured against the first of `calls` in its round.
    """
    names = list(calls)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for first in range(rounds):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            start = now()
            calls[name]()
            seconds[name].append(now() - start)
    base = seconds[names[0]]
    ratios = {name: statistics.median(map(truediv, seconds[name], base)) for name in names}
    return {name: float(f"{statistics.median(base) * ratio:.4g}") for name, ratio in ratios.items()}
