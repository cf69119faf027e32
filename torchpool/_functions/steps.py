"""Builds a step from operators: the mask, padding mode, indices and layout, for any pooling."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _operators as operators
from torchpool._arguments import windows
from torchpool._arguments.layout import LayoutPlan, check_blocks, from_operator, to_operator
from torchpool._arguments.mask import presence
from torchpool._arguments.padding import parse_padding_mode
from torchpool._arguments.values import flag
from torchpool._arguments.windows import Arguments, Windows, pooled_shape, pooled_size
from torchpool._extension import C
from torchpool._functions import Step

# Takes the input, the mask and the rest of its operator's arguments, in the operators' order.
Pool = Callable[[Tensor, Tensor | None, Arguments], Any]


def build(
    pool: Pool,
    plan: LayoutPlan,
    arguments: Arguments,
    mask: Tensor | None,
    *,
    padding_mode: str | None = None,
    has_taps: bool = False,
    keepdim: bool = True,
) -> Step[Any]:
    """With `has_taps`, `pool` gives values and taps, and the step gives values and indices.

    The step holds on to `mask`, which is safe because a call with one is never cached.
    """
    mask, padding_mode = presence(mask, plan), parse_padding_mode(padding_mode)
    if has_taps:
        pool = _with_indices(pool)
    if padding_mode is not None:
        pool = _padding_first(pool, padding_mode, has_taps)
    step = _in_layout(lambda input: pool(input, mask, arguments), plan)
    return step if flag("keepdim", keepdim) else _squeezing(step, plan)


def _with_indices(pool: Pool) -> Pool:
    def indexed(input: Tensor, mask: Tensor | None, arguments: Arguments) -> tuple[Tensor, Tensor]:
        values, taps = pool(input, mask, arguments)
        input_size = pooled_size(input.shape, arguments)
        return values, operators.taps_to_indices(taps, input_size, *arguments[: windows.FIELDS])

    return indexed


def _padding_first(pool: Pool, padding_mode: str, has_indices: bool) -> Pool:
    def padded(input: Tensor, mask: Tensor | None, arguments: Arguments) -> Any:
        stated, options = windows.split(arguments)
        if stated.lacks_padding():
            return pool(input, mask, arguments)
        if mask is not None:
            mask = operators.spanning(mask, input.shape, stated)
            mask = operators.pad(mask, *stated, padding_mode)
        filled = operators.pad(input, *stated, padding_mode)
        result = pool(filled, mask, (*stated.once_padded(), *options))
        if not has_indices:
            return result
        return result[0], _sources(result[1], input.shape, stated, padding_mode)

    return padded


def _sources(indices: Tensor, shape: torch.Size, stated: Windows, padding_mode: str) -> Tensor:
    """From indices into the padded input, those of the elements that they repeat."""
    # Unlike arange, this makes the same kind of tensor as `indices`, which may be a DTensor.
    ones = indices.new_ones(pooled_shape(shape, stated))
    places = (ones.flatten().cumsum(0) - 1).view_as(ones)
    sources = operators.pad(places, *stated, padding_mode).flatten()
    return torch.where(indices < 0, indices, sources[indices])


def _in_layout(step: Step[Any], plan: LayoutPlan) -> Step[Any]:
    """From a step that works in the operators' order of dimensions."""
    if plan.order is None and plan.out_order is None and not plan.blocks:
        return step

    def arranged(input: Tensor) -> Any:
        check_blocks(input, plan)
        result = step(to_operator(input, plan.order))
        if isinstance(result, tuple):
            return tuple([from_operator(tensor, plan.out_order) for tensor in result])
        return from_operator(result, plan.out_order)

    return arranged


def _squeezing(step: Step[Any], plan: LayoutPlan) -> Step[Any]:
    def squeezed(result: Any) -> Any:
        if isinstance(result, tuple):
            return squeezed(result[0]), squeezed(result[1])
        if not is_dynamo_compiling() and C.is_ordinary(result):
            return result.squeeze(plan.out_pooled)
        # One at a time, which is all that DTensor can do in torch 2.11.
        for dim in sorted(plan.out_pooled, reverse=True):
            result = result.squeeze(dim)
        return result

    return lambda input: squeezed(step(input))
