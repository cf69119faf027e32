"""What a layer runs under torch.jit.script: the operators, with its arguments already resolved."""

# mypy: no-warn-return-any
from typing import Any

import torch
from torch import Tensor

from torchpool._arguments.layout import is_channels_last
from torchpool._arguments.windows import Arguments, split
from torchpool._functions.pooling import summable
from torchpool._functions.upsampling import Ints, covered_size, size_positions

# A layer's mode, size, stride, padding and dilation.
Resolved = tuple[str, Ints, Ints, Ints, Ints]


def without_layout(arguments: Arguments) -> tuple[Any, ...]:
    """An operator's arguments as a layer keeps them: dim and channels_last depend on the input."""
    w, rest = split(arguments)
    return (w.mode, w.size, w.stride, w.padding, w.dilation), *rest


def _first_pooled_dim(input: Tensor, rank: int) -> int:
    dim = input.dim() - rank
    if dim != 1 and dim != 2:
        raise ValueError(f"input must have {rank + 1} or {rank + 2} dimensions, got {input.dim()}")
    return dim


def _windows(input: Tensor, resolved: Resolved) -> tuple[int, str, Ints, Ints, Ints, Ints, bool]:
    mode, size, stride, padding, dilation = resolved
    dim = _first_pooled_dim(input, len(size))
    return dim, mode, size, stride, padding, dilation, is_channels_last(input, len(size))


def _presence(mask: Tensor) -> Tensor:
    """A floating mask is left for the operator to refuse."""
    return mask if mask.is_floating_point() else mask != 0


def max_pool(input: Tensor, mask: Tensor | None, resolved: Resolved, minimum: bool) -> Tensor:
    windows = _windows(input, resolved)
    if mask is None:
        return torch.ops.torchpool._max_pool(input, *windows, minimum)
    return torch.ops.torchpool._masked_max_pool(input, _presence(mask), *windows, minimum)[0]


def max_pool_with_indices(
    input: Tensor, mask: Tensor | None, resolved: Resolved, minimum: bool
) -> tuple[Tensor, Tensor]:
    windows = _windows(input, resolved)
    if mask is None:
        values, taps = torch.ops.torchpool._max_pool_with_taps(input, *windows, minimum)
    else:
        mask = _presence(mask)
        values, taps = torch.ops.torchpool._masked_max_pool(input, mask, *windows, minimum)
    return values, torch.ops.torchpool._taps_to_indices(taps, input.shape[windows[0] :], *windows)


def avg_pool(
    input: Tensor, mask: Tensor | None, resolved: Resolved, include_pad: bool, override: int | None
) -> Tensor:
    windows = _windows(input, resolved)
    if override is not None:
        input = summable(input)
    if mask is None:
        return torch.ops.torchpool._avg_pool(input, *windows, include_pad, override)
    mask = _presence(mask)
    return torch.ops.torchpool._masked_avg_pool(input, mask, *windows, False, override)


def max_unpool(
    input: Tensor, indices: Tensor, output_size: Ints | None, resolved: Resolved
) -> Tensor:
    windows = _windows(input, resolved)
    dim, _, kernel, stride, padding, dilation, channels_last = windows
    rank, ndim = len(kernel), input.dim()
    if output_size is None:
        if len(padding) == 0:
            raise ValueError("output_size is required with 'same' padding, got None")
        size = covered_size(input, dim, kernel, stride, padding, dilation)
        return torch.ops.torchpool._unpool_windows(input, indices, size, *windows)
    positions = size_positions(len(output_size), list(range(dim, ndim)), ndim, False)
    if len(positions) == 0:
        raise ValueError(f"output_size must have {rank} or {ndim} elements, got {output_size}")
    size = [output_size[position] for position in positions]
    return torch.ops.torchpool._unpool(input, indices, size, dim, channels_last)
