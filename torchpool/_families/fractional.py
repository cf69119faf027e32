"""Fractional max pooling, whose windows random samples place anew in each volume."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Size, Tensor

from torchpool import _torch_private as torch_private
from torchpool._arguments import ArgumentError, WrongValue
from torchpool._arguments.layout import LayoutPlan
from torchpool._arguments.values import (
    Ratios,
    Sizes,
    check_tensor,
    flag,
    per_axis,
    readable,
    real,
    sizes,
)
from torchpool._export.elements import widened
from torchpool._export.geometry import Pooled
from torchpool._export.torchscript import Ints
from torchpool._families import taps
from torchpool._functions import of_rank
from torchpool._layers import Layer
from torchpool._operators import Operator
from torchpool._operators.derivative import Derivative

Pair = tuple[Tensor, Tensor]
Lengths = Sequence[int]

# The operators and their derivatives. They pool from `dim` on, and `size` is the kernel's.


@Operator
def fractional_max_pool(
    input: Tensor, samples: Tensor, dim: int, size: Lengths, output_size: Lengths
) -> Pair:
    lengths, rank = input.shape[dim:], len(size)
    samples = widened(samples.detach())
    origins = samples.new_zeros((*input.shape[:dim], 1), dtype=torch.int64)
    offsets = origins.new_zeros(1)
    for a in range(rank):
        sample = samples[..., a if rank == 3 else 1 - a, None]
        starts = _starts(sample, lengths[a] - size[a], output_size[a])
        origins = _behind(origins * lengths[a], starts)
        offsets = _behind(offsets * lengths[a], torch.arange(size[a], device=input.device))
    volumes, places = widened(input).flatten(dim), offsets[:, None] + origins[..., None, :]
    values = volumes.detach().gather(-1, places.flatten(-2)).reshape(places.shape)
    first = torch.where(values == values.amax(-2, True), places, math.prod(lengths)).amin(-2)
    last_nan = torch.where(values != values, places, -1).amax(-2)
    indices, shape = torch.where(last_nan < 0, first, last_nan), (*input.shape[:dim], *output_size)
    return volumes.gather(-1, indices).to(input.dtype).reshape(shape), indices.reshape(shape)


def _starts(sample: Tensor, room: int, count: int) -> Tensor:
    """As in csrc/core/fractional.h. A GPU would multiply by the reciprocal of a plain number."""
    window = torch.arange(count, device=sample.device)
    step = sample.new_full((), room) / sample.new_full((), count - 1).clamp(min=1)
    starts = ((window + sample) * step).long() - (sample * step).long()
    return torch.where(window == count - 1, room, starts.clamp(0, room))


def _behind(outer: Tensor, inner: Tensor) -> Tensor:
    """Every sum of one of each, in row-major order."""
    return (outer[..., None] + inner[..., None, :]).flatten(-2)


@Operator
def fractional_scatter(
    values: Tensor, indices: Tensor, dim: int, size: Lengths, input_size: Lengths
) -> Tensor:
    return taps.scatter(values, indices, input_size, Pooled(dim, len(size), False))


@Operator
def fractional_gather(input: Tensor, indices: Tensor, dim: int, size: Lengths) -> Tensor:
    return taps.gather(input.flatten(dim), indices.flatten(dim), 0).reshape(indices.shape)


def _to_winners(grad: Tensor, shape: Size, indices: Tensor, dim: int, size: Lengths) -> Tensor:
    return fractional_scatter(grad, indices, dim, size, shape[dim:])


fractional_gather.linear(_to_winners)
fractional_scatter.linear(
    lambda grad, _shape, indices, dim, size, _: fractional_gather(grad, indices, dim, size)
)
_DERIVATIVE = Derivative("FractionalMaxPool", fractional_gather, _to_winners, saved=1)


@fractional_max_pool.when_differentiated
def _record(input: Tensor, samples: Tensor, dim: int, size: Lengths, output_size: Lengths) -> Pair:
    values, indices = fractional_max_pool.kernel(input, samples, dim, size, output_size)
    return _DERIVATIVE.record(values, input, indices, dim, size), indices


# The functions.


def _fractional_max_poolNd(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Tensor | Pair:
    """The maximum of windows that lie at uneven, random steps over {axes}.

    It draws the random numbers that torch's function does, and gives the same result. Its gradient
    is deterministic.

    Args:
        output_size: The number of windows, for all axes or for each. With the kernel's size it may
            add up to at most one more than the input's length.
        output_ratio: In place of ``output_size``, the share of each length to keep, rounded down.
        _random_samples: Numbers between 0 and 1 that place the windows, of the input's type and of
            shape ``(N, C, {rank})``. By default they are drawn at each call.

    Shape:
        The input is ``(N, C, ...)`` or ``(C, ...)``, and ends in {axes}.
        The result is {output}, and contiguous.
    """
    check_tensor("input", input)
    kernel, lengths, ratios = _options(rank, kernel_size, output_size, output_ratio)
    with_indices, dim = flag("return_indices", return_indices), input.dim() - rank
    if dim not in (1, 2):
        raise WrongValue(f"input must have {rank + 1} or {rank + 2} dimensions, got {input.dim()}")
    if _random_samples is not None:
        check_tensor("_random_samples", _random_samples)
        shape = tuple(readable("_random_samples", _random_samples).shape)
        if len(shape) != 3 or shape[0] < (input.shape[0] if dim == 2 else 1):
            raise WrongValue(
                f"_random_samples must have shape (N, C, {rank}) for input of shape "
                f"{tuple(input.shape)}, got {shape}"
            )
    if ratios is not None:
        lengths = tuple(map(_scaled, input.shape[dim:], ratios))
    x, samples = input, _samples(input, rank, _random_samples)
    if input.is_cpu and input.is_floating_point() and torch.is_autocast_enabled("cpu"):
        x, samples = widened(readable("input", x)), widened(samples)  # For torch's windows.
    values, indices = fractional_max_pool(x, samples, dim, kernel, lengths or ())
    values = values if x is input else values.to(input.dtype)
    return (values, indices) if with_indices else values


fractional_max_poolNd = [
    of_rank("fractional_max_poolNd", _fractional_max_poolNd, rank, has_step=False)
    for rank in (2, 3)
]


def _options(
    rank: int, kernel_size: object, output_size: object, output_ratio: object
) -> tuple[tuple[int, ...], tuple[int, ...] | None, tuple[float, ...] | None]:
    """As in torch, a size overrides a ratio."""
    kernel = sizes("kernel_size", kernel_size, rank)
    if output_size is not None:
        return kernel, sizes("output_size", output_size, rank), None
    if output_ratio is None:
        raise WrongValue("output_size or output_ratio is required, got neither")
    ratios = tuple([real("output_ratio", r) for r in per_axis("output_ratio", output_ratio, rank)])
    if not all(0 < ratio <= 1 for ratio in ratios):
        raise WrongValue(f"output_ratio must be above 0 and at most 1, got {output_ratio!r}")
    return kernel, None, ratios


def _scaled(length: Any, ratio: float) -> Any:
    if isinstance(length, Tensor):  # Under torch.jit.trace.
        return (length.double() * ratio).long()
    if isinstance(length, torch.SymInt) and torch_private.onnx_opset() is not None:
        # The exporter would multiply sizes in float32, where 90 * 0.7 is 63 and not just below.
        wide = torch.tensor(ratio, dtype=torch.float64)
        return (wide.new_full((), length) * wide).long().item()
    return torch.sym_int(length * ratio)


def _samples(input: Tensor, rank: int, given: Tensor | None) -> Tensor:
    """One for each axis of each volume. As in torch, there may be rows to spare. Scriptable."""
    if given is not None:
        return given[0] if input.dim() == rank + 1 else given[: input.size(0)]
    # Made from the input, so that a DTensor gets a DTensor. The operator refuses integers.
    samples = input.new_empty(list(input.shape[:-rank]) + [rank])  # noqa: RUF005
    return torch.rand_like(samples) if input.is_floating_point() else samples


# The layer.


def _scripted(
    input: Tensor, given: Tensor | None, resolved: tuple[Ints, Ints, list[float]]
) -> Pair:
    kernel, lengths, ratios = resolved
    rank = len(kernel)
    dim = input.dim() - rank
    if dim not in (1, 2):
        raise ValueError(f"input must have {rank + 1} or {rank + 2} dimensions, got {input.dim()}")
    if len(lengths) == 0:
        lengths = [int(input.size(dim + a) * ratios[a]) for a in range(rank)]
    samples = _samples(input, rank, given)
    results: Pair = torch.ops.torchpool._fractional_max_pool(input, samples, dim, kernel, lengths)
    return results


class FractionalMaxPool(Layer):
    """The maximum of windows that lie at uneven, random steps."""

    _functions = (NotImplemented, *fractional_max_poolNd)  # There is none in 1d.
    _hidden = ("kernel_size", "output_size", "output_ratio", "return_indices", "_random_samples")
    _extras: ClassVar[Mapping[str, object]] = {}
    _example = (1, 1)
    kernel_size: Any  # The twins declare narrower types.
    output_size: Any
    output_ratio: Any
    return_indices: bool
    _random_samples: Tensor | None

    def __init__(
        self,
        kernel_size: Sizes,
        output_size: Sizes | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        try:
            if output_size is not None and output_ratio is not None:
                raise WrongValue("only one of output_size and output_ratio may be given")
            options = _options(self._pooled_rank, kernel_size, output_size, output_ratio)
        except WrongValue as error:
            raise ArgumentError(f"{type(self).__name__}: {error}") from None
        super().__init__(return_indices=return_indices)
        self.kernel_size, self.output_size, self.output_ratio = options
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor):  # type: ignore
        if not torch.jit.is_scripting():
            return self._pool([input], {})
        elif self.return_indices:
            return _scripted(input, self._random_samples, self._resolved)
        else:
            return _scripted(input, self._random_samples, self._resolved)[0]

    def _normalized(self) -> tuple[Any, ...]:
        return _options(self._pooled_rank, self.kernel_size, self.output_size, self.output_ratio)

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, object]:
        return dict(zip(self._positional, self._normalized(), strict=False))

    def _resolve(self, plan: LayoutPlan) -> object:
        return tuple([option or () for option in self._normalized()])
