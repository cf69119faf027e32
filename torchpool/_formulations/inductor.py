"""The calls that Inductor is given to fuse with their neighbours. Each function gives None for a
call that our kernels keep.

Small windows do so little arithmetic that a pass over memory costs more. A call of our kernels
also fixes a layout, which Inductor would have to copy its own to, and back.

`x` has its pooled dimensions last.
"""

# mypy: no-warn-return-any
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchpool import _torch_private as torch_private
from torchpool._arguments.windows import pooled_shape, split
from torchpool._formulations import stock
from torchpool._formulations.geometry import (
    Geometry,
    are_static,
    counts_padding,
    dense,
    input_like,
    loser,
    present_or_zero,
    widened,
)

# Inductor unrolls windows up to this size. Past it, it has slow loops or calls ATen.
_MOST_TAPS = 25


def _is_fusible(g: Geometry) -> bool:
    if not g.slides():
        return False
    # Older torch's pooling is recompiled whenever a dynamic length stops dividing by the stride.
    return torch.__version__ >= "2.13" or are_static(g.lengths) or set(g.stride) == {1}


def _is_slow_fused(g: Geometry) -> bool:
    """Inductor's CPU code for overlapping windows is several times slower than ours."""
    overlaps = any(k > stride for k, stride in zip(g.size, g.stride, strict=True))
    return overlaps and g.device.type == "cpu"


def _is_cheaper_fused(g: Geometry) -> bool:
    if not _is_fusible(g) or math.prod(g.size) > _MOST_TAPS:
        return False
    # Inductor stores the input of overlapping windows anyway, so only the layout is at stake.
    return not _is_slow_fused(g) or _may_be_channels_last(g)


def _may_be_channels_last(g: Geometry) -> bool:
    return g.innermost is not None or may_change_layouts()


def may_change_layouts() -> bool:
    """Inductor moves tensors to channels-last for the sake of convolutions."""
    graph, convolution = torch_private.graph_being_traced(), torch.ops.aten.convolution.default
    return graph is None or bool(graph.find_nodes(op="call_function", target=convolution))


def _lacks_vectors(x: Tensor, g: Geometry) -> bool:
    """Inductor's CPU code for taps and gradients has vectors only along the channels."""
    return x.is_cpu and g.dims[-1] == x.dim() - 1 and not _may_be_channels_last(g)


def _fuses_taps(x: Tensor, g: Geometry) -> bool:
    if g.is_adaptive or not _is_cheaper_fused(g) or _lacks_vectors(x, g):
        return False
    # With taps, even a change of layout is cheaper than Inductor's slow code.
    return not _is_slow_fused(g) and set(g.dilation) == {1} and stock.takes(x, g)


def _fuses_mask(input: Tensor, g: Geometry) -> bool:
    """Our CPU kernels are faster, unless they need a copy, or a reduction has its channels last."""
    if not input.is_cpu or (input.dim() == 4 and may_change_layouts()):
        return True
    return bool(g.reduced) and (g.innermost is not None or g.dims[-1] < input.dim() - 1)


def _along(vector: Tensor, end: int) -> Tensor:
    return vector.view(-1, *[1] * (-1 - end))


def max_pool(x: Tensor, g: Geometry, minimum: bool, with_taps: bool) -> Any:
    if with_taps:
        return _max_pool_with_taps(x, g, minimum) if _fuses_taps(x, g) else None
    if g.reduced and x.is_floating_point():
        return (x.amin if minimum else x.amax)(g.reduced, keepdim=True)
    return stock.max_pool(x, g, minimum, False) if _is_cheaper_fused(g) else None


def _max_pool_with_taps(x: Tensor, g: Geometry, minimum: bool) -> tuple[Tensor, Tensor]:
    """Not torch's, whose compiled indices let padding win and prefer the first NaN."""
    taps: Any = 0
    for end in g.ends:  # The first real tap stands until another beats it.
        starts = torch.arange(g.outputs[end], device=x.device) * g.stride[end] - g.before[end]
        taps = taps * g.size[end] + _along((-starts).clamp(min=0), end)
    taps = taps.int()
    padded, best = g.padded(x, loser(x.dtype, minimum)), x.new_full((), loser(x.dtype, minimum))
    for tap, offsets in enumerate(itertools.product(*map(range, g.size))):
        axes = zip(offsets, g.outputs, g.stride, strict=True)
        slices: Any = ..., *[slice(at, at + (m - 1) * s + 1, s) for at, m, s in axes]
        value = padded[slices]
        wins = (value < best if minimum else value > best) | (value != value)
        best, taps = torch.where(wins, value, best), torch.where(wins, tap, taps)
    return best, taps.to(torch.uint8)


