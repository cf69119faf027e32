"""Fills the padding by a `padding_mode`, so that the same windows then need none."""

from collections.abc import Sequence

import torch
from torch import Size, Tensor

from torchpool._arguments import WrongValue
from torchpool._arguments.windows import Windows
from torchpool._export.elements import spanning
from torchpool._export.geometry import Geometry, input_like, on_geometry
from torchpool._operators import Operator


@Operator
def pad(input: Tensor, windows: Windows, padding_mode: str) -> Tensor:
    g = Geometry(input, windows)
    x = g.enter(input)
    for end in g.ends:
        x = x.index_select(end, _sources(g, end, padding_mode))
    return g.leave(x)


@Operator
def pad_transpose(values: Tensor, input_size: Sequence[int], windows: Windows, mode: str) -> Tensor:
    g = Geometry(input_like(values, input_size, windows.dim), windows)
    x = g.enter(values)
    for end in g.ends:
        zeros = torch.zeros_like(x.narrow(end, 0, input_size[end]))
        x = zeros.index_add(end, _sources(g, end, mode), x)
    return g.leave(x)


def _sources(g: Geometry, end: int, padding_mode: str) -> Tensor:
    """For each position of a padded axis, the one of the input that it repeats."""
    length, before = g.lengths[end], g.before[end]
    at = torch.arange(before + length + g.filled_after[end], device=g.device) - before
    if padding_mode == "replicate":
        return at.clamp(0, length - 1)
    if padding_mode == "reflect":
        return length - 1 - (length - 1 - at.abs()).abs()
    return torch.where(at < 0, at + length, torch.where(at < length, at, at - length))


pad.linear(
    lambda grad, shape, windows, mode: pad_transpose(grad, windows.lengths(shape), windows, mode)
)
pad_transpose.linear(lambda grad, _shape, _size, windows, mode: pad(grad, windows, mode))


@pad.form("onnx")
@on_geometry
def _by_torch(x: Tensor, g: Geometry, padding_mode: str) -> Tensor | None:
    # torch's exporter has no better for the others.
    if padding_mode == "circular" or not x.is_floating_point() or x.dim() - g.rank not in (1, 2):
        return None
    sides = [side for end in reversed(g.ends) for side in (g.before[end], g.filled_after[end])]
    return torch.nn.functional.pad(x, sides, padding_mode)


def padded_mask(mask: Tensor, input_shape: Size, windows: Windows, padding_mode: str) -> Tensor:
    lengths = zip(mask.shape, input_shape, strict=True)
    if not torch.jit.is_tracing() and any(m != n and m != 1 for m, n in lengths):
        raise WrongValue(
            "mask must have the input's length or 1 in each dimension, "
            f"got {list(mask.shape)} for an input of shape {list(input_shape)}"
        )
    return pad(spanning(mask, input_shape, windows), windows, padding_mode)


def unpadded_indices(indices: Tensor, shape: Size, windows: Windows, padding_mode: str) -> Tensor:
    """From indices into the padded input, those of the elements that they repeat."""
    # Unlike arange, this makes the same kind of tensor as `indices`, which may be a DTensor.
    ones = indices.new_ones(windows.pooled_shape(shape))
    places = (ones.flatten().cumsum(0) - 1).view_as(ones)
    return torch.where(indices < 0, indices, pad(places, windows, padding_mode).flatten()[indices])
