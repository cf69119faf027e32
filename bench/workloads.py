"""Workloads, and the calls that run them."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import torchpool.functional
from bench.timing import Call

Pool = Callable[[Tensor], Any]

LAYOUTS = ("channels-first", "channels-last")
PASSES = ("forward", "forward+backward")

# Several times the L2 cache of any GPU. A batch of one stays as it is, to time a launch's latency.
GPU_INPUT_BYTES = 400 << 20


@dataclass
class Workload:
    name: str
    op: str
    shape: list[int]
    kwargs: dict[str, Any] = field(default_factory=dict)
    origin: str = ""
    slice_of: int | None = None  # The input is a slice of a tensor with this many channels.

    def input(self, layout: str, dtype: torch.dtype, device: str) -> Tensor:
        """Returns data as it leaves a ReLU, which is full of ties."""
        batch, channels, *spatial = self.shape
        if device == "cuda" and batch > 1:
            batch *= math.ceil(GPU_INPUT_BYTES / (math.prod(self.shape) * dtype.itemsize))
        torch.manual_seed(0)
        x = torch.randn(batch, self.slice_of or channels, *spatial, device=device).relu_().to(dtype)
        if layout == "channels-last":
            x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        return x[:, :channels]

    def pool(self, library: Any = torchpool.functional) -> Pool:
        function, kwargs = getattr(library, self.op), self.kwargs
        return lambda x: function(x, **kwargs)


def load(name: str) -> list[Workload]:
    return [Workload(**w) for w in json.loads(Path(__file__).with_name(f"{name}.json").read_text())]


def outputs(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return result if isinstance(result, tuple) else (result,)


def bind(pool: Pool, x: Tensor, grad: Tensor | None) -> Call:
    """Returns a forward pass or, given the output's gradient, a forward and a backward pass."""
    if grad is None:
        return lambda: pool(x)
    leaf = x.detach().requires_grad_()
    return lambda: torch.autograd.grad(outputs(pool(leaf))[0], leaf, grad)


def floor(read: list[Tensor], written: list[Tensor]) -> Call:
    """Returns a call that only streams as many bytes: it sums inputs and fills outputs."""
    device = read[0].device
    sources = [torch.ones(t.nbytes // 4, device=device) for t in read]
    sizes = [t.nbytes // 4 for t in written]

    def stream() -> None:
        for source, size in zip(sources, sizes, strict=False):
            source.sum()
            torch.empty(size, device=device).fill_(1)
        for size in sizes[len(sources) :]:
            torch.empty(size, device=device).fill_(1)

    return stream


def copy(moved: list[Tensor]) -> Call:
    """Returns a copy that moves as many bytes, half of them read and half written."""
    return torch.ones(sum(t.nbytes for t in moved) // 8, device=moved[0].device).clone


def saved_bytes(pool: Pool, x: Tensor) -> int:
    """Returns how much autograd keeps alive for the backward pass."""
    sizes = []

    def note(tensor: Tensor) -> Tensor:
        sizes.append(tensor.nbytes)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        pool(x.detach().requires_grad_())
    return sum(sizes)
