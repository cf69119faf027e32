"""Unpooling and dilation, which spread a tensor's elements over a larger one."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from torchpool import _primitives as primitives
from torchpool import _windows as windows
from torchpool._arguments import Sizes, check_tensor, fill_value, integer, is_sequence, sizes
from torchpool._layout import Layout, from_operator, is_channels_last, to_operator
from torchpool._padding import Padding
from torchpool._resolve import resolve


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
) -> Tensor:
    """Puts each element of ``input`` at its index in a tensor of zeros.

    Args:
        indices: As ``max_poolNd`` returns them. -1 writes nothing. Of equal indices the last
            wins, and it alone gets a gradient.
        output_size: The pooled lengths or the whole shape of the result. Defaults to the smallest
            that the windows cover, and is required with ``"same"`` padding.

    The other arguments are those that ``max_poolNd`` was given.
    """
    options = kernel_size, stride, padding, dilation
    plan, arguments = resolve(windows.unpooling, rank, input, layout, None, *options)
    check_tensor("indices", indices)
    if indices.dim() != plan.ndim:
        raise ValueError(f"indices must have shape {list(input.shape)}, got {list(indices.shape)}")
    input, indices = to_operator(input, plan.order), to_operator(indices, plan.order)
    if output_size is None:
        size: Sequence[int] = covered_size(input, *arguments[:-1])
    else:
        size = _stated_size(output_size, plan, layout)
    output = primitives.unpool(input, indices, size, plan.dim, plan.channels_last)
    return from_operator(output, plan.order)


def covered_size(
    input: Tensor,
    dim: int,
    mode: str,
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> list[int]:
    """The shortest lengths that pool to those of `input`. Scriptable."""
    if mode != "floor":
        raise ValueError("output_size is required with 'same' padding, got None")
    return [
        (input.size(dim + axis) - 1) * stride[axis]
        + (dilation[axis] * (kernel[axis] - 1) + 1 - padding[2 * axis] - padding[2 * axis + 1])
        for axis in range(len(kernel))
    ]


def _stated_size(output_size: Any, plan: Layout, layout: str | None) -> tuple[int, ...]:
    rank = len(plan.pooled)
    if is_sequence(output_size) and len(output_size) not in (1, rank):
        if len(output_size) == plan.ndim:
            output_size = [output_size[dim] for dim in plan.pooled]
        elif layout is None and len(output_size) == rank + 2:
            output_size = output_size[2:]
        else:
            raise ValueError(
                f"output_size must have {rank} or {plan.ndim} elements, got {output_size!r}"
            )
    return sizes("output_size", output_size, rank)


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
    value = fill_value("dilation_value", dilation_value)
    innermost = 1 if input.dim() in (3, 4, 5) and is_channels_last(input, input.dim() - 2) else None
    return primitives.dilate(input, steps, value, innermost)  # type: ignore[no-any-return]
