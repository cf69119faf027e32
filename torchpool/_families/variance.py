"""The variance, with the mean."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Size, Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments.layout import plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, real
from torchpool._arguments.windows import Windows, adaptive, sliding
from torchpool._export import inductor, onnx
from torchpool._export.elements import present_or_zero, spanning, widened
from torchpool._export.geometry import Geometry, counts
from torchpool._extension import C
from torchpool._families.average import input_gradient, present_counts, sums, sums_transpose
from torchpool._functions import Step, for_each_rank
from torchpool._functions.pooling import Pooling
from torchpool._layers import Layer, Sliding
from torchpool._operators import Operator
from torchpool._operators.derivative import Derivative, is_unwatched
from torchpool._operators.pieces import pieces

Pair = tuple[Tensor, Tensor]
Mask = Tensor | None
Grads = Sequence[Tensor | None]  # Of the variance and of the mean.

# More than the relative error of a sum, and a few spreads at most where the variance is accurate.
_NEAR = 2**-11

# The operator and its forms.


@Operator
def var_mean_pool(input: Tensor, mask: Mask, windows: Windows, correction: float) -> Pair:
    """Axis by axis, with each part's mean as pivot + offset, as in the kernels."""
    g = Geometry(input, windows)
    x, axes = g.enter(present_or_zero(widened(input), mask)), g.axes()
    count = None if mask is None else present_or_zero(torch.ones_like(x), g.enter(mask))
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
    variance = g.behind(variance)
    if correction:
        n = counts(axes) if count is None else g.behind(count)
        variance = _corrected(variance, n.to(x.dtype), correction)
    return g.leave(variance), g.leave(g.behind(mean))


def _corrected(variance: Tensor, count: Tensor, correction: float) -> Tensor:
    """From the variance that has no correction."""
    has_freedom = count > correction
    factor = count / torch.where(has_freedom, count - correction, 1)
    return torch.where(has_freedom, variance * factor, 0)


@var_mean_pool.form("onnx")
def _for_onnx(input: Tensor, mask: Mask, windows: Windows, correction: float) -> Pair | None:
    if not windows.is_global():
        return None
    x, dim = widened(input), windows.dim
    last = dim + len(windows.size) - 1
    if mask is not None:
        mask = spanning(mask, x.shape, windows).flatten(dim, last)
    formula = partial(_mean_and_variance, dim, correction)
    mean, variance = onnx.without_absent(formula, x.flatten(dim, last), mask)
    shape = *x.shape[:dim], *windows.size, *x.shape[last + 1 :]
    return variance.reshape(shape), mean.reshape(shape)


def _mean_and_variance(
    dim: int, correction: float, clear: onnx.Clear, x: Tensor, mask: Tensor | None
) -> onnx.Results:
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
    return centre + offset, _corrected(variance.clamp(min=0), count, correction)


# Its derivative: x moves the mean by 1 / n, and the variance by 2 (x - mean) / (n - correction).
# What is `kept` is the mean of a global window. Sliding ones keep only whether each is constant.


def _push_forward(
    tangent: Tensor, input: Tensor, mask: Mask, kept: Tensor, windows: Windows, correction: float
) -> Pair:
    # Far from 0, the difference of these sums would have no digits left in float32.
    x = present_or_zero(forward_ad.unpack_dual(input, level=0).primal.double(), mask)
    moves, dtype = present_or_zero(tangent.double(), mask), widened(tangent).dtype
    count = present_counts(x, mask, x.shape, windows)
    mean_moves = sums(moves, windows) / count.clamp(min=1)
    products = sums(x * moves, windows) - sums(x, windows) * mean_moves
    products = torch.where(count > correction, products, 0)
    return _twice_over_freedom(products, count, correction).to(dtype), mean_moves.to(dtype)


