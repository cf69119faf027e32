"""Fills the padding by a `padding_mode`, so that the same windows then need none."""

import operator
from collections.abc import Sequence

import torch
from torch import Size, Tensor

from torchpool._arguments.mask import check_broadcasts
from torchpool._arguments.windows import Windows, are_static
from torchpool._export.elements import spanning
from torchpool._export.geometry import Geometry, input_like, on_geometry
from torchpool._operators import Operator


@Operator
def pad(input: Tensor, windows: Windows, padding_mode: str) -> Tensor:
    g = Geometry(input, windows)
    # torch and ONNX Runtime each lack kernels for one of these.
    x = g.enter(input.int() if input.dtype in (torch.uint16, torch.int16) else input)
    if padding_mode == "zeros":
        return g.leave(torch.nn.functional.pad(x, _sides(g)).to(input.dtype))
    for end in g.ends:
        # Only the padding is gathered, since a gather is much slower than a copy.
        before, after = [x.index_select(end, side) for side in _sources(g, end, padding_mode)]
        x = torch.cat([before, x, after], end)
    return g.leave(x.to(input.dtype))


@Operator
def pad_transpose(values: Tensor, input_size: Sequence[int], windows: Windows, mode: str) -> Tensor:
    g = Geometry(input_like(values, input_size, windows.dim), windows)
    x = g.enter(values)
    for end in g.ends:
        before, x, after = x.split([g.before[end], g.lengths[end], g.filled_after[end]], end)
        if mode != "zeros":
            x = x.index_add(end, torch.cat(_sources(g, end, mode)), torch.cat([before, after], end))
    return g.leave(x.clone())


def _sides(g: Geometry) -> list[int]:
    return [side for end in reversed(g.ends) for side in (g.before[end], g.filled_after[end])]


def _sources(g: Geometry, end: int, padding_mode: str) -> list[Tensor]:
    """For each position before an axis, and after it, the one of the input that it repeats."""
    length = g.lengths[end]

    def source(at: Tensor) -> Tensor:
        if padding_mode == "replicate":
            return at.clamp(0, length - 1)
        period = {"circular": length, "symmetric": 2 * length}.get(padding_mode, 2 * length - 2)
        # A tensor, since ONNX has no remainder by a symbol, and sym_max takes one to be at least 2.
        periods = torch.full_like(at, period).clamp(min=1)
        if padding_mode == "circular":
            return at % periods
        mirrored = -1 - at if padding_mode == "symmetric" else -at
        return torch.minimum(at % periods, mirrored % periods)

    before, after = [torch.arange(n, device=g.device) for n in (g.before[end], g.filled_after[end])]
    return [source(before - g.before[end]), source(after + length)]


pad.linear(
    lambda grad, shape, windows, mode: pad_transpose(grad, windows.lengths(shape), windows, mode)
)
pad_transpose.linear(lambda grad, _shape, _size, windows, mode: pad(grad, windows, mode))


@pad.form("onnx")
@on_geometry
def _by_torch(x: Tensor, g: Geometry, padding_mode: str) -> Tensor | None:
    if not x.is_floating_point() or x.dim() - g.rank not in (1, 2):
        return None
    # ONNX Runtime reflects only once, so the padding must be known to be shorter than the axis.
    sides = [*g.before, *g.filled_after]
    is_short = are_static([*sides, *g.lengths]) and all(map(operator.lt, sides, 2 * g.lengths))
    if padding_mode == "replicate" or (padding_mode == "reflect" and is_short):
        return torch.nn.functional.pad(x, _sides(g), padding_mode)
    return None


def padded_mask(mask: Tensor, input: Tensor, windows: Windows, padding_mode: str) -> Tensor:
    check_broadcasts(mask, input)
    mask = spanning(mask, input.shape, windows)
    if padding_mode == "zeros":  # They are present.
        return ~pad(~mask, windows, padding_mode)
    return pad(mask, windows, padding_mode)


def unpadded_indices(indices: Tensor, shape: Size, windows: Windows, padding_mode: str) -> Tensor:
    """From indices into the padded input, those of the elements that they repeat, or -1."""
    # Unlike arange, this makes the same kind of tensor as `indices`, which may be a DTensor.
    ones = indices.new_ones(windows.pooled_shape(shape))
    places = pad(ones.flatten().cumsum(0).view_as(ones), windows, padding_mode) - 1
    return torch.where(indices < 0, indices, places.flatten()[indices])
