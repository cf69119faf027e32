"""The generalised mean (GeM), which has a gradient for its exponent too.

A plain call runs one kernel each way. Compilers, transforms and other devices get the same from the
maximum, the average and pointwise operators. So no stored program holds an operator for GeM.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments import ArgumentError, WrongType, WrongValue, raise_if_refusal
from torchpool._arguments.layout import dense, plan_for
from torchpool._arguments.values import exponent, flag, real
from torchpool._arguments.windows import Windows, adaptive, are_static
from torchpool._export import compile_cache, inductor, reroute
from torchpool._export.elements import present_or_zero, widened
from torchpool._extension import C
from torchpool._families.average import Average, avg_pool, avg_pool_transpose, present_counts
from torchpool._families.max import max_pool
from torchpool._functions import Step, for_each_rank
from torchpool._functions.pooling import Pooling
from torchpool._layers import Layer
from torchpool._operators.derivative import is_unwatched

Exponent = float | Tensor
Mask = Tensor | None

# A number is near zero below 1 / _NEAR. Under `dynamic=True` a global float would be symbolic.
_NEAR = 4


def _whole(dim: int, rank: int) -> Windows:
    return Windows(dim, "adaptive", (1,) * rank, (), (), (), False)


# The composition. As in the kernels, only ratios are raised to the power, so nothing overflows.


def _composed(input: Tensor, mask: Mask, windows: Windows, p: Exponent, eps: float) -> Tensor:
    x, has_power = _elements(input, mask, eps)
    limits, p = torch.finfo(x.dtype), _clamped(p, x)
    top = max_pool(x.detach(), windows, False).clamp(limits.tiny, limits.max)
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
        least = _squeezed(max_pool(logs.detach(), windows, True), windows)
        near = slope * _series(each_p * slope, lambda k: (-1) ** k / (k + 1))
        log = torch.where(_is_near_zero(p * least) & _is_near_zero(p * slope), near, log)
    root = (log / 2).exp()  # Its square may underflow.
    result = torch.where(moment == 0, 0, _squeezed(top, windows) * root * root)
    if windows.channels_last:
        return result.reshape(top.movedim(1, -1).shape).movedim(-1, 1)
    return result.reshape(top.shape)


def _input_derivative(input: Tensor, mask: Mask, p: Exponent, eps: float, mean: Tensor) -> Tensor:
    """Times the count."""
    x, has_power = _elements(input, mask, eps)
    powers = ((_clamped(p, x) - 1) * _log_ratios(x, has_power, mean)).exp()
    return present_or_zero(torch.where(widened(input) < eps, 0, powers), has_power)


def _exponent_derivative(
    input: Tensor, mask: Mask, windows: Windows, p: Exponent, eps: float, mean: Tensor
) -> Tensor:
    x, has_power = _elements(input, mask, eps)
    p, logs = _clamped(p, x), _log_ratios(x, has_power, mean)
    # These powers average 1, so adding 1 - power to each term changes nothing, and none cancel.
    powers = present_or_zero((p * logs).exp(), has_power)
    far = (powers * logs + (1 - powers) / p) / p
    near = logs * logs * _series(p * logs, lambda k: (k + 1) / math.factorial(k + 2))
    is_near = _is_near_zero(p * logs)
    terms = torch.where(is_near if has_power is None else is_near & has_power, near, far)
    return torch.where(mean == 0, 0, mean * _average(terms, mask, windows))


def _total(terms: Tensor) -> Tensor:
    """Unlike torch's sum, this does not depend on the number of threads."""
    if not terms.numel():
        return terms.sum()
    return avg_pool(terms.reshape(-1).double(), _whole(0, 1), False, 1)


def _spread(p: Exponent, like: Tensor) -> Exponent:
    """Under a transform, `p` for each element, so that its gradient is summed as in `_total`."""
    if not isinstance(p, Tensor) or is_dynamo_compiling() or p.device != like.device:
        return p
    if not torch_private.are_transforms_active() or not like.numel():
        return p
    return avg_pool_transpose(p.view(1), (like.numel(),), _whole(0, 1), False, 1).view(like.shape)


def _clamped(p: Exponent, x: Tensor) -> Exponent:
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


def _average(terms: Tensor, mask: Mask, windows: Windows) -> Tensor:
    return Average(False).reduce(terms, mask, windows)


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
    result = t * coefficient(degree) + coefficient(degree - 1)
    for k in reversed(range(degree - 1)):
        result = result * t + coefficient(k)
    return result


