"""The generalised mean and its derivatives, from the maximum, the average and pointwise operators.

As in csrc/reductions/power_mean.h, only ratios of elements are raised to the power, so nothing
overflows.
"""

# mypy: no-warn-return-any
import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments.windows import Windows
from torchpool._formulations.geometry import present_or_zero, widened
from torchpool._operators import avg_pool, avg_pool_transpose, extreme
from torchpool._operators.moments import average

# A number is near zero below 1 / _NEAR. Under `dynamic=True` a global float would be symbolic.
_NEAR = 4
# The arguments of an average that is the sum of a vector.
_SUM = *Windows(0, "adaptive", (1,), (), (), (), False), False, 1


def mean(input: Tensor, mask: Tensor | None, p: Any, eps: float, windows: Windows) -> Tensor:
    x, has_power = _elements(input, mask, eps)
    limits, p = torch.finfo(x.dtype), _exponent(p, x)
    top = extreme(x.detach(), None, (*windows, False)).clamp(limits.tiny, limits.max)
    if not isinstance(p, Tensor) and p == int(p):
        ratios = x / top  # ONNX Runtime's Pow is slower than a few products.
        powers = functools.reduce(torch.mul, [ratios] * int(p)) if p <= 4 else ratios**p
    else:
        logs = _log_ratios(x, has_power, top)
        scaled = _spread(p, logs) * logs
        powers = present_or_zero(scaled.exp(), has_power)
    moment = _squeezed(_average(powers, mask, windows), windows)
    each_p = _spread(p, moment)
    log = torch.where(moment == 0, 1, moment).log() / each_p
    if isinstance(p, Tensor) or p < 1 / _NEAR:
        # Where all powers are near 1, this is log1p(average(expm1(p * logs))) / p.
        terms = logs * _series(scaled, lambda k: 1 / math.factorial(k + 1))
        if has_power is not None:
            terms = terms - (~has_power).to(x.dtype) / _spread(p, terms)
        slope = _squeezed(_average(terms, mask, windows), windows)
        least = _squeezed(extreme(logs.detach(), None, (*windows, True)), windows)
        near = slope * _series(each_p * slope, lambda k: (-1) ** k / (k + 1))
        log = torch.where(_is_near_zero(p * least) & _is_near_zero(p * slope), near, log)
    root = (log / 2).exp()  # Its square may underflow.
    result = torch.where(moment == 0, 0, _squeezed(top, windows) * root * root)
    if windows.channels_last:
        return result.reshape(top.movedim(1, -1).shape).movedim(-1, 1)
    return result.reshape(top.shape)


def input_derivative(input: Tensor, mask: Any, p: Any, eps: float, mean: Tensor) -> Tensor:
    """Times the count."""
    x, has_power = _elements(input, mask, eps)
    powers = ((_exponent(p, x) - 1) * _log_ratios(x, has_power, mean)).exp()
    return present_or_zero(torch.where(widened(input) < eps, 0, powers), has_power)


def exponent_derivative(
    input: Tensor, mask: Tensor | None, p: Any, eps: float, windows: Windows, mean: Tensor
) -> Tensor:
    x, has_power = _elements(input, mask, eps)
    p, logs = _exponent(p, x), _log_ratios(x, has_power, mean)
    # These powers average 1, so adding 1 - power to each term changes nothing, and none cancel.
    powers = present_or_zero((p * logs).exp(), has_power)
    far = (powers * logs + (1 - powers) / p) / p
    near = logs * logs * _series(p * logs, lambda k: (k + 1) / math.factorial(k + 2))
    is_near = _is_near_zero(p * logs)
    terms = torch.where(is_near if has_power is None else is_near & has_power, near, far)
    return torch.where(mean == 0, 0, mean * _average(terms, mask, windows))


def total(terms: Tensor) -> Tensor:
    """Unlike torch's sum, this does not depend on the number of threads."""
    return avg_pool(terms.reshape(-1).double(), *_SUM) if terms.numel() else terms.sum()


def _spread(p: Any, like: Tensor) -> Any:
    """Under a transform, `p` for each element, so that its gradient is summed as in `total`."""
    if not isinstance(p, Tensor) or is_dynamo_compiling() or p.device != like.device:
        return p
    if not torch_private.are_transforms_active() or not like.numel():
        return p
    return avg_pool_transpose(p.view(1), (like.numel(),), *_SUM).view(like.shape)


def _exponent(p: Any, x: Tensor) -> Any:
    """A tensor is NaN if it is wrong."""
    least, most = 1e-18, 1e30  # The mean no longer changes, and 1 / p**2 or p * log would overflow.
    if not isinstance(p, Tensor):
        return least if p < least else most if p > most else p
    # A CPU scalar mixes with any device, and a copy would wait for that device.
    p = p.to(p.device if p.is_cpu else x.device, x.dtype).reshape(())
    return torch.where((p > 0) & (p < torch.inf), p.clamp(least, most), torch.nan)


def _elements(input: Tensor, mask: Tensor | None, eps: float) -> tuple[Tensor, Tensor | None]:
    """With 0 for the absent and the subnormal ones, and which the others are unless all."""
    x = widened(input).clamp(min=eps)
    least = torch.finfo(x.dtype).tiny
    has_power = mask
    if eps < least:
        has_power = ~(x < least) if mask is None else ~(x < least) & mask
    return present_or_zero(x, has_power), has_power


def _log_ratios(x: Tensor, has_power: Tensor | None, unit: Tensor) -> Tensor:
    """0 for an element that is 0. The ratio of two square roots is never out of range."""
    unit = unit.clamp(min=torch.finfo(x.dtype).tiny)
    x = x if has_power is None else torch.where(has_power, x, unit)
    return 2 * (x.sqrt() / unit.sqrt()).log()


def _average(terms: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
    return average(terms, mask, (*windows, False, None))


def _is_near_zero(t: Tensor) -> Tensor:
    """Whether exp(t) - 1 and log(1 + t) would lose their digits."""
    return t.abs() < 1 / _NEAR


def _series(t: Tensor, coefficient: Callable[[int], float]) -> Tensor:
    """The sum of `coefficient(k) * t**k`, where `t` is near zero.

    ONNX has no expm1 or log1p, and their derivatives in a small exponent would cancel.
    """
    degree = 0
    while abs(coefficient(degree + 1)) / _NEAR ** (degree + 1) > torch.finfo(t.dtype).eps:
        degree += 1
    t = t.clamp(-1 / _NEAR, 1 / _NEAR)
    result: Any = coefficient(degree)
    for k in reversed(range(degree)):
        result = result * t + coefficient(k)
    return result


def _squeezed(result: Tensor, windows: Windows) -> Tensor:
    """ONNX Runtime is slow on a tensor whose last dimension has length 1."""
    for _ in windows.size:
        result = result.squeeze(windows.dim)
    return result
