"""TorchScript cannot compile the argument rules, so a layer gives it their result as a constant."""

from torch import Tensor

from torchpool._arguments.layout import is_channels_last
from torchpool._arguments.windows import Windows

Ints = list[int]
# The mode, size, stride, padding and dilation. The other fields of `Windows` depend on the input.
Resolved = tuple[str, Ints, Ints, Ints, Ints]


def constant(windows: Windows) -> object:
    return windows.mode, windows.size, windows.stride, windows.padding, windows.dilation


def windows_on(input: Tensor, resolved: Resolved) -> tuple[int, str, Ints, Ints, Ints, Ints, bool]:
    mode, size, stride, padding, dilation = resolved
    rank = len(size)
    if input.dim() - rank not in (1, 2):
        raise ValueError(f"input must have {rank + 1} or {rank + 2} dimensions, got {input.dim()}")
    return input.dim() - rank, mode, size, stride, padding, dilation, is_channels_last(input, rank)


def as_bool(mask: Tensor) -> Tensor:
    """A floating mask is left for the operator to refuse."""
    return mask if mask.is_floating_point() else mask != 0
