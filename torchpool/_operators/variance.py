"""The variance with the mean, and its derivatives."""

# mypy: no-warn-return-any, allow-untyped-calls
from typing import Any

import torch
from torch import Size, Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments.windows import Windows, split
from torchpool._extension import C
from torchpool._formulations.geometry import present_or_zero, widened
from torchpool._formulations.reroute import traced_mask
from torchpool._operators import axes
from torchpool._operators.derivative import Derivative, Options
from torchpool._operators.moments import counts, input_gradient, is_unwatched, sums, sums_transpose
from torchpool._operators.pieces import Piece, pieces
from torchpool._operators.registration import declare


class VarMeanPool(Derivative):
    """An element x moves the mean by 1 / n, and the variance by 2 (x - mean) / (n - correction)."""

    @staticmethod
    def push_forward(tangent: Tensor, options: Options, *saved: Any) -> Any:
        (input, mask, _), (windows, (correction,)) = saved, split(options)
        # Far from 0, the difference of these sums would have no digits left in float32.
        x = present_or_zero(forward_ad.unpack_dual(input, level=0).primal.double(), mask)
        moves, dtype = present_or_zero(tangent.double(), mask), widened(tangent).dtype
        count = counts(x, mask, x.shape, windows)
        mean_moves = sums(moves, windows) / count.clamp(min=1)
        products = sums(x * moves, windows) - sums(x, windows) * mean_moves
        products = torch.where(count > correction, products, 0)
        return _twice_over_freedom(products, count, correction).to(dtype), mean_moves.to(dtype)

    @staticmethod
    def pull_back(grads: Any, input_shape: Size, options: Options, *saved: Any) -> Any:
        (input, mask, kept), (windows, (correction,)) = saved, split(options)
        variance_grad, mean_grad = grads
        if variance_grad is None and mean_grad is None:
            return None
        if is_unwatched(variance_grad, mean_grad, input, mask):
            if not windows.is_global():
                if parts := pieces(input, windows):
                    return _gradient_in_pieces(grads, input, mask, kept, correction, parts)
            elif variance_grad is not None:
                return C.statistic_gradient(
                    input, mask, variance_grad, kept, mean_grad, None, correction, *windows
                )
        return _composed_gradient(grads, options, *saved)


def _composed_gradient(
    grads: Any, options: Options, input: Tensor, mask: Any, kept: Tensor
) -> Tensor:
    (variance_grad, mean_grad), (windows, (correction,)) = grads, split(options)
    input_shape = input.shape
    like = mean_grad if variance_grad is None else variance_grad
    count = counts(widened(like), mask, input_shape, windows)
    divisor = count.clamp(min=1)
    shift = None if mean_grad is None else mean_grad / divisor
    if variance_grad is None:
        shares = sums_transpose(mean_grad / divisor, input_shape, windows)
        return input_gradient(shares, mask, input.dtype, windows)
    scale = _twice_over_freedom(variance_grad, count, correction)
    x, has_freedom = widened(input), count > correction
    if windows.is_global():
        mean = var_mean_pool(input, mask, *options)[1]
        mask = traced_mask(mask, input_shape)
        shares = scale * present_or_zero(torch.where(has_freedom, x - mean, 0), mask)
        shares = shares if shift is None else shares + shift
        return input_gradient(shares, mask, input.dtype, windows)
    # An element that reaches no variance may be NaN, which a scale of 0 would not remove.
    if (
        mask is not None
        or correction >= 1
        or any(n != 1 for n in (*windows.stride, *windows.dilation))
    ):
        is_used = sums_transpose(has_freedom.to(x.dtype), input_shape, windows) > 0
        x = torch.where(is_used if mask is None else is_used & mask, x, 0)

    def deviations(x: Tensor, is_left_out: Tensor, shift: Tensor | None) -> Tensor:
        """For each element, the sum of scale * (x - mean) + shift over its windows."""
        factor = torch.where(is_left_out, 0, scale)
        offset = factor * (sums(x, windows) / -divisor).masked_fill(is_left_out, 0)
        offset = offset if shift is None else offset + shift
        offsets, factors = (sums_transpose(t, input_shape, windows) for t in (offset, factor))
        return offsets.addcmul(x, factors)

    # A constant window adds nothing but rounding, and is the only kind whose sum can overflow
    # while its variance does not. It does have a second derivative.
    shares = deviations(x, kept | ~has_freedom if correction >= 1 else kept, shift)
    if not is_dynamo_compiling() and (
        C.is_differentiated(input) or torch_private.are_transforms_active()
    ):
        shares = shares + deviations(x - x.detach(), ~kept, None)
    return input_gradient(shares, mask, input.dtype, windows)


def _gradient_in_pieces(
    grads: Any, input: Tensor, mask: Any, is_constant: Tensor, correction: float, parts: list[Piece]
) -> Tensor:
    gradient = _empty(input, input.shape, input.dtype, parts[0].windows)
    for piece in parts:
        x, presence = piece.cut(input, piece.inputs), piece.cut(mask, piece.inputs)
        own_grads = [piece.cut(grad, piece.outputs) for grad in grads]
        saved = x, presence, piece.cut(is_constant, piece.outputs)
        part = _composed_gradient(own_grads, (*piece.windows, correction), *saved)
        owned = part.narrow(piece.dim, piece.owned.start - piece.inputs.start, len(piece.owned))
        piece.cut(gradient, piece.owned).copy_(owned)
    return gradient


def _empty(like: Tensor, shape: Any, dtype: torch.dtype, windows: Windows) -> Tensor:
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


def _record_var_mean_pool(arguments: Options) -> Any:
    input, mask, *options = arguments
    variance, mean = C.var_mean_pool(*arguments)
    if not split(arguments[2:])[0].is_global():
        kept = _is_constant(variance, mean)  # The mean is too large to keep.
    else:
        # Its user may change it, unless they are to get a narrower copy.
        kept = mean.clone() if mean.dtype == input.dtype else mean.detach()
    return VarMeanPool.record((variance, mean), input, tuple(options), (input, mask, kept))


var_mean_pool = declare("var_mean_pool", axes.WINDOWS, _record_var_mean_pool, tensors=2, results=2)


def var_mean(input: Tensor, mask: Tensor | None, arguments: Options) -> tuple[Tensor, Tensor]:
    """In the input's type. The operator gives float32, which for 16 bits takes twice the room."""
    windows, (correction,) = split(arguments)
    is_narrow = input.dtype in (torch.float16, torch.bfloat16) and not windows.is_global()
    is_plain = (
        is_narrow and is_unwatched(mask) and C.is_ordinary(input) and not C.has_tangent(input)
    )
    if not (is_plain and (parts := pieces(input, windows))):
        variance, mean = var_mean_pool(input, mask, *arguments)
        return variance.to(input.dtype), mean.to(input.dtype)
    # On meta tensors it only checks its arguments.
    meta = [None if tensor is None else tensor.detach().to("meta") for tensor in (input, mask)]
    shape = var_mean_pool(*meta, *arguments)[0].shape
    results = [
        _empty(input, shape, dtype, windows) for dtype in (input.dtype, input.dtype, torch.bool)
    ]
    for piece in parts:
        x, presence = piece.cut(input.detach(), piece.inputs), piece.cut(mask, piece.inputs)
        wide = var_mean_pool(x, presence, *piece.windows, correction)
        for result, part in zip(results, (*wide, _is_constant(*wide)), strict=True):
            piece.cut(result, piece.outputs).copy_(part)
    variance, mean, kept = results
    return VarMeanPool.record((variance, mean), input, arguments, (input, mask, kept))
