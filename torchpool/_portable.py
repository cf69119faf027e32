"""The operators in terms of torch's own, for ONNX export and for devices with no kernel of ours.

Each takes its operator's arguments, and torch differentiates it. Taps are flat indices here.
Nothing may branch on a symbolic size, or an exported graph would be wrong for other sizes.
"""

# mypy: no-warn-return-any, allow-untyped-calls
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpool._extension import C
from torchpool._windows import Windows, split, torch_takes_padding

_DEVICES_WITH_KERNELS = ("cpu", "cuda", "meta")


def is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def is_needed(input: Tensor) -> bool:
    return input.device.type not in _DEVICES_WITH_KERNELS or is_exporting_onnx()


class _Pooled:
    """Moves a tensor's pooled dimensions to the end, and a result's back."""

    def __init__(self, dim: int, rank: int, channels_last: bool) -> None:
        self.dims = tuple(range(dim, dim + rank))
        self.ends = tuple(range(-rank, 0))
        self.innermost = dim - 1 if channels_last else None

    def enter(self, tensor: Tensor) -> Tensor:
        in_place = self.dims[-1] == tensor.dim() - 1
        return tensor if in_place else tensor.movedim(self.dims, self.ends)

    def volumes(self, tensor: Tensor) -> Tensor:
        return self.enter(tensor).flatten(self.ends[0])

    def leave(self, result: Tensor) -> Tensor:
        in_place = self.dims[-1] == result.dim() - 1
        return _dense(result if in_place else result.movedim(self.ends, self.dims), self.innermost)


def _dense(tensor: Tensor, innermost: int | None) -> Tensor:
    if innermost is None:
        return tensor.contiguous()
    return tensor.movedim(innermost, -1).contiguous().movedim(-1, innermost)


class _Axis(NamedTuple):
    """A row for each window. Past its real taps, a row repeats the last one."""

    positions: Tensor
    is_real: Tensor
    count: Tensor  # type: ignore[assignment]
    padded_count: Tensor

    def taps(self, tensor: Tensor, end: int) -> Tensor:
        """Replaces dimension `end` by the windows, and puts their taps last."""
        taps = tensor.index_select(end, self.positions.flatten())
        return taps.unflatten(end, self.positions.shape).movedim(end, -1)


