"""Masks and the global variance for ONNX. Each function gives None for a call that it leaves.

ONNX Runtime's Where takes three times as long as a product or a sum. So those remove the absent
elements, and an If repeats the work with Where only when that has left a NaN.
"""

# mypy: no-warn-return-any, allow-untyped-calls
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchpool._arguments.windows import Windows, pooled_shape, split
from torchpool._formulations import portable
from torchpool._formulations.geometry import (
    Geometry,
    are_static,
    counts_padding,
    loser,
    present_or_zero,
    widened,
)

# Takes a tensor and the mask, and makes the absent elements 0.
Clear = Callable[[Tensor, Any], Tensor]
Results = tuple[Tensor, ...]

# More than the relative error of a sum, and a few spreads at most where the variance is accurate.
_NEAR = 2**-11


def _multiplied(x: Tensor, mask: Tensor) -> Tensor:
    return x * mask.to(x.dtype)


def _unless_nan(
    check: Tensor, results: Results, exact: Callable[..., Results], x: Tensor, mask: Tensor
) -> Results:
    """`results`, or `exact(x, mask)` if `check` holds a NaN."""
    sizes = {str(n): n for n in (*x.shape, *mask.shape) if type(n) is not int}

    def again(flat_x: Tensor, flat_mask: Tensor, *rest: Any) -> Results:
        given = dict(zip(sizes, rest[len(results) :], strict=True))
        x_shape, mask_shape = [[given.get(str(n), n) for n in t.shape] for t in (x, mask)]
        return tuple([r.flatten() for r in exact(flat_x.view(x_shape), flat_mask.view(mask_shape))])

    def keep(_x: Tensor, _mask: Tensor, *rest: Any) -> Results:
        return tuple([result.clone() for result in rest[: len(results)]])

    # Flat, since the exporter fails on a branch that has dynamic strides.
    operands = *[tensor.flatten() for tensor in (x, mask, *results)], *sizes.values()
    # Not torch.cond, which would start Dynamo in the middle of a trace.
    chosen = torch.ops.higher_order.cond(check.sum().isnan(), again, keep, operands)
    return tuple([flat.view(result.shape) for flat, result in zip(chosen, results, strict=True)])


def _without_absent(
    formula: Callable[[Clear, Tensor, Any], Results], x: Tensor, mask: Tensor | None
) -> Results:
    """An absent NaN or infinity must make the first of the formula's results NaN."""
    if mask is None:
        return formula(present_or_zero, x, None)
    results = formula(_multiplied, x, mask)
    return _unless_nan(results[0], results, partial(formula, present_or_zero), x, mask)


def _spanning(mask: Tensor, x: Tensor, windows: Windows) -> Tensor:
    return mask.expand(pooled_shape(x.shape, windows, mask.shape))


def masked_max_pool(input: Tensor, mask: Tensor, *arguments: Any) -> Results | None:
    """Its values do not depend on its taps, which the exporter drops if they are not used."""
    windows, (minimum,) = split(arguments)
    if not windows.is_global() or not input.is_floating_point():
        return None
    dims, worst = Geometry(input, windows).dims, loser(input.dtype, minimum)

    def extreme(x: Tensor) -> Tensor:
        return (x.amin if minimum else x.amax)(dims, keepdim=True)

    def exact(x: Tensor, mask: Tensor) -> Results:
        nans = torch.where(mask & x.isnan(), x, 0).sum(dims, keepdim=True)  # ReduceMax loses some.
        return (extreme(torch.where(mask, x, worst)) + nans,)

    x = widened(input)
    quick = extreme(x + torch.where(mask, 0, x.new_full((), worst)))
    check = x.sum(-1) * 0  # NaN for an infinity too.
    [values] = _unless_nan(check, (quick,), exact, x, mask)
    return values.to(input.dtype), portable.masked_max_pool(input, mask, *arguments)[1]


def masked_avg_pool(
    average: Callable[..., Tensor], input: Tensor, mask: Tensor, *arguments: Any
) -> Tensor | None:
    """The `average` of the present elements, over that of the mask."""
    windows, (include_pad, override) = split(arguments)
    if not input.is_floating_point() or (override is None and counts_padding(windows, include_pad)):
        return None
    # The branches of an If cannot refer to the sizes of other tensors.
    if not are_static([*windows.size, *windows.stride, *windows.padding, *windows.dilation]):
        return None

    def formula(clear: Clear, x: Tensor, mask: Tensor) -> Results:
        return (average(clear(x, mask), *arguments),)

    x = widened(input)
    [means] = _without_absent(formula, x, mask)
    if override is None:
        share = average(_spanning(mask, x, windows).to(x.dtype), *arguments)
        means = means / torch.where(share > 0, share, 1)
    return means.to(input.dtype)


def var_mean_pool(input: Tensor, mask: Tensor | None, *arguments: Any) -> Results | None:
    windows, (correction,) = split(arguments)
    if not windows.is_global():
        return None
    x, dim = widened(input), windows.dim
    last = dim + len(windows.size) - 1
    if mask is not None:
        mask = _spanning(mask, x, windows).flatten(dim, last)
    formula = partial(_mean_and_variance, dim, correction)
    mean, variance = _without_absent(formula, x.flatten(dim, last), mask)
    shape = *x.shape[:dim], *windows.size, *x.shape[last + 1 :]
    return variance.reshape(shape), mean.reshape(shape)


def _mean_and_variance(
    dim: int, correction: float, clear: Clear, x: Tensor, mask: Tensor | None
) -> Results:
    """Along `dim`, which they lose, since ONNX Runtime is slow if a last dimension has length 1."""
    if mask is None:
        count, pivot = x.new_full((), x.shape[dim]), x.select(dim, 0)
    else:
        weights = mask.to(x.dtype)
        first = weights.argmax(dim, keepdim=True).expand_as(x.narrow(dim, 0, 1))
        count = weights.sum(dim)
        pivot = clear(x.gather(dim, first).squeeze(dim), count > 0)
    divisor = count.clamp(min=1)
    rough = clear(x, mask).sum(dim) / divisor
    # A centre need only be near the mean. An element is exact for a constant, and cannot overflow.
    distance = (rough - pivot).abs()
    centre = torch.where((distance > pivot.abs() * _NEAR) & (distance < torch.inf), rough, pivot)
    centre = torch.where(centre.abs() < torch.inf, centre, 0)
    deviations = clear(x - centre.unsqueeze(dim), mask)
    offset = deviations.sum(dim) / divisor
    variance = (deviations * deviations).sum(dim) / divisor - offset * offset
    return centre + offset, portable.corrected(variance.clamp(min=0), count, correction)
