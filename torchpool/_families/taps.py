"""A tap is a position within a window. Once a pooling has chosen one in each, it is a gather.

In the portable forms, taps are flat indices.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Size, Tensor

from torchpool import _torch_private as torch_private
from torchpool._arguments import WrongValue
from torchpool._arguments.windows import Windows
from torchpool._export import inductor
from torchpool._export.elements import widened
from torchpool._export.geometry import Geometry, Pooled, along, input_like
from torchpool._operators import Operator


@Operator
def gather_taps(input: Tensor, taps: Tensor, windows: Windows) -> Tensor:
    pooled = Pooled(windows.dim, len(windows.size), windows.channels_last)
    values = gather(pooled.volumes(input), pooled.volumes(taps), 0)
    return pooled.leave_volumes(values, windows.lengths(taps.shape))


@Operator
def scatter_taps(
    values: Tensor, taps: Tensor, input_size: Sequence[int], windows: Windows
) -> Tensor:
    if values.shape != taps.shape:
        raise WrongValue(
            f"grad_output must have shape {list(taps.shape)}, got {list(values.shape)}"
        )
    pooled = Pooled(windows.dim, len(input_size), windows.channels_last)
    return scatter(values, taps, input_size, pooled)


@Operator
def taps_to_indices(taps: Tensor, input_size: Sequence[int], windows: Windows) -> Tensor:
    return taps


def to_winners(grad: Tensor, input_shape: Size, taps: Tensor, windows: Windows) -> Tensor:
    return scatter_taps(grad, taps, windows.lengths(input_shape), windows)


gather_taps.linear(to_winners)
scatter_taps.linear(lambda grad, _shape, taps, _size, windows: gather_taps(grad, taps, windows))


@taps_to_indices.form("legacy_onnx")
def _indices_of_torch(taps: Tensor, input_size: Sequence[int], windows: Windows) -> Tensor | None:
    return taps if taps.dtype == torch.int64 else None


@scatter_taps.form("inductor")
def _sums(
    values: Tensor, taps: Tensor, input_size: Sequence[int], windows: Windows
) -> Tensor | None:
    """Each element sums the windows that hold it. torch's scatter is not deterministic."""
    g = Geometry(input_like(values, input_size, windows.dim), windows)
    x, taps = widened(g.enter(values)), g.enter(taps)
    if not inductor.fuses_taps(x, g):
        return None
    total: Any = 0
    overlaps = [range(-(-k // stride)) for k, stride in zip(g.size, g.stride, strict=True)]
    for steps in itertools.product(*overlaps):
        at: list[Tensor | None] = [None] * (x.dim() - g.rank)
        tap: Any = 0
        holds: Any = True
        for end, step in zip(g.ends, steps, strict=True):
            position = along(torch.arange(g.lengths[end], device=x.device) + g.before[end], end)
            window = position // g.stride[end] - step
            offset = position - window * g.stride[end]
            holds = holds & (window >= 0) & (window < g.outputs[end]) & (offset < g.size[end])
            at.append(window.clamp(0, g.outputs[end] - 1))
            tap = tap * g.size[end] + offset
        has_won = torch_private.unsafe_index(taps, at).int() == torch.where(holds, tap, -1).int()
        total = total + torch.where(has_won, torch_private.unsafe_index(x, at), 0)
    return g.leave(total.to(values.dtype))


def gather(volumes: Tensor, indices: Tensor, absent: float) -> Tensor:
    """Index -1 reads `absent`."""
    return volumes.gather(-1, indices.clamp(min=0)).masked_fill(indices < 0, absent)


def scatter(values: Tensor, indices: Tensor, size: Sequence[int], pooled: Pooled) -> Tensor:
    """Adds each value at its index, in volumes of this size. Index -1 adds nothing."""
    terms, index = widened(pooled.volumes(values)), pooled.volumes(indices)
    zeros = terms.new_zeros(*terms.shape[:-1], math.prod(size))
    sums = zeros.scatter_add(-1, index.clamp(min=0), terms.masked_fill(index < 0, 0))
    return pooled.leave_volumes(sums.to(values.dtype), size)


def places(x: Tensor, mask: Tensor | None, g: Geometry) -> Tensor:
    """Each element's flat index, or the volume for an absent one."""
    volume = math.prod(g.lengths)
    index = torch.arange(volume, device=x.device).view(g.lengths).expand(x.shape)
    return index if mask is None else torch.where(g.enter(mask), index, volume)


def values_and_taps(
    input: Tensor, index: Tensor, g: Geometry, absent: float
) -> tuple[Tensor, Tensor]:
    values = gather(widened(g.volumes(input)), index.flatten(g.ends[0]), absent)
    return g.leave(values.reshape(index.shape).to(input.dtype)), g.leave(index)
