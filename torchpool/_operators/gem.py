"""The generalised mean (GeM), which has a gradient for its exponent too.

A plain call runs one kernel each way. Compilers, transforms and other devices get the same from
the maximum, the average and torch's pointwise operators. So GeM needs no operator of its own.
"""

# mypy: no-warn-return-any, allow-untyped-calls
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments import WrongType
from torchpool._arguments.windows import Windows
from torchpool._extension import C
from torchpool._formulations.geometry import widened
from torchpool._operators import extreme
from torchpool._operators.moments import average, counts, is_unwatched
from torchpool._operators.registration import raise_if_refusal


def gem_pool(input: Tensor, mask: Tensor | None, p: Any, eps: float, windows: Windows) -> Tensor:
    """In float32 for the 16-bit types."""
    if not input.is_floating_point():
        raise WrongType(f"input must be float16, bfloat16, float32 or float64, got {input.dtype}")
    tensors = [t for t in (input, mask, p) if isinstance(t, Tensor)]
    if is_dynamo_compiling() or not all(C.is_ordinary(t) and not C.has_tangent(t) for t in tensors):
        return _composed(input, mask, p, eps, windows)
    if isinstance(p, Tensor):
        p = p.to(input.device, torch.float64)
    else:
        p = input.new_full((), p, dtype=torch.float64)
    try:
        return GemPool.apply(input, mask, p, eps, windows)
    except (ValueError, TypeError) as error:
        raise_if_refusal(error)
        raise


class GemPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, mask: Any, p: Tensor, eps: float, windows: Windows) -> Any:
        mean, slope = C.gem_pool(input, mask, p, eps, ctx.needs_input_grad[2], *windows)
        ctx.save_for_backward(input, mask, p, mean, slope)
        ctx.options = eps, tuple(windows)
        return mean.clone()  # Its user may change it.

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (grad,), (input, mask, p, mean, slope) = grads, ctx.saved_tensors
        eps, windows = ctx.options[0], Windows(*ctx.options[1])
        scale = grad / counts(grad, mask, input.shape, windows).clamp(min=1)
        input_grad = None
        if not is_unwatched(grad, input, p):
            derivative, slope = _derivatives(input, mask, p, eps, windows)
            input_grad = torch.where(derivative == 0, 0, scale * derivative).to(input.dtype)
        elif ctx.needs_input_grad[0]:
            input_grad = C.statistic_gradient(input, mask, scale, mean, None, p, eps, *windows)
        p_grad = (grad * slope).sum(dtype=p.dtype).view_as(p) if ctx.needs_input_grad[2] else None
        return input_grad, None, p_grad, None, None


def _ratios(x: Tensor, mask: Tensor | None, unit: Tensor) -> tuple[Tensor, Tensor]:
    """Which elements are present and not 0, and x / unit for those. The other ratios are 1."""
    least = torch.finfo(x.dtype).tiny
    has_power = ~(x < least) if mask is None else ~(x < least) & mask
    unit = unit.clamp(min=least)
    return has_power, (torch.where(has_power, x, unit) / unit).clamp(min=least)


def _composed(input: Tensor, mask: Tensor | None, p: Any, eps: float, windows: Windows) -> Tensor:
    x = widened(input).clamp(min=eps)
    if isinstance(p, Tensor):
        p = p.to(x.device, x.dtype).reshape(())
        p = torch.where((p > 0) & (p < torch.inf), p, torch.nan)
    # Powers of the ratios to the largest element cannot overflow.
    top = extreme(x.detach(), mask, (*windows, False)).clamp(0.0, torch.finfo(x.dtype).max)
    has_power, ratios = _ratios(x, mask, top)
    mean = average(torch.where(has_power, ratios**p, 0), mask, (*windows, True, None))
    return torch.where(mean == 0, 0, top * torch.where(mean == 0, 1, mean) ** (1 / p))


def _derivatives(
    input: Tensor, mask: Tensor | None, p: Tensor, eps: float, windows: Windows
) -> tuple[Tensor, Tensor]:
    """Of the mean: in each element, times the count, and in the exponent."""
    x, mean = widened(input), gem_pool(input, mask, p, eps, windows)
    p = p.to(x.dtype).reshape(())
    has_power, ratios = _ratios(x.clamp(min=eps), mask, mean)
    logs = average(ratios**p * ratios.log(), mask, (*windows, True, None))
    return torch.where(has_power & ~(x < eps), ratios ** (p - 1), 0), mean * logs / p
