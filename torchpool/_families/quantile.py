"""A quantile, which like the maximum is a gather once its taps are known.

The median is the quantile 0.5. The maximum and the minimum over a footprint are 1 and 0, with
`is_extremum`, which gives an empty window what they give it.
"""

import math
from typing import Any

import torch
from torch import Tensor

from torchpool._arguments import WrongValue
from torchpool._arguments.footprint import parse_footprint
from torchpool._arguments.layout import LayoutPlan, plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table
from torchpool._arguments.values import Sizes, flag, real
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

# The operators and their derivative.


@Operator
def quantile_pool(
    input: Tensor,
    mask: Tensor | None,
    windows: Windows,
    footprint: str,
    q: float,
    is_extremum: bool,
) -> Tensor:
    if torch.is_grad_enabled() and input.requires_grad:  # A sort would give it to any of a tie.
        return quantile_pool_with_taps.portable(input, mask, windows, footprint, q, is_extremum)[0]
    g = Geometry(input, windows, footprint)
    return g.leave(g.behind(_quantiles(input, mask, g, q, is_extremum)).to(input.dtype))


@Operator
def quantile_pool_with_taps(
    input: Tensor,
    mask: Tensor | None,
    windows: Windows,
    footprint: str,
    q: float,
    is_extremum: bool,
) -> Pair:
    g = Geometry(input, windows, footprint)
    x, volume = g.enter(widened(input.detach())), math.prod(g.lengths)
    values, places = g.unfolded(x, 0), g.unfolded(taps.places(x, mask, g), volume)
    is_chosen = values == _quantiles(input.detach(), mask, g, q, is_extremum)
    first = torch.where(is_chosen, places, volume).amin(0)
    last_nan = torch.where((places < volume) & (values != values), places, -1).amax(0)
    index = g.behind(torch.where(first == volume, last_nan, first))
    return taps.values_and_taps(input, index, g, loser(input.dtype, q == 0) if is_extremum else 0)


def _quantiles(
    input: Tensor, mask: Tensor | None, g: Geometry, q: float, is_extremum: bool
) -> Tensor:
    """With the windows in front. Sorts disagree about NaN, so it is added afterwards."""
    x = g.enter(present_or_zero(widened(input), mask))
    is_number = x == x if mask is None else (x == x) & g.enter(mask)
    last = loser(input.dtype, not is_extremum or q == 0)
    numbers = g.unfolded(torch.where(is_number, x, last), last)
    if is_extremum:
        chosen = numbers.amin(0) if q == 0 else numbers.amax(0)
    elif mask is None and g.is_unpadded():
        chosen = numbers.sort(0).values[int(q * (g.tap_count() - 1))]
    else:
        count = g.unfolded(is_number.int(), 0).sum(0, keepdim=True)
        # On the CPU, since some devices have no float64. A bare q would be float32 in ONNX.
        fraction = torch.tensor([q], dtype=torch.float64, device="cpu")
        ranks = (torch.arange(numbers.shape[0], device="cpu") * fraction).long().to(x.device)
        rank = ranks[(count - 1).clamp(min=0)]
        chosen = numbers.sort(0).values.gather(0, rank).masked_fill(count == 0, 0)[0]
    if not x.is_floating_point():
        return chosen
    return chosen + g.unfolded(torch.where(is_number, 0, x), 0).sum(0)


_DERIVATIVE = Derivative("QuantilePool", taps.gather_taps, taps.to_winners, saved=1)


def _record(input: Tensor, mask: Tensor | None, windows: Windows, *options: Any) -> Pair:
    values, winners = quantile_pool_with_taps.kernel(input, mask, windows, *options)
    return _DERIVATIVE.record(values, input, winners, windows), winners


quantile_pool_with_taps.when_differentiated(_record)
quantile_pool.when_differentiated(lambda *arguments: _record(*arguments)[0])

# Stored programs call these.
quantile_pool.define_special_case("median_pool", "", 0.5, False)
quantile_pool_with_taps.define_special_case("median_pool_with_taps", "", 0.5, False)

# The functions.


def quantile_step(
    options: tuple[str, float, bool],
    return_indices: bool,
    plan: LayoutPlan,
    windows: Windows,
    padding_mode: str | None,
) -> Step[Tensor | Pair]:
    """`options` are the operators' `footprint`, `q` and `is_extremum`."""

    def values(input: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
        return quantile_pool(input, mask, windows, *options)

    def with_indices(input: Tensor, mask: Tensor | None, windows: Windows) -> Pair:
        values, winners = quantile_pool_with_taps(input, mask, windows, *options)
        return values, taps.taps_to_indices(winners, windows.lengths(input.shape), windows)

    if flag("return_indices", return_indices):
        return Pooling(with_indices, plan, windows, padding_mode=padding_mode).run
    unmasked = quantile_pool.given(None, windows, *options)
    return Pooling(values, plan, windows, padding_mode=padding_mode, unmasked=unmasked).run


@for_each_rank
def quantile_poolNd(
    rank: int,
    input: Tensor,
    q: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    footprint: Table | None = None,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | Pair]:
    """A quantile of each sliding window over {axes}.

    Of ``n`` elements in ascending order it is the one at ``floor(q * (n - 1))``, which is
    ``torch.quantile``'s "lower", and NaN always wins. The index and the gradient go to the first
    tap in D, H, W order that holds it. Padding is left out unless ``padding_mode`` fills it, and a
    window with nothing in it gives 0.

    Args:
        q: From 0, for the smallest element, to 1, for the largest.
    """
    if not 0 <= (fraction := real("q", q)) <= 1:
        raise WrongValue(f"q must be between 0 and 1, got {q!r}")
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    options = parse_footprint(footprint, windows), fraction, False
    return quantile_step(options, return_indices, plan, windows, padding_mode)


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
    footprint: Table | None = None,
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
    options = parse_footprint(footprint, windows), 0.5, False
    return quantile_step(options, return_indices, plan, windows, padding_mode)


# The layers.


class QuantilePool(Selecting):
    """A quantile of each sliding window."""

    _functions = quantile_poolNd

    def __init__(
        self,
        q: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        footprint: Table | None = None,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation, return_indices, ceil_mode
        super().__init__(*window, footprint=footprint, padding_mode=padding_mode)
        self.q, self.layout, self.out_layout = q, layout, out_layout


class MedianPool(Selecting):
    """The median of each sliding window."""

    _functions = median_poolNd
