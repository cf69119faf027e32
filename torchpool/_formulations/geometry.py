"""Where an operator's windows lie on a tensor, for its formulations in torch's own operators.

Nothing may branch on a symbolic size, or an exported graph would be wrong for other sizes.
"""

# mypy: no-warn-return-any, allow-untyped-calls
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchpool._arguments.windows import KEEP_LENGTH, Windows
from torchpool._extension import C

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def are_static(sizes: Iterable[Any]) -> bool:
    return all(type(size) is int for size in sizes)


def dense(tensor: Tensor, innermost: int | None) -> Tensor:
    if innermost is None:
        return tensor.contiguous()
    if innermost == 1 and tensor.dim() in _CHANNELS_LAST:
        return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.dim()])
    return tensor.movedim(innermost, -1).contiguous().movedim(-1, innermost)


def widened(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor.long()
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def present_or_zero(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else torch.where(mask, x, 0)


def loser(dtype: torch.dtype, minimum: bool) -> float:
    """The value that never wins a window."""
    if dtype.is_floating_point:
        return math.inf if minimum else -math.inf
    if dtype == torch.bool:
        return minimum
    return torch.iinfo(dtype).max if minimum else torch.iinfo(dtype).min


def outer_product(vectors: Sequence[Tensor]) -> Tensor:
    """The first vector runs along the last dimension."""
    return math.prod(v.view(*v.shape, *[1] * place) for place, v in enumerate(vectors))  # type: ignore[return-value]


class Pooled:
    """Moves a tensor's pooled dimensions to the end, and a result's back."""

    def __init__(self, dim: int, rank: int, channels_last: bool) -> None:
        self.rank = rank
        self.dims = tuple(range(dim, dim + rank))
        self.ends = tuple(range(-rank, 0))
        self.innermost = dim - 1 if channels_last else None

    def enter(self, tensor: Tensor) -> Tensor:
        last = self._last_dims(tensor)
        return tensor if last == self.dims else tensor.movedim(self.dims, last)

    def volumes(self, tensor: Tensor) -> Tensor:
        return self.enter(tensor).flatten(self.ends[0])

    def leave(self, result: Tensor) -> Tensor:
        last = self._last_dims(result)
        moved = result if last == self.dims else result.movedim(last, self.dims)
        return dense(moved, self.innermost)

    def behind(self, result: Tensor) -> Tensor:
        """Moves the pooled dimensions back to the end, from where `Axis.taps` has put them."""
        return result.movedim(tuple(range(self.rank)), self._last_dims(result))

    def _last_dims(self, tensor: Tensor) -> tuple[int, ...]:
        """Not `ends`: the legacy ONNX exporter writes negative dimensions into its Transpose."""
        return tuple(range(tensor.dim() - self.rank, tensor.dim()))


class Axis(NamedTuple):
    """A column for each window. Past its real taps, a column repeats the last one."""

    positions: Tensor
    is_real: Tensor
    count: Tensor  # type: ignore[assignment]
    padded_count: Tensor
    is_full: bool  # Whether every tap is known to be real.

    def taps(self, tensor: Tensor) -> Tensor:
        """Replaces the last dimension by two in front, the taps and the windows.

        In front, gathers and reductions work on whole rows, which is many times faster.
        """
        taps = tensor.movedim(-1, 0).index_select(0, self.positions.flatten())
        return taps.unflatten(0, self.positions.shape)

    def is_real_in(self, tensor: Tensor) -> Tensor:
        """Broadcasts to `taps(tensor)`."""
        return self.is_real[(..., *[None] * (tensor.dim() - 1))]

    def real_taps(self, tensor: Tensor, fill: float = 0) -> Tensor:
        """As `taps`, with `fill` past the real ones."""
        taps = self.taps(tensor)
        return taps if self.is_full else torch.where(self.is_real_in(tensor), taps, fill)


class Geometry(Pooled):
    """Its `mode` is "floor" for any other mode's windows that are known to be just those."""

    def __init__(self, input: Tensor, windows: Windows) -> None:
        super().__init__(windows.dim, len(windows.size), windows.channels_last)
        self.mode, self.size = windows.mode, windows.size
        self.stride, self.dilation = windows.stride, windows.dilation
        self.device = input.device
        self.is_adaptive = windows.mode == "adaptive"
        self.lengths = [input.shape[d] for d in self.dims]
        self.outputs, self.before, self.after, self.filled_after = zip(
            *C.resolve_windows(input, *windows), strict=True
        )
        # Adaptive windows that each take whole axes are a reduction over these.
        self.reduced: list[int] = []
        if self.is_adaptive:
            self._settle_bins()
        elif self.mode.startswith("same"):
            self._settle_padding()

    def _settle_bins(self) -> None:
        if not are_static(self.size):
            return
        if set(self.size) <= {1, KEEP_LENGTH}:
            self.reduced = [end for end in self.ends if self.size[end] == 1]
        bins = list(zip(self.lengths, self.outputs, strict=True))
        if are_static(self.lengths) and all(m > 0 and n % m == 0 for n, m in bins):
            self.size = self.stride = tuple([n // m for n, m in bins])
            self.mode, self.dilation = "floor", (1,) * self.rank

    def _settle_padding(self) -> None:
        if not are_static([*self.size, *self.stride, *self.dilation]):
            return
        if set(self.stride) == {1}:
            smaller = tuple([(span - 1) // 2 for span in self.spans()])
            larger = tuple([span // 2 for span in self.spans()])
            is_upper = self.mode == "same"
            self.before, self.after = (smaller, larger) if is_upper else (larger, smaller)
        if set(self.stride) == {1} or are_static(self.lengths):
            self.mode = "floor"

    def slides(self) -> bool:
        """Whether the windows slide, with a kernel, stride and dilation that are plain ints."""
        return self.mode != "adaptive" and are_static([*self.size, *self.stride, *self.dilation])

    def has_static_padding(self) -> bool:
        return self.mode in ("floor", "ceil") and are_static([*self.before, *self.after])

    def is_unpadded(self) -> bool:
        """Whether every window is known to lie within the input."""
        sides = *self.before, *self.after
        return self.slides() and self.mode == "floor" and are_static(sides) and not any(sides)

    def spans(self) -> list[int]:
        return [d * (k - 1) + 1 for k, d in zip(self.size, self.dilation, strict=True)]

    def reach(self) -> tuple[int, ...]:
        """The padding after each axis that gives these windows without `ceil_mode`."""
        if self.mode != "ceil":
            return self.after
        axes = zip(self.after, self.stride, self.spans(), strict=True)
        return tuple([max(after, min(after + stride, span) - 1) for after, stride, span in axes])

    def may_skip_input(self) -> bool:
        """Whether a dilated window is known to be able to step over the whole input."""
        return any(
            type(n) is int and n < d for n, d in zip(self.lengths, self.dilation, strict=True)
        )

    def axis(self, a: int) -> Axis:
        length, output = self.lengths[a], self.outputs[a]
        window = torch.arange(output, device=self.device)
        if self.mode == "adaptive":
            bins, step = torch.sym_max(output, 1), 1
            width = length // bins + 2
            if are_static([length, bins]):
                width = (length + 2 * bins - 1 - math.gcd(length, bins)) // bins
            first = window * length // bins
            count = padded_count = ((window + 1) * length - 1) // bins + 1 - first
        else:
            kernel, step = self.size[a], self.dilation[a]
            width = torch.sym_min(kernel, length) if type(length) is int else kernel
            start = window * self.stride[a] - self.before[a]

            def taps_before(position: int) -> Tensor:
                return ((position - start + step - 1).clamp(min=0) // step).clamp(max=kernel)

            first = start + taps_before(0) * step
            count = taps_before(length) - taps_before(0)
            padded_count = taps_before(length + self.after[a])
        tap = torch.arange(width, device=self.device).unsqueeze(1)
        positions = (first + torch.minimum(tap, count - 1) * step).clamp(0, length - 1)
        return Axis(positions, tap < count, count, padded_count, self.is_unpadded())

    def axes(self) -> list[Axis]:
        """Last first, which keeps the order of ties."""
        return [self.axis(end) for end in reversed(self.ends)]

    def padded(self, x: Tensor, value: float) -> Tensor:
        """`x`, whose pooled dimensions are last, with room for every tap."""
        sides = reversed(list(zip(self.before, self.reach(), strict=True)))
        return torch.nn.functional.pad(x, [side for pair in sides for side in pair], value=value)


def counts_padding(windows: Windows, include_pad: bool) -> bool:
    return include_pad and windows.mode != "adaptive" and not windows.lacks_padding()


def divisors(axes: list[Axis], include_pad: bool, override: int | None) -> Any:
    counts = [axis.padded_count if include_pad else axis.count for axis in axes]
    return override or outer_product(counts).clamp(min=1)


def input_like(values: Tensor, input_size: Sequence[int], dim: int) -> Tensor:
    """Stands for the input that a gradient's operator knows only by its pooled lengths."""
    shape = (*values.shape[:dim], *input_size, *values.shape[dim + len(input_size) :])
    return values.new_zeros(()).expand(shape)
