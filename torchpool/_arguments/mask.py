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


def _new_axes(ndim: int, plan: LayoutPlan) -> str:
    """A mask most likely spans the pooled axes, and then the batch."""
    others = [dim for dim in range(plan.ndim) if dim not in plan.pooled]
    spanned = [*reversed(plan.pooled), *others][:ndim]
    return ", ".join([":" if dim in spanned else "None" for dim in range(plan.ndim)])
