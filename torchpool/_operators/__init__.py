"""The operators and their derivatives. The set is closed, so gradients of any order exist."""

from typing import Any

import torch
from torch import Size, Tensor

from torchpool._arguments import WrongValue
from torchpool._arguments.windows import Windows, pooled_shape, pooled_size
from torchpool._extension import C
from torchpool._operators import axes
from torchpool._operators.derivative import Derivative, Options
from torchpool._operators.registration import declare, declare_linear


class GatherTaps(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, windows: Options, *taps: Tensor) -> Any:
        return scatter_taps(grad, *taps, pooled_size(input_shape, windows), *windows)


class MaxPool(GatherTaps):
    """Once the winners are known, max pooling gathers them."""


class MedianPool(GatherTaps):
    """So does the median."""


class ScatterTaps(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *taps: Tensor) -> Any:
        _input_size, *windows = options
        return gather_taps(grad, *taps, *windows)


class AvgPool(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *_: Tensor) -> Any:
        return avg_pool_transpose(grad, pooled_size(input_shape, options), *options)


class AvgPoolTranspose(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *_: Tensor) -> Any:
        _input_size, *arguments = options
        return avg_pool(grad, *arguments)


class Pad(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *_: Tensor) -> Any:
        return pad_transpose(grad, pooled_size(input_shape, options), *options)


class PadTranspose(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *_: Tensor) -> Any:
        _input_size, *arguments = options
        return pad(grad, *arguments)


class Unpool(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *indices: Tensor) -> Any:
        output_size, dim, channels_last = options
        return unpool_transpose(grad, *indices, len(output_size), dim, channels_last)


class UnpoolWindows(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *indices: Tensor) -> Any:
        windows = Windows(*options[1:])
        return unpool_transpose(
            grad, *indices, len(windows.size), windows.dim, windows.channels_last
        )


class UnpoolTranspose(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *indices: Tensor) -> Any:
        rank, dim, channels_last = options
        return unpool(grad, *indices, input_shape[dim : dim + rank], dim, channels_last)


class Dilate(Derivative):
    @staticmethod
    def push_forward(tangent: Tensor, options: Options, *_: Tensor) -> Any:
        strides, _value, innermost = options
        return dilate(tangent, strides, 0, innermost)

    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, options: Options, *_: Tensor) -> Any:
        strides, _value, _innermost = options
        return grad[tuple([slice(None, None, stride) for stride in strides])]


def _record_max_pool(arguments: Options) -> Any:
    values, taps = C.max_pool_with_taps(*arguments)
    return MaxPool.record(values, arguments[0], arguments[1:-1], (taps,))


def _record_max_pool_with_taps(arguments: Options) -> Any:
    values, taps = C.max_pool_with_taps(*arguments)
    return MaxPool.record(values, arguments[0], arguments[1:-1], (taps,)), taps


def _record_masked_max_pool(arguments: Options) -> Any:
    values, taps = C.masked_max_pool(*arguments)
    return MaxPool.record(values, arguments[0], arguments[2:-1], (taps,)), taps


def _record_median_pool(arguments: Options) -> Any:
    return _record_median_pool_with_taps(arguments)[0]


def _record_median_pool_with_taps(arguments: Options) -> Any:
    values, taps = C.median_pool_with_taps(*arguments)
    return MedianPool.record(values, arguments[0], arguments[2:], (taps,)), taps


def _record_taps_to_indices(arguments: Options) -> Any:
    return C.taps_to_indices(*arguments)  # Integers have no derivative.


def _record_dilate(arguments: Options) -> Any:
    return Dilate.record(C.dilate(*arguments), arguments[0], arguments[1:])


max_pool = declare("max_pool", axes.WINDOWS, _record_max_pool)
max_pool_with_taps = declare(
    "max_pool_with_taps", axes.WINDOWS, _record_max_pool_with_taps, results=2
)
masked_max_pool = declare(
    "masked_max_pool", axes.WINDOWS, _record_masked_max_pool, tensors=2, results=2
)
median_pool = declare("median_pool", axes.WINDOWS, _record_median_pool, tensors=2)
median_pool_with_taps = declare(
    "median_pool_with_taps", axes.WINDOWS, _record_median_pool_with_taps, tensors=2, results=2
)
gather_taps = declare_linear("gather_taps", axes.WINDOWS, GatherTaps, tensors=2)
scatter_taps = declare_linear("scatter_taps", axes.SIZE_THEN_DIM, ScatterTaps, tensors=2)
taps_to_indices = declare("taps_to_indices", axes.SIZE_THEN_DIM, _record_taps_to_indices)
avg_pool = declare_linear("avg_pool", axes.WINDOWS, AvgPool)
avg_pool_transpose = declare_linear("avg_pool_transpose", axes.SIZE_THEN_DIM, AvgPoolTranspose)
pad = declare_linear("pad", axes.WINDOWS, Pad)
pad_transpose = declare_linear("pad_transpose", axes.SIZE_THEN_DIM, PadTranspose)
unpool = declare_linear("unpool", axes.SIZE_THEN_DIM, Unpool, tensors=2)
unpool_windows = declare_linear("unpool_windows", axes.SIZE_THEN_DIM, UnpoolWindows, tensors=2)
unpool_transpose = declare_linear(
    "unpool_transpose", axes.RANK_THEN_DIM, UnpoolTranspose, tensors=2
)
dilate = declare("dilate", axes.STRIDES, _record_dilate)


def extreme(input: Tensor, mask: Tensor | None, arguments: Options) -> Any:
    if mask is None:
        return max_pool(input, *arguments)
    return masked_max_pool(input, mask, *arguments)[0]


def extreme_with_taps(input: Tensor, mask: Tensor | None, arguments: Options) -> Any:
    if mask is None:
        return max_pool_with_taps(input, *arguments)
    return masked_max_pool(input, mask, *arguments)


def spanning(mask: Tensor, input_shape: Size, windows: Windows) -> Tensor:
    """`mask`, broadcast along the pooled axes alone."""
    lengths = zip(mask.shape, input_shape, strict=True)
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    if not is_traced and any(m != n and m != 1 for m, n in lengths):
        raise WrongValue(
            "mask must have the input's length or 1 in each dimension, "
            f"got {list(mask.shape)} for an input of shape {list(input_shape)}"
        )
    return mask.expand(pooled_shape(input_shape, windows, mask.shape))
