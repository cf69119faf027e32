"""The operators and their derivatives. The set is closed, so gradients of any order exist."""

from typing import Any

from torch import Size, Tensor

from torchpool._dispatch import Derivative, Operator, linear, primitive
from torchpool._extension import C
from torchpool._windows import pooled_size


class MaxPool(Derivative):
    @staticmethod
    def push_forward(tangent: Tensor, *arguments: Any) -> Any:
        taps, *windows, _minimum = arguments
        return gather_taps(tangent, taps, *windows), None

    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        return GatherTaps.pull_back(grad, input_shape, *arguments[:-1])


class GatherTaps(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        taps, *windows = arguments
        return scatter_taps(grad, taps, pooled_size(input_shape, *windows), *windows)


class ScatterTaps(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        taps, _input_size, *windows = arguments
        return gather_taps(grad, taps, *windows)


class AvgPool(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        return avg_pool_transpose(grad, pooled_size(input_shape, *arguments), *arguments)


class AvgPoolTranspose(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        _input_size, *options = arguments
        return avg_pool(grad, *options)


class Unpool(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        indices, output_size, dim, channels_last = arguments
        return unpool_transpose(grad, indices, len(output_size), dim, channels_last)


class UnpoolTranspose(Derivative):
    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        indices, rank, dim, channels_last = arguments
        return unpool(grad, indices, input_shape[dim : dim + rank], dim, channels_last)


class Dilate(Derivative):
    @staticmethod
    def push_forward(tangent: Tensor, *arguments: Any) -> Any:
        strides, _value, innermost = arguments
        return dilate(tangent, strides, 0, innermost)

    @staticmethod
    def pull_back(grad: Tensor, input_shape: Size, *arguments: Any) -> Any:
        strides, _value, _innermost = arguments
        return grad[tuple([slice(None, None, stride) for stride in strides])]


def _record_with_taps(_kernel: Operator, *arguments: Any) -> Any:
    return MaxPool.record(C.max_pool_with_taps, *arguments)[0]


max_pool = primitive("max_pool", _record_with_taps)
max_pool_with_taps = primitive("max_pool_with_taps", MaxPool.record)
gather_taps = linear("gather_taps", GatherTaps)
scatter_taps = linear("scatter_taps", ScatterTaps)
taps_to_indices = primitive("taps_to_indices", Derivative.record)  # Integers: never recorded.
avg_pool = linear("avg_pool", AvgPool)
avg_pool_transpose = linear("avg_pool_transpose", AvgPoolTranspose)
unpool = linear("unpool", Unpool)
unpool_transpose = linear("unpool_transpose", UnpoolTranspose)
dilate = primitive("dilate", Dilate.record)