def _squeezed(result: Tensor, windows: Windows) -> Tensor:
    """ONNX Runtime is slow on a tensor whose last dimension has length 1."""
    for _ in windows.size:
        result = result.squeeze(windows.dim)
    return result


# The kernels.


def _mean(input: Tensor, mask: Mask, windows: Windows, p: Exponent, eps: float) -> Tensor:
    """In float32 for the 16-bit types."""
    if not input.is_floating_point():
        raise WrongType(f"input must be float16, bfloat16, float32 or float64, got {input.dtype}")
    if is_dynamo_compiling():
        if mask is None and not isinstance(p, Tensor) and _has_plain_powers(input, p, eps):
            # A copy, since the gradient needs the result and its user may change it.
            return torch.clone(_compiled(input, p, eps, windows.dim, len(windows.size)))
        return _composed(input, mask, windows, p, eps)
    tensors = [t for t in (input, mask, p) if isinstance(t, Tensor)]
    if is_unwatched(*tensors):
        return _kernel(input, mask, windows, p, eps)[0]
    if all(_is_plain(t) and not C.has_tangent(t) for t in tensors):
        return cast(Tensor, GemPool.apply(input, mask, windows, p, eps))
    return _composed(input, mask, windows, p, eps)


def _kernel(
    input: Tensor, mask: Mask, windows: Windows, p: Exponent, eps: float, needs_slope: bool = False
) -> tuple[Tensor, Tensor]:
    try:
        return C.gem_pool(input, mask, _for_kernels(p, input), eps, needs_slope, *windows)
    except (ValueError, TypeError) as error:
        raise_if_refusal(error)
        raise


def _is_plain(tensor: Tensor) -> bool:
    """Ordinary but for a mode. A checkpoint may run again under one, and must save the same."""
    if C.is_ordinary(tensor):
        return True
    is_subclass = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    is_traced = torch.jit.is_tracing() or torch_private.are_transforms_active()
    return C.has_kernels(tensor.device) and not is_subclass and not is_traced


def _for_kernels(p: Exponent, input: Tensor) -> Tensor:
    if isinstance(p, Tensor) and not p.is_cpu:
        return p.to(input.device, torch.float64)
    # A copy to a GPU would wait for it.
    return input.new_full((), p.item() if isinstance(p, Tensor) else p, dtype=torch.float64)


class GemPool(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, input: Tensor, mask: Mask, windows: Windows, p: Exponent, eps: float
    ) -> Tensor:
        is_learned, tensor = ctx.needs_input_grad[3], p if isinstance(p, Tensor) else None
        if is_unwatched(input, mask, tensor):
            mean, slope = _kernel(input, mask, windows, p, eps, is_learned)
        else:
            mean = slope = _composed(input, mask, windows, p, eps)
            if is_learned:
                slope = _exponent_derivative(input, mask, windows, p, eps, mean)
        ctx.save_for_backward(input, mask, tensor, mean, slope if is_learned else None)
        ctx.options = windows, p if tensor is None else None, eps
        ctx.set_materialize_grads(False)  # An optimizer tells zeros from no gradient.
        return mean.clone()  # Its user may change it.

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (input, mask, tensor, mean, slope) = grads, ctx.saved_tensors
        if grad is None:
            return None, None, None, None, None
        windows, number, eps = ctx.options
        p, input_grad = number if tensor is None else tensor, None
        if mask is None:
            scale = grad / math.prod(windows.lengths(input.shape))
        else:
            scale = grad / present_counts(grad, mask, input.shape, windows).clamp(min=1)
        if not is_unwatched(grad, input, tensor):
            mean = _mean(input, mask, windows, p, eps)  # The saved one has no derivative.
            derivative = _input_derivative(input, mask, p, eps, mean)
            input_grad = torch.where(derivative == 0, 0, scale * derivative).to(input.dtype)
            if slope is not None:
                slope = _exponent_derivative(input, mask, windows, p, eps, mean)
        elif ctx.needs_input_grad[0]:
            power = _for_kernels(p, input), eps
            input_grad = C.statistic_gradient(input, mask, scale, mean, None, *power, *windows)
        p_grad = None if slope is None else _total(grad * slope).to(p).view_as(p)
        return input_grad, None, None, p_grad, None


# A small whole exponent under torch.compile, on the CPU. Ratios need a pass for the maximum, which
# takes half as long again. So Inductor gets plain powers, and ratios only if those overflow. That
# branch is behind an operator because torch.cond cannot be traced everywhere, as in a checkpoint.


