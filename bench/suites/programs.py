"""Whole programs as they are and under `enable`: also after `fuse`, or under torch.compile."""

import copy
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

import torchpool
from bench.problem import in_layout, state_of
from bench.programs import LOSSES, NETWORKS, Forward, Program, SeparableAverage
from bench.results import BOTH_PASSES, CHANNELS_LAST, LAYOUTS, PASSES, Labels, shape_label
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget, Call, timer
from examples.ssim_loss import GAUSSIAN, ssim_loss

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
SSIM_SHAPE = 4, 3, 256, 256
# Compiled under `enable`, a program aims to take at most so many times as long as these sides.
TARGETS = {"losses": {"torch": 1.05, "eager": 1.2}, "networks": {"torch": 1.05}}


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


def _built(program: Program, layout: str, device: str) -> tuple[Forward, Tensor]:
    forward, x = program.build(), in_layout(torch.rand(program.shape).to(device), layout)
    if not isinstance(forward, nn.Module):
        return forward, x.requires_grad_(program.has_backward)
    if layout == CHANNELS_LAST and x.dim() in FORMATS:
        forward.to(memory_format=FORMATS[x.dim()])
    return forward.to(device), x


def _sides(program: Program, layout: str, device: str) -> Sides:
    stock, x = _built(program, layout, device)
    forwards = {"torch": stock, "enable": copy.deepcopy(stock)}
    if isinstance(stock, nn.Module):
        warnings.filterwarnings("ignore", "fuse: found no ReLU")  # Those networks count too.
        forwards["fuse"] = torchpool.fuse(copy.deepcopy(stock))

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


def _monai_ssim(device: str) -> Callable[[Tensor, Tensor], Tensor]:
    from monai.losses import SSIMLoss

    return SSIMLoss(2)


def _separable_ssim(device: str) -> Callable[[Tensor, Tensor], Tensor]:
    return partial(ssim_loss, mean=SeparableAverage(GAUSSIAN, SSIM_SHAPE[1]).to(device))


def _ssim_sides(rival: Callable[[str], Callable[..., Tensor]], layout: str, device: str) -> Sides:
    x, y = (in_layout(torch.rand(SSIM_SHAPE).to(device), layout) for _ in range(2))
    losses = {"torch": rival(device), "ours": ssim_loss}
    x.requires_grad_()
    steps = {side: _step(lambda x, f=f: f(x, y), x, True) for side, f in losses.items()}
    torch.testing.assert_close(steps["ours"](), steps["torch"](), rtol=1e-3, atol=1e-9)
    return Sides({side: timer(step) for side, step in steps.items()})


def _compiled_sides(program: Program, layout: str, device: str) -> Sides:
    torch.compiler.reset()
    stock, x = _built(program, layout, device)
    timers, results = {}, {}
    for side in ("torch", "enable", "eager"):
        forward, state = copy.deepcopy(stock), state_of("torch" if side == "torch" else "enable")
        if side != "eager":
            forward = torch.compile(forward, fullgraph=True)
        step = _step(forward, x, program.has_backward)
        timers[side] = timer(step, state)
        with state():
            results[side] = step()
        torch.testing.assert_close(results[side], results["torch"], rtol=1e-3, atol=1e-7)
    return Sides(timers)


def _cases(sides: Callable[[Program, str, str], Sides], options: Options) -> Iterator[Case]:
    for group, programs in {"losses": LOSSES, "networks": NETWORKS}.items():
        for program, layout in product(programs, LAYOUTS):
            shape, passes = shape_label(program.shape), PASSES[program.has_backward]
            labels = Labels(program.name, group, shape, "float32", layout, passes)
            yield Case(labels, partial(sides, program, layout, options.device))


def _eager_cases(options: Options) -> Iterator[Case]:
    yield from _cases(_sides, options)
    rivals = {"MONAI's `SSIMLoss`": _monai_ssim, "two 1d grouped convolutions": _separable_ssim}
    for (name, rival), layout in product(rivals.items(), LAYOUTS):
        labels = Labels(name, "SSIM", shape_label(SSIM_SHAPE), "float32", layout, BOTH_PASSES)
        yield Case(labels, partial(_ssim_sides, rival, layout, options.device))


SUITE = Suite(
    "losses, post-processing and training steps: torch, enable and fuse",
    _eager_cases,
    Budget(rounds=9, seconds=1),
)
COMPILED = Suite(
    "the same programs under torch.compile, without and with enable, beside eager code with it",
    partial(_cases, _compiled_sides),
    Budget(rounds=6, seconds=1),
)
