"""Sliding, adaptive and global pooling."""

from typing import Any

from torch import Tensor

from torchpool import _operators as operators
from torchpool._arguments import windows
from torchpool._arguments.layout import LayoutPlan, plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import OutputSize, Sizes, flag, readable
from torchpool._arguments.windows import Arguments
from torchpool._functions import Step, steps
from torchpool._operators.moments import average


def extreme_pool(
    minimum: bool,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | tuple[Tensor, Tensor]]:
    """The {extreme} of each sliding window over {axes}.

    Ties go to the first tap in D, H, W order. NaN always wins, and padding never does.

    Args:

    Shape:
        {sliding_shapes}
    """
    options = kernel_size, stride, padding, dilation, ceil_mode
    plan = plan_for(input, rank, layout, out_layout)
    arguments = *windows.sliding(plan, *options), minimum
    return _extreme(plan, arguments, mask, return_indices, padding_mode=padding_mode)


def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average of each sliding window over {axes}.

    Integer averages truncate toward zero. With ``divisor_override``, integer and bool input gives
    int64, as in ``torch.sum``.

    Args:

    Shape:
        {sliding_shapes}
    """
    # With a mask, padding is absent too, or a sequence's last average would depend on its batch.
    counts_padding = flag("count_include_pad", count_include_pad) and mask is None
    options = kernel_size, stride, padding, dilation, ceil_mode, counts_padding, divisor_override
    plan = plan_for(input, rank, layout, out_layout)
    arguments = windows.sliding_average(plan, *options)
    pool = average if divisor_override is None else _divided_sum
    return steps.build(pool, plan, arguments, mask, padding_mode=padding_mode)


def adaptive_max_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | tuple[Tensor, Tensor]]:
    """The maximum of each bin over {axes}.

    Of ``m`` bins over ``n`` elements, bin ``i`` is ``[floor(i*n/m), ceil((i+1)*n/m))``.
    Ties go to the first element in D, H, W order, and NaN always wins.

    Args:

    Shape:
        The input is {input}.
        The result is {output}, with the lengths of ``output_size``.
    """
    plan = plan_for(input, rank, layout, out_layout)
    return _extreme(plan, (*windows.adaptive(plan, output_size), False), mask, return_indices)


def adaptive_avg_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    *,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average of each bin over {axes}.

    Of ``m`` bins over ``n`` elements, bin ``i`` is ``[floor(i*n/m), ceil((i+1)*n/m))``.
    Integer averages truncate toward zero.

    Args:

    Shape:
        The input is {input}.
        The result is {output}, with the lengths of ``output_size``.
    """
    plan = plan_for(input, rank, layout, out_layout)
    return steps.build(average, plan, windows.adaptive_average(plan, output_size), mask)


def global_max_pool(
    rank: int,
    input: Tensor,
    return_indices: bool = False,
    *,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | tuple[Tensor, Tensor]]:
    """The maximum over {axes}.

    Ties go to the first element in D, H, W order, and NaN always wins.

    Args:

    Shape:
        {global_shapes}
    """
    plan = plan_for(input, rank, layout, out_layout)
    arguments = *windows.adaptive(plan, 1), False
    return _extreme(plan, arguments, mask, return_indices, keepdim=keepdim)


def global_avg_pool(
    rank: int,
    input: Tensor,
    *,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average over {axes}.

    Integer averages truncate toward zero.

    Args:

    Shape:
        {global_shapes}
    """
    plan = plan_for(input, rank, layout, out_layout)
    return steps.build(average, plan, windows.adaptive_average(plan, 1), mask, keepdim=keepdim)


def summable(input: Tensor) -> Tensor:
    """In a type that holds its sums. Scriptable."""
    return input if input.is_floating_point() or input.is_complex() else input.long()


def _divided_sum(input: Tensor, mask: Tensor | None, arguments: Arguments) -> Tensor:
    return average(summable(readable("input", input)), mask, arguments)


def _extreme(
    plan: LayoutPlan, arguments: Arguments, mask: Tensor | None, indices: bool, **options: Any
) -> Step[Any]:
    has_taps = flag("return_indices", indices)
    pool = operators.extreme_with_taps if has_taps else operators.extreme
    return steps.build(pool, plan, arguments, mask, has_taps=has_taps, **options)
