"""The maximum and the minimum. In a form on a geometry, `x` has its pooled dimensions last."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from torchpool._arguments.footprint import parse_footprint
from torchpool._arguments.layout import LayoutPlan, dense, plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table
from torchpool._arguments.values import OutputSize, Sizes, flag
from torchpool._arguments.windows import Windows, adaptive, sliding
from torchpool._export import inductor, onnx, stock
from torchpool._export.elements import loser, widened
from torchpool._export.geometry import Geometry, along, counts, on_geometry
from torchpool._export.torchscript import Resolved, as_bool, constant, windows_on
from torchpool._extension import C
from torchpool._families.quantile import quantile_step
from torchpool._families.taps import (
    gather_taps,
    places,
    taps_to_indices,
    to_winners,
    values_and_taps,
)
from torchpool._functions import Step, for_each_rank, named_for_each_rank
from torchpool._functions.gradients import gradient_step
from torchpool._functions.pooling import Pooling
from torchpool._layers import Adaptive, Layer, Selecting
from torchpool._layers.twins import spelling
from torchpool._operators import Operator, Target
from torchpool._operators.derivative import Derivative

Pair = tuple[Tensor, Tensor]

# The operators and their derivative.


@Operator
def max_pool(input: Tensor, windows: Windows, minimum: bool) -> Tensor:
    if torch.is_grad_enabled() and input.requires_grad:  # amax would share a tie's gradient out.
        return masked_max_pool.portable(input, None, windows, minimum)[0]
    g = Geometry(input, windows)
    best, axes = widened(g.enter(input)), g.axes()
    for axis in axes:
        best = _best(axis.taps(best), minimum, 0)
    best = g.behind(best)
    if g.mode != "adaptive":
        best = best.masked_fill(counts(axes) == 0, loser(input.dtype, minimum))
    return g.leave(best.to(input.dtype))


@Operator
def max_pool_with_taps(input: Tensor, windows: Windows, minimum: bool) -> Pair:
    return masked_max_pool.portable(input, None, windows, minimum)


@Operator
def masked_max_pool(input: Tensor, mask: Tensor | None, windows: Windows, minimum: bool) -> Pair:
    g = Geometry(input, windows)
    best, worst = widened(g.enter(input).detach()), loser(input.dtype, minimum)
    index, volume, axes = places(best, mask, g), math.prod(g.lengths), g.axes()
    if mask is not None:
        best = torch.where(g.enter(mask), best, worst)
    last_nan = torch.where(best != best, index, -1)
    for axis in axes:
        taps = axis.taps(best)
        best = _best(taps, minimum, 0)
        index = torch.where(taps == best, axis.taps(index), volume).amin(0)
        last_nan = axis.taps(last_nan).amax(0)
    index = g.behind(torch.where(last_nan >= 0, last_nan, index))
    index = index.masked_fill((counts(axes) == 0) | (index == volume), -1)
    return values_and_taps(input, index, g, worst)


def _best(x: Tensor, minimum: bool, dims: int | Sequence[int], keepdim: bool = False) -> Tensor:
    reduce: Callable[..., Tensor] = x.amin if minimum else x.amax
    return reduce(dims, keepdim)


_DERIVATIVE = Derivative("MaxPool", gather_taps, to_winners, saved=1)


def _record(input: Tensor, windows: Windows, minimum: bool) -> Pair:
    values, taps = max_pool_with_taps.kernel(input, windows, minimum)
    return _DERIVATIVE.record(values, input, taps, windows), taps


max_pool_with_taps.when_differentiated(_record)
max_pool.when_differentiated(lambda input, windows, minimum: _record(input, windows, minimum)[0])


@masked_max_pool.when_differentiated
def _record_masked(input: Tensor, mask: Tensor | None, windows: Windows, minimum: bool) -> Pair:
    values, taps = masked_max_pool.kernel(input, mask, windows, minimum)
    return _DERIVATIVE.record(values, input, taps, windows), taps


# Their forms. Those without a mask give a list: the values, and if asked the taps.

Form = Callable[[Tensor, Geometry, bool, bool], list[Tensor] | None]


def _form(target: Target) -> Callable[[Form], Form]:
    def add(form: Any) -> Any:
        max_pool.form(target)(on_geometry(partial(form, with_taps=False)))
        max_pool_with_taps.form(target)(on_geometry(partial(form, with_taps=True)))
        return form

    return add


def _stock_maxima(x: Tensor, g: Geometry, with_taps: bool) -> list[Tensor]:
    if g.mode == "adaptive":
        result = getattr(F, f"adaptive_max_pool{g.rank}d")(x, stock.bins(g), with_taps)
    else:
        window = g.size, g.stride, g.before, g.dilation, g.mode == "ceil"
        result = getattr(F, f"max_pool{g.rank}d")(x, *window, with_taps)
    return list(result) if with_taps else [result]


@_form("device")
def _by_torch(x: Tensor, g: Geometry, minimum: bool, with_taps: bool) -> list[Tensor] | None:
    if not stock.takes(x, g):
        return None
    values, *taps = _stock_maxima(-x if minimum else x, g, with_taps)
    return [-values if minimum else values, *taps]


@_form("legacy_onnx")
def _for_legacy_onnx(x: Tensor, g: Geometry, minimum: bool, with_taps: bool) -> list[Tensor] | None:
    is_bytes = x.dtype in (torch.uint8, torch.int8) and not g.is_adaptive and g.rank > 1
    if is_bytes and not minimum and stock.has_windows(x, g):
        return _stock_maxima(x, g, with_taps)
    return _by_torch(x, g, minimum, with_taps)


# For each type, one that ONNX's MaxPool takes and that holds all its values.
_COMPARED_AS = {
    torch.bool: torch.float32,  # ONNX Runtime has no vector code for bytes.
    torch.uint16: torch.float32,
    torch.int16: torch.float32,
    torch.int32: torch.float64,
    torch.bfloat16: torch.float32,
}


@_form("onnx")
def _for_onnx(x: Tensor, g: Geometry, minimum: bool, with_taps: bool) -> list[Tensor] | None:
    if x.dtype == torch.int64:
        return None
    dtype = _COMPARED_AS.get(x.dtype, x.dtype)
    # ONNX Runtime gives no index to a window that holds only its type's lowest value.
    if not dtype.is_floating_point and (minimum or with_taps):
        dtype = torch.float32
    results = _onnx_maxima(-x.to(dtype) if minimum else x.to(dtype), g, with_taps)
    return results and [-results[0] if minimum else results[0], *results[1:]]


def _onnx_maxima(x: Tensor, g: Geometry, with_taps: bool) -> list[Tensor] | None:
    if g.reduced and not with_taps:
        return [x.amax(g.reduced, keepdim=True)]
    batch = x.shape[: -g.rank]
    if len(g.reduced) == g.rank:
        return [result.reshape(*batch, *g.outputs) for result in x.flatten(-g.rank).max(-1)]
    if not g.slides() or not onnx.has_no_empty_window(g):
        return None
    pads = onnx.pads(g)
    if not with_taps:
        if stock.takes(x, g):  # For indices, torch's exporter pools twice.
            return _stock_maxima(x, g, False)
        if pads is None:
            x = g.padded(x if x.is_floating_point() else x.float(), -math.inf)
        return onnx.node("MaxPool", x, g, False, **pads or {})
    if pads is None:
        return None
    values, indices = onnx.node("MaxPool", x, g, True, **pads)
    # ONNX counts through the whole tensor, and torch within one volume.
    volumes = torch.arange(math.prod(batch), device=x.device).view(*batch, *[1] * g.rank)
    return [values, indices - volumes * math.prod(g.lengths)]


@masked_max_pool.form("onnx")
def _masked_for_onnx(input: Tensor, mask: Tensor, windows: Windows, minimum: bool) -> Pair | None:
    """Its values do not depend on its taps, which the exporter drops if they are not used."""
    if not windows.is_global() or not input.is_floating_point():
        return None
    dims, worst = Geometry(input, windows).dims, loser(input.dtype, minimum)

    def exact(x: Tensor, mask: Tensor) -> onnx.Results:
        nans = torch.where(mask & x.isnan(), x, 0).sum(dims, keepdim=True)  # ReduceMax loses some.
        return (_best(torch.where(mask, x, worst), minimum, dims, True) + nans,)

    x = widened(input)
    quick = _best(x + torch.where(mask, 0, x.new_full((), worst)), minimum, dims, True)
    check = x.sum(-1) * 0  # NaN for an infinity too.
    [values] = onnx.unless_nan(check, (quick,), exact, x, mask)
    return values.to(input.dtype), masked_max_pool.portable(input, mask, windows, minimum)[1]


@_form("inductor")
def _for_inductor(x: Tensor, g: Geometry, minimum: bool, with_taps: bool) -> list[Tensor] | None:
    if with_taps:
        return _unrolled(x, g, minimum) if inductor.fuses_taps(x, g) else None
    if g.reduced and x.is_floating_point():
        return [_best(x, minimum, g.reduced, True)]
    return _by_torch(x, g, minimum, False) if inductor.is_cheaper_fused(g) else None


def _unrolled(x: Tensor, g: Geometry, minimum: bool) -> list[Tensor]:
    """Not torch's, whose compiled indices let padding win and prefer the first NaN."""
    taps: Any = 0
    for end in g.ends:  # The first real tap stands until another beats it.
        starts = torch.arange(g.outputs[end], device=x.device) * g.stride[end] - g.before[end]
        taps = taps * g.size[end] + along((-starts).clamp(min=0), end)
    taps = taps.int()
    padded, best = g.padded(x, loser(x.dtype, minimum)), x.new_full((), loser(x.dtype, minimum))
    for tap, offsets in enumerate(itertools.product(*map(range, g.size))):
        axes = zip(offsets, g.outputs, g.stride, strict=True)
        slices: Any = ..., *[slice(at, at + (m - 1) * s + 1, s) for at, m, s in axes]
        value = padded[slices]
        wins = (value < best if minimum else value > best) | (value != value)
        best, taps = torch.where(wins, value, best), torch.where(wins, tap, taps)
    return [best, taps.to(torch.uint8)]


