"""The gradients of pooling as functions of their own, each for any rank."""

from typing import Any

from torch import Tensor

from torchpool import _primitives as primitives
from torchpool._arguments import Sizes, check_tensor
from torchpool._layout import Layout, from_operator, resolve_layout, to_operator
from torchpool._padding import Padding
from torchpool._windows import Windows, adaptive_windows, divisor, pooled_size, sliding_windows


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
) -> Tensor:
    """The gradient of ``max_poolNd`` for ``input``. ``grad_output`` is in ``out_layout``."""
    plan = _checked_layout(grad_output, input, rank, layout, out_layout)
    windows = sliding_windows(plan, kernel_size, stride, padding, dilation, ceil_mode)
    return _max_grad(grad_output, input, plan, windows)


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
) -> Tensor:
    """The gradient of ``avg_poolNd`` for ``input``. ``grad_output`` is in ``out_layout``."""
    plan = _checked_layout(grad_output, input, rank, layout, out_layout)
    windows = sliding_windows(plan, kernel_size, stride, padding, dilation, ceil_mode)
    options = windows + divisor(count_include_pad, divisor_override)
    return _avg_grad(grad_output, input, plan, options)


def adaptive_max_pool_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor:
    """The gradient of ``adaptive_max_poolNd`` for ``input``, with ``grad_output``'s bins."""
    plan = _checked_layout(grad_output, input, rank, layout, out_layout)
    return _max_grad(grad_output, input, plan, _bins_of(grad_output, plan))


def adaptive_avg_pool_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor:
    """The gradient of ``adaptive_avg_poolNd`` for ``input``, with ``grad_output``'s bins."""
    plan = _checked_layout(grad_output, input, rank, layout, out_layout)
    return _avg_grad(grad_output, input, plan, _bins_of(grad_output, plan) + divisor())


def _checked_layout(
    grad_output: Tensor, input: Tensor, rank: int, layout: str | None, out_layout: str | None
) -> Layout:
    """The operators see only the input's pooled lengths, so the rest is compared here."""
    plan = resolve_layout(input, rank, layout, out_layout)
    check_tensor("grad_output", grad_output)
    if not input.is_floating_point():
        raise TypeError(f"input must have a floating type to have a gradient, got {input.dtype}")
    if grad_output.dtype != input.dtype:
        raise TypeError(f"grad_output must have type {input.dtype}, got {grad_output.dtype}")
    if grad_output.device != input.device:
        raise ValueError(f"grad_output must be on {input.device}, got {grad_output.device}")
    if grad_output.dim() != plan.ndim or (
        _batch_shape(grad_output, plan.out_order, plan) != _batch_shape(input, plan.order, plan)
    ):
        raise ValueError(
            f"grad_output must have the batch and channel lengths of input, {tuple(input.shape)}, "
            f"got shape {tuple(grad_output.shape)}"
        )
    return plan


def _batch_shape(tensor: Tensor, order: tuple[int, ...] | None, plan: Layout) -> Any:
    shape = to_operator(tensor, order).shape
    return shape[: plan.dim], shape[plan.dim + len(plan.pooled) :]


def _bins_of(grad_output: Tensor, plan: Layout) -> Windows:
    return adaptive_windows(plan, [grad_output.shape[dim] for dim in plan.out_pooled])


def _max_grad(grad_output: Tensor, input: Tensor, plan: Layout, windows: Windows) -> Tensor:
    input = to_operator(input.detach(), plan.order)
    _, taps = primitives.max_pool_with_taps(input, *windows, False)
    grad = primitives.scatter_taps(
        to_operator(grad_output, plan.out_order), taps, pooled_size(input.shape, *windows), *windows
    )
    return from_operator(grad, plan.order)


def _avg_grad(grad_output: Tensor, input: Tensor, plan: Layout, options: tuple[Any, ...]) -> Tensor:
    input_size = [input.shape[dim] for dim in plan.pooled]
    grad_output = to_operator(grad_output, plan.out_order)
    grad = primitives.avg_pool_transpose(grad_output, input_size, *options)
    return from_operator(grad, plan.order)
