"""This checkout against another that is built, such as an earlier commit."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import torch

from bench import worker
from bench.problem import Problem
from bench.results import PASSES, Labels
from bench.runner import Case, Options, Sides, Suite
from bench.suites import layers, tiny
from bench.timing import Budget

# Where a process lies in memory moves its tiny calls by a few percent, so several pairs time them.
PAIRS_FOR_TINY_CALLS = 3

Entry = tuple[Labels, Problem, str]  # The last is the side that both builds take.


def _tiny(device: str) -> Iterator[Entry]:
    mask = torch.ones(1, 1, *tiny.IMAGE[2:], dtype=torch.bool, device=device)
    beyond_torch = [
        ("avg_pool2d", tiny.IMAGE, tiny.WINDOW | {"mask": mask}),
        ("avg_pool2d", tiny.IMAGE, tiny.WINDOW | {"padding": 1, "padding_mode": "reflect"}),
        ("median_pool2d", tiny.IMAGE, tiny.WINDOW),
        ("var_mean_pool2d", tiny.IMAGE, tiny.WINDOW),
        ("global_gem_pool2d", tiny.IMAGE, {}),
    ]
    for group, side, calls in (
        ("tiny", "ours", tiny.CALLS),
        ("tiny, beyond torch", "ours", beyond_torch),
        ("tiny, under enable", "enable", tiny.CALLS),
    ):
        for passes, call in product(PASSES, calls):
            problem = Problem(*call, passes=passes, device=device)
            name = " with ".join([problem.op, *problem.kwargs.keys() & {"mask", "padding_mode"}])
            yield problem.labels(name, group), problem, side


def _cases(options: Options) -> Iterator[Case]:
    listed = [(*layer, "ours") for layer in layers.problems(options.device, ["float32"])]
    for entries in [listed] + [list(_tiny(options.device))] * PAIRS_FOR_TINY_CALLS:
        with worker.start(options.against) as other, worker.start() as this:
            for labels, problem, side in entries:
                timers = {"other": other(problem, side), "this": this(problem, side)}
                yield Case(labels, partial(Sides, timers))


SUITE = Suite(
    "the layers in float32 and the tiny calls, against another build",
    _cases,
    Budget(rounds=9, seconds=0.3),
    options=("device", "against"),
)