class _Windows(_Pooled):
    def __init__(self, input: Tensor, windows: Windows) -> None:
        super().__init__(windows.dim, len(windows.size), windows.channels_last)
        self.mode, self.size = windows.mode, windows.size
        self.stride, self.dilation = windows.stride, windows.dilation
        self.device = input.device
        self.lengths = [input.shape[d] for d in self.dims]
        self.outputs, self.before, self.after = zip(
            *C.resolve_windows(input, *windows), strict=True
        )

    def axis(self, a: int) -> _Axis:
        length, output = self.lengths[a], self.outputs[a]
        window = torch.arange(output, device=self.device).unsqueeze(1)
        if self.mode == "adaptive":
            bins, step = torch.sym_max(output, 1), 1
            width = length // bins + 2
            first = window * length // bins
            count = padded_count = ((window + 1) * length - 1) // bins + 1 - first
        else:
            kernel, step = self.size[a], self.dilation[a]
            width = torch.sym_min(kernel, length) if type(length) is int else kernel
            start = window * self.stride[a] - self.before[a]

            def taps_before(position: int) -> Tensor:
                return ((position - start + step - 1).clamp(min=0) // step).clamp(max=kernel)

            first = start + taps_before(0) * step
            count = taps_before(length) - taps_before(0)
            padded_count = taps_before(length + self.after[a])
        tap = torch.arange(width, device=self.device)
        positions = (first + torch.minimum(tap, count - 1) * step).clamp(0, length - 1)
        return _Axis(positions, tap < count, count.squeeze(1), padded_count.squeeze(1))

    def axes(self) -> list[tuple[int, _Axis]]:
        """Last first, which keeps the order of ties."""
        return [(end, self.axis(end)) for end in reversed(self.ends)]

    def stock(self, kind: str, input: Tensor) -> Callable[..., Tensor] | None:
        """torch's own pooling, where it means the same: it is one fast node in an ONNX graph."""
        rank = len(self.dims)
        if not input.is_floating_point() or input.dim() != rank + 2 or input.shape[1] == 0:
            return None
        kernel, stride, known = self.size, self.stride, (*self.before, *self.after)
        if self.mode == "adaptive":
            known = (*self.lengths, *self.outputs)
        if any(type(value) is not int for value in (*known, *kernel, *stride, *self.dilation)):
            return None
        if self.mode == "adaptive":
            bins = list(zip(self.lengths, self.outputs, strict=True))
            if any(m == 0 or n % m for n, m in bins):
                return None
            kernel = stride = tuple([n // m for n, m in bins])
        if any(step != 1 for step in self.dilation):
            return None
        if not torch_takes_padding(kernel, self.before, self.after):
            return None
        ceil_mode = self.mode == "ceil"
        if (kind, rank) == ("avg", 3) and (ceil_mode or any(self.before)):
            return None  # torch refuses an input shorter than the kernel.
        pool = getattr(torch.nn.functional, f"{kind}_pool{rank}d")
        return lambda x, **more: pool(x, kernel, stride, self.before, ceil_mode=ceil_mode, **more)


def _outer_product(vectors: Sequence[Tensor]) -> Tensor:
    """The first vector runs along the last dimension."""
    return math.prod(v.view(*v.shape, *[1] * place) for place, v in enumerate(vectors))  # type: ignore[return-value]


def _widened(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor.long()
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _gather(volumes: Tensor, indices: Tensor, absent: float) -> Tensor:
    """Index -1 reads `absent`."""
    return volumes.gather(-1, indices.clamp(min=0)).masked_fill(indices < 0, absent)


def max_pool(input: Tensor, *arguments: Any) -> Tensor:
    stated, (minimum,) = split(arguments)
    windows = _Windows(input, stated)
    x = windows.enter(input)
    if pool := windows.stock("max", x):
        return windows.leave((-pool(-x) if minimum else pool(x)).to(input.dtype))
    return max_pool_with_taps(input, *arguments)[0]


def max_pool_with_taps(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    stated, (minimum,) = split(arguments)
    windows = _Windows(input, stated)
    best = _widened(windows.enter(input).detach())
    volume = math.prod(windows.lengths)
    index = torch.arange(volume, device=input.device).view(windows.lengths).expand(best.shape)
    last_nan = torch.where(best != best, index, -1)
    axes = windows.axes()
    for end, axis in axes:
        taps = axis.taps(best, end)
        best = taps.amin(-1) if minimum else taps.amax(-1)
        index = torch.where(taps == best.unsqueeze(-1), axis.taps(index, end), volume).amin(-1)
        last_nan = axis.taps(last_nan, end).amax(-1)
    is_empty = _outer_product([axis.count for _, axis in axes]) == 0
    index = torch.where(last_nan >= 0, last_nan, index).masked_fill(is_empty, -1)

    if input.is_floating_point():
        loser = math.inf if minimum else -math.inf
    elif input.dtype == torch.bool:
        loser = minimum
    else:
        loser = torch.iinfo(input.dtype).max if minimum else torch.iinfo(input.dtype).min
    values = _gather(_widened(windows.volumes(input)), index.flatten(windows.ends[0]), loser)
    return windows.leave(values.reshape(index.shape).to(input.dtype)), windows.leave(index)


def taps_to_indices(taps: Tensor, *_arguments: Any) -> Tensor:
    return taps


def _input_like(values: Tensor, input_size: Sequence[int], dim: int) -> Tensor:
    shape = (*values.shape[:dim], *input_size, *values.shape[dim + len(input_size) :])
    return values.new_zeros(()).expand(shape)


def scatter_taps(
    values: Tensor, taps: Tensor, input_size: Sequence[int], *arguments: Any
) -> Tensor:
    if values.shape != taps.shape:
        raise ValueError(
            f"grad_output must have shape {list(taps.shape)}, got {list(values.shape)}"
        )
    windows = Windows(*arguments)
    pooled = _Pooled(windows.dim, len(input_size), windows.channels_last)
    terms, index = _widened(pooled.volumes(values)), pooled.volumes(taps)
    zeros = terms.new_zeros(*terms.shape[:-1], math.prod(input_size))
    sums = zeros.scatter_add(-1, index.clamp(min=0), terms.masked_fill(index < 0, 0))
    return pooled.leave(sums.reshape(*sums.shape[:-1], *input_size).to(values.dtype))


def gather_taps(input: Tensor, taps: Tensor, *arguments: Any) -> Tensor:
    windows = Windows(*arguments)
    pooled = _Pooled(windows.dim, len(windows.size), windows.channels_last)
    values = _gather(pooled.volumes(input), pooled.volumes(taps), 0)
    return pooled.leave(values.reshape(pooled.enter(taps).shape))


def _divisors(axes: list[tuple[int, _Axis]], include_pad: bool, override: int | None) -> Any:
    counts = [axis.padded_count if include_pad else axis.count for _, axis in axes]
    return override or _outer_product(counts).clamp(min=1)


def _divide(sums: Tensor, divisors: Any) -> Tensor:
    if sums.is_floating_point():
        return sums / divisors
    # The ONNX exporter takes a truncating division through float32.
    floor: Tensor = sums // divisors
    return floor + ((floor < 0) & (floor * divisors != sums)).long()


def avg_pool(input: Tensor, *arguments: Any) -> Tensor:
    stated, (include_pad, override) = split(arguments)
    windows = _Windows(input, stated)
    x = _widened(windows.enter(input))
    is_global = windows.mode == "adaptive" and all(type(m) is int and m == 1 for m in windows.size)
    if override is None and is_global and x.is_floating_point():
        result = x.mean(windows.ends, keepdim=True)
    elif override is None and (pool := windows.stock("avg", x)):
        result = pool(x, count_include_pad=include_pad)
    else:
        axes = windows.axes()
        for end, axis in axes:
            is_real = axis.is_real[(slice(None), *[None] * (-1 - end))]
            x = torch.where(is_real, axis.taps(x, end), 0).sum(-1)
        result = _divide(x, _divisors(axes, include_pad, override))
    return windows.leave(result.to(input.dtype))


def avg_pool_transpose(values: Tensor, input_size: Sequence[int], *arguments: Any) -> Tensor:
    stated, (include_pad, override) = split(arguments)
    windows = _Windows(_input_like(values, input_size, stated.dim), stated)
    axes = windows.axes()
    x = _widened(windows.enter(values)) / _divisors(axes, include_pad, override)
    for end, axis in axes:
        terms = torch.where(axis.is_real, x.movedim(end, -1).unsqueeze(-1), 0).flatten(-2)
        zeros = terms.new_zeros(*terms.shape[:-1], input_size[end])
        x = zeros.scatter_add(-1, axis.positions.flatten().expand_as(terms), terms).movedim(-1, end)
    return windows.leave(x.to(values.dtype))


def _winners(index: Tensor, volume: int) -> Tensor:
    """For each element of an unpooled volume, the last place in `index` that names it, or -1."""
    # Slot 0 takes index -1. Lower ones must fail too, which in ONNX they would not.
    slots = torch.where(index < -1, volume, index) + 1
    sources = torch.arange(index.shape[-1], device=index.device).expand(index.shape)
    nobody = index.new_full((*index.shape[:-1], volume + 1), -1)
    return nobody.scatter_reduce(-1, slots, sources, "amax")[..., 1:]


def unpool(
    values: Tensor, indices: Tensor, output_size: Sequence[int], dim: int, channels_last: bool
) -> Tensor:
    pooled = _Pooled(dim, len(output_size), channels_last)
    winners = _winners(pooled.volumes(indices), math.prod(output_size))
    result = _gather(_widened(pooled.volumes(values)), winners, 0).to(values.dtype)
    return pooled.leave(result.reshape(*result.shape[:-1], *output_size))


def unpool_transpose(
    input: Tensor, indices: Tensor, rank: int, dim: int, channels_last: bool
) -> Tensor:
    pooled = _Pooled(dim, rank, channels_last)
    volumes, index = _widened(pooled.volumes(input)), pooled.volumes(indices)
    places = torch.arange(index.shape[-1], device=index.device)
    has_won = _gather(_winners(index, volumes.shape[-1]), index, -1) == places
    result = _gather(volumes, index.masked_fill(~has_won, -1), 0).to(input.dtype)
    return pooled.leave(result.reshape(pooled.enter(indices).shape))


def dilate(input: Tensor, strides: Sequence[int], value: float, innermost: int | None) -> Tensor:
    x = _widened(input)
    fill = x.new_full((), value)
    for dim, stride in enumerate(strides):
        if type(stride) is not int or stride != 1:
            length = torch.sym_max((x.shape[dim] - 1) * stride + 1, 0)
            position = torch.arange(length, device=x.device)
            is_kept = (position % stride == 0).view(length, *[1] * (x.dim() - 1 - dim))
            x = torch.where(is_kept, x.index_select(dim, position // stride), fill)
    return _dense(x.to(input.dtype, copy=True), innermost)
