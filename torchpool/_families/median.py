"""The median. Like the maximum, it is a gather once its taps are known."""

import math

import torch
from torch import Tensor

from torchpool._arguments.layout import plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, flag
from torchpool._arguments.windows import Windows, sliding
from torchpool._export.elements import loser, present_or_zero, widened
from torchpool._export.geometry import Geometry
from torchpool._families import taps
from torchpool._functions import Step, for_each_rank
from torchpool._functions.pooling import Pooling
from torchpool._layers import Selecting
from torchpool._operators import Operator
from torchpool._operators.derivative import Derivative

Pair = tuple[Tensor, Tensor]


@Operator
def median_pool(input: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
    if torch.is_grad_enabled() and input.requires_grad:  # A sort would give it to any of a tie.
        return median_pool_with_taps.portable(input, mask, windows)[0]
    g = Geometry(input, windows)
    return g.leave(g.behind(_medians(input, mask, g)).to(input.dtype))


@Operator
def median_pool_with_taps(input: Tensor, mask: Tensor | None, windows: Windows) -> Pair:
    g = Geometry(input, windows)
    x, volume = g.enter(widened(input.detach())), math.prod(g.lengths)
    values, places = g.unfolded(x, 0), g.unfolded(taps.places(x, mask, g), volume)
    first = torch.where(values == _medians(input.detach(), mask, g), places, volume).amin(0)
    last_nan = torch.where((places < volume) & (values != values), places, -1).amax(0)
    return taps.values_and_taps(
        input, g.behind(torch.where(first == volume, last_nan, first)), g, 0
    )


def _medians(input: Tensor, mask: Tensor | None, g: Geometry) -> Tensor:
    """With the windows in front. Sorts disagree about NaN, so it is added afterwards."""
    x, highest = g.enter(present_or_zero(widened(input), mask)), loser(input.dtype, True)
    is_number = x == x if mask is None else (x == x) & g.enter(mask)
    ranked = g.unfolded(torch.where(is_number, x, highest), highest).sort(0).values
    if mask is None and g.is_unpadded():
        medians = ranked[(math.prod(g.size) - 1) // 2]
    else:
        count = g.unfolded(is_number.to(x.dtype), 0).sum(0, keepdim=True)
        middle = ((count - 1) / 2).long()
        medians = ranked.gather(0, middle).masked_fill(count == 0, 0)[0]
    return medians + g.unfolded(torch.where(is_number, 0, x), 0).sum(0)


_DERIVATIVE = Derivative("MedianPool", taps.gather_taps, taps.to_winners, saved=1)


def _record(input: Tensor, mask: Tensor | None, windows: Windows) -> Pair:
    values, winners = median_pool_with_taps.kernel(input, mask, windows)
    return _DERIVATIVE.record(values, input, winners, windows), winners


median_pool_with_taps.when_differentiated(_record)
median_pool.when_differentiated(lambda input, mask, windows: _record(input, mask, windows)[0])


def _with_indices(input: Tensor, mask: Tensor | None, windows: Windows) -> Pair:
    values, winners = median_pool_with_taps(input, mask, windows)
    return values, taps.taps_to_indices(winners, windows.lengths(input.shape), windows)


@for_each_rank
def median_poolNd(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | Pair]:
    """The median of each sliding window over {axes}.

    Of an even number of elements it is the lower one, as in ``torch.median``, and NaN always wins.
    The index and the gradient go to the first tap in D, H, W order that holds it. Padding is left
    out unless ``padding_mode`` fills it, and a window with nothing in it gives 0.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    if flag("return_indices", return_indices):
        return Pooling(_with_indices, plan, windows, padding_mode=padding_mode).run
    unmasked = median_pool.given(None, windows)
    return Pooling(median_pool, plan, windows, padding_mode=padding_mode, unmasked=unmasked).run


class MedianPool(Selecting):
    """The median of each sliding window."""

    _functions = median_poolNd
