"""The one reading of the `padding` and `padding_mode` arguments."""

from collections.abc import Sequence
from typing import SupportsIndex, TypeAlias, TypeGuard

from torch import Tensor

from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.values import Sizes, integer, is_sequence

Padding: TypeAlias = str | SupportsIndex | Sequence[Sizes]

_PADDING_MODES = ("reflect", "symmetric", "replicate", "circular", "zeros")
_SAME_MODES = {"same": "same", "same_upper": "same", "same_lower": "same_lower"}


def parse_padding(
    padding: object, ceil_mode: bool, pooled: tuple[int, ...], ndim: int
) -> tuple[str, tuple[int, ...]]:
    """The operators' `mode` and `padding`, for pooling dimensions `pooled` out of `ndim`."""
    mode = "ceil" if ceil_mode else "floor"
    if isinstance(padding, str):
        name = padding.lower()
        if name in _SAME_MODES:
            return _SAME_MODES[name], ()
        if name != "valid":
            raise WrongValue(
                "padding must be 'valid', 'same', 'same_upper' or 'same_lower' if it is a string, "
                f"got {padding!r}"
            )
        padding = 0
    if not is_sequence(padding):
        if padding is None or isinstance(padding, float):
            raise WrongType(_forms(padding, len(pooled), ndim))
        return mode, (integer("padding", padding),) * (2 * len(pooled))
    return mode, sum(_axis_pairs(padding, pooled, ndim), ())


def parse_padding_mode(padding_mode: object) -> str | None:
    if padding_mode is None:
        return None
    if isinstance(padding_mode, str) and padding_mode.lower() in _PADDING_MODES:
        return padding_mode.lower()
    raise (WrongValue if isinstance(padding_mode, str) else WrongType)(
        f"padding_mode must be {', '.join(map(repr, _PADDING_MODES))} or None, got {padding_mode!r}"
    )


def _forms(padding: object, rank: int, ndim: int) -> str:
    each = "a (before, after) pair" if rank == 1 else f"{rank} ints or (before, after) pairs"
    return (
        f"padding must be a string, an int, {each}, or a pair for each of the input's {ndim} "
        f"dimensions, got {padding!r}"
    )


def _is_pair(item: object) -> TypeGuard[Sequence[object]]:
    """As in torch, a tensor of one element is an int."""
    return is_sequence(item) and not (isinstance(item, Tensor) and item.numel() == 1)


def _pair(item: object) -> tuple[int, int]:
    if not _is_pair(item):
        both = integer("padding", item)
        return both, both
    if len(item) != 2:
        raise WrongValue(f"each pair in padding must be (before, after), got {item!r}")
    return integer("padding", item[0]), integer("padding", item[1])


def _axis_pairs(
    padding: Sequence[object], pooled: tuple[int, ...], ndim: int
) -> list[tuple[int, int]]:
    rank = len(pooled)
    pairs = [_pair(item) for item in padding]
    if len(pairs) == rank:
        return pairs
    if len(pairs) == 1:
        return pairs * rank

    nested = [_is_pair(item) for item in padding]
    if len(pairs) == ndim and all(nested):
        if any(pair != (0, 0) for dim, pair in enumerate(pairs) if dim not in pooled):
            raise WrongValue(
                f"padding must be (0, 0) for batch and channel dimensions, got {padding!r}"
            )
        return [pairs[dim] for dim in pooled]
    if len(pairs) == 2 * rank and not any(nested):
        flat = [side for side, _ in pairs]
        if rank == 1:
            return [(flat[0], flat[1])]
        raise WrongValue(
            f"padding {padding!r} is ambiguous, because libraries order {2 * rank} ints "
            f"differently. Give (before, after) for each axis: {padding_pairs(flat, 'paddle')} "
            f"for Paddle's order, {padding_pairs(flat, 'onnx')} for TVM's and ONNX's, "
            f"{padding_pairs(flat, 'torch')} for F.pad's. padding_pairs(flat, order) makes these"
        )
    raise WrongValue(_forms(padding, rank, ndim))


def padding_pairs(flat: Sequence[SupportsIndex], order: str) -> tuple[tuple[int, int], ...]:
    """Turns another library's flat list of paddings into a (before, after) pair for each axis.

    Args:
        flat: 2, 4 or 6 ints.
        order: ``"paddle"`` (top, bottom, left, right), ``"tvm"`` or ``"onnx"`` (top, left,
            bottom, right), or ``"torch"`` (``F.pad``'s left, right, top, bottom).
    """
    if not is_sequence(flat):
        raise WrongType(f"flat must be a sequence of ints, got {flat!r}")
    if not isinstance(order, str):
        raise WrongType(f"order must be a string, got {order!r}")
    sides = [integer("flat", side) for side in flat]
    if len(sides) not in (2, 4, 6):
        raise WrongValue(f"flat must hold 2, 4 or 6 ints, got {flat!r}")
    rank = len(sides) // 2
    if order.lower() in ("tvm", "onnx"):
        return tuple(zip(sides[:rank], sides[rank:], strict=True))
    if order.lower() not in ("paddle", "torch"):
        raise WrongValue(f"order must be 'paddle', 'tvm', 'onnx' or 'torch', got {order!r}")
    pairs = tuple(zip(sides[::2], sides[1::2], strict=True))
    return pairs if order.lower() == "paddle" else pairs[::-1]
