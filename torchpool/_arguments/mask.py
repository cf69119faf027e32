"""The one reading of a `mask` argument. Its lengths and device are the operators' business."""

import torch
from torch import Tensor

from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.layout import LayoutPlan, to_operator
from torchpool._arguments.values import check_tensor, readable


def presence(mask: Tensor, plan: LayoutPlan) -> Tensor:
    """`mask` as the operators take it: bool, and in their order of dimensions."""
    check_tensor("mask", mask)
    if mask.is_floating_point() or mask.is_complex():
        raise WrongType(
            f"mask must be a bool or integer tensor, got {mask.dtype}. Pass mask.bool() for a mask "
            "of ones and zeros, or mask == 0 for one that is added to attention scores"
        )
    if mask.dim() != plan.ndim:
        fix = f". Pass mask[{_new_axes(mask.dim(), plan)}]" if mask.dim() < plan.ndim else ""
        raise WrongValue(
            f"mask must have {plan.ndim} dimensions, as input has, got {mask.dim()}{fix}"
        )
    mask = readable("mask", mask)
    return to_operator(mask if mask.dtype is torch.bool else mask != 0, plan.order)


def check_broadcasts(mask: Tensor, input: Tensor) -> None:
    """For a mask that is used before an operator has checked it against the input."""
    if mask.device != input.device:
        raise WrongValue(f"mask must be on {input.device}, got {mask.device}")
    lengths = zip(mask.shape, input.shape, strict=True)
    if not torch.jit.is_tracing() and any(m != n and m != 1 for m, n in lengths):
        raise WrongValue(
            "mask must have the input's length or 1 in each dimension, "
            f"got {list(mask.shape)} for an input of shape {list(input.shape)}"
        )


def _new_axes(ndim: int, plan: LayoutPlan) -> str:
    """A mask most likely spans the pooled axes, and then the batch."""
    others = [dim for dim in range(plan.ndim) if dim not in plan.pooled]
    spanned = [*reversed(plan.pooled), *others][:ndim]
    return ", ".join([":" if dim in spanned else "None" for dim in range(plan.ndim)])
