"""The mode, for labels. It takes no floating type, and so has no derivative."""

import torch
from torch import Tensor

from torchpool._arguments.footprint import parse_footprint
from torchpool._arguments.layout import plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table, as_tuples
from torchpool._arguments.values import Sizes
from torchpool._arguments.windows import Windows, sliding
from torchpool._export.elements import loser, widened
from torchpool._export.geometry import Geometry, along
from torchpool._functions import Step, for_each_rank
from torchpool._functions.pooling import Pooling
from torchpool._layers import Footprinted
from torchpool._operators import Operator


@Operator
def mode_pool(input: Tensor, mask: Tensor | None, windows: Windows, footprint: str) -> Tensor:
    g = Geometry(input, windows, footprint)
    x, last = g.enter(widened(input)), loser(input.dtype, True)
    present = torch.ones_like(x, dtype=torch.bool) if mask is None else g.enter(mask).expand_as(x)
    ranked = g.unfolded(torch.where(present, x, last), last).sort(0).values
    count = g.unfolded(present.int(), 0).sum(0)
    counts = (along(torch.arange(ranked.shape[0], device=x.device), -ranked.dim()) < count).int()
    # Equal values now lie in runs. Of the longest, argmax takes the first.
    runs = (ranked != torch.cat([ranked[:1], ranked[:-1]])).long().cumsum(0)
    lengths = torch.zeros_like(counts).scatter_add(0, runs, counts).gather(0, runs)
    modes = ranked.gather(0, lengths.argmax(0, keepdim=True))[0].masked_fill(count == 0, 0)
    return g.leave(g.behind(modes).to(input.dtype))


mode_pool.when_differentiated(mode_pool.kernel)  # Which refuses the type.


@for_each_rank
def mode_poolNd(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    footprint: Table | None = None,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The most frequent value of each sliding window over {axes}.

    It takes bool and integer types, such as labels. Of values that tie it gives the smallest.
    Padding is left out unless ``padding_mode`` fills it, and a window with nothing in it gives 0.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    bits = parse_footprint(footprint, windows)

    def modes(input: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
        return mode_pool(input, mask, windows, bits)

    return Pooling(modes, plan, windows, padding_mode=padding_mode).run


class ModePool(Footprinted):
    """The most frequent value of each sliding window."""

    _functions = mode_poolNd

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        *,
        footprint: Table | None = None,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
        self.footprint = as_tuples("footprint", footprint)
        self.padding_mode, self.layout, self.out_layout = padding_mode, layout, out_layout