def _pull_back(
    grads: Grads,
    _: Size,
    input: Tensor,
    mask: Mask,
    kept: Tensor,
    windows: Windows,
    correction: float,
) -> Tensor | None:
    variance_grad, mean_grad = grads
    if variance_grad is None and mean_grad is None:
        return None
    is_plain = is_unwatched(variance_grad, mean_grad, input, mask)
    if is_plain and windows.is_global() and variance_grad is not None:
        coefficients = variance_grad, kept, mean_grad, None, correction
        return C.statistic_gradient(input, mask, *coefficients, *windows)
    if not is_plain or windows.is_global() or not (parts := pieces(input, windows)):
        return _composed_gradient(grads, input, mask, kept, windows, correction)
    gradient = _empty(input, input.shape, input.dtype, windows)
    for piece in parts:
        x, presence = piece.cut(input, piece.inputs), piece.cut(mask, piece.inputs)
        own_grads = [piece.cut(grad, piece.outputs) for grad in grads]
        is_constant = piece.cut(kept, piece.outputs)
        part = _composed_gradient(own_grads, x, presence, is_constant, piece.windows, correction)
        owned = part.narrow(piece.dim, piece.owned.start - piece.inputs.start, len(piece.owned))
        piece.cut(gradient, piece.owned).copy_(owned)
    return gradient


def _composed_gradient(
    grads: Grads, input: Tensor, mask: Mask, kept: Tensor, windows: Windows, correction: float
) -> Tensor:
    (variance_grad, mean_grad), shape = grads, input.shape
    like = widened([grad for grad in grads if grad is not None][0])  # noqa: RUF015
    count = present_counts(like, mask, shape, windows)
    divisor = count.clamp(min=1)
    if variance_grad is None:
        shares = sums_transpose(like / divisor, shape, windows)
        return input_gradient(shares, mask, input.dtype, windows)
    shift = None if mean_grad is None else mean_grad / divisor
    scale = _twice_over_freedom(variance_grad, count, correction)
    x, has_freedom = widened(input), count > correction
    if windows.is_global():
        mean = var_mean_pool(input, mask, windows, correction)[1]
        mask = None if mask is None else inductor.stored_mask(mask, shape)
        shares = scale * present_or_zero(torch.where(has_freedom, x - mean, 0), mask)
        shares = shares if shift is None else shares + shift
        return input_gradient(shares, mask, input.dtype, windows)
    # An element that reaches no variance may be NaN, which a scale of 0 would not remove.
    skips = any(n != 1 for n in (*windows.stride, *windows.dilation))
    if mask is not None or correction >= 1 or skips:
        is_used = sums_transpose(has_freedom.to(x.dtype), shape, windows) > 0
        x = torch.where(is_used if mask is None else is_used & mask, x, 0)

    def deviations(x: Tensor, is_left_out: Tensor, shift: Tensor | None) -> Tensor:
        """For each element, the sum of scale * (x - mean) + shift over its windows."""
        factor = torch.where(is_left_out, 0, scale)
        offset = factor * (sums(x, windows) / -divisor).masked_fill(is_left_out, 0)
        offset = offset if shift is None else offset + shift
        offsets, factors = (sums_transpose(t, shape, windows) for t in (offset, factor))
        return offsets.addcmul(x, factors)

    # A constant window adds nothing but rounding, and is the only kind whose sum can overflow
    # while its variance does not. It does have a second derivative.
    shares = deviations(x, kept | ~has_freedom if correction >= 1 else kept, shift)
    if not is_dynamo_compiling() and (
        C.is_differentiated(input) or torch_private.are_transforms_active()
    ):
        shares = shares + deviations(x - x.detach(), ~kept, None)
    return input_gradient(shares, mask, input.dtype, windows)


def _empty(like: Tensor, shape: Size, dtype: torch.dtype, windows: Windows) -> Tensor:
    """Laid out as the operators' results are."""
    order = list(range(like.dim()))
    if windows.channels_last:
        order.append(order.pop(windows.dim - 1))
    return torch.empty_permuted(shape, order, dtype=dtype, device=like.device)


def _twice_over_freedom(values: Tensor, count: Tensor, correction: float) -> Tensor:
    return values * torch.where(count > correction, 2 / (count - correction), 0)


