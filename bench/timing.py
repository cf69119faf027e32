"""The timing loop. Every figure of every suite comes from `compare`."""

import math
import time
import timeit
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from operator import truediv
from statistics import median
from typing import NamedTuple

import torch

Call = Callable[[], object]
State = Callable[[], AbstractContextManager[object]]
# Makes a call so many times in a row, and returns the seconds that each took.
Timer = Callable[[int], float]


class Budget(NamedTuple):
    """Rounds go on until both `rounds` and `seconds` are reached."""

    rounds: int
    seconds: float
    turn_seconds: float = 0.005

    def scaled(self, effort: float) -> "Budget":
        rounds = max(1, round(self.rounds * effort))
        return self._replace(rounds=rounds, seconds=self.seconds * effort)


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timer(call: Call, state: State = nullcontext) -> Timer:
    """Times `call` within `state`, such as `torchpool.enable`, whose own cost does not count."""
    stopwatch = timeit.Timer(call, timer=_now)

    def take_turn(count: int) -> float:
        with state():
            if count > 1:  # A short call would pay for waking threads that the last side let sleep.
                call()
            return stopwatch.timeit(count) / count

    return take_turn


def compare(timers: Mapping[str, Timer], budget: Budget) -> dict[str, float]:
    """Returns the seconds of each side's call.

    Every side has one turn in each round, and each round starts with another side. The machine's
    speed drifts, so a turn counts only as a ratio to the first side's turn in the same round.
    """
    sides = list(timers)
    turns = {side: [timers[side](1)] for side in sides}  # To warm up. These do not count.
    end, rounds = time.perf_counter() + budget.seconds, 0
    while rounds < budget.rounds or time.perf_counter() < end:
        for place in range(len(sides)):
            side = sides[(rounds + place) % len(sides)]
            count = math.ceil(budget.turn_seconds / turns[side][-1])
            turns[side].append(timers[side](count))
        rounds += 1
    first = turns[sides[0]][1:]
    return {side: median(first) * median(map(truediv, turns[side][1:], first)) for side in sides}
