"""The sliding average with `weights`: a weighted sum, over the same sum of what counts.

An operator takes all axes' weights in one list. In a form, `x` has its pooled dimensions last.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.mask import check_broadcasts
from torchpool._arguments.tables import Table, as_tuples
from torchpool._arguments.values import readable, real
from torchpool._arguments.windows import Windows
from torchpool._export.elements import ones_where_present, present_or_zero, widened
from torchpool._export.geometry import Geometry, along, input_like, on_geometry
from torchpool._families.pad import pad
from torchpool._operators import Operator

# float32 has room for weights between this and its reciprocal, and for what they multiply.
_NARROW_RANGE = 2**60  # An int, since Dynamo would make a symbol of a float.
# Up to here, one convolution is quicker in ONNX Runtime than one for each axis.
_MOST_TAPS_AT_ONCE = 25


@Operator
def weighted_pool(input: Tensor, windows: Windows, weights: Sequence[float]) -> Tensor:
    g = Geometry(input, windows)
    x = _with_padding(g.enter(widened(input)), g)
    for end, own in _by_axis(g, weights):
        total = torch.zeros_like(x[_places(g, end, 0)])
        for tap, weight in enumerate(own):
            total = total.add(x[_places(g, end, tap)], alpha=weight) if weight else total
        x = total
    return g.leave(x.to(input.dtype))


@Operator
def weighted_pool_transpose(
    values: Tensor, size: Sequence[int], windows: Windows, weights: Sequence[float]
) -> Tensor:
    g = Geometry(input_like(values, size, windows.dim), windows)
    x = g.enter(widened(values))
    for end, own in _by_axis(g, weights):
        shape = list(x.shape)
        shape[end] = g.before[end] + size[end] + g.reach()[end]
        total = x.new_zeros(shape)
        starts = torch.arange(g.outputs[end], device=g.device) * g.stride[end]
        for tap, weight in enumerate(own):
            if weight:
                total = total.index_add(end, starts + tap * g.dilation[end], x * weight)
        x = total.narrow(end, g.before[end], size[end])
    return g.leave(x.to(values.dtype))


def _with_padding(x: Tensor, g: Geometry) -> Tensor:
    return x if g.is_unpadded() else g.padded(x, 0)


def _by_axis(g: Geometry, weights: Sequence[float]) -> list[tuple[int, list[float]]]:
    rest = iter(weights)
    return [(end, [next(rest) for _ in range(g.size[end])]) for end in g.ends]


def _places(g: Geometry, end: int, tap: int) -> tuple[Any, ...]:
    """Indexes this tap of every window, along a padded axis."""
    first, stride = tap * g.dilation[end], g.stride[end]
    along_axis = slice(first, first + (g.outputs[end] - 1) * stride + 1, stride)
    return ..., along_axis, *[slice(None)] * (-1 - end)


weighted_pool.linear(
    lambda grad, shape, windows, weights: weighted_pool_transpose(
        grad, windows.lengths(shape), windows, weights
    )
)
weighted_pool_transpose.linear(
    lambda grad, _shape, _size, windows, weights: weighted_pool(grad, windows, weights)
)


@weighted_pool.form("onnx")
@on_geometry
def _by_convolutions(x: Tensor, g: Geometry, weights: Sequence[float]) -> Tensor | None:
    channels = x.shape[1] if x.dim() == g.rank + 2 else None
    # ONNX Runtime has no Conv for float64, and a weight of 0 would let a NaN through.
    if type(channels) is not int or channels == 0 or x.dtype == torch.float64 or not all(weights):
        return None
    if not g.slides():
        return None
    x = _with_padding(x.float(), g)
    lines = {
        end: along(torch.tensor(own, dtype=x.dtype, device=x.device), end)
        for end, own in _by_axis(g, weights)
    }
    is_small = math.prod(g.size) <= _MOST_TAPS_AT_ONCE
    for ends in [g.ends] if is_small else [(end,) for end in g.ends]:
        size, stride, dilation = [
            [sizes[end] if end in ends else 1 for end in g.ends]
            for sizes in (g.size, g.stride, g.dilation)
        ]
        kernel = reduce(torch.mul, [lines[end] for end in ends]).expand(channels, 1, *size)
        x = getattr(F, f"conv{g.rank}d")(x, kernel, None, stride, 0, dilation, channels)
    return x


weighted_pool.form("legacy_onnx")(weighted_pool.portable)


class WeightedAverage(NamedTuple):
    weights: tuple[float, ...]  # Of all axes, already divided by what a whole window would be.
    include_pad: bool
    is_overridden: bool
    is_extreme: bool  # A tap's weight may be too small or too large for float32.

    def reduce(self, input: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
        if not input.is_floating_point():
            raise WrongType(f"with weights, input must have a floating type, got {input.dtype}")
        counts_every_tap = windows.mode != "ceil" and (self.include_pad or windows.lacks_padding())
        if mask is None and counts_every_tap and not self.is_overridden:
            return weighted_pool(input, windows, self.weights)
        x = readable("input", input).double() if self.is_extreme else input
        if mask is not None:
            check_broadcasts(mask, input)
            x = present_or_zero(readable("input", x), mask)
        if self.is_overridden:
            return weighted_pool(x, windows, self.weights).to(input.dtype)
        x = widened(readable("input", x))
        sums = weighted_pool(x, windows, self.weights)
        ones = ones_where_present(x, mask, x.shape, windows)
        if mask is None and self.include_pad:  # Only the overhang of ceil_mode does not count.
            ones, windows = pad(ones, windows, "replicate"), windows.once_padded()
        shares = weighted_pool(ones, windows, self.weights)
        return (sums / torch.where(shares > 0, shares, 1)).to(input.dtype)


def weighted_average(
    weights: Table, windows: Windows, include_pad: bool, override: int | None
) -> WeightedAverage:
    axes = _for_each_axis(as_tuples("weights", weights), windows.size)
    if override is None:
        axes = [_divided(axis, max(axis)) for axis in axes]  # So that no sum overflows.
        axes = [_divided(axis, sum(axis)) for axis in axes]
    elif override == 0:
        raise WrongValue("divisor_override must be None or not 0, got 0")
    else:
        axes[0] = _divided(axes[0], override)
    sizes = [[abs(weight) for weight in axis if weight] for axis in axes]
    least = math.prod([min([1, min(axis), 1 / max(axis)]) for axis in sizes if axis])
    flat = tuple([weight for axis in axes for weight in axis])
    return WeightedAverage(flat, include_pad, override is not None, least < 1 / _NARROW_RANGE)


def _divided(axis: list[float], by: float) -> list[float]:
    return [weight / by for weight in axis]


def _for_each_axis(weights: object, kernel: tuple[int, ...]) -> list[list[float]]:
    if not isinstance(weights, tuple):
        raise WrongType(f"weights must be a sequence of numbers, got {weights!r}")
    is_nested = len(weights) > 0 and all(isinstance(axis, tuple) for axis in weights)
    axes = weights if is_nested else (weights,)
    axes = axes * len(kernel) if len(axes) == 1 else axes
    if (lengths := [len(axis) for axis in axes]) != list(kernel):
        raise WrongValue(
            "weights must be one sequence for all axes, or one for each, as long as kernel_size "
            f"{list(kernel)} is there, got lengths {lengths}"
        )
    numbers = [[real("each of weights", weight, 0) for weight in axis] for axis in axes]
    if not all(any(axis) for axis in numbers):
        raise WrongValue(f"weights must hold a positive number for each axis, got {weights}")
    return numbers
