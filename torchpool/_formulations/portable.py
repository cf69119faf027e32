"""The operators in terms of torch's gathers and reductions, for any windows, type and device.

Each takes its operator's arguments, and torch differentiates it. Taps are flat indices here.
Nothing may branch on a symbolic size, or an exported graph would be wrong for other sizes.
"""

# mypy: no-warn-return-any, allow-untyped-calls
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchpool._arguments.windows import Windows, split
from torchpool._formulations.geometry import (
    Geometry,
    Pooled,
    dense,
    divisors,
    input_like,
    loser,
    outer_product,
    widened,
)


def _gather(volumes: Tensor, indices: Tensor, absent: float) -> Tensor:
    """Index -1 reads `absent`."""
    return volumes.gather(-1, indices.clamp(min=0)).masked_fill(indices < 0, absent)


def max_pool(input: Tensor, *arguments: Any) -> Tensor:
    stated, (minimum,) = split(arguments)
    windows = Geometry(input, stated)
    if torch.is_grad_enabled() and input.requires_grad:  # amax would share a tie's gradient out.
        return max_pool_with_taps(input, *arguments)[0]
    best, axes = widened(windows.enter(input)), windows.axes()
    for end, axis in axes:
        taps = axis.taps(best, end)
        best = taps.amin(-1) if minimum else taps.amax(-1)
    if windows.mode != "adaptive":
        is_empty = outer_product([axis.count for _, axis in axes]) == 0
        best = best.masked_fill(is_empty, loser(input.dtype, minimum))
    return windows.leave(best.to(input.dtype))


def max_pool_with_taps(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    stated, (minimum,) = split(arguments)
    windows = Geometry(input, stated)
    best = widened(windows.enter(input).detach())
    volume = math.prod(windows.lengths)
    index = torch.arange(volume, device=input.device).view(windows.lengths).expand(best.shape)
    last_nan = torch.where(best != best, index, -1)
    axes = windows.axes()
    for end, axis in axes:
        taps = axis.taps(best, end)
        best = taps.amin(-1) if minimum else taps.amax(-1)
        index = torch.where(taps == best.unsqueeze(-1), axis.taps(index, end), volume).amin(-1)
        last_nan = axis.taps(last_nan, end).amax(-1)
    is_empty = outer_product([axis.count for _, axis in axes]) == 0
    index = torch.where(last_nan >= 0, last_nan, index).masked_fill(is_empty, -1)
    volumes = widened(windows.volumes(input))
    values = _gather(volumes, index.flatten(windows.ends[0]), loser(input.dtype, minimum))
    return windows.leave(values.reshape(index.shape).to(input.dtype)), windows.leave(index)


def taps_to_indices(taps: Tensor, *_arguments: Any) -> Tensor:
    return taps


def scatter_taps(
    values: Tensor, taps: Tensor, input_size: Sequence[int], *arguments: Any
) -> Tensor:
    if values.shape != taps.shape:
        raise ValueError(
            f"grad_output must have shape {list(taps.shape)}, got {list(values.shape)}"
        )
    windows = Windows(*arguments)
    pooled = Pooled(windows.dim, len(input_size), windows.channels_last)
    terms, index = widened(pooled.volumes(values)), pooled.volumes(taps)
    zeros = terms.new_zeros(*terms.shape[:-1], math.prod(input_size))
    sums = zeros.scatter_add(-1, index.clamp(min=0), terms.masked_fill(index < 0, 0))
    return pooled.leave(sums.reshape(*sums.shape[:-1], *input_size).to(values.dtype))


def gather_taps(input: Tensor, taps: Tensor, *arguments: Any) -> Tensor:
    windows = Windows(*arguments)
    pooled = Pooled(windows.dim, len(windows.size), windows.channels_last)
    values = _gather(pooled.volumes(input), pooled.volumes(taps), 0)
    return pooled.leave(values.reshape(pooled.enter(taps).shape))


def _divide(sums: Tensor, by: Any) -> Tensor:
    if sums.is_floating_point():
        return sums / by
    # The ONNX exporter takes a truncating division through float32.
    floor: Tensor = sums // by
    return floor + ((floor < 0) & (floor * by != sums)).long()


def avg_pool(input: Tensor, *arguments: Any) -> Tensor:
    stated, (include_pad, override) = split(arguments)
    windows = Geometry(input, stated)
    x, axes = widened(windows.enter(input)), windows.axes()
    for end, axis in axes:
        is_real = axis.is_real[(slice(None), *[None] * (-1 - end))]
        x = torch.where(is_real, axis.taps(x, end), 0).sum(-1)
    return windows.leave(_divide(x, divisors(axes, include_pad, override)).to(input.dtype))


def avg_pool_transpose(values: Tensor, input_size: Sequence[int], *arguments: Any) -> Tensor:
    stated, (include_pad, override) = split(arguments)
    windows = Geometry(input_like(values, input_size, stated.dim), stated)
    axes = windows.axes()
    x = widened(windows.enter(values)) / divisors(axes, include_pad, override)
    for end, axis in axes:
        terms = torch.where(axis.is_real, x.movedim(end, -1).unsqueeze(-1), 0).flatten(-2)
        zeros = terms.new_zeros(*terms.shape[:-1], input_size[end])
        x = zeros.scatter_add(-1, axis.positions.flatten().expand_as(terms), terms).movedim(-1, end)
    return windows.leave(x.to(values.dtype))


def slots(index: Tensor, volume: int) -> Tensor:
    """Slot 0 takes index -1. Lower ones must fail too, which in ONNX they would not."""
    return torch.where(index < -1, volume, index) + 1


def _winners(index: Tensor, volume: int) -> Tensor:
    """For each element of an unpooled volume, the last place in `index` that names it, or -1."""
    sources = torch.arange(index.shape[-1], device=index.device).expand(index.shape)
    nobody = index.new_full((*index.shape[:-1], volume + 1), -1)
    return nobody.scatter_reduce(-1, slots(index, volume), sources, "amax")[..., 1:]


def unpool(
    values: Tensor, indices: Tensor, output_size: Sequence[int], dim: int, channels_last: bool
) -> Tensor:
    pooled = Pooled(dim, len(output_size), channels_last)
    winners = _winners(pooled.volumes(indices), math.prod(output_size))
    result = _gather(widened(pooled.volumes(values)), winners, 0).to(values.dtype)
    return pooled.leave(result.reshape(*result.shape[:-1], *output_size))


def unpool_transpose(
    input: Tensor, indices: Tensor, rank: int, dim: int, channels_last: bool
) -> Tensor:
    pooled = Pooled(dim, rank, channels_last)
    volumes, index = widened(pooled.volumes(input)), pooled.volumes(indices)
    places = torch.arange(index.shape[-1], device=index.device)
    has_won = _gather(_winners(index, volumes.shape[-1]), index, -1) == places
    result = _gather(volumes, index.masked_fill(~has_won, -1), 0).to(input.dtype)
    return pooled.leave(result.reshape(pooled.enter(indices).shape))


def dilate(input: Tensor, strides: Sequence[int], value: float, innermost: int | None) -> Tensor:
    x = widened(input)
    fill = x.new_full((), value)
    for dim, stride in enumerate(strides):
        if type(stride) is not int or stride != 1:
            length = torch.sym_max((x.shape[dim] - 1) * stride + 1, 0)
            position = torch.arange(length, device=x.device)
            is_kept = (position % stride == 0).view(length, *[1] * (x.dim() - 1 - dim))
            x = torch.where(is_kept, x.index_select(dim, position // stride), fill)
    return dense(x.to(input.dtype, copy=True), innermost)
