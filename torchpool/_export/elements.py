"""How forms and derivatives treat elements: in what type they add up, and what absent ones hold."""

import math

import torch
from torch import Size, Tensor

from torchpool._arguments.windows import Windows


def widened(tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point():
        return tensor.long()
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def present_or_zero(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else torch.where(mask, x, 0)


def loser(dtype: torch.dtype, minimum: bool) -> float:
    """The value that never wins a window."""
    if dtype.is_floating_point:
        return math.inf if minimum else -math.inf
    if dtype == torch.bool:
        return minimum
    return torch.iinfo(dtype).max if minimum else torch.iinfo(dtype).min


def spanning(mask: Tensor, input_shape: Size, windows: Windows) -> Tensor:
    """`mask`, broadcast along the pooled axes alone."""
    return mask.expand(windows.pooled_shape(input_shape, mask.shape))


def ones_where_present(like: Tensor, mask: Tensor | None, shape: Size, windows: Windows) -> Tensor:
    """No larger than it need be: it broadcasts to `shape` as the mask does."""
    if mask is None:
        return like.new_ones(windows.pooled_shape(shape))
    return spanning(mask, shape, windows).to(like.dtype)
