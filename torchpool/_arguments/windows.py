"""The rules that turn a function's window options into its operator's arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Size

from torchpool._arguments import WrongValue
from torchpool._arguments.layout import LayoutPlan
from torchpool._arguments.padding import parse_padding
from torchpool._arguments.values import flag, integer, is_sequence, per_axis, sizes
from torchpool._extension import C

Arguments = tuple[Any, ...]

KEEP_LENGTH = -1
_LIMITS = C.WINDOW_LIMITS


class Windows(NamedTuple):
    """The arguments that place windows on a tensor, which csrc/ops/windows.h describes."""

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

    def is_global(self) -> bool:
        return self.mode == "adaptive" and all(type(n) is int and n == 1 for n in self.size)

    def lacks_padding(self) -> bool:
        return self.mode in ("floor", "ceil") and all(
            type(side) is int and side == 0 for side in self.padding
        )

    def once_padded(self) -> "Windows":
        """The same windows on the result of the operator `pad`."""
        mode, padding = "ceil" if self.mode == "ceil" else "floor", (0, 0) * len(self.size)
        dim, _, size, stride, _, dilation, channels_last = self
        return Windows(dim, mode, size, stride, padding, dilation, channels_last)


FIELDS = len(Windows._fields)


def split(arguments: Arguments) -> tuple[Windows, Arguments]:
    """The windows that an operator's arguments start with, and the rest."""
    return Windows(*arguments[:FIELDS]), arguments[FIELDS:]


def pooled_size(shape: Size, arguments: Arguments) -> Size:
    """The part of `shape` that is pooled. It is on every backward's path, so it skips `split`."""
    dim, size = arguments[0], arguments[2]
    return shape[dim : dim + len(size)]


def pooled_shape(shape: Size, windows: Windows, others: Size | None = None) -> list[int]:
    """`shape` where it is pooled, and elsewhere the lengths of `others`, or 1."""
    pooled = range(windows.dim, windows.dim + len(windows.size))
    return [n if d in pooled else others[d] if others else 1 for d, n in enumerate(shape)]


def torch_takes_padding(kernel: Sequence[int], before: Sequence[int], after: Sequence[int]) -> bool:
    """torch pools with the same padding on both sides, of at most half the kernel."""
    return before == after and all(2 * b <= k for b, k in zip(before, kernel, strict=True))


def sliding(
    plan: LayoutPlan, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Windows:
    rank = len(plan.pooled)
    kernel = sizes("kernel_size", kernel_size, rank)
    is_default = stride is None or (is_sequence(stride) and len(stride) == 0)
    stride = kernel if is_default else sizes("stride", stride, rank)
    mode, padding = parse_padding(padding, flag("ceil_mode", ceil_mode), plan.pooled, plan.ndim)
    dilation = sizes("dilation", dilation, rank)
    return Windows(plan.dim, mode, kernel, stride, padding, dilation, plan.channels_last)


def sliding_average(plan: LayoutPlan, *options: Any) -> Arguments:
    *window, count_include_pad, divisor = options
    if divisor is not None:
        divisor = integer("divisor_override", divisor)
    return *sliding(plan, *window), flag("count_include_pad", count_include_pad), divisor


def unpooling(
    plan: LayoutPlan, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> Windows:
    """With an `output_size` these windows reach no operator, so its limits are applied here."""
    windows = sliding(plan, kernel_size, stride, padding, dilation, False)
    spans = [d * (k - 1) + 1 for k, d in zip(windows.size, windows.dilation, strict=True)]
    stated = windows.size, windows.stride, windows.padding, windows.dilation, spans
    for (name, low, high), values in zip(_LIMITS, stated, strict=True):
        for value in values:
            if not low <= value <= high:
                raise WrongValue(f"{name} must be between {low} and {high}, got {value}")
    return windows


def adaptive(plan: LayoutPlan, output_size: Any) -> Windows:
    lengths = per_axis("output_size", output_size, len(plan.pooled))
    size = tuple([_adaptive_length(length) for length in lengths])
    return Windows(plan.dim, "adaptive", size, (), (), (), plan.channels_last)


def adaptive_average(plan: LayoutPlan, output_size: Any) -> Arguments:
    return *adaptive(plan, output_size), True, None


def _adaptive_length(value: Any) -> int:
    if value is None:
        return KEEP_LENGTH
    length = integer("output_size", value)
    if type(length) is int and length < 0:
        raise WrongValue(f"output_size must be None or at least 0, got {length}")
    return length
