"""The operators in terms of torch's gathers and reductions, for any windows, type and device.

Each takes its operator's arguments, and torch differentiates it. Taps are flat indices here.
Nothing may branch on a symbolic size, or an exported graph would be wrong for other sizes.
"""

# mypy: no-warn-return-any, allow-untyped-calls
import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchpool import _torch_private as torch_private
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

_HALF = 2**32  # An int64 is summed in two halves.


def _gather(volumes: Tensor, indices: Tensor, absent: float) -> Tensor:
    """Index -1 reads `absent`."""
    return volumes.gather(-1, indices.clamp(min=0)).masked_fill(indices < 0, absent)


def max_pool(input: Tensor, *arguments: Any) -> Tensor:
    stated, (minimum,) = split(arguments)
    windows = Geometry(input, stated)
    if torch.is_grad_enabled() and input.requires_grad:  # amax would share a tie's gradient out.
        return max_pool_with_taps(input, *arguments)[0]
    best, axes = widened(windows.enter(input)), windows.axes()
    for axis in axes:
        best = axis.taps(best).amin(0) if minimum else axis.taps(best).amax(0)
    best = windows.behind(best)
    if windows.mode != "adaptive":
        is_empty = outer_product([axis.count for axis in axes]) == 0
        best = best.masked_fill(is_empty, loser(input.dtype, minimum))
    return windows.leave(best.to(input.dtype))


