"""Times several functions side by side."""

import statistics
import time
from collections.abc import Callable, Mapping

import torch
from torch.utils.benchmark import Timer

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
