"""Whole programs as they are, under `enable`, and under `enable` after `fuse`."""

import copy
import weakref
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from statistics import median

import torch
from torch import Tensor, nn

import torchpool
from bench import programs
from bench.against_torch import Row
from bench.timing import Call, compare_programs
from bench.workloads import LAYOUTS

Forward = Callable[[Tensor], Tensor]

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


def _switched(call: Call, is_enabled: bool) -> Call:
    def run() -> object:
        with torchpool.enable() if is_enabled else nullcontext():
            return call()

    return run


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


def _measure(program: programs.Program, layout: str, options: Namespace) -> Row:
    torch.manual_seed(0)
    stock, x = program.build(), torch.rand(program.shape).to(options.device)
    forwards = {"eager": stock, "enable": stock}
    if layout == "channels-last":
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    if isinstance(stock, nn.Module):
        stock.to(options.device)
        if layout == "channels-last" and x.dim() in FORMATS:
            stock.to(memory_format=FORMATS[x.dim()])
        forwards |= {"enable": copy.deepcopy(stock), "fuse": torchpool.fuse(copy.deepcopy(stock))}
    else:
        x.requires_grad_(program.has_backward)

    calls, saved = {}, {}
    for name, forward in forwards.items():
        calls[name] = _switched(_step(forward, x, program.has_backward), name != "eager")
        saved[name] = _switched(lambda f=forward: _saved_bytes(f, x), name != "eager")()
    expected, *results = (call() for call in calls.values())
    for result in results:
        torch.testing.assert_close(result, expected, rtol=1e-3, atol=1e-7)

    seconds = compare_programs(calls, options.rounds)
    predicted = median(torchpool.profile(calls["eager"])._speedup for _ in range(3))
    seconds["predicted"] = seconds["eager"] / predicted
    return {
        "name": program.name,
        "shape": program.shape,
        "layout": layout,
        "pass": "whole program",
        "seconds": {name: float(f"{time:.4g}") for name, time in seconds.items()},
        "saved_bytes": saved,
    }


def run(load: Callable[[], list[programs.Program]], options: Namespace) -> Iterator[Row]:
    for program in load():
        for layout in LAYOUTS if options.filter.search(program.name) else ():
            yield _measure(program, layout, options)