def max_pool_with_taps(input: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    return masked_max_pool(input, None, *arguments)


def masked_max_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> tuple[Tensor, Tensor]:
    stated, (minimum,) = split(arguments)
    windows = Geometry(input, stated)
    best = widened(windows.enter(input).detach())
    index, volume = _places(best, mask, windows), math.prod(windows.lengths)
    if mask is not None:
        best = torch.where(windows.enter(mask), best, loser(input.dtype, minimum))
    last_nan = torch.where(best != best, index, -1)
    axes = windows.axes()
    for axis in axes:
        taps = axis.taps(best)
        best = taps.amin(0) if minimum else taps.amax(0)
        index = torch.where(taps == best, axis.taps(index), volume).amin(0)
        last_nan = axis.taps(last_nan).amax(0)
    is_empty = outer_product([axis.count for axis in axes]) == 0
    index = windows.behind(torch.where(last_nan >= 0, last_nan, index))
    index = index.masked_fill(is_empty | (index == volume), -1)
    return _values_and_taps(input, index, windows, loser(input.dtype, minimum))


def _places(x: Tensor, mask: Tensor | None, windows: Geometry) -> Tensor:
    """Each element's flat index, or the volume for an absent one."""
    volume = math.prod(windows.lengths)
    index = torch.arange(volume, device=x.device).view(windows.lengths).expand(x.shape)
    return index if mask is None else torch.where(windows.enter(mask), index, volume)


def _values_and_taps(
    input: Tensor, index: Tensor, windows: Geometry, absent: float
) -> tuple[Tensor, Tensor]:
    values = _gather(widened(windows.volumes(input)), index.flatten(windows.ends[0]), absent)
    return windows.leave(values.reshape(index.shape).to(input.dtype)), windows.leave(index)


def _unfolded(x: Tensor, windows: Geometry, fill: float) -> Tensor:
    """As `Axis.taps`, for all the axes, with one dimension for all the taps of a window."""
    for axis in windows.axes():
        x = axis.real_taps(x, fill)
    front = range(2 * windows.rank)
    x = x.permute(*front[::2], *front[1::2], *range(len(front), x.dim()))
    return x.flatten(0, windows.rank - 1)


def _medians(input: Tensor, mask: Tensor | None, windows: Geometry) -> Tensor:
    """With the windows in front. Sorts disagree about NaN, so it is added afterwards."""
    x, highest = windows.enter(present_or_zero(widened(input), mask)), loser(input.dtype, True)
    is_number = x == x if mask is None else (x == x) & windows.enter(mask)
    ranked = _unfolded(torch.where(is_number, x, highest), windows, highest).sort(0).values
    if mask is None and windows.is_unpadded():
        medians = ranked[(math.prod(windows.size) - 1) // 2]
    else:
        count = _unfolded(is_number.to(x.dtype), windows, 0).sum(0, keepdim=True)
        middle = ((count - 1) / 2).long()
        medians = ranked.gather(0, middle).masked_fill(count == 0, 0)[0]
    return medians + _unfolded(torch.where(is_number, 0, x), windows, 0).sum(0)


def median_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> Tensor:
    if torch.is_grad_enabled() and input.requires_grad:  # A sort would give it to any of a tie.
        return median_pool_with_taps(input, mask, *arguments)[0]
    windows = Geometry(input, Windows(*arguments))
    return windows.leave(windows.behind(_medians(input, mask, windows)).to(input.dtype))


def median_pool_with_taps(
    input: Tensor, mask: Tensor | None, *arguments: Any
) -> tuple[Tensor, Tensor]:
    windows = Geometry(input, Windows(*arguments))
    x, volume = windows.enter(widened(input.detach())), math.prod(windows.lengths)
    taps, places = _unfolded(x, windows, 0), _unfolded(_places(x, mask, windows), windows, volume)
    first = torch.where(taps == _medians(input.detach(), mask, windows), places, volume).amin(0)
    last_nan = torch.where((places < volume) & (taps != taps), places, -1).amax(0)
    index = windows.behind(torch.where(first == volume, last_nan, first))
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


def _sums(x: Tensor, windows: Geometry, axes: list[Axis]) -> Tensor:
    if windows.reduced:
        return x.sum(windows.reduced, keepdim=True)
    for axis in axes:
        x = axis.real_taps(x).sum(0)
    return windows.behind(x)


def _quotient(dividend: Tensor, by: Any, carried: Any = 0) -> Tensor:
    """`carried + dividend / by`, truncated. The ONNX exporter would truncate through float32."""
    floor = dividend // by
    return carried + floor + ((carried + floor < 0) & (floor * by != dividend)).long()


def _long_quotient(high: Tensor, low: Tensor, by: Any) -> Tensor:
    """Of `high * _HALF + low`, which may not fit.

    An estimate leaves a remainder that does fit, so products that wrap still give it exactly.
    """
    whole = _quotient(high, by)
    fraction = (high - whole * by).float() / by
    estimate = whole * _HALF + (fraction * _HALF).round().long()
    return _quotient(high * _HALF + low - estimate * by, by, estimate)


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
    if input.dtype == torch.int64:
        high = x // _HALF
        halves = _sums(high, windows, axes), _sums(x - high * _HALF, windows, axes)
        return windows.leave(_long_quotient(*halves, divisor))
    sums = _sums(x, windows, axes)
    means = sums / divisor if input.is_floating_point() else _quotient(sums, divisor)
    return windows.leave(means.to(input.dtype))


def var_mean_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> tuple[Tensor, Tensor]:
    """Axis by axis, with each part's mean as pivot + offset: see csrc/reductions/moments.h."""
    stated, (correction,) = split(arguments)
    windows = Geometry(input, stated)
    x, axes = windows.enter(present_or_zero(widened(input), mask)), windows.axes()
    count = None if mask is None else present_or_zero(torch.ones_like(x), windows.enter(mask))
    pivot, offset, mean = x.detach(), x - x.detach(), x
    variance = offset.detach()  # 0, or NaN for an infinity.
    for axis in axes:
        # Without a mask, all the real parts of a window weigh the same.
        weights = axis.is_real_in(x).to(x.dtype) if count is None else axis.real_taps(count)
        total, pivots = weights.sum(0), axis.taps(pivot)
        shares = weights / total.clamp(min=1)
        is_part = None if mask is None and axis.is_full else weights > 0
        if count is None:
            pivot = pivots[0]
        else:
            count, pivot = total, torch.where(weights > 0, pivots, -math.inf).amax(0)
        offsets = present_or_zero(pivots - pivot + axis.taps(offset), is_part)
        offset = (shares * offsets).sum(0)
        deviations = offsets - offset
        squares = present_or_zero(axis.taps(variance) + deviations * deviations, is_part)
        variance = (shares * squares).sum(0)
        mean = (weights * axis.real_taps(mean)).sum(0) / total.clamp(min=1)
    variance = windows.behind(variance)
    if correction:
        n = outer_product([axis.count for axis in axes]) if count is None else windows.behind(count)
        variance = corrected(variance, n.to(x.dtype), correction)
    return windows.leave(variance), windows.leave(windows.behind(mean))


def corrected(variance: Tensor, count: Tensor, correction: float) -> Tensor:
    """From the variance that has no correction."""
    has_freedom = count > correction
    factor = count / torch.where(has_freedom, count - correction, 1)
    return torch.where(has_freedom, variance * factor, 0)


def avg_pool_transpose(values: Tensor, input_size: Sequence[int], *arguments: Any) -> Tensor:
    stated, (include_pad, override) = split(arguments)
    windows = Geometry(input_like(values, input_size, stated.dim), stated)
    axes = windows.axes()
    x = widened(windows.enter(values)) / divisors(axes, include_pad, override)
    for end, axis in zip(reversed(windows.ends), axes, strict=True):
        terms = torch.where(axis.is_real, x.movedim(end, -1).unsqueeze(-2), 0).flatten(-2)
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


def is_stray(indices: Tensor, output_size: Sequence[int], windows: Windows) -> Tensor:
    """Which indices lie outside their own windows, in a volume of this size."""
    rest, strays = indices, []
    for a in reversed(range(len(output_size))):
        position = rest
        if a > 0:
            rest = rest // output_size[a]
            position = position - rest * output_size[a]
        dim, dilation = windows.dim + a, windows.dilation[a]
        starts = torch.arange(indices.shape[dim], device=indices.device) * windows.stride[a]
        starts = (starts - windows.padding[2 * a]).view(-1, *[1] * (indices.dim() - 1 - dim))
        strays += [position < starts, position > starts + (windows.size[a] - 1) * dilation]
        if dilation != 1:
            strays.append((position - starts) % dilation != 0)
    return functools.reduce(torch.logical_or, strays) & (indices >= 0)


def unpool_windows(
    values: Tensor, indices: Tensor, output_size: Sequence[int], *arguments: Any
) -> Tensor:
    windows = Windows(*arguments)
    are_own = ~is_stray(indices, output_size, windows).any()
    torch_private.assert_on_device(
        are_own, "an index lies outside its own window; pass output_size"
    )
    return unpool(values, indices, output_size, windows.dim, windows.channels_last)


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
