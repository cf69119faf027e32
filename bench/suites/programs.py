"""Whole programs as they are, under `enable`, and under `enable` after `fuse`."""

import copy
import warnings
import weakref
from collections.abc import Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

import torchpool
from bench.problem import in_layout, state_of
from bench.programs import LOSSES, NETWORKS, Forward, Program
from bench.results import CHANNELS_LAST, LAYOUTS, PASSES, Labels, shape_label
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget, Call, timer

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def _step(forward: Forward, x: Tensor, has_backward: bool) -> Call:
    """A network takes a training step, and a loss finds the gradient for its input."""
    if not has_backward:
        return lambda: forward(x)
    if not isinstance(forward, nn.Module):
        return lambda: torch.autograd.grad(forward(x).mean(), x)
    optimizer = torch.optim.SGD(forward.parameters(), lr=1e-6)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = forward(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def _saved_bytes(forward: Forward, x: Tensor) -> int:
    """The storage that autograd holds at the end of the forward pass, without the parameters'."""
    saved: list[weakref.ref[Tensor]] = []

    def pack(tensor: Tensor) -> Tensor:
        saved.append(weakref.ref(alias := tensor.detach()))
        return alias

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        _output = forward(x)
    storages = [tensor.untyped_storage() for ref in saved if (tensor := ref()) is not None]
    sizes = {storage.data_ptr(): storage.nbytes() for storage in storages}
    for parameter in forward.parameters() if isinstance(forward, nn.Module) else ():
        sizes.pop(parameter.untyped_storage().data_ptr(), None)
    return sum(sizes.values())


def _sides(program: Program, layout: str, device: str) -> Sides:
    stock, x = program.build(), in_layout(torch.rand(program.shape).to(device), layout)
    forwards = {"torch": stock, "enable": stock}
    if isinstance(stock, nn.Module):
        stock.to(device)
        if layout == CHANNELS_LAST and x.dim() in FORMATS:
            stock.to(memory_format=FORMATS[x.dim()])
        warnings.filterwarnings("ignore", "fuse: found no ReLU")  # Those networks count too.
        forwards |= {"enable": copy.deepcopy(stock), "fuse": torchpool.fuse(copy.deepcopy(stock))}
    else:
        x.requires_grad_(program.has_backward)

    timers, saved_bytes, results = {}, {}, {}
    for side, forward in forwards.items():
        step, state = _step(forward, x, program.has_backward), state_of(side)
        timers[side] = timer(step, state)
        with state():
            if program.has_backward:
                saved_bytes[side] = _saved_bytes(forward, x)
            results[side] = step()
        torch.testing.assert_close(results[side], results["torch"], rtol=1e-3, atol=1e-7)
    return Sides(timers, saved_bytes)


def _cases(options: Options) -> Iterator[Case]:
    for group, programs in {"losses": LOSSES, "networks": NETWORKS}.items():
        for program, layout in product(programs, LAYOUTS):
            shape, passes = shape_label(program.shape), PASSES[program.has_backward]
            labels = Labels(program.name, group, shape, "float32", layout, passes)
            yield Case(labels, partial(_sides, program, layout, options.device))


SUITE = Suite(
    "losses, post-processing and training steps: torch, enable and fuse",
    _cases,
    Budget(rounds=9, seconds=1),
)