def _has_plain_powers(input: Tensor, p: float, eps: float) -> bool:
    """Whether the powers cannot underflow, and the operator needs no rule that it lacks."""
    if p not in (1, 2, 3, 4) or eps**p < torch.finfo(torch.float32).tiny:
        return False
    if type(input) is not Tensor or not input.is_cpu or torch.compiler.is_exporting():
        return False
    return not torch_private.are_transforms_active() and forward_ad.unpack_dual(input)[1] is None


@torch.library.custom_op("torchpool_compiled::gem_pool", mutates_args=())
def _compiled(input: Tensor, p: float, eps: float, dim: int, rank: int) -> Tensor:
    return _kernel(input, None, _whole(dim, rank), p, eps)[0]


@_compiled.register_fake
def _fake(input: Tensor, p: float, eps: float, dim: int, rank: int) -> Tensor:
    return widened(input.new_empty(*input.shape[:dim], *[1] * rank, *input.shape[dim + rank :]))


def _save(ctx: Any, inputs: Sequence[object], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)
    ctx.options = inputs[1:]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (input, mean), (p, eps, dim, rank) = ctx.saved_tensors, ctx.options
    x, scale = widened(input), grad / math.prod(input.shape[dim : dim + rank])
    input_grad = torch.where(x < eps, 0, scale * (x / mean) ** (p - 1))
    return input_grad.to(input.dtype), None, None, None, None


def _for_inductor(input: Tensor, p: float, eps: float, dim: int, rank: int) -> Tensor:
    def by_ratios(input: Tensor, *_: Tensor) -> tuple[Tensor]:
        return (_composed(input, None, _whole(dim, rank), p, eps).flatten(),)

    def keep(_: Tensor, plain: Tensor) -> tuple[Tensor]:
        return (plain.flatten().clone(),)

    if not are_static(input.shape):  # A branch cannot refer to dynamic sizes.
        return _composed(input, None, _whole(dim, rank), p, eps)
    if input.dim() == 4 and dim == 2 and inductor.may_change_layouts():
        input = dense(input, 1)  # A branch fixes the layout of its operands.
    moment = (widened(input).clamp(min=eps) ** p).mean(list(range(dim, dim + rank)), keepdim=True)
    plain = (moment.log() / p).exp()
    [mean] = torch_private.cond(plain.sum() < math.inf, keep, by_ratios, (input, plain))
    return mean.view(plain.shape)


_compiled.register_autograd(_backward, setup_context=_save)
reroute.on_functionalization(_compiled, _for_inductor)
compile_cache.watch(_compiled)

# The function and the layer.


@for_each_rank
def global_gem_poolNd(
    rank: int,
    input: Tensor,
    p: float | Tensor = 3.0,
    eps: float = 1e-6,
    *,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The generalised mean (GeM) over {axes}.

    That is ``mean(input.clamp(min=eps) ** p) ** (1 / p)``, or 0 if no element is present. It is
    finite whenever the input is.

    Args:
        p: The exponent: a positive number, or a tensor with one element, which has a gradient.
        eps: Smaller elements count as this.
    """
    plan = plan_for(input, rank, layout, out_layout)
    p, eps = exponent("p", p), real("eps", eps, least=0)

    def reduce(input: Tensor, mask: Mask, windows: Windows) -> Tensor:
        return _mean(input, mask, windows, p, eps).to(input.dtype)

    return Pooling(reduce, plan, adaptive(plan, 1), keepdim=keepdim).run


class GlobalGeMPool(Layer):
    """The generalised mean (GeM) over the pooled axes.

    Args:
        learnable: Make ``p`` a parameter of shape ``(1,)``.
    """

    _functions = global_gem_poolNd
    p: Any

    def __init__(
        self,
        p: float | Tensor = 3.0,
        eps: float = 1e-6,
        *,
        learnable: bool = False,
        keepdim: bool = True,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(eps=eps, keepdim=keepdim, layout=layout, out_layout=out_layout)
        try:
            self.learnable = flag("learnable", learnable)
            self.p = exponent("p", p)
        except (WrongValue, WrongType) as error:
            kind = ArgumentError if isinstance(error, WrongValue) else TypeError
            raise kind(f"{type(self).__name__}: {error}") from None
        if self.learnable:
            self._initial_p = float(self.p.detach() if isinstance(self.p, Tensor) else self.p)
            self.p = torch.nn.Parameter(torch.empty(1))
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Gives a learnable ``p`` the value that it started with."""
        if self.learnable:
            torch.nn.init.constant_(self.p, self._initial_p)

    def extra_repr(self) -> str:
        shown = super().extra_repr()
        return f"learnable=True, {shown[shown.index('eps=') :]}" if self.learnable else shown
