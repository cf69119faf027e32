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
    Axis,
    Geometry,
    Pooled,
    dense,
    divisors,
    input_like,
    loser,
    outer_product,
    present_or_zero,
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
    return masked_max_pool(input, None, *arguments)


def masked_max_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> tuple[Tensor, Tensor]:
    stated, (minimum,) = split(arguments)
    windows = Geometry(input, stated)
    best = widened(windows.enter(input).detach())
    volume = math.prod(windows.lengths)
    index = torch.arange(volume, device=input.device).view(windows.lengths).expand(best.shape)
    if mask is not None:
        best = torch.where(windows.enter(mask), best, loser(input.dtype, minimum))
        index = torch.where(windows.enter(mask), index, volume)
    last_nan = torch.where(best != best, index, -1)
    axes = windows.axes()
    for end, axis in axes:
        taps = axis.taps(best, end)
        best = taps.amin(-1) if minimum else taps.amax(-1)
        index = torch.where(taps == best.unsqueeze(-1), axis.taps(index, end), volume).amin(-1)
        last_nan = axis.taps(last_nan, end).amax(-1)
    is_empty = outer_product([axis.count for _, axis in axes]) == 0
    index = torch.where(last_nan >= 0, last_nan, index)
    index = index.masked_fill(is_empty | (index == volume), -1)
    return _values_and_taps(input, index, windows, loser(input.dtype, minimum))


def _values_and_taps(
    input: Tensor, index: Tensor, windows: Geometry, absent: float
) -> tuple[Tensor, Tensor]:
    values = _gather(widened(windows.volumes(input)), index.flatten(windows.ends[0]), absent)
    return windows.leave(values.reshape(index.shape).to(input.dtype)), windows.leave(index)


def median_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> Tensor:
    return median_pool_with_taps(input, mask, *arguments)[0]


def median_pool_with_taps(
    input: Tensor, mask: Tensor | None, *arguments: Any
) -> tuple[Tensor, Tensor]:
    windows = Geometry(input, Windows(*arguments))
    places, is_present = windows.whole_windows()

    def unfolded(tensor: Tensor) -> Tensor:
        taps = windows.volumes(tensor).index_select(-1, places.flatten())
        return taps.unflatten(-1, places.shape)

    taps = unfolded(widened(input.detach()))
    if mask is not None:
        is_present = is_present & unfolded(mask.expand(input.shape))
    is_present, volume = is_present.expand(taps.shape), math.prod(windows.lengths)
    ranked = torch.where(is_present & (taps == taps), taps, loser(input.dtype, True)).sort().values
    median = ranked.gather(-1, (is_present.sum(-1, keepdim=True) - 1).clamp(min=0) // 2)
    first = torch.where(is_present & (taps == median), places, volume).amin(-1)
    last_nan = torch.where(is_present & (taps != taps), places, -1).amax(-1)
    index = torch.where((last_nan >= 0) | (first == volume), last_nan, first)
    return _values_and_taps(input, index, windows, 0)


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


def _sums(x: Tensor, windows: Geometry, axes: list[tuple[int, Axis]]) -> Tensor:
    if windows.reduced:
        return x.sum(windows.reduced, keepdim=True)
    for end, axis in axes:
        x = axis.real_taps(x, end).sum(-1)
    return x


def avg_pool(input: Tensor, *arguments: Any) -> Tensor:
    return masked_avg_pool(input, None, *arguments)


def masked_avg_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> Tensor:
    stated, (include_pad, override) = split(arguments)
    windows = Geometry(input, stated)
    x, axes = windows.enter(present_or_zero(widened(input), mask)), windows.axes()
    divisor = divisors(axes, include_pad, override)
    if mask is not None and override is None:
        is_absent = windows.enter(~mask)
        is_absent = is_absent.expand(*is_absent.shape[: -windows.rank], *windows.lengths)
        divisor = (divisor - _sums(is_absent.long(), windows, axes)).clamp(min=1)
    return windows.leave(_divide(_sums(x, windows, axes), divisor).to(input.dtype))


def var_mean_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> tuple[Tensor, Tensor]:
    """Axis by axis, with each part's mean as pivot + offset, for the reason in csrc/moments.h."""
    stated, (correction,) = split(arguments)
    windows = Geometry(input, stated)
    x, axes = windows.enter(present_or_zero(widened(input), mask)), windows.axes()
    count = torch.ones_like(x)
    if mask is not None:
        count = present_or_zero(count, windows.enter(mask))
    pivot, offset, squares = x.detach(), x - x.detach(), torch.zeros_like(x)
    for end, axis in axes:
        counts, pivots = axis.real_taps(count, end), axis.taps(pivot, end)
        count, is_part = counts.sum(-1), counts > 0
        pivot = torch.where(is_part, pivots, -math.inf).amax(-1)
        offsets = torch.where(is_part, pivots - pivot.unsqueeze(-1) + axis.taps(offset, end), 0)
        offset = (counts * offsets).sum(-1) / count.clamp(min=1)
        deviations = torch.where(is_part, offsets - offset.unsqueeze(-1), 0)
        squares = (axis.real_taps(squares, end) + counts * deviations**2).sum(-1)
    has_freedom = count > correction
    variance = torch.where(
        has_freedom, squares / torch.where(has_freedom, count - correction, 1), 0
    )
    return windows.leave(variance), windows.leave(_sums(x, windows, axes) / count.clamp(min=1))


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


def _sources(windows: Geometry, end: int, padding_mode: str) -> Tensor:
    """For each position of a padded axis, the one of the input that it repeats."""
    length, before = windows.lengths[end], windows.before[end]
    at = torch.arange(before + length + windows.filled_after[end], device=windows.device) - before
    if padding_mode == "replicate":
        return at.clamp(0, length - 1)
    if padding_mode == "reflect":
        return length - 1 - (length - 1 - at.abs()).abs()
    return torch.where(at < 0, at + length, torch.where(at < length, at, at - length))


def pad(input: Tensor, *arguments: Any) -> Tensor:
    stated, (padding_mode,) = split(arguments)
    windows = Geometry(input, stated)
    x = windows.enter(input)
    for end in windows.ends:
        x = x.index_select(end, _sources(windows, end, padding_mode))
    return windows.leave(x)


def pad_transpose(values: Tensor, input_size: Sequence[int], *arguments: Any) -> Tensor:
    stated, (padding_mode,) = split(arguments)
    windows = Geometry(input_like(values, input_size, stated.dim), stated)
    x = windows.enter(values)
    for end in windows.ends:
        zeros = torch.zeros_like(x.narrow(end, 0, input_size[end]))
        x = zeros.index_add(end, _sources(windows, end, padding_mode), x)
    return windows.leave(x)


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