def _is_constant(variance: Tensor, mean: Tensor) -> Tensor:
    """Near 0 a variance may just have underflowed."""
    return (variance == 0) & ((mean > 1e-6) | (mean < -1e-6))


_DERIVATIVE = Derivative("VarMeanPool", _push_forward, _pull_back, saved=3)


@var_mean_pool.when_differentiated
def _record(input: Tensor, mask: Mask, windows: Windows, correction: float) -> Pair:
    variance, mean = var_mean_pool.kernel(input, mask, windows, correction)
    if not windows.is_global():
        kept = _is_constant(variance, mean)  # The mean is too large to keep.
    else:
        # Its user may change it, unless they are to get a narrower copy.
        kept = mean.clone() if mean.dtype == input.dtype else mean.detach()
    return _DERIVATIVE.record((variance, mean), input, input, mask, kept, windows, correction)


# The functions.


def _reduce(correction: float, input: Tensor, mask: Mask, windows: Windows) -> Pair:
    """In the input's type. The operator gives float32, which for 16 bits takes twice the room."""
    is_narrow = input.dtype in (torch.float16, torch.bfloat16) and not windows.is_global()
    is_plain = (
        is_narrow and is_unwatched(mask) and C.is_ordinary(input) and not C.has_tangent(input)
    )
    if not (is_plain and (parts := pieces(input, windows))):
        variance, mean = var_mean_pool(input, mask, windows, correction)
        return variance.to(input.dtype), mean.to(input.dtype)
    # On meta tensors it only checks its arguments.
    meta = input.detach().to("meta"), None if mask is None else mask.to("meta")
    shape = var_mean_pool(*meta, windows, correction)[0].shape
    results = [
        _empty(input, shape, dtype, windows) for dtype in (input.dtype, input.dtype, torch.bool)
    ]
    for piece in parts:
        x, presence = piece.cut(input.detach(), piece.inputs), piece.cut(mask, piece.inputs)
        wide = var_mean_pool(x, presence, piece.windows, correction)
        for result, part in zip(results, (*wide, _is_constant(*wide)), strict=True):
            piece.cut(result, piece.outputs).copy_(part)
    variance, mean, kept = results
    return _DERIVATIVE.record((variance, mean), input, input, mask, kept, windows, correction)


@for_each_rank
def var_mean_poolNd(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    correction: float = 0,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Pair]:
    """The variance and the mean of each sliding window over {axes}.

    The variance is never negative, and stays accurate where the mean is far larger than the spread.
    Padding is left out unless ``padding_mode`` fills it.

    Args:
        correction: The variance of ``n`` elements is divided by ``n - correction``, or is 0 if
            that is not positive.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    reduce = partial(_reduce, real("correction", correction))
    return Pooling(reduce, plan, windows, padding_mode=padding_mode).run


@for_each_rank
def global_var_mean_poolNd(
    rank: int,
    input: Tensor,
    *,
    correction: float = 0,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Pair]:
    """The variance and the mean over {axes}.

    The variance is never negative, and stays accurate where the mean is far larger than the spread.

    Args:
        correction: The variance of ``n`` elements is divided by ``n - correction``, or is 0 if
            that is not positive.
    """
    plan = plan_for(input, rank, layout, out_layout)
    reduce = partial(_reduce, real("correction", correction))
    return Pooling(reduce, plan, adaptive(plan, 1), keepdim=keepdim).run


class VarMeanPool(Sliding):
    """The variance and the mean of each sliding window."""

    _functions = var_mean_poolNd

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        *,
        correction: float = 0,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
        self.correction, self.padding_mode = correction, padding_mode
        self.layout, self.out_layout = layout, out_layout


class GlobalVarMeanPool(Layer):
    """The variance and the mean over the pooled axes."""

    _functions = global_var_mean_poolNd

    def __init__(
        self,
        *,
        correction: float = 0,
        keepdim: bool = True,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(
            correction=correction, keepdim=keepdim, layout=layout, out_layout=out_layout
        )
