"""What a layer runs under torch.jit.script: the operators, with its arguments already resolved."""

# mypy: no-warn-return-any
from typing import Any

import torch
from torch import Tensor

from torchpool._layout import is_channels_last
from torchpool._upsampling import covered_size

Ints = list[int]
# A layer's mode, size, stride, padding and dilation.
Resolved = tuple[str, Ints, Ints, Ints, Ints]


def without_layout(*arguments: Any) -> tuple[Any, ...]:
    """An operator's arguments as a layer keeps them: dim and channels_last depend on the input."""
    _dim, mode, size, stride, padding, dilation, _channels_last, *rest = arguments
    return (mode, size, stride, padding, dilation), *rest


def _windows(input: Tensor, resolved: Resolved) -> tuple[int, str, Ints, Ints, Ints, Ints, bool]:
    mode, size, stride, padding, dilation = resolved
    dim = input.dim() - len(size)
    if dim != 1 and dim != 2:
        raise ValueError(f"input must have {len(size) + 1} or {len(size) + 2} dimensions")
    return dim, mode, size, stride, padding, dilation, is_channels_last(input, len(size))


def max_pool(input: Tensor, resolved: Resolved, minimum: bool) -> Tensor:
    return torch.ops.torchpool._max_pool(input, *_windows(input, resolved), minimum)


def max_pool_with_indices(
    input: Tensor, resolved: Resolved, minimum: bool
) -> tuple[Tensor, Tensor]:
    windows = _windows(input, resolved)
    values, taps = torch.ops.torchpool._max_pool_with_taps(input, *windows, minimum)
    return values, torch.ops.torchpool._taps_to_indices(taps, input.shape[windows[0] :], *windows)


def avg_pool(
    input: Tensor, resolved: Resolved, count_include_pad: bool, divisor_override: int | None
) -> Tensor:
    windows = _windows(input, resolved)
    return torch.ops.torchpool._avg_pool(input, *windows, count_include_pad, divisor_override)


def max_unpool(
    input: Tensor, indices: Tensor, output_size: Ints | None, resolved: Resolved
) -> Tensor:
    dim, mode, kernel, stride, padding, dilation, channels_last = _windows(input, resolved)
    rank = len(kernel)
    if output_size is None:
        output_size = covered_size(input, dim, mode, kernel, stride, padding, dilation)
    elif len(output_size) < rank or len(output_size) > rank + 2:
        raise ValueError(f"output_size must have {rank} or {input.dim()} elements")
    return torch.ops.torchpool._unpool(input, indices, output_size[-rank:], dim, channels_last)
