"""Calls with next to no arithmetic, which show the fixed cost."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from bench import worker
from bench.problem import Problem
from bench.results import PASSES
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget

IMAGE, WINDOW = (1, 2, 8, 8), {"kernel_size": 3, "stride": 2}
CALLS = [
    ("max_pool1d", (1, 2, 8), WINDOW),
    ("max_pool2d", IMAGE, WINDOW),
    ("MaxPool2d", IMAGE, WINDOW),
    ("avg_pool2d", IMAGE, WINDOW),
    ("avg_pool3d", (1, 2, 4, 4, 4), {"kernel_size": 2}),
    ("adaptive_max_pool2d", IMAGE, {"output_size": 3}),
    ("adaptive_avg_pool2d", IMAGE, {"output_size": 1}),
]


def _sides(untouched: worker.Worker, switched: worker.Worker, problem: Problem) -> Sides:
    timers = {"torch": untouched(problem, "torch"), "ours": untouched(problem, "ours")}
    return Sides(timers | {side: switched(problem, side) for side in ("enable", "disabled")})


def _cases(options: Options) -> Iterator[Case]:
    # The first `enable` puts our kernels in front of torch's for the life of a process.
    with worker.start() as untouched, worker.start() as switched:
        for passes, call in product(PASSES, CALLS):
            problem = Problem(*call, passes=passes, device=options.device)
            yield Case(
                problem.labels(problem.op, "tiny"), partial(_sides, untouched, switched, problem)
            )


SUITE = Suite("the fixed cost of a call, and of the switch", _cases, Budget(rounds=9, seconds=0.8))
