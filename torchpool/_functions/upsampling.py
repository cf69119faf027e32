"""Unpooling and dilation, which spread a tensor's elements over a larger one."""

from typing import Any

from torch import Tensor

from torchpool import _operators as operators
from torchpool._arguments import WrongValue, windows
from torchpool._arguments.layout import (
    LayoutPlan,
    check_blocks,
    from_operator,
    is_channels_last,
    plan_for,
    to_operator,
)
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, check_tensor, fill_value, integer, is_sequence
from torchpool._functions import Step

Ints = list[int]


def max_unpool(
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

    Shape:
        ``input`` is {input}.
        ``indices`` has the same shape.
        The result is {output}.
        Unless the call gives ``output_size``, a length ``m`` becomes
        ``(m - 1) * stride + dilation * (kernel_size - 1) + 1 - before - after``,
        and an index that lies outside its own window at that size is an error.
    """
    plan = plan_for(input, rank, layout, None)
    pooling = windows.unpooling(plan, kernel_size, stride, padding, dilation)
    if output_size is None and not pooling.padding:
        raise WrongValue("output_size is required with 'same' padding, got None")
    stated = None if output_size is None else _stated_size(output_size, plan)
    extent = list(pooling.size), list(pooling.stride), list(pooling.padding), list(pooling.dilation)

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
            size = covered_size(input, plan.dim, *extent)
            output = operators.unpool_windows(input, indices, size, *pooling)
        else:
            output = operators.unpool(input, indices, stated, plan.dim, plan.channels_last)
        return from_operator(output, plan.order)

    return step


def covered_size(
    input: Tensor, dim: int, size: Ints, stride: Ints, padding: Ints, dilation: Ints
) -> Ints:
    """The shortest lengths that pool to those of `input`. Scriptable."""
    lengths: list[int] = []
    for a in range(len(size)):
        covered = (input.size(dim + a) - 1) * stride[a] + dilation[a] * (size[a] - 1) + 1
        lengths.append(covered - padding[2 * a] - padding[2 * a + 1])
    return lengths


def size_positions(count: int, pooled: list[int], ndim: int, has_layout: bool) -> list[int]:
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


def _stated_size(output_size: Any, plan: LayoutPlan) -> list[int]:
    listed = output_size if is_sequence(output_size) else [output_size]
    positions = size_positions(len(listed), list(plan.pooled), plan.ndim, plan.layout is not None)
    if not positions:
        raise WrongValue(
            f"output_size must have {len(plan.pooled)} or {plan.ndim} elements, got {output_size!r}"
        )
    return [integer("output_size", listed[position]) for position in positions]


def dilate(input: Tensor, strides: Sizes, dilation_value: float = 0) -> Tensor:
    """Inserts ``strides[i] - 1`` copies of ``dilation_value`` between neighbours along each axis.

    A length ``n`` becomes ``(n - 1) * stride + 1``. This is not morphological dilation, for which
    see ``max_poolNd``.

    Args:
        input: A tensor of any rank.
        strides: One for each dimension of ``input``.
        dilation_value: Must fit the type of ``input``.
    """
    check_tensor("input", input)
    listed: Any = strides if is_sequence(strides) else [strides]
    steps = [integer("strides", stride) for stride in listed]
    value = fill_value("dilation_value", dilation_value, input.is_floating_point())
    innermost = 1 if input.dim() in (3, 4, 5) and is_channels_last(input, input.dim() - 2) else None
    return operators.dilate(input, steps, value, innermost)  # type: ignore[no-any-return]
