"""ONNX's pooling nodes, and masks as ONNX Runtime runs them best.

Its Where takes three times as long as a product or a sum. So those remove the absent elements, and
an If repeats the work with Where only when that has left a NaN.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchpool import _torch_private as torch_private
from torchpool._export.elements import present_or_zero
from torchpool._export.geometry import Geometry

# Takes a tensor and the mask, and makes the absent elements 0.
Clear = Callable[[Tensor, Any], Tensor]
Results = tuple[Tensor, ...]

_AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}


def pads(g: Geometry) -> dict[str, object] | None:
    """The attribute that pads, if ONNX Runtime takes it. It wants less padding than kernel."""
    if g.has_static_padding():
        pads = [*g.before, *g.reach()]
        fits = all(pad < k for pad, k in zip(pads, 2 * tuple(g.size), strict=True))
        return {"pads": pads} if fits else None
    covers = all(k >= stride for k, stride in zip(g.size, g.stride, strict=True))
    is_automatic = g.mode in _AUTO_PAD and covers and set(g.dilation) == {1}
    return {"auto_pad": _AUTO_PAD[g.mode]} if is_automatic else None


def node(kind: str, x: Tensor, g: Geometry, with_indices: bool, **attributes: Any) -> list[Tensor]:
    attributes |= {"kernel_shape": list(g.size), "strides": list(g.stride)}
    if set(g.dilation) != {1}:
        attributes["dilations"] = list(g.dilation)
    batch, lengths = x.shape[: -g.rank], x.shape[-g.rank :]
    if len(batch) != 2:
        x = x.reshape(1, math.prod(batch), *lengths)
    dtypes = [x.dtype, torch.int64] if with_indices else [x.dtype]
    shapes = [[*x.shape[:2], *g.outputs]] * len(dtypes)
    results = torch.onnx.ops.symbolic_multi_out(kind, [x], attributes, dtypes=dtypes, shapes=shapes)
    return [r if len(batch) == 2 else r.reshape(*batch, *g.outputs) for r in results]


def has_no_empty_window(g: Geometry) -> bool:
    if not g.has_static_padding():
        return g.mode in _AUTO_PAD and not g.may_skip_input()
    pads = zip([*g.before, *g.after], 2 * g.spans(), strict=True)
    return all(pad < span for pad, span in pads) and not g.may_skip_input()


def _multiplied(x: Tensor, mask: Tensor) -> Tensor:
    return x * mask.to(x.dtype)


def unless_nan(
    check: Tensor, results: Results, exact: Callable[..., Results], x: Tensor, mask: Tensor
) -> Results:
    """`results`, or `exact(x, mask)` if `check` holds a NaN."""
    sizes = {str(n): n for n in (*x.shape, *mask.shape) if type(n) is not int}

    def again(flat_x: Tensor, flat_mask: Tensor, *rest: Any) -> Results:
        given = dict(zip(sizes, rest[len(results) :], strict=True))
        x_shape, mask_shape = [[given.get(str(n), n) for n in t.shape] for t in (x, mask)]
        return tuple([r.flatten() for r in exact(flat_x.view(x_shape), flat_mask.view(mask_shape))])

    def keep(_x: Tensor, _mask: Tensor, *rest: Any) -> Results:
        return tuple([result.clone() for result in rest[: len(results)]])

    # Flat, since the exporter fails on a branch that has dynamic strides.
    operands = *[tensor.flatten() for tensor in (x, mask, *results)], *sizes.values()
    chosen = torch_private.cond(check.sum().isnan(), again, keep, operands)
    return tuple([flat.view(result.shape) for flat, result in zip(chosen, results, strict=True)])


def without_absent(
    formula: Callable[[Clear, Tensor, Any], Results], x: Tensor, mask: Tensor | None
) -> Results:
    """An absent NaN or infinity must make the first of the formula's results NaN."""
    if mask is None:
        return formula(present_or_zero, x, None)
    results = formula(_multiplied, x, mask)
    return unless_nan(results[0], results, partial(formula, present_or_zero), x, mask)
