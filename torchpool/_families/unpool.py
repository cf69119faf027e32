"""Unpooling, which puts values back at their indices."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from torch import Size, Tensor

from torchpool import _torch_private as torch_private
from torchpool._arguments import WrongValue
from torchpool._arguments.layout import (
    LayoutPlan,
    check_blocks,
    from_operator,
    plan_for,
    to_operator,
)
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, check_tensor, integer, is_sequence
from torchpool._arguments.windows import Windows, sliding
from torchpool._export.elements import widened
from torchpool._export.geometry import Pooled, along
from torchpool._export.torchscript import Ints, Resolved, constant, windows_on
from torchpool._extension import C
from torchpool._families.taps import gather
from torchpool._functions import Step, for_each_rank
from torchpool._layers import Sliding
from torchpool._operators import Operator

_LIMITS = C.WINDOW_LIMITS

# The operators, their derivatives and their forms. `size` has the pooled lengths of the result.


@Operator
def unpool(
    values: Tensor, indices: Tensor, size: Sequence[int], dim: int, channels_last: bool
) -> Tensor:
    pooled = Pooled(dim, len(size), channels_last)
    winners = _winners(pooled.volumes(indices), math.prod(size))
    result = gather(widened(pooled.volumes(values)), winners, 0)
    return pooled.leave_volumes(result.to(values.dtype), size)


@Operator
def unpool_windows(
    values: Tensor, indices: Tensor, size: Sequence[int], windows: Windows
) -> Tensor:
    """For a size that is a guess, so each index must lie in its own window."""
    problem = "an index lies outside its own window; pass output_size"
    torch_private.assert_on_device(~_is_stray(indices, size, windows).any(), problem)
    return unpool.portable(values, indices, size, windows.dim, windows.channels_last)


@Operator
def unpool_transpose(
    input: Tensor, indices: Tensor, rank: int, dim: int, channels_last: bool
) -> Tensor:
    pooled = Pooled(dim, rank, channels_last)
    volumes, index = widened(pooled.volumes(input)), pooled.volumes(indices)
    places = torch.arange(index.shape[-1], device=index.device)
    has_won = gather(_winners(index, volumes.shape[-1]), index, -1) == places
    result = gather(volumes, index.masked_fill(~has_won, -1), 0)
    return pooled.leave_volumes(result.to(input.dtype), indices.shape[dim : dim + rank])


def _slots(index: Tensor, volume: int) -> Tensor:
    """Slot 0 takes index -1. Lower ones must fail too, which in ONNX they would not."""
    return torch.where(index < -1, volume, index) + 1


def _winners(index: Tensor, volume: int) -> Tensor:
    """For each element of an unpooled volume, the last place in `index` that names it, or -1."""
    sources = torch.arange(index.shape[-1], device=index.device).expand(index.shape)
    nobody = index.new_full((*index.shape[:-1], volume + 1), -1)
    return nobody.scatter_reduce(-1, _slots(index, volume), sources, "amax")[..., 1:]


def _is_stray(indices: Tensor, output_size: Sequence[int], windows: Windows) -> Tensor:
    """Which indices lie outside their own windows, in a volume of this size."""
    rest, strays = indices, []
    for a in reversed(range(len(output_size))):
        position = rest
        if a > 0:
            rest = rest // output_size[a]
            position = position - rest * output_size[a]
        dim, dilation = windows.dim + a, windows.dilation[a]
        starts = torch.arange(indices.shape[dim], device=indices.device) * windows.stride[a]
        starts = along(starts - windows.padding[2 * a], dim - indices.dim())
        strays += [position < starts, position > starts + (windows.size[a] - 1) * dilation]
        if dilation != 1:
            strays.append((position - starts) % dilation != 0)
    return functools.reduce(torch.logical_or, strays) & (indices >= 0)


@unpool.linear
def _pull_back(
    grad: Tensor, _: Size, indices: Tensor, size: Sequence[int], dim: int, channels_last: bool
) -> Tensor:
    return unpool_transpose(grad, indices, len(size), dim, channels_last)


@unpool_windows.linear
def _pull_back_windows(
    grad: Tensor, _: Size, indices: Tensor, size: Sequence[int], windows: Windows
) -> Tensor:
    return unpool_transpose(grad, indices, len(size), windows.dim, windows.channels_last)


@unpool_transpose.linear
def _pull_back_transpose(
    grad: Tensor, shape: Size, indices: Tensor, rank: int, dim: int, channels_last: bool
) -> Tensor:
    return unpool(grad, indices, shape[dim : dim + rank], dim, channels_last)


@unpool.form("onnx")
def _scatter(
    values: Tensor, indices: Tensor, size: Sequence[int], dim: int, channels_last: bool
) -> Tensor:
    """ONNX Runtime scatters in order, so the last of equal indices wins."""
    pooled, volume = Pooled(dim, len(size), channels_last), math.prod(size)
    sources = pooled.volumes(values)
    zeros = sources.new_zeros(*sources.shape[:-1], volume + 1)
    result = zeros.scatter(-1, _slots(pooled.volumes(indices), volume), sources)[..., 1:]
    return pooled.leave_volumes(result, size)


@unpool_windows.form("onnx")
def _scatter_own(values: Tensor, indices: Tensor, size: Sequence[int], windows: Windows) -> Tensor:
    """ONNX has no assertions, so a stray index becomes one that the scatter refuses."""
    checked = torch.where(_is_stray(indices, size, windows), -2, indices)
    return _scatter(values, checked, size, windows.dim, windows.channels_last)


# The function.


@for_each_rank
def max_unpoolNd(
    rank: int,
    input: Tensor,
    indices: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    output_size: Sizes | None = None,
    *,
    dilation: Sizes = 1,
    layout: str | None = None,
) -> Step[Tensor]:
    """Puts each element of ``input`` at its index over {axes}, in a tensor of zeros.

    The window options are those that ``max_pool{rank}d`` was given. Index -1 writes nothing. Of
    equal indices the last wins, and it alone gets a gradient.

    Args:
        input: The pooled values.
        indices: As ``max_pool{rank}d`` returns them.
        output_size: The pooled lengths or the whole shape of the result. Defaults to the smallest
            that the windows cover, and is required with ``"same"`` padding.

    Shape:
        ``input`` is {input}.
        ``indices`` has the same shape.
        The result is {output}.
        Unless the call gives ``output_size``, a length ``m`` becomes
        ``(m - 1) * stride + dilation * (kernel_size - 1) + 1 - before - after``,
        and an index that lies outside its own window at that size is an error.
    """
    plan = plan_for(input, rank, layout, None)
    windows = _within_limits(sliding(plan, kernel_size, stride, padding, dilation, False))
    if output_size is None and not windows.padding:
        raise WrongValue("output_size is required with 'same' padding, got None")
    stated = None if output_size is None else _stated_size(output_size, plan)
    extent = list(windows.size), list(windows.stride), list(windows.padding), list(windows.dilation)

    def step(input: Tensor, indices: Tensor) -> Tensor:
        check_blocks(input, plan)
        check_tensor("indices", indices)
        # The operator compares the shapes too, but would report them in its own order.
        if indices.dim() != plan.ndim or (plan.order is not None and indices.shape != input.shape):
            raise WrongValue(
                f"indices must have shape {list(input.shape)}, got {list(indices.shape)}"
            )
        input, indices = to_operator(input, plan.order), to_operator(indices, plan.order)
        if stated is None:
            output = unpool_windows(
                input, indices, _covered_size(input, plan.dim, *extent), windows
            )
        else:
            output = unpool(input, indices, stated, plan.dim, plan.channels_last)
        return from_operator(output, plan.order)

    return step


def _within_limits(windows: Windows) -> Windows:
    """With an `output_size` these windows reach no operator, so its limits are applied here."""
    stated = windows.size, windows.stride, windows.padding, windows.dilation, windows.spans()
    for (name, low, high), values in zip(_LIMITS, stated, strict=True):
        for value in values:
            if not low <= value <= high:
                raise WrongValue(f"{name} must be between {low} and {high}, got {value}")
    return windows


def _covered_size(
    input: Tensor, dim: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Ints:
    """The shortest lengths that pool to those of `input`. Scriptable."""
    lengths: list[int] = []
    for a in range(len(size)):
        covered = (input.size(dim + a) - 1) * stride[a] + dilation[a] * (size[a] - 1) + 1
        lengths.append(covered - padding[2 * a] - padding[2 * a + 1])
    return lengths


def _size_positions(count: int, pooled: list[int], ndim: int, has_layout: bool) -> list[int]:
    """Where an `output_size` of `count` elements has the pooled lengths, if at all. Scriptable."""
    rank = len(pooled)
    if count == 1:
        return [0] * rank
    if count == rank:
        return list(range(rank))
    if count == ndim:
        return pooled
    # As in torch, the shape of a batch also serves for one sample.
    return [axis + 2 for axis in range(rank if count == rank + 2 and not has_layout else 0)]


def _stated_size(output_size: Sizes, plan: LayoutPlan) -> list[int]:
    listed = output_size if is_sequence(output_size) else [output_size]
    positions = _size_positions(len(listed), list(plan.pooled), plan.ndim, plan.layout is not None)
    if not positions:
        raise WrongValue(
            f"output_size must have {len(plan.pooled)} or {plan.ndim} elements, got {output_size!r}"
        )
    return [integer("output_size", listed[position]) for position in positions]


# The layer.


def _scripted(
    input: Tensor, indices: Tensor, output_size: Ints | None, resolved: Resolved
) -> Tensor:
    windows = windows_on(input, resolved)
    dim, _, kernel, stride, padding, dilation, channels_last = windows
    rank, ndim = len(kernel), input.dim()
    if output_size is None:
        if len(padding) == 0:
            raise ValueError("output_size is required with 'same' padding, got None")
        size = _covered_size(input, dim, kernel, stride, padding, dilation)
        output: Tensor = torch.ops.torchpool._unpool_windows(input, indices, size, *windows)
    else:
        positions = _size_positions(len(output_size), list(range(dim, ndim)), ndim, False)
        if len(positions) == 0:
            raise ValueError(f"output_size must have {rank} or {ndim} elements, got {output_size}")
        size = [output_size[position] for position in positions]
        output = torch.ops.torchpool._unpool(input, indices, size, dim, channels_last)
    return output


class MaxUnpool(Sliding):
    """Puts values back at their indices."""

    _functions = max_unpoolNd
    _extras: ClassVar[Mapping[str, object]] = {"dilation": 1, "layout": None}

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        dilation: Sizes = 1,
        layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation=dilation, layout=layout)
        self._as_tuples()

    def forward(  # type: ignore[override]
        self, input: Tensor, indices: Tensor, output_size: list[int] | None = None
    ) -> Tensor:
        if torch.jit.is_scripting():
            output = _scripted(input, indices, output_size, self._resolved)
        elif self._defers_to_torch(input):
            output = self._stock.forward(self._as_twin(), input, indices, output_size)
        else:
            output = self._pool([input, indices], {"output_size": output_size})
        return output

    def _windows(self, plan: LayoutPlan) -> Windows:
        return sliding(plan, self.kernel_size, self.stride, self.padding, self.dilation, False)

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, object]:
        return self._spell_windows(self._windows(plan), unpools=True)

    def _resolve(self, plan: LayoutPlan) -> object:
        return constant(_within_limits(self._windows(plan)))
