"""The record that places windows on a tensor, and the rules that make one of a call's options."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from torch import Size, Tensor

from torchpool._arguments import WrongValue
from torchpool._arguments.layout import LayoutPlan
from torchpool._arguments.padding import Padding, parse_padding
from torchpool._arguments.values import (
    OutputSize,
    Sizes,
    flag,
    integer,
    is_sequence,
    per_axis,
    sizes,
)
from torchpool._extension import C

KEEP_LENGTH = -1


def are_static(sizes: Iterable[int]) -> bool:
    return all(type(size) is int for size in sizes)


class Windows(NamedTuple):
    """Seven arguments of an operator's schema, which csrc/ops/windows.h describes."""

    dim: int
    mode: str
    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    channels_last: bool

    def sides(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The padding before each axis, and after. Both are empty if it depends on the input."""
        return self.padding[::2], self.padding[1::2]

    def spans(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True)]

    def is_global(self) -> bool:
        return self.mode == "adaptive" and all(type(n) is int and n == 1 for n in self.size)

    def lacks_padding(self) -> bool:
        return self.mode in ("floor", "ceil") and are_static(self.padding) and not any(self.padding)

    def pads_within_span(self) -> bool:
        """Whether no window lies wholly in the padding. "Same" padding never lets one."""
        return all(
            n < span for side in self.sides() for n, span in zip(side, self.spans(), strict=False)
        )

    def lengths(self, shape: Size) -> Size:
        """The part of `shape` that is pooled."""
        return shape[self.dim : self.dim + len(self.size)]

    def pooled_shape(self, shape: Size, others: Size | None = None) -> list[int]:
        """`shape` where it is pooled, and elsewhere the lengths of `others`, or 1."""
        pooled = range(self.dim, self.dim + len(self.size))
        return [n if d in pooled else others[d] if others else 1 for d, n in enumerate(shape)]

    def once_padded(self) -> "Windows":
        """The same windows on the result of the operator `pad`."""
        mode, padding = "ceil" if self.mode == "ceil" else "floor", (0, 0) * len(self.size)
        dim, _, size, stride, _, dilation, channels_last = self
        return Windows(dim, mode, size, stride, padding, dilation, channels_last)

    def resolve(self, input: Tensor) -> "Extents":
        try:
            return Extents(*zip(*C.resolve_windows(input, *self), strict=True))
        except ValueError as error:
            raise WrongValue(*error.args) from None


class Extents(NamedTuple):
    """What csrc/ops/windows.cpp makes of windows on an input, for each pooled axis."""

    outputs: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    filled_after: tuple[int, ...]  # The part of `after` that a padding mode fills.


def torch_takes_padding(kernel: Sequence[int], before: Sequence[int], after: Sequence[int]) -> bool:
    """torch pools with the same padding on both sides, of at most half the kernel."""
    return before == after and all(2 * b <= k for b, k in zip(before, kernel, strict=True))


def sliding(
    plan: LayoutPlan,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
) -> Windows:
    rank = len(plan.pooled)
    kernel = sizes("kernel_size", kernel_size, rank)
    is_default = stride is None or (is_sequence(stride) and len(stride) == 0)
    steps = kernel if is_default else sizes("stride", stride, rank)
    mode, sides = parse_padding(padding, flag("ceil_mode", ceil_mode), plan.pooled, plan.ndim)
    gaps = sizes("dilation", dilation, rank)
    return Windows(plan.dim, mode, kernel, steps, sides, gaps, plan.channels_last)


def adaptive(plan: LayoutPlan, output_size: OutputSize) -> Windows:
    lengths = per_axis("output_size", output_size, len(plan.pooled))
    size = tuple([_adaptive_length(length) for length in lengths])
    return Windows(plan.dim, "adaptive", size, (), (), (), plan.channels_last)


def _adaptive_length(value: object) -> int:
    if value is None:
        return KEEP_LENGTH
    length = integer("output_size", value)
    if type(length) is int and length < 0:
        raise WrongValue(f"output_size must be None or at least 0, got {length}")
    return length
