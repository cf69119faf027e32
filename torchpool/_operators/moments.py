"""The masked average and the variance, whose derivatives are made of sums over the windows."""

# mypy: no-warn-return-any, allow-untyped-calls
from typing import Any

import torch
from torch import Size, Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torchpool._arguments.windows import Windows, pooled_shape, pooled_size, split
from torchpool._extension import C
from torchpool._formulations.geometry import counts_padding, present_or_zero, widened
from torchpool._formulations.reroute import traced_mask
from torchpool._operators import avg_pool, avg_pool_transpose, axes, spanning
from torchpool._operators.derivative import Derivative, Options
from torchpool._operators.registration import declare, declare_linear


def is_unwatched(*tensors: Tensor | None) -> bool:
    """Whether a kernel that is no operator may read these: nothing records or differentiates."""
    return not is_dynamo_compiling() and all(
        t is None or (C.is_ordinary(t) and not C.is_differentiated(t)) for t in tensors
    )


def _sums(x: Tensor, windows: Windows) -> Tensor:
    return avg_pool(x, *windows, False, 1)


def _sums_transpose(values: Tensor, shape: Size, windows: Windows) -> Tensor:
    if windows.is_global():
        return values.expand(shape)
    return avg_pool_transpose(values, pooled_size(shape, windows), *windows, False, 1)


def _ones_where_present(like: Tensor, mask: Tensor | None, shape: Size, windows: Windows) -> Tensor:
    """No larger than it need be: it broadcasts to `shape` as the mask does."""
    if mask is None:
        return like.new_ones(pooled_shape(shape, windows))
    return spanning(mask, shape, windows).to(like.dtype)


def counts(like: Tensor, mask: Tensor | None, shape: Size, windows: Windows) -> Tensor:
    """How many elements of each window are real and present, in the type of `like`."""
    return _sums(_ones_where_present(like, mask, shape, windows), windows)


def _input_gradient(shares: Tensor, mask: Any, dtype: torch.dtype, windows: Windows) -> Tensor:
    # Not by memory_format, which the vmap behind `is_grads_batched` refuses.
    innermost = windows.dim - 1 if windows.channels_last else shares.dim() - 1
    gradient = present_or_zero(shares, mask).to(dtype)
    return gradient.movedim(innermost, -1).contiguous().movedim(-1, innermost)


class MaskedAvgPool(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *saved: Any) -> Any:
        windows, (include_pad, override) = split(options)
        mask, wide = traced_mask(saved[0], input_shape), widened(grad)
        ones = _ones_where_present(wide, mask, input_shape, windows)
        count = _sums(ones, windows).clamp(min=1)
        if override is None and not counts_padding(windows, include_pad):
            scale = wide / count
        else:  # The average of ones is the count over the divisor, whatever the rule for that.
            scale = wide * (masked_avg_pool(ones, mask, *options) / count)
        if windows.is_global() and is_unwatched(grad, mask):
            input = grad.new_empty(()).expand(input_shape)
            return C.statistic_gradient(input, mask, scale, None, None, None, 0, *windows)
        shares = _sums_transpose(scale, input_shape, windows)
        return _input_gradient(shares, mask, grad.dtype, windows)


class VarMeanPool(Derivative):
    """An element x moves the mean by 1 / n, and the variance by 2 (x - mean) / (n - correction)."""

    @staticmethod
    def push_forward(tangent: Tensor, options: Options, *saved: Any) -> Any:
        (input, mask, _), (windows, (correction,)) = saved, split(options)
        # Far from 0, the difference of these sums would have no digits left in float32.
        x = present_or_zero(forward_ad.unpack_dual(input, level=0).primal.double(), mask)
        moves, dtype = present_or_zero(tangent.double(), mask), widened(tangent).dtype
        count = counts(x, mask, x.shape, windows)
        mean_moves = _sums(moves, windows) / count.clamp(min=1)
        products = _sums(x * moves, windows) - _sums(x, windows) * mean_moves
        products = torch.where(count > correction, products, 0)
        return _twice_over_freedom(products, count, correction).to(dtype), mean_moves.to(dtype)

    @staticmethod
    def pull_back(grads: Any, input_shape: Size, options: Options, *saved: Any) -> Any:
        (input, mask, mean), (windows, (correction,)) = saved, split(options)
        variance_grad, mean_grad = grads
        like = mean_grad if variance_grad is None else variance_grad
        if like is None:
            return None
        count = counts(like, mask, input_shape, windows)
        divisor = count.clamp(min=1)
        shift = None if mean_grad is None else mean_grad / divisor
        if variance_grad is None:
            shares = _sums_transpose(mean_grad / divisor, input_shape, windows)
            return _input_gradient(shares, mask, input.dtype, windows)
        scale = _twice_over_freedom(variance_grad, count, correction)
        if mean is not None and is_unwatched(scale, shift, input, mask):
            shift = torch.zeros_like(scale) if shift is None else shift
            return C.statistic_gradient(input, mask, scale, mean, shift, None, 0, *windows)
        x, has_freedom = widened(input), count > correction
        if windows.is_global():
            mean = var_mean_pool(input, mask, *options)[1]
            mask = traced_mask(mask, input_shape)
            shares = scale * present_or_zero(torch.where(has_freedom, x - mean, 0), mask)
            shares = shares if shift is None else shares + shift
            return _input_gradient(shares, mask, input.dtype, windows)
        # An element that reaches no variance may be NaN, which a scale of 0 would not remove.
        if (
            mask is not None
            or correction >= 1
            or any(n != 1 for n in (*windows.stride, *windows.dilation))
        ):
            is_used = _sums_transpose(has_freedom.to(x.dtype), input_shape, windows) > 0
            x = torch.where(is_used if mask is None else is_used & mask, x, 0)
        offset = scale * (_sums(x, windows) / -divisor)
        offset = torch.where(has_freedom, offset, 0) if correction >= 1 else offset
        offset = _sums_transpose(offset if shift is None else offset + shift, input_shape, windows)
        shares = offset.addcmul(x, _sums_transpose(scale, input_shape, windows))
        return _input_gradient(shares, mask, input.dtype, windows)


def _twice_over_freedom(values: Tensor, count: Tensor, correction: float) -> Tensor:
    return values * torch.where(count > correction, 2 / (count - correction), 0)


def _record_var_mean_pool(arguments: Options) -> Any:
    input, mask, *options = arguments
    variance, mean = C.var_mean_pool(*arguments)
    # A sliding mean is too large to keep. A global one is copied, since its user may change it.
    kept = mean.clone() if split(arguments[2:])[0].is_global() else None
    return VarMeanPool.record((variance, mean), input, tuple(options), (input, mask, kept))


masked_avg_pool = declare_linear("masked_avg_pool", axes.WINDOWS, MaskedAvgPool, tensors=2)
var_mean_pool = declare("var_mean_pool", axes.WINDOWS, _record_var_mean_pool, tensors=2, results=2)


def average(input: Tensor, mask: Tensor | None, arguments: Options) -> Tensor:
    if mask is None:
        return avg_pool(input, *arguments)
    return masked_avg_pool(input, mask, *arguments)
