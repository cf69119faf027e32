"""GeM with a small whole exponent, as torch.compile gets it on the CPU.

The ratios of power_mean.py need a pass for the maximum, which takes half as long again. Inductor
is given plain powers instead, and ratios only for an input whose powers overflow. That branch is
behind an operator because torch.cond cannot be traced everywhere, as in a checkpoint.
"""

# mypy: no-warn-return-any, allow-untyped-calls
import contextlib
import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from torchpool import _torch_private as torch_private
from torchpool._arguments.windows import Windows
from torchpool._extension import C
from torchpool._formulations.geometry import are_static, dense, widened
from torchpool._formulations.inductor import may_change_layouts
from torchpool._operators import power_mean


def takes(input: Tensor, p: Any, eps: float) -> bool:
    """Whether the powers cannot underflow, and the operator needs no rule that it lacks."""
    if isinstance(p, Tensor) or p not in (1, 2, 3, 4) or eps**p < torch.finfo(torch.float32).tiny:
        return False
    if type(input) is not Tensor or not input.is_cpu or torch.compiler.is_exporting():
        return False
    return not torch_private.are_transforms_active() and forward_ad.unpack_dual(input)[1] is None


def _windows(dim: int, rank: int) -> Windows:
    return Windows(dim, "adaptive", (1,) * rank, (), (), (), False)


@torch.library.custom_op("torchpool_compiled::gem_pool", mutates_args=())
def gem_pool(input: Tensor, p: float, eps: float, dim: int, rank: int) -> Tensor:
    exponent = input.new_full((), p, dtype=torch.float64)
    return C.gem_pool(input, None, exponent, eps, False, *_windows(dim, rank))[0]


@gem_pool.register_fake
def _fake(input: Tensor, p: float, eps: float, dim: int, rank: int) -> Tensor:
    return widened(input.new_empty(*input.shape[:dim], *[1] * rank, *input.shape[dim + rank :]))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(inputs[0], output)
    ctx.options = inputs[1:]


def _backward(ctx: Any, grad: Tensor) -> Any:
    (input, mean), (p, eps, dim, rank) = ctx.saved_tensors, ctx.options
    x, scale = widened(input), grad / math.prod(input.shape[dim : dim + rank])
    input_grad = torch.where(x < eps, 0, scale * (x / mean) ** (p - 1))
    return input_grad.to(input.dtype), None, None, None, None


def _for_inductor(input: Tensor, p: float, eps: float, dim: int, rank: int) -> Tensor:
    def by_ratios(input: Tensor, *_: Tensor) -> tuple[Tensor]:
        return (power_mean.mean(input, None, p, eps, _windows(dim, rank)).flatten(),)

    def keep(_: Tensor, plain: Tensor) -> tuple[Tensor]:
        return (plain.flatten().clone(),)

    if not are_static(input.shape):  # A branch cannot refer to dynamic sizes.
        return power_mean.mean(input, None, p, eps, _windows(dim, rank))
    if input.dim() == 4 and dim == 2 and may_change_layouts():
        input = dense(input, 1)  # A branch fixes the layout of its operands.
    moment = (widened(input).clamp(min=eps) ** p).mean(list(range(dim, dim + rank)), keepdim=True)
    plain = (moment.log() / p).exp()
    [mean] = torch.ops.higher_order.cond(plain.sum() < math.inf, keep, by_ratios, (input, plain))
    return mean.view(plain.shape)


def _functionalize(mode: Any, op: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    if torch_private.calling_compiler() is None:
        return mode.__torch_dispatch__(op, types, arguments, keywords)
    with mode:
        return _for_inductor(*arguments)


gem_pool.register_autograd(_backward, setup_context=_save)
with contextlib.suppress(torch_private.TorchChangedError):
    gem_pool.register_torch_dispatch(torch_private.functional_types()[0], _functionalize)
