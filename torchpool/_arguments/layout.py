"""Which dimensions are pooled, and how to bring them together for the operators and back."""

from string import ascii_lowercase, ascii_uppercase, digits
from typing import NamedTuple

import torch
from torch import Tensor

from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.values import check_tensor

Order = tuple[int, ...] | None

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class LayoutPlan(NamedTuple):
    """The operators pool adjacent dimensions, in D, H, W order, from `dim` on."""

    dim: int
    channels_last: bool
    ndim: int
    pooled: tuple[int, ...]  # Where D, H and W are in the input,
    out_pooled: tuple[int, ...]  # and in the output.
    order: Order  # The permutation from the input to the operators' order, if one is needed,
    out_order: Order  # and from the output.
    blocks: tuple[tuple[int, int], ...]  # The dimension and the length of each block.
    layout: str | None  # As it was stated.


def check_blocks(input: Tensor, plan: LayoutPlan) -> None:
    for dim, length in plan.blocks:
        if input.shape[dim] != length:
            raise WrongValue(
                f"layout {plan.layout!r} needs length {length} in dimension {dim} of input, "
                f"got shape {tuple(input.shape)}"
            )


def to_operator(tensor: Tensor, order: Order) -> Tensor:
    return tensor if order is None else tensor.permute(order)


def from_operator(tensor: Tensor, order: Order) -> Tensor:
    if order is None:
        return tensor
    return tensor.permute([order.index(dim) for dim in range(len(order))]).contiguous()


def dense(tensor: Tensor, innermost: int | None) -> Tensor:
    if innermost is None:
        return tensor.contiguous()
    if innermost == 1 and tensor.dim() in _CHANNELS_LAST:
        return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.dim()])
    return tensor.movedim(innermost, -1).contiguous().movedim(-1, innermost)


def is_channels_last(input: Tensor, rank: int) -> bool:
    """Goes by the order of the strides, so that slices keep their format. Scriptable."""
    if input.dim() != rank + 2:
        return False
    # A compiler may not know whether the batch is empty, which would make any strides contiguous.
    if (input.stride(-1) == 1 or not torch.compiler.is_compiling()) and input.is_contiguous():
        return False
    strides = input.stride()
    ordered = 0 < strides[1] <= strides[-1] and strides[2] <= strides[0]
    for dim in range(2, rank + 1):
        ordered = ordered and strides[dim + 1] <= strides[dim]
    # The stride of a dimension of length 1 can be anything.
    return ordered or input.movedim(1, -1).is_contiguous()


def plan_for(input: Tensor, rank: int, layout: str | None, out_layout: str | None) -> LayoutPlan:
    """Reads only the rank and memory format of `input`. `check_blocks` is left to the caller."""
    check_tensor("input", input)
    channels_last = layout is None and is_channels_last(input, rank)
    return plan_layout(rank, input.dim(), channels_last, layout, out_layout)


def plan_layout(
    rank: int, ndim: int, channels_last: bool, layout: str | None, out_layout: str | None
) -> LayoutPlan:
    axes = list("DHW"[-rank:])
    if layout is not None:
        names = _dimension_names("layout", layout, axes)
        if len(names) != ndim:
            raise WrongValue(f"layout {layout!r} names {len(names)} dimensions, input has {ndim}")
    elif ndim - rank in (1, 2):
        names = ["N", "C", *axes][-ndim:]
    else:
        raise WrongValue(
            f"input must have {rank + 1} or {rank + 2} dimensions unless layout names them, "
            f"got {ndim}"
        )
    out_names = names if out_layout is None else _dimension_names("out_layout", out_layout, axes)
    if sorted(out_names) != sorted(names):
        raise WrongValue(
            f"out_layout must be a permutation of {''.join(names)!r}, got {out_layout!r}"
        )

    dim = min([names.index(axis) for axis in axes])
    others = [name for name in names if name not in axes]
    gathered = others[:dim] + axes + others[dim:]
    # A stated out_layout is contiguous, which channels-last results have yet to be made.
    out_is_ready = out_names == gathered and not (channels_last and out_layout is not None)
    return LayoutPlan(
        dim,
        channels_last,
        ndim,
        pooled=_positions(axes, names),
        out_pooled=_positions(axes, out_names),
        order=None if names == gathered else _positions(gathered, names),
        out_order=None if out_is_ready else _positions(gathered, out_names),
        blocks=tuple([(d, int(name[:-1])) for d, name in enumerate(names) if len(name) > 1]),
        layout=layout,
    )


def _positions(wanted: list[str], names: list[str]) -> tuple[int, ...]:
    return tuple([names.index(name) for name in wanted])


def _dimension_names(argument: str, layout: str, axes: list[str]) -> list[str]:
    """For example N, C, H, W and 16c."""
    if not isinstance(layout, str):
        raise WrongType(f"{argument} must be a string or None, got {layout!r}")
    all_small = all(letter in ascii_lowercase for letter in layout)
    names, number = [], ""
    for letter in (layout.upper() if all_small else layout).replace("L", "W").replace("l", "w"):
        if letter in digits and (number or letter != "0"):
            number += letter
        elif letter in (ascii_lowercase if number else ascii_uppercase):
            names.append(number + letter)
            number = ""
        else:
            number = letter
            break

    if number:
        problem = "be capitals, and blocks such as 16c"
    elif len(set(names)) != len(names):
        problem = "name each dimension once"
    elif any(axis not in names for axis in axes):
        problem = f"name the pooled axes, {', '.join(axes)} (or L)"
    elif any(name[-1].upper() in axes for name in names if len(name) > 1):
        problem = "not split a pooled axis into blocks"
    elif any(name[-1].upper() not in names for name in names):
        problem = "name the axis of each block"
    else:
        return names
    raise WrongValue(f"{argument} must {problem}, got {layout!r}")
