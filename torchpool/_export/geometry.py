"""Where an operator's windows lie on a tensor, for its forms in torch's own operators.

Nothing may branch on a symbolic size, or an exported graph would be wrong for other sizes.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from torchpool._arguments.layout import dense
from torchpool._arguments.windows import KEEP_LENGTH, Windows, are_static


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

    def leave_volumes(self, result: Tensor, lengths: Sequence[int]) -> Tensor:
        return self.leave(result.reshape(*result.shape[:-1], *lengths))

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
    real_count: Tensor
    padded_count: Tensor
    is_full: bool  # Whether every tap is known to be real.

    def taps(self, tensor: Tensor) -> Tensor:
        """Replaces the last dimension by two in front, the taps and the windows.

        In front, gathers and reductions work on whole rows, which is many times faster.
        """
        taps = tensor.movedim(-1, 0).index_select(0, self.positions.flatten())
        return torch.unflatten(taps, 0, self.positions.shape)

    def is_real_in(self, tensor: Tensor) -> Tensor:
        """Broadcasts to `taps(tensor)`."""
        return self.is_real[(..., *[None] * (tensor.dim() - 1))]

    def real_taps(self, tensor: Tensor, fill: float = 0) -> Tensor:
        """As `taps`, with `fill` past the real ones."""
        taps = self.taps(tensor)
        return taps if self.is_full else torch.where(self.is_real_in(tensor), taps, fill)


class Geometry(Pooled):
    """Its `mode` is "floor" for any other mode's windows that are known to be just those."""

    def __init__(self, input: Tensor, windows: Windows, footprint: str = "") -> None:
        super().__init__(windows.dim, len(windows.size), windows.channels_last)
        self.mode, self.size = windows.mode, windows.size
        self.stride, self.dilation = windows.stride, windows.dilation
        self.footprint = footprint  # Only `tap_count` and `unfolded` heed it.
        self.device = input.device
        self.is_adaptive = windows.mode == "adaptive"
        self.lengths = [input.shape[d] for d in self.dims]
        self.outputs, self.before, self.after, self.filled_after = windows.resolve(input)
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
        if set(self.stride) == {1} or are_static(self.lengths):  # No symbol is left in it then.
            self.before, self.after = tuple(map(int, self.before)), tuple(map(int, self.after))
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
            bins, step = cast(int, torch.sym_max(output, 1)), 1
            width = length // bins + 2
            if are_static([length, bins]):
                width = (length + 2 * bins - 1 - math.gcd(length, bins)) // bins
            first = window * length // bins
            count = padded_count = ((window + 1) * length - 1) // bins + 1 - first
        else:
            kernel, step = self.size[a], self.dilation[a]
            width = cast(int, torch.sym_min(kernel, length)) if type(length) is int else kernel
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

    def tap_count(self) -> int:
        return self.footprint.count("1") or math.prod(self.size)

    def unfolded(self, x: Tensor, fill: float) -> Tensor:
        """As `Axis.real_taps`, for all the axes, with one dimension for the taps of a window."""
        if self.footprint:
            return self._under_footprint(x, fill)
        for axis in self.axes():
            x = axis.real_taps(x, fill)
        front = range(2 * self.rank)
        x = x.permute(*front[::2], *front[1::2], *range(len(front), x.dim()))
        return x.flatten(0, self.rank - 1)

    def _under_footprint(self, x: Tensor, fill: float) -> Tensor:
        """Its taps are no product of the axes', so one gather finds them by their flat index."""
        kernel = zip(itertools.product(*map(range, self.size)), self.footprint, strict=True)
        offsets = torch.tensor([tap for tap, bit in kernel if bit == "1"], device="cpu")
        index: Any = 0
        is_real: Any = True
        for end in self.ends:
            starts = torch.arange(self.outputs[end], device=self.device) * self.stride[end]
            steps = offsets[:, end].to(self.device) * self.dilation[end] - self.before[end]
            at = along(steps, -1 - self.rank) + along(starts, end)
            is_real = is_real & (at >= 0) & (at < self.lengths[end])
            index = index * self.lengths[end] + at
        volumes = x.flatten(-self.rank).movedim(-1, 0)
        taps = volumes[torch.where(is_real, index, 0)]
        return torch.where(is_real[(..., *[None] * (x.dim() - self.rank))], taps, fill)

    def padded(self, x: Tensor, value: float) -> Tensor:
        """`x`, whose pooled dimensions are last, with room for every tap."""
        sides = reversed(list(zip(self.before, self.reach(), strict=True)))
        return torch.nn.functional.pad(x, [side for pair in sides for side in pair], value=value)


def along(vector: Tensor, end: int) -> Tensor:
    """So that it broadcasts along the dimension `end`, which is negative."""
    return vector.view(*vector.shape, *[1] * (-1 - end))


def counts(axes: list[Axis], include_pad: bool = False) -> Tensor:
    """The number of taps in each window."""
    vectors = [axis.padded_count if include_pad else axis.real_count for axis in axes]
    return functools.reduce(torch.mul, [along(v, -1 - n) for n, v in enumerate(vectors)])


def input_like(values: Tensor, input_size: Sequence[int], dim: int) -> Tensor:
    """Stands for the input that a gradient's operator knows only by its pooled lengths."""
    shape = (*values.shape[:dim], *input_size, *values.shape[dim + len(input_size) :])
    return values.new_zeros(()).expand(shape)


def on_geometry(form: Callable[..., Tensor | Sequence[Tensor] | None]) -> Callable[..., object]:
    """An operator's form from `form(x, g, *options)`, which has the pooled dimensions last."""

    def restated(input: Tensor, windows: Windows, *options: object) -> object:
        g = Geometry(input, windows)
        if (result := form(g.enter(input), g, *options)) is None:
            return None
        values, *taps = [result] if isinstance(result, Tensor) else result
        values = g.leave(values if values.dtype == input.dtype else values.to(input.dtype))
        return (values, g.leave(*taps)) if taps else values

    return restated
