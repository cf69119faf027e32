"""Dilation, which spreads a tensor's elements apart."""

from collections.abc import Container, Sequence
from typing import Any

import torch
from torch import Size, Tensor

from torchpool._arguments.layout import dense, is_channels_last
from torchpool._arguments.values import Sizes, check_tensor, fill_value, integer, is_sequence
from torchpool._export.elements import widened
from torchpool._export.geometry import along
from torchpool._functions import without_step
from torchpool._layers import Layer
from torchpool._operators import Operator
from torchpool._operators.derivative import Derivative


class _Dilation(Operator[Tensor, Sequence[int], float, int | None]):
    """Unlike a pooling, it has a stride for every dimension."""

    def pooled_dims(self, named: dict[str, Any]) -> Container[int]:
        return [dim for dim, stride in enumerate(named["strides"]) if stride != 1]

    def behind_batch(self, named: dict[str, Any]) -> dict[str, object]:
        innermost = None if named["innermost"] is None else named["innermost"] + 1
        return {"strides": (1, *named["strides"]), "innermost": innermost}


@_Dilation
def _dilate(input: Tensor, strides: Sequence[int], value: float, innermost: int | None) -> Tensor:
    x = widened(input)
    fill = x.new_full((), value)
    for dim, stride in enumerate(strides):
        if type(stride) is not int or stride != 1:
            length = torch.sym_max((x.shape[dim] - 1) * stride + 1, 0)
            position = torch.arange(length, device=x.device)
            is_kept = along(position % stride == 0, dim - x.dim())
            x = torch.where(is_kept, x.index_select(dim, position // stride), fill)
    return dense(x.to(input.dtype, copy=True), innermost)


@_dilate.form("inductor")
def _of_a_scalar(input: Tensor, *_options: object) -> Tensor | None:
    """AOTInductor cannot pass an empty list."""
    return input.clone() if input.dim() == 0 else None


def _push_forward(tangent: Tensor, strides: Sequence[int], innermost: int | None) -> Tensor:
    return _dilate(tangent, strides, 0, innermost)


def _pull_back(grad: Tensor, _: Size, strides: Sequence[int], innermost: int | None) -> Tensor:
    return grad[tuple([slice(None, None, stride) for stride in strides])]


_DERIVATIVE = Derivative("Dilate", _push_forward, _pull_back, saved=0)


@_dilate.when_differentiated
def _record(input: Tensor, strides: Sequence[int], value: float, innermost: int | None) -> Tensor:
    output = _dilate.kernel(input, strides, value, innermost)
    return _DERIVATIVE.record(output, input, strides, innermost)


@without_step
def dilate(input: Tensor, strides: Sizes, dilation_value: float = 0) -> Tensor:
    """Inserts ``strides[i] - 1`` copies of ``dilation_value`` between neighbours along each axis.

    A length ``n`` becomes ``(n - 1) * stride + 1``. This is not morphological dilation, for which
    see ``max_poolNd``.

    Args:
        input: A tensor of any rank.
        strides: One for each dimension of ``input``.
        dilation_value: Must fit the type of ``input``.
    """
    check_tensor("input", input)
    steps = [integer("strides", n) for n in (strides if is_sequence(strides) else [strides])]
    value = fill_value("dilation_value", dilation_value, input.is_floating_point())
    innermost = 1 if input.dim() in (3, 4, 5) and is_channels_last(input, input.dim() - 2) else None
    return _dilate(input, steps, value, innermost)


class Dilate(Layer):
    _functions = (dilate,)
    _is_linear = True

    def __init__(self, strides: Sizes, dilation_value: float = 0) -> None:
        super().__init__()
        self.strides, self.dilation_value = strides, dilation_value

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return dilate(input, self.strides, self.dilation_value)
