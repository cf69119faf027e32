"""From a function's window arguments to the operators'; see csrc/ops/windows.h."""

import operator
from typing import Any, TypeAlias

from torch import Size

from torchpool._arguments import OutputSize, Sizes, flag, integer, is_sequence, per_axis, sizes
from torchpool._layout import Layout
from torchpool._padding import Padding, parse_padding

# dim, mode, size, stride, padding, dilation, channels_last. A NamedTuple takes too long to make.
Windows: TypeAlias = tuple[
    int, str, tuple[int, ...], tuple[int, ...], tuple[int, ...], tuple[int, ...], bool
]

_KEEP_LENGTH = -1


def sliding_windows(
    layout: Layout,
    kernel_size: Sizes,
    stride: Any,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
) -> Windows:
    rank = len(layout.pooled)
    kernel = sizes("kernel_size", kernel_size, rank)
    if stride is None or (is_sequence(stride) and len(stride) == 0):
        steps = kernel
    else:
        steps = sizes("stride", stride, rank)
    mode, sides = parse_padding(padding, flag("ceil_mode", ceil_mode), layout.pooled, layout.ndim)
    dilation = sizes("dilation", dilation, rank)
    return layout.dim, mode, kernel, steps, sides, dilation, layout.channels_last


def adaptive_windows(layout: Layout, output_size: OutputSize) -> Windows:
    lengths = per_axis("output_size", output_size, len(layout.pooled))
    size = tuple([_adaptive_length(length) for length in lengths])
    return layout.dim, "adaptive", size, (), (), (), layout.channels_last


def _adaptive_length(value: Any) -> int:
    if value is None:
        return _KEEP_LENGTH
    length = integer("output_size", value)
    if type(length) is int and length < 0:
        raise ValueError(f"output_size must be None or at least 0, got {length}")
    return length


def divisor(
    count_include_pad: bool = True, divisor_override: int | None = None
) -> tuple[bool, int | None]:
    """What the average operators take after their windows."""
    if divisor_override is not None:
        divisor_override = operator.index(integer("divisor_override", divisor_override))
    return flag("count_include_pad", count_include_pad), divisor_override


def pooled_size(shape: Size, dim: int, _mode: str, size: tuple[int, ...], *_rest: Any) -> Size:
    """The part of `shape` that these windows pool."""
    return shape[dim : dim + len(size)]
