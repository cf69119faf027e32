"""Cuts a sliding pooling into pieces, so that the temporaries of a composition stay small."""

from itertools import pairwise
from typing import NamedTuple, TypeVar

from torch import Tensor

from torchpool._arguments import WrongValue
from torchpool._arguments.windows import Windows

Operand = TypeVar("Operand", Tensor, Tensor | None)

_MOST_PIECES = 32
# In fewer elements, launching the kernels would take longer than running them.
_LEAST_ELEMENTS = {"cpu": 1 << 16, "cuda": 1 << 22}


class Piece(NamedTuple):
    """Ranges of dimension `dim`. `windows` on the `inputs` give the `outputs`."""

    dim: int
    windows: Windows
    inputs: range
    outputs: range
    owned: range  # Inputs whose windows are all here. Those of the pieces tile the input.

    def cut(self, tensor: Operand, part: range) -> Operand:
        if tensor is None or tensor.size(self.dim) == 1:  # A mask broadcasts.
            return tensor
        return tensor.narrow(self.dim, part.start, len(part))


def pieces(input: Tensor, windows: Windows) -> list[Piece]:
    """Along the first dimension that allows the most. Empty if there would be only one."""
    wanted = min(input.numel() // _LEAST_ELEMENTS[input.device.type], _MOST_PIECES)
    if wanted < 2:
        return []
    try:
        extents = windows.resolve(input)
    except WrongValue:
        return []  # The operator will word it.
    counts, spans, sides = list(input.shape), windows.spans(), []
    for a, (outputs, before) in enumerate(zip(extents.outputs, extents.before, strict=True)):
        length, stride = counts[windows.dim + a], windows.stride[a]
        sides += [before, max((outputs - 1) * stride + spans[a] - before - length, 0)]
        # Neighbours overlap by a span. A window that is all padding would leave a piece no input.
        is_near = max(sides[-2:]) < spans[a]
        counts[windows.dim + a] = min(length // (4 * spans[a]), outputs) if is_near else 1
    counts = [min(count, wanted) for count in counts]
    count = max(counts)
    dim = counts.index(count)
    if count < 2:
        return []
    a, length = dim - windows.dim, input.size(dim)
    if a not in range(len(spans)):
        return [Piece(dim, windows, part, part, part) for part in _parts(length, count)]

    stride, span, before, result = windows.stride[a], spans[a], sides[2 * a], []
    for own in _parts(extents.outputs[a], count):
        read = range(max(own.start - (span - 1) // stride, 0), own.stop)
        begin, end = read.start * stride - before, (own.stop - 1) * stride - before + span
        owned_end = length if own.stop == extents.outputs[a] else own.stop * stride - before
        owned = range(max(own.start * stride - before, 0), owned_end)
        inputs = range(max(begin, 0), max(min(end, length), owned_end))
        sides[2 * a : 2 * a + 2] = max(-begin, 0), max(end - length, 0)
        alone = windows._replace(mode="floor", padding=tuple(sides))
        result.append(Piece(dim, alone, inputs, read, owned))
    return result


def _parts(length: int, count: int) -> list[range]:
    return [range(*ends) for ends in pairwise(length * i // count for i in range(count + 1))]
