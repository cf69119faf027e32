"""The generalised mean (GeM), which has a gradient for its exponent too.

A plain call runs one kernel each way. Compilers, transforms and other devices get the same from
power_mean.py, or compiled_gem.py. So no stored program holds an operator for GeM.
"""

# mypy: no-warn-return-any, allow-untyped-calls
import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments import WrongType
from torchpool._arguments.windows import Windows, pooled_size
from torchpool._extension import C
from torchpool._operators import compiled_gem, power_mean
from torchpool._operators.moments import counts, is_unwatched
from torchpool._operators.registration import raise_if_refusal


def gem_pool(input: Tensor, mask: Tensor | None, p: Any, eps: float, windows: Windows) -> Tensor:
    """In float32 for the 16-bit types."""
    if not input.is_floating_point():
        raise WrongType(f"input must be float16, bfloat16, float32 or float64, got {input.dtype}")
    if is_dynamo_compiling():
        if mask is None and compiled_gem.takes(input, p, eps):
            # A copy, since the gradient needs the result and its user may change it.
            return compiled_gem.gem_pool(input, p, eps, windows.dim, len(windows.size)).clone()
        return power_mean.mean(input, mask, p, eps, windows)
    tensors = [t for t in (input, mask, p) if isinstance(t, Tensor)]
    try:
        if is_unwatched(*tensors):
            return C.gem_pool(input, mask, _for_kernels(p, input), eps, False, *windows)[0]
        if all(_is_plain(t) and not C.has_tangent(t) for t in tensors):
            return GemPool.apply(input, mask, p, eps, windows)
    except (ValueError, TypeError) as error:
        raise_if_refusal(error)
        raise
    return power_mean.mean(input, mask, p, eps, windows)


def _is_plain(tensor: Tensor) -> bool:
    """Ordinary but for a mode. A checkpoint may run again under one, and must save the same."""
    if C.is_ordinary(tensor):
        return True
    is_subclass = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    is_traced = torch.jit.is_tracing() or torch_private.are_transforms_active()  # type: ignore[attr-defined]
    return C.has_kernels(tensor.device) and not is_subclass and not is_traced


def _for_kernels(p: Any, input: Tensor) -> Tensor:
    if isinstance(p, Tensor) and not p.is_cpu:
        return p.to(input.device, torch.float64)
    # A copy to a GPU would wait for it.
    return input.new_full((), p.item() if isinstance(p, Tensor) else p, dtype=torch.float64)


class GemPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, mask: Any, p: Any, eps: float, windows: Windows) -> Any:
        is_learned, tensor = ctx.needs_input_grad[2], p if isinstance(p, Tensor) else None
        if is_unwatched(input, mask, tensor):
            mean, slope = C.gem_pool(input, mask, _for_kernels(p, input), eps, is_learned, *windows)
        else:
            mean = slope = power_mean.mean(input, mask, p, eps, windows)
            if is_learned:
                slope = power_mean.exponent_derivative(input, mask, p, eps, windows, mean)
        ctx.save_for_backward(input, mask, tensor, mean, slope if is_learned else None)
        ctx.options = p if tensor is None else None, eps, tuple(windows)
        ctx.set_materialize_grads(False)  # An optimizer tells zeros from no gradient.
        return mean.clone()  # Its user may change it.

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        (grad,), (input, mask, tensor, mean, slope) = grads, ctx.saved_tensors
        if grad is None:
            return None, None, None, None, None
        number, eps, stated = ctx.options
        p, windows = number if tensor is None else tensor, Windows(*stated)
        scale = _over_count(grad, mask, input.shape, windows)
        input_grad = None
        if not is_unwatched(grad, input, tensor):
            mean = gem_pool(input, mask, p, eps, windows)  # The saved one has no derivative.
            derivative = power_mean.input_derivative(input, mask, p, eps, mean)
            input_grad = torch.where(derivative == 0, 0, scale * derivative).to(input.dtype)
            if slope is not None:
                slope = power_mean.exponent_derivative(input, mask, p, eps, windows, mean)
        elif ctx.needs_input_grad[0]:
            power = _for_kernels(p, input), eps
            input_grad = C.statistic_gradient(input, mask, scale, mean, None, *power, *windows)
        p_grad = None if slope is None else power_mean.total(grad * slope).to(p).view_as(p)
        return input_grad, None, p_grad, None, None


def _over_count(grad: Tensor, mask: Tensor | None, shape: torch.Size, windows: Windows) -> Tensor:
    if mask is None:
        return grad / math.prod(pooled_size(shape, windows))
    return grad / counts(grad, mask, shape, windows).clamp(min=1)
