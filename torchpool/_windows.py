"""The rules that turn a function's window options into its operator's arguments.

Each returns dim, mode, size, stride, padding, dilation and channels_last, which
csrc/ops/windows.h describes. Averages add count_include_pad and divisor_override.
"""

import operator
from typing import Any

from torch import Size

from torchpool._arguments import flag, integer, is_sequence, per_axis, sizes
from torchpool._layout import Layout
from torchpool._padding import parse_padding

Arguments = tuple[Any, ...]

_KEEP_LENGTH = -1
_MAX_LENGTH = 2**31 - 1


def sliding(
    plan: Layout, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Arguments:
    rank = len(plan.pooled)
    kernel = sizes("kernel_size", kernel_size, rank)
    is_default = stride is None or (is_sequence(stride) and len(stride) == 0)
    stride = kernel if is_default else sizes("stride", stride, rank)
    mode, padding = parse_padding(padding, flag("ceil_mode", ceil_mode), plan.pooled, plan.ndim)
    dilation = sizes("dilation", dilation, rank)
    return plan.dim, mode, kernel, stride, padding, dilation, plan.channels_last


def sliding_average(plan: Layout, *options: Any) -> Arguments:
    *window, count_include_pad, divisor = options
    if divisor is not None:
        divisor = operator.index(integer("divisor_override", divisor))
    return *sliding(plan, *window), flag("count_include_pad", count_include_pad), divisor


def unpooling(
    plan: Layout, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> Arguments:
    """These windows never reach an operator, so their limits are checked here."""
    windows = sliding(plan, kernel_size, stride, padding, dilation, False)
    limits = ("kernel_size", 1), ("stride", 1), ("padding", 0), ("dilation", 1)
    for (name, low), values in zip(limits, windows[2:6], strict=True):
        for value in values:
            if not low <= value <= _MAX_LENGTH:
                raise ValueError(f"{name} must be between {low} and {_MAX_LENGTH}, got {value}")
    return windows


def adaptive(plan: Layout, output_size: Any) -> Arguments:
    lengths = per_axis("output_size", output_size, len(plan.pooled))
    size = tuple([_adaptive_length(length) for length in lengths])
    return plan.dim, "adaptive", size, (), (), (), plan.channels_last


def adaptive_average(plan: Layout, output_size: Any) -> Arguments:
    return *adaptive(plan, output_size), True, None


def _adaptive_length(value: Any) -> int:
    if value is None:
        return _KEEP_LENGTH
    length = integer("output_size", value)
    if type(length) is int and length < 0:
        raise ValueError(f"output_size must be None or at least 0, got {length}")
    return length


def pooled_size(shape: Size, dim: int, _mode: str, size: tuple[int, ...], *_rest: Any) -> Size:
    """The part of `shape` that these windows pool."""
    return shape[dim : dim + len(size)]
