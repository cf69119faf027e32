"""The pooling layers of real models, each alone."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product

import torch
from torch import Tensor

from bench.problem import Problem, bind, outputs, state_of
from bench.results import LAYOUTS, PASSES, ROOT, Labels
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget, Call, timer

# Several times the L2 cache of any GPU. A batch of one stays as it is, to time a launch's latency.
GPU_INPUT_BYTES = 400 << 20


def problems(device: str, dtypes: Sequence[str]) -> Iterator[tuple[Labels, Problem]]:
    layers = json.loads((ROOT / "bench/layers.json").read_text())
    for layer, dtype, layout, passes in product(layers, dtypes, LAYOUTS, PASSES):
        op, (batch, *rest) = layer["op"], layer["shape"]
        itemsize = getattr(torch, dtype).itemsize
        if device == "cpu" and op == "avg_pool3d" and itemsize == 2:
            continue  # torch has no such kernel.
        if device == "cuda" and batch > 1:
            batch *= math.ceil(GPU_INPUT_BYTES / (math.prod(layer["shape"]) * itemsize))
        problem = Problem(op, (batch, *rest), layer["kwargs"], dtype, layout, passes, device)
        group = "unpooling" if "unpool" in op else "fractional" if "fractional" in op else "pooling"
        yield problem.labels(layer["name"], group), problem


def _last_sample(t: Tensor) -> Tensor:
    """In plain float32: torch's 16-bit sums are too rough to compare with, and in some releases
    its CUDA gradient of a padded average is wrong for channels-last.
    """
    return (t[-1:].float() if t.is_floating_point() else t[-1:]).contiguous()


def _checked(
    problem: Problem, side: str, inputs: Sequence[Tensor], grad: Tensor | None
) -> tuple[Call, tuple[Tensor, ...]]:
    """Returns the call and its results. One sample is checked, since torch can take seconds."""
    call = bind(problem.pool(side), inputs, grad)
    torch.manual_seed(0)
    with state_of(side)():
        results = outputs(call())
    tolerance = max(2 * torch.finfo(inputs[0].dtype).eps, 1e-4)
    if "fractional" in problem.op:  # Its windows depend on the seed, the batch and the type.
        torch.manual_seed(0)
        whole = outputs(bind(problem.pool("torch"), inputs, grad)())
        torch.testing.assert_close(results, whole, rtol=tolerance, atol=4 * tolerance)
        return call, results
    samples = [_last_sample(t) for t in inputs]
    expected = bind(problem.pool("torch"), samples, grad if grad is None else _last_sample(grad))()
    found = tuple(map(_last_sample, results))
    torch.testing.assert_close(found, outputs(expected), rtol=tolerance, atol=1e-4)
    return call, results


def _against_eager(problem: Problem) -> Sides:
    grad = problem.grad(inputs := problem.inputs())
    timers = {"torch": timer(bind(problem.pool("torch"), inputs, grad))}
    for side in ("ours", "enable"):
        call, results = _checked(problem, side, inputs, grad)
        timers[side] = timer(call, state_of(side))
    # What any kernel must read and write. A backward pass adds the output and its gradient.
    moved = sum(t.nbytes for t in (*inputs, *results)) + (0 if grad is None else 2 * grad.nbytes)
    timers["copy"] = timer(torch.ones(moved // 8, device=problem.device).clone)
    return Sides(timers)


def _against_inductor(problem: Problem) -> Sides:
    torch.compiler.reset()  # All problems share one lambda, which would hit the recompile limit.
    compiled = torch.compile(problem.pool("torch"), fullgraph=True, dynamic=False)
    grad = problem.grad(inputs := problem.inputs())
    ours, _ = _checked(problem, "ours", inputs, grad)
    return Sides({"torch.compile": timer(bind(compiled, inputs, grad)), "ours": timer(ours)})


def _cases(prepare: Callable[[Problem], Sides], options: Options) -> Iterator[Case]:
    for labels, problem in problems(options.device, ("float32", "bfloat16")):
        yield Case(labels, partial(prepare, problem))


SUITE = Suite(
    "layers of real models: torch, our functions, and torch under enable",
    partial(_cases, _against_eager),
    Budget(rounds=3, seconds=0.25),
)
AGAINST_INDUCTOR = Suite(
    "the same layers against torch.compile, which takes long: use a filter",
    partial(_cases, _against_inductor),
    SUITE.budget,
)
