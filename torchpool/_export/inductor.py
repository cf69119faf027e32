"""Which calls Inductor is given to fuse with their neighbours, and which our kernels keep.

Small windows do so little arithmetic that a pass over memory costs more. A call of our kernels
also fixes a layout, which Inductor would have to copy its own to, and back.

`x` has its pooled dimensions last.
"""

import math
from collections.abc import Sequence

import torch
from torch import Size, Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments.layout import is_channels_last
from torchpool._arguments.values import sizes
from torchpool._arguments.windows import are_static
from torchpool._export import reroute, stock
from torchpool._export.geometry import Geometry
from torchpool._extension import C

# Inductor unrolls windows up to this size. Past it, it has slow loops or calls ATen.
_MOST_TAPS = 25


def is_fusible(g: Geometry) -> bool:
    if not g.slides():
        return False
    # Older torch's pooling is recompiled whenever a dynamic length stops dividing by the stride.
    return torch.__version__ >= "2.13" or are_static(g.lengths) or set(g.stride) == {1}


def _is_slow_fused(g: Geometry) -> bool:
    """Inductor's CPU code for overlapping windows is several times slower than ours."""
    overlaps = any(k > stride for k, stride in zip(g.size, g.stride, strict=True))
    return overlaps and g.device.type == "cpu"


def is_cheaper_fused(g: Geometry) -> bool:
    if not is_fusible(g) or math.prod(g.size) > _MOST_TAPS:
        return False
    # Inductor stores the input of overlapping windows anyway, so only the layout is at stake.
    return not _is_slow_fused(g) or _may_be_channels_last(g)


def _may_be_channels_last(g: Geometry) -> bool:
    return g.innermost is not None or may_change_layouts()


def may_change_layouts() -> bool:
    """Inductor moves tensors to channels-last for the sake of convolutions."""
    graph, convolution = torch_private.graph_being_traced(), torch.ops.aten.convolution.default
    return graph is None or bool(graph.find_nodes(op="call_function", target=convolution))


def lacks_vectors(x: Tensor, g: Geometry) -> bool:
    """Inductor's CPU code for taps and gradients has vectors only along the channels."""
    return x.is_cpu and g.dims[-1] == x.dim() - 1 and not _may_be_channels_last(g)


def fuses_taps(x: Tensor, g: Geometry) -> bool:
    if g.is_adaptive or not is_cheaper_fused(g) or lacks_vectors(x, g):
        return False
    # With taps, even a change of layout is cheaper than Inductor's slow code.
    return not _is_slow_fused(g) and set(g.dilation) == {1} and stock.takes(x, g)


def fuses_mask(input: Tensor, g: Geometry) -> bool:
    """Our CPU kernels are faster, unless they need a copy, or a reduction has its channels last."""
    if not input.is_cpu or (input.dim() == 4 and may_change_layouts()):
        return True
    return bool(g.reduced) and (g.innermost is not None or g.dims[-1] < input.dim() - 1)


def takes_from_torch(x: Tensor, rank: int, is_adaptive: bool, size: Sequence[int]) -> bool:
    """Whether, under `enable`, a call of torch's becomes ours. `size` is its first option.

    Inductor leaves large adaptive windows to ATen, where the switch serves them in any layout.
    """
    if is_adaptive:
        is_global = are_static(size) and set(size) == {1}
        is_scalar = x.is_cpu and not is_channels_last(x, rank) and not may_change_layouts()
        return is_scalar and not is_global
    return x.is_cpu or math.prod(sizes("kernel_size", size, rank)) > _MOST_TAPS


def stored_mask(mask: Tensor, input_shape: Size) -> Tensor:
    """The same mask, for a gradient. Inductor's CPU code loads bools singly, floats in vectors."""
    if is_dynamo_compiling() or C.is_ordinary(mask) or not reroute.is_being_compiled(mask):
        return mask
    lengths = zip(mask.shape, input_shape, strict=True)
    if not mask.is_cpu or not any(_is_one(m) and not _is_one(n) for m, n in lengths):
        return mask  # It is read only once.
    ones = mask.float()
    return ones.as_strided(ones.shape, ones.stride()) > 0  # Inductor cannot fuse through this.


def _is_one(length: int) -> bool:
    return type(length) is int and length == 1
