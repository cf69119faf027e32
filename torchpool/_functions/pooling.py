"""Sliding, adaptive and global pooling."""

from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _operators as operators
from torchpool._arguments import windows
from torchpool._arguments.layout import (
    LayoutPlan,
    check_blocks,
    from_operator,
    plan_for,
    to_operator,
)
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import OutputSize, Sizes, flag
from torchpool._arguments.windows import Arguments, pooled_size
from torchpool._extension import C
from torchpool._functions import Step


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
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | tuple[Tensor, Tensor]]:
    """The {extreme} of each sliding window over {axes}.

    Ties go to the first tap in D, H, W order. NaN always wins, and padding never does.

    Args:

    Shape:
        The input is {input}.
        The result is {output}.
        A length ``n`` becomes
        ``(n + before + after - dilation * (kernel_size - 1) - 1) // stride + 1``, or one more
        with ``ceil_mode``.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode
    plan = plan_for(input, rank, layout, out_layout)
    return _extreme(plan, windows.sliding(plan, *options), minimum, return_indices)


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
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average of each sliding window over {axes}.

    Integer averages truncate toward zero.

    Args:

    Shape:
        The input is {input}.
        The result is {output}.
        A length ``n`` becomes
        ``(n + before + after - dilation * (kernel_size - 1) - 1) // stride + 1``, or one more
        with ``ceil_mode``.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override
    plan = plan_for(input, rank, layout, out_layout)
    return _average(plan, windows.sliding_average(plan, *options))


def adaptive_max_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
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
    return _extreme(plan, windows.adaptive(plan, output_size), False, return_indices)


def adaptive_avg_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    *,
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
    return _average(plan, windows.adaptive_average(plan, output_size))


def global_max_pool(
    rank: int,
    input: Tensor,
    return_indices: bool = False,
    *,
    keepdim: bool = True,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | tuple[Tensor, Tensor]]:
    """The maximum over {axes}.

    Ties go to the first element in D, H, W order, and NaN always wins.

    Args:

    Shape:
        The input is {input}.
        In the result each pooled axis has length 1, or is gone without ``keepdim``.
    """
    plan = plan_for(input, rank, layout, out_layout)
    step = _extreme(plan, windows.adaptive(plan, 1), False, return_indices)
    return step if flag("keepdim", keepdim) else _squeezing(step, plan)


def global_avg_pool(
    rank: int,
    input: Tensor,
    *,
    keepdim: bool = True,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average over {axes}.

    Integer averages truncate toward zero.

    Args:

    Shape:
        The input is {input}.
        In the result each pooled axis has length 1, or is gone without ``keepdim``.
    """
    plan = plan_for(input, rank, layout, out_layout)
    step = _average(plan, windows.adaptive_average(plan, 1))
    return step if flag("keepdim", keepdim) else _squeezing(step, plan)


def _extreme(
    plan: LayoutPlan, arguments: Arguments, minimum: bool, return_indices: bool
) -> Step[Any]:
    options = *arguments, minimum
    if not flag("return_indices", return_indices):
        return _in_layout(lambda input: operators.max_pool(input, *options), plan)

    def with_indices(input: Tensor) -> tuple[Tensor, Tensor]:
        values, taps = operators.max_pool_with_taps(input, *options)
        input_size = pooled_size(input.shape, arguments)
        return values, operators.taps_to_indices(taps, input_size, *arguments)

    return _in_layout(with_indices, plan)


def _average(plan: LayoutPlan, arguments: Arguments) -> Step[Any]:
    return _in_layout(lambda input: operators.avg_pool(input, *arguments), plan)


def _in_layout(step: Step[Any], plan: LayoutPlan) -> Step[Any]:
    """From a step that works in the operators' order of dimensions."""
    if plan.order is None and plan.out_order is None and not plan.blocks:
        return step

    def arranged(input: Tensor) -> Any:
        check_blocks(input, plan)
        result = step(to_operator(input, plan.order))
        if isinstance(result, tuple):
            return tuple([from_operator(tensor, plan.out_order) for tensor in result])
        return from_operator(result, plan.out_order)

    return arranged


def _squeezing(step: Step[Any], plan: LayoutPlan) -> Step[Any]:
    def squeezed(result: Any) -> Any:
        if isinstance(result, tuple):
            return squeezed(result[0]), squeezed(result[1])
        if not is_dynamo_compiling() and C.is_ordinary(result):
            return result.squeeze(plan.out_pooled)
        # One at a time, which is all that DTensor can do in torch 2.11.
        for dim in sorted(plan.out_pooled, reverse=True):
            result = result.squeeze(dim)
        return result

    return lambda input: squeezed(step(input))
