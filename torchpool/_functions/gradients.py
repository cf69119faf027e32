"""The step of a function that gives the gradient of a pooling."""

from collections.abc import Callable

from torch import Size, Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.layout import LayoutPlan, Order, check_blocks, from_operator, to_operator
from torchpool._arguments.values import check_tensor
from torchpool._arguments.windows import Windows, adaptive
from torchpool._extension import C
from torchpool._functions import Step


def gradient_step(
    gradient: Callable[[Tensor, Tensor, Windows], Tensor], plan: LayoutPlan, windows: Windows | None
) -> Step[Tensor]:
    """Without `windows`, they are adaptive, with the lengths of `grad_output`."""

    def step(grad_output: Tensor, input: Tensor) -> Tensor:
        _check_operands(grad_output, input, plan)
        if windows is None:
            placed = adaptive(plan, [grad_output.shape[dim] for dim in plan.out_pooled])
        else:
            _check_lengths(grad_output, input, plan, placed := windows)
        operands = to_operator(grad_output, plan.out_order), to_operator(input, plan.order)
        return from_operator(gradient(*operands, placed), plan.order)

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


def _batch_shape(tensor: Tensor, order: Order, plan: LayoutPlan) -> tuple[Size, Size]:
    shape = to_operator(tensor, order).shape
    return shape[: plan.dim], shape[plan.dim + len(plan.pooled) :]


def _check_lengths(grad_output: Tensor, input: Tensor, plan: LayoutPlan, windows: Windows) -> None:
    """The operators check these too, but after the forward pass and in their own order."""
    if is_dynamo_compiling() or not C.is_ordinary(input):
        return
    outputs = windows.resolve(to_operator(input, plan.order)).outputs
    given, shape = list(grad_output.shape), list(grad_output.shape)
    for dim, length in zip(plan.out_pooled, outputs, strict=True):
        shape[dim] = length
    if given != shape:
        raise WrongValue(f"grad_output must have shape {shape}, got {given}")