@masked_max_pool.form("inductor")
def _masked_values(input: Tensor, mask: Tensor, windows: Windows, minimum: bool) -> object:
    """Only the taps are left to our kernel, which Inductor drops if they are not used."""
    if not windows.is_global() or not input.is_floating_point() or C.is_differentiated(input):
        return None
    g = Geometry(input, windows)
    if not inductor.fuses_mask(input, g):
        return None
    x = torch.where(mask, input, loser(input.dtype, minimum))
    return dense(_best(x, minimum, g.dims, True), g.innermost), None


# The functions.


def _step(
    minimum: bool, return_indices: bool, plan: LayoutPlan, windows: Windows, **options: Any
) -> Step[Tensor | Pair]:
    def values(input: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
        if mask is None:
            return max_pool(input, windows, minimum)
        return masked_max_pool(input, mask, windows, minimum)[0]

    def with_indices(input: Tensor, mask: Tensor | None, windows: Windows) -> Pair:
        if mask is None:
            values, taps = max_pool_with_taps(input, windows, minimum)
        else:
            values, taps = masked_max_pool(input, mask, windows, minimum)
        return values, taps_to_indices(taps, windows.lengths(input.shape), windows)

    if not flag("return_indices", return_indices):
        unmasked = max_pool.given(windows, minimum)
        return Pooling(values, plan, windows, unmasked=unmasked, **options).run
    with_taps = max_pool_with_taps.given(windows, minimum)

    def unmasked_with_indices(input: Tensor) -> Pair:
        values, taps = with_taps(input)
        return values, taps_to_indices(taps, windows.lengths(input.shape), windows)

    return Pooling(with_indices, plan, windows, unmasked=unmasked_with_indices, **options).run


def _extreme_pool(
    minimum: bool,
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
    """The {extreme} of each sliding window over {axes}.

    Ties go to the first tap in D, H, W order. NaN always wins, and padding never does.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    if bits := parse_footprint(footprint, windows):
        options = bits, 0.0 if minimum else 1.0, True
        return quantile_step(options, return_indices, plan, windows, padding_mode)
    return _step(minimum, return_indices, plan, windows, padding_mode=padding_mode)


max_poolNd = named_for_each_rank("max_poolNd", _extreme_pool, False)
min_poolNd = named_for_each_rank("min_poolNd", _extreme_pool, True)


@for_each_rank
def adaptive_max_poolNd(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | Pair]:
    """The maximum of each bin over {axes}.

    Of ``m`` bins over ``n`` elements, bin ``i`` is ``[floor(i*n/m), ceil((i+1)*n/m))``.
    Ties go to the first element in D, H, W order, and NaN always wins.
    """
    plan = plan_for(input, rank, layout, out_layout)
    return _step(False, return_indices, plan, adaptive(plan, output_size))


@for_each_rank
def global_max_poolNd(
    rank: int,
    input: Tensor,
    return_indices: bool = False,
    *,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | Pair]:
    """The maximum over {axes}.

    Ties go to the first element in D, H, W order, and NaN always wins.
    """
    plan = plan_for(input, rank, layout, out_layout)
    return _step(False, return_indices, plan, adaptive(plan, 1), keepdim=keepdim)


def _gradient(grad_output: Tensor, input: Tensor, windows: Windows) -> Tensor:
    _, taps = max_pool_with_taps(input.detach(), windows, False)
    return to_winners(grad_output, input.shape, taps, windows)


@for_each_rank
def max_poolNd_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``max_pool{rank}d`` for ``input``.

    It pools ``input`` again to find the winners, and is differentiable in ``grad_output``.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    return gradient_step(_gradient, plan, windows)


@for_each_rank
def adaptive_max_poolNd_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``adaptive_max_pool{rank}d`` for ``input``.

    It pools ``input`` again to find the winners, and is differentiable in ``grad_output``.
    The numbers of bins are the pooled lengths of ``grad_output``.
    """
    return gradient_step(_gradient, plan_for(input, rank, layout, out_layout), None)


# The layers.


def _scripted_values(
    input: Tensor, mask: Tensor | None, resolved: Resolved, minimum: bool
) -> Tensor:
    windows = windows_on(input, resolved)
    if mask is None:
        values: Tensor = torch.ops.torchpool._max_pool(input, *windows, minimum)
    else:
        values, _ = torch.ops.torchpool._masked_max_pool(input, as_bool(mask), *windows, minimum)
    return values


def _scripted_pair(input: Tensor, mask: Tensor | None, resolved: Resolved, minimum: bool) -> Pair:
    windows = windows_on(input, resolved)
    if mask is None:
        values, taps = torch.ops.torchpool._max_pool_with_taps(input, *windows, minimum)
    else:
        values, taps = torch.ops.torchpool._masked_max_pool(input, as_bool(mask), *windows, minimum)
    return values, torch.ops.torchpool._taps_to_indices(taps, input.shape[windows[0] :], *windows)


class _Scriptable(Layer):
    __constants__: ClassVar[list[str]] = ["return_indices"]
    return_indices: bool

    def _resolve(self, plan: LayoutPlan) -> object:
        return constant(self._windows(plan)), isinstance(self, MinPool)

    def _scripted(self, input: Tensor, mask: Tensor | None):  # type: ignore[no-untyped-def]
        if self.return_indices:
            return _scripted_pair(input, mask, *self._resolved)
        else:
            return _scripted_values(input, mask, *self._resolved)


class MaxPool(Selecting, _Scriptable):
    """The maximum of each sliding window."""

    _functions = max_poolNd

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, object]:
        windows = self._windows(plan)
        dilation = spelling(self.dilation, windows.dilation, True)
        return {
            **self._spell_windows(windows),
            "dilation": dilation,
            "ceil_mode": bool(self.ceil_mode),
        }


class MinPool(Selecting, _Scriptable):
    """The minimum of each sliding window."""

    _functions = min_poolNd


class AdaptiveMaxPool(Adaptive, _Scriptable):
    """The maximum of each bin."""

    _functions = adaptive_max_poolNd

    def __init__(
        self,
        output_size: OutputSize,
        return_indices: bool = False,
        *,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)
        self.layout, self.out_layout = layout, out_layout


class GlobalMaxPool(Layer):
    """The maximum over the pooled axes."""

    _functions = global_max_poolNd

    def __init__(
        self,
        return_indices: bool = False,
        *,
        keepdim: bool = True,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(return_indices=return_indices, keepdim=keepdim)
        self.layout, self.out_layout = layout, out_layout
