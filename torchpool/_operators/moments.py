"""The masked average, and the sums over windows that it and the variance have for derivatives."""

# mypy: no-warn-return-any, allow-untyped-calls
from typing import Any

import torch
from torch import Size, Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments.windows import Windows, pooled_shape, pooled_size, split
from torchpool._extension import C
from torchpool._formulations.geometry import counts_padding, present_or_zero, widened
from torchpool._formulations.reroute import traced_mask
from torchpool._operators import avg_pool, avg_pool_transpose, axes, spanning
from torchpool._operators.derivative import Derivative, Options
from torchpool._operators.registration import declare_linear


def is_unwatched(*tensors: Tensor | None) -> bool:
    """Whether a kernel that is no operator may read these: nothing records or differentiates."""
    return not is_dynamo_compiling() and all(
        t is None or (C.is_ordinary(t) and not C.is_differentiated(t)) for t in tensors
    )


def sums(x: Tensor, windows: Windows) -> Tensor:
    return avg_pool(x, *windows, False, 1)


def sums_transpose(values: Tensor, shape: Size, windows: Windows) -> Tensor:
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
    return sums(_ones_where_present(like, mask, shape, windows), windows)


def input_gradient(shares: Tensor, mask: Any, dtype: torch.dtype, windows: Windows) -> Tensor:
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
        count = sums(ones, windows).clamp(min=1)
        if override is None and not counts_padding(windows, include_pad):
            scale = wide / count
        else:  # The average of ones is the count over the divisor, whatever the rule for that.
            scale = wide * (masked_avg_pool(ones, mask, *options) / count)
        if not is_unwatched(grad, mask):
            shares = sums_transpose(scale, input_shape, windows)
            return input_gradient(shares, mask, grad.dtype, windows)
        if windows.is_global():
            input = grad.new_empty(()).expand(input_shape)
            return C.statistic_gradient(input, mask, scale, None, None, None, 0, *windows)
        shares = sums_transpose(scale, input_shape, windows)
        # A product of the bits clears a NaN too, and unlike `where` it has vector code.
        shares.view(torch.int64 if shares.dtype == torch.float64 else torch.int32).mul_(saved[0])
        return shares.to(grad.dtype)


masked_avg_pool = declare_linear("masked_avg_pool", axes.WINDOWS, MaskedAvgPool, tensors=2)


def average(input: Tensor, mask: Tensor | None, arguments: Options) -> Tensor:
    if mask is None:
        return avg_pool(input, *arguments)
    return masked_avg_pool(input, mask, *arguments)