def with_reduced_values(result: Any, input: Tensor, mask: Tensor, *arguments: Any) -> Any:
    """The `result` of a masked maximum, with values that need our kernel no more."""
    windows, (minimum,) = split(arguments)
    g = Geometry(input, windows)
    if not windows.is_global() or not input.is_floating_point() or not _fuses_mask(input, g):
        return result
    x = torch.where(mask, input, loser(input.dtype, minimum))
    values = (x.amin if minimum else x.amax)(g.dims, keepdim=True)
    return dense(values, g.innermost), result[1]


def scatter_taps(values: Tensor, taps: Tensor, input_size: Sequence[int], *arguments: Any) -> Any:
    """Each element sums the windows that hold it. torch's scatter is not deterministic."""
    windows, _ = split(arguments)
    g = Geometry(input_like(values, input_size, windows.dim), windows)
    x, taps = widened(g.enter(values)), g.enter(taps)
    if not _fuses_taps(x, g):
        return None
    unsafe_index = torch_private.unsafe_index()
    total: Any = 0
    for steps in itertools.product(
        *[range(-(-k // s)) for k, s in zip(g.size, g.stride, strict=True)]
    ):
        index = []
        tap: Any = 0
        holds: Any = True
        for end, step in zip(g.ends, steps, strict=True):
            position = _along(torch.arange(g.lengths[end], device=x.device) + g.before[end], end)
            window = position // g.stride[end] - step
            offset = position - window * g.stride[end]
            holds = holds & (window >= 0) & (window < g.outputs[end]) & (offset < g.size[end])
            index.append(window.clamp(0, g.outputs[end] - 1))
            tap = tap * g.size[end] + offset
        at = [*[None] * (x.dim() - g.rank), *index]
        has_won = unsafe_index(taps, at).int() == torch.where(holds, tap, -1).int()
        total = total + torch.where(has_won, unsafe_index(x, at), 0)
    return g.leave(total.to(values.dtype))


def _fuses_average(x: Tensor, g: Geometry, override: int | None) -> bool:
    if stock.is_mean(x, g, override):
        return True
    is_tiling = _is_fusible(g) and tuple(g.size) == tuple(g.stride)
    return (_is_cheaper_fused(g) or is_tiling) and stock.takes_average(x, g, override)


def avg_pool(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Any:
    if g.reduced and x.is_floating_point() and override:
        return widened(x).sum(g.reduced, keepdim=True) / override
    return stock.avg_pool(x, g, include_pad, override) if _fuses_average(x, g, override) else None


def masked_avg_pool(input: Tensor, mask: Tensor, *arguments: Any) -> Any:
    """The average of the present elements, over that of the mask."""
    windows, (include_pad, override) = split(arguments)
    g = Geometry(input, windows)
    if override is not None or counts_padding(windows, include_pad):
        return None
    if not _fuses_mask(input, g) or not _fuses_average(g.enter(input), g, None):
        return None
    x = present_or_zero(widened(input), mask)
    ones = mask.expand(pooled_shape(input.shape, windows, mask.shape)).to(x.dtype)
    means, share = [stock.avg_pool(g.enter(tensor), g, False, None) for tensor in (x, ones)]
    return g.leave((means / torch.where(share > 0, share, 1)).to(input.dtype))


def avg_pool_transpose(values: Tensor, input_size: Sequence[int], *arguments: Any) -> Any:
    windows, (include_pad, override) = split(arguments)
    input = input_like(values, input_size, windows.dim)
    g = Geometry(input, windows)
    grad, x = g.enter(values), g.enter(input)
    if stock.is_mean(x, g, override):
        count = math.prod([g.lengths[end] for end in g.reduced])
        return g.leave((grad / count).expand(x.shape))
    if _lacks_vectors(x, g):
        return None
    counts_pad, is_ceil = include_pad and any(g.before), g.mode == "ceil"
    # Inductor's gradient would count the overhang too.
    if not _fuses_average(x, g, override) or (counts_pad and is_ceil and not override):
        return None
    window = [list(g.size), list(g.stride), list(g.before)]
    if g.rank == 1:
        grad, x = grad.unsqueeze(-2), x.unsqueeze(-2)
        window = [[1, *g.size], [1, *g.stride], [0, *g.before]]
    backward = getattr(torch.ops.aten, f"avg_pool{max(g.rank, 2)}d_backward")
    result = backward(grad, x, *window, is_ceil, counts_pad, override)
    return g.leave(result.squeeze(-2) if g.rank == 1 else result)


def stored_mask(mask: Tensor, input_shape: Sequence[int]) -> Tensor:
    """The same mask. Inductor's CPU code loads bools one at a time, but floats in vectors."""
    lengths = zip(mask.shape, input_shape, strict=True)
    if not mask.is_cpu or not any(_is_one(m) and not _is_one(n) for m, n in lengths):
        return mask  # It is read only once.
    ones = mask.float()
    return ones.as_strided(ones.shape, ones.stride()) > 0  # Inductor cannot fuse through this.


def _is_one(length: int) -> bool:
    return type(length) is int and length == 1
