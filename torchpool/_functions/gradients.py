"""The gradients of pooling as functions of their own."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _operators as operators
from torchpool._arguments import WrongType, WrongValue, windows
from torchpool._arguments.layout import (
    LayoutPlan,
    check_blocks,
    from_operator,
    plan_for,
    to_operator,
)
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, check_tensor
from torchpool._arguments.windows import Arguments
from torchpool._extension import C
from torchpool._functions import Step

Gradient = Callable[[Tensor, Tensor, LayoutPlan, Arguments], Tensor]


def max_pool_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``max_pool{rank}d`` for ``input``.

    It pools ``input`` again to find the winners, and is differentiable in ``grad_output``.

    Args:

    Shape:
        ``input`` is {input}.
        ``grad_output`` is {output}, as the pooled result is.
        The gradient has the shape and layout of ``input``.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode
    plan = plan_for(input, rank, layout, out_layout)
    return _sliding(_max_grad, plan, windows.sliding(plan, *options))


def avg_pool_grad(
    rank: int,
    grad_output: Tensor,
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
    """The gradient that autograd gives ``avg_pool{rank}d`` for ``input``.

    It uses the shape of ``input`` but not its values, and is differentiable in ``grad_output``.

    Args:

    Shape:
        ``input`` is {input}.
        ``grad_output`` is {output}, as the pooled result is.
        The gradient has the shape and layout of ``input``.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override
    plan = plan_for(input, rank, layout, out_layout)
    return _sliding(_avg_grad, plan, windows.sliding_average(plan, *options))


def adaptive_max_pool_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``adaptive_max_pool{rank}d`` for ``input``.

    It pools ``input`` again to find the winners, and is differentiable in ``grad_output``.
    The numbers of bins are the pooled lengths of ``grad_output``.

    Args:

    Shape:
        ``input`` is {input}.
        ``grad_output`` is {output}, as the pooled result is.
        The gradient has the shape and layout of ``input``.
    """
    return _adaptive(_max_grad, plan_for(input, rank, layout, out_layout), windows.adaptive)


def adaptive_avg_pool_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``adaptive_avg_pool{rank}d`` for ``input``.

    It uses the shape of ``input`` but not its values, and is differentiable in ``grad_output``.
    The numbers of bins are the pooled lengths of ``grad_output``.

    Args:

    Shape:
        ``input`` is {input}.
        ``grad_output`` is {output}, as the pooled result is.
        The gradient has the shape and layout of ``input``.
    """
    return _adaptive(_avg_grad, plan_for(input, rank, layout, out_layout), windows.adaptive_average)


def _sliding(gradient: Gradient, plan: LayoutPlan, arguments: Arguments) -> Step[Tensor]:
    def step(grad_output: Tensor, input: Tensor) -> Tensor:
        _check_operands(grad_output, input, plan)
        _check_lengths(grad_output, input, plan, arguments)
        return gradient(grad_output, input, plan, arguments)

    return step


def _adaptive(gradient: Gradient, plan: LayoutPlan, rule: Callable[..., Arguments]) -> Step[Tensor]:
    def step(grad_output: Tensor, input: Tensor) -> Tensor:
        _check_operands(grad_output, input, plan)
        bins = [grad_output.shape[dim] for dim in plan.out_pooled]
        return gradient(grad_output, input, plan, rule(plan, bins))

    return step


def _check_operands(grad_output: Tensor, input: Tensor, plan: LayoutPlan) -> None:
    """The operators see only the input's pooled lengths, so the rest is compared here."""
    check_blocks(input, plan)
    check_tensor("grad_output", grad_output)
    if not input.is_floating_point():
        raise WrongType(f"input must have a floating type to have a gradient, got {input.dtype}")
    if grad_output.dtype != input.dtype:
        raise WrongType(f"grad_output must have type {input.dtype}, got {grad_output.dtype}")
    if grad_output.device != input.device:
        raise WrongValue(f"grad_output must be on {input.device}, got {grad_output.device}")
    if grad_output.dim() != plan.ndim or (
        _batch_shape(grad_output, plan.out_order, plan) != _batch_shape(input, plan.order, plan)
    ):
        raise WrongValue(
            f"grad_output must have the batch and channel lengths of input, {tuple(input.shape)}, "
            f"got shape {tuple(grad_output.shape)}"
        )


def _batch_shape(tensor: Tensor, order: tuple[int, ...] | None, plan: LayoutPlan) -> Any:
    shape = to_operator(tensor, order).shape
    return shape[: plan.dim], shape[plan.dim + len(plan.pooled) :]


def _check_lengths(
    grad_output: Tensor, input: Tensor, plan: LayoutPlan, arguments: Arguments
) -> None:
    """The operators check these too, but after the forward pass and in their own order."""
    if is_dynamo_compiling() or not C.is_ordinary(input):
        return
    try:
        axes = C.resolve_windows(to_operator(input, plan.order), *windows.split(arguments)[0])
    except ValueError as error:
        raise WrongValue(*error.args) from None
    given, shape = list(grad_output.shape), list(grad_output.shape)
    for dim, (length, *_padding) in zip(plan.out_pooled, axes, strict=True):
        shape[dim] = length
    if given != shape:
        raise WrongValue(f"grad_output must have shape {shape}, got {given}")


def _max_grad(grad_output: Tensor, input: Tensor, plan: LayoutPlan, arguments: Arguments) -> Tensor:
    input_size = [input.shape[dim] for dim in plan.pooled]
    grad_output = to_operator(grad_output, plan.out_order)
    _, taps = operators.max_pool_with_taps(
        to_operator(input.detach(), plan.order), *arguments, False
    )
    grad = operators.scatter_taps(grad_output, taps, input_size, *arguments)
    return from_operator(grad, plan.order)


def _avg_grad(grad_output: Tensor, input: Tensor, plan: LayoutPlan, arguments: Arguments) -> Tensor:
    input_size = [input.shape[dim] for dim in plan.pooled]
    grad_output = to_operator(grad_output, plan.out_order)
    grad = operators.avg_pool_transpose(grad_output, input_size, *arguments)
    return from_operator(grad, plan.order)
