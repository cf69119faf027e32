"""One call of a pooling function or layer, which torch and torchpool spell alike."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

import torchpool
import torchpool.functional as P
from bench.results import CHANNELS_FIRST, FORWARD, Labels, shape_label
from bench.timing import Call, State, Timer, timer

Pool = Callable[..., Any]


def state_of(side: str) -> State:
    return torchpool.enable if side in ("enable", "fuse") else nullcontext


def in_layout(x: Tensor, layout: str) -> Tensor:
    return x if layout == CHANNELS_FIRST else x.movedim(1, -1).contiguous().movedim(-1, 1)


@lru_cache(maxsize=1)
def activations(shape: tuple[int, ...], device: str) -> Tensor:
    """Data as it leaves a ReLU, which is full of ties."""
    generator = torch.Generator(device).manual_seed(0)
    return torch.randn(shape, device=device, generator=generator).relu_()


def outputs(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def bind(pool: Pool, inputs: Sequence[Tensor], grad: Tensor | None) -> Call:
    """Returns a forward pass or, given the output's gradient, a forward and a backward pass."""
    if grad is None:
        return lambda: pool(*inputs)
    inputs = [t.detach().requires_grad_(t.is_floating_point()) for t in inputs]
    leaves = [t for t in inputs if t.requires_grad]
    return lambda: torch.autograd.grad(outputs(pool(*inputs))[0], leaves, grad)


@dataclass
class Problem:
    op: str  # The name of a function, or of a layer's class.
    shape: tuple[int, ...]  # For unpooling, that of the result.
    kwargs: dict[str, Any]
    dtype: str = "float32"
    layout: str = CHANNELS_FIRST
    passes: str = FORWARD
    device: str = "cpu"

    def __str__(self) -> str:
        return f"{self.op}({', '.join(f'{name}={value}' for name, value in self.kwargs.items())})"

    def labels(self, name: str, group: str) -> Labels:
        return Labels(name, group, shape_label(self.shape), self.dtype, self.layout, self.passes)

    def pool(self, side: str) -> Pool:
        """The side "ours" calls torchpool, and any other calls torch."""
        kwargs = self.kwargs
        if self.op[0].isupper():
            return getattr(torchpool.nn if side == "ours" else torch.nn, self.op)(**kwargs)
        function = getattr(P if side == "ours" else torch.nn.functional, self.op)
        return lambda *inputs: function(*inputs, **kwargs)

    def inputs(self) -> tuple[Tensor, ...]:
        x, dtype = activations(self.shape, self.device), getattr(torch, self.dtype)
        x = in_layout((x if dtype.is_floating_point else x * 30).to(dtype), self.layout)
        if "unpool" not in self.op:
            return (x,)
        return getattr(P, self.op.replace("unpool", "pool"))(x, **self.kwargs, return_indices=True)

    def grad(self, inputs: Sequence[Tensor]) -> Tensor | None:
        if self.passes == FORWARD:
            return None
        return torch.randn_like(outputs(self.pool("ours")(*inputs))[0])

    def timers(self, *sides: str) -> dict[str, Timer]:
        """Times each side on the same tensors."""
        grad = self.grad(inputs := self.inputs())
        return {side: timer(bind(self.pool(side), inputs, grad), state_of(side)) for side in sides}
