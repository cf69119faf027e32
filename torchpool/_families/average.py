"""The average, and the sums over windows that other derivatives are made of.

In a form on a geometry, `x` has its pooled dimensions last.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Size, Tensor

from torchpool import _torch_private as torch_private
from torchpool._arguments.layout import LayoutPlan, plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table, as_tuples
from torchpool._arguments.values import OutputSize, Sizes, flag, integer, readable
from torchpool._arguments.windows import Windows, adaptive, are_static, sliding
from torchpool._export import inductor, onnx, stock
from torchpool._export.elements import ones_where_present, present_or_zero, spanning, widened
from torchpool._export.geometry import Axis, Geometry, counts, input_like, on_geometry
from torchpool._export.torchscript import Resolved, as_bool, constant, windows_on
from torchpool._extension import C
from torchpool._families.weighted import weighted_average
from torchpool._functions import Step, for_each_rank
from torchpool._functions.gradients import gradient_step
from torchpool._functions.pooling import Pooling
from torchpool._layers import Adaptive, Layer, Sliding
from torchpool._operators import Operator
from torchpool._operators.derivative import is_unwatched

_HALF = 2**32  # An int64 is summed in two halves.
_OPSET_OF_DILATED_AVERAGES = 19

# The operators.


@Operator
def avg_pool(input: Tensor, windows: Windows, include_pad: bool, override: int | None) -> Tensor:
    return masked_avg_pool.portable(input, None, windows, include_pad, override)


@Operator
def masked_avg_pool(
    input: Tensor, mask: Tensor | None, windows: Windows, include_pad: bool, override: int | None
) -> Tensor:
    g = Geometry(input, windows)
    x, axes = g.enter(present_or_zero(widened(input), mask)), g.axes()
    divisor = _divisors(axes, include_pad, override)
    if mask is not None and override is None:
        is_absent = g.enter(spanning(~mask, input.shape, windows))
        divisor = (divisor - _gathered_sums(is_absent.long(), g, axes)).clamp(min=1)
    if input.dtype == torch.int64:
        high = x // _HALF
        halves = _gathered_sums(high, g, axes), _gathered_sums(x - high * _HALF, g, axes)
        return g.leave(_long_quotient(*halves, divisor))
    totals = _gathered_sums(x, g, axes)
    means = totals / divisor if input.is_floating_point() else _quotient(totals, divisor)
    return g.leave(means.to(input.dtype))


@Operator
def avg_pool_transpose(
    values: Tensor, size: Sequence[int], windows: Windows, include_pad: bool, override: int | None
) -> Tensor:
    g = Geometry(input_like(values, size, windows.dim), windows)
    axes = g.axes()
    x = widened(g.enter(values)) / _divisors(axes, include_pad, override)
    for end, axis in zip(reversed(g.ends), axes, strict=True):
        terms = torch.where(axis.is_real, x.movedim(end, -1).unsqueeze(-2), 0).flatten(-2)
        zeros = terms.new_zeros(*terms.shape[:-1], size[end])
        x = zeros.scatter_add(-1, axis.positions.flatten().expand_as(terms), terms).movedim(-1, end)
    return g.leave(x.to(values.dtype))


def _divisors(axes: list[Axis], include_pad: bool, override: int | None) -> Any:
    return override or counts(axes, include_pad).clamp(min=1)


def _gathered_sums(x: Tensor, g: Geometry, axes: list[Axis]) -> Tensor:
    if g.reduced:
        return x.sum(g.reduced, keepdim=True)
    for axis in axes:
        x = axis.real_taps(x).sum(0)
    return g.behind(x)


def _quotient(dividend: Tensor, by: Tensor | int, carried: Tensor | int = 0) -> Tensor:
    """`carried + dividend / by`, truncated. The ONNX exporter would truncate through float32."""
    floor: Tensor = dividend // by
    return carried + floor + ((carried + floor < 0) & (floor * by != dividend)).long()


def _long_quotient(high: Tensor, low: Tensor, by: Tensor | int) -> Tensor:
    """Of `high * _HALF + low`, which may not fit.

    An estimate leaves a remainder that does fit, so products that wrap still give it exactly.
    """
    whole = _quotient(high, by)
    fraction = (high - whole * by).float() / by
    estimate = whole * _HALF + (fraction * _HALF).round().long()
    return _quotient(high * _HALF + low - estimate * by, by, estimate)


# Their derivatives.


def sums(x: Tensor, windows: Windows) -> Tensor:
    return avg_pool(x, windows, False, 1)


def sums_transpose(values: Tensor, shape: Size, windows: Windows) -> Tensor:
    if windows.is_global():
        return values.expand(shape)
    return avg_pool_transpose(values, windows.lengths(shape), windows, False, 1)


def present_counts(like: Tensor, mask: Tensor | None, shape: Size, windows: Windows) -> Tensor:
    """How many elements of each window are real and present, in the type of `like`."""
    return sums(ones_where_present(like, mask, shape, windows), windows)


def input_gradient(
    shares: Tensor, mask: Tensor | None, dtype: torch.dtype, windows: Windows
) -> Tensor:
    """Without the absent elements, and in the input's type and memory format."""
    # Not by memory_format, which the vmap behind `is_grads_batched` refuses.
    innermost = windows.dim - 1 if windows.channels_last else shares.dim() - 1
    gradient = present_or_zero(shares, mask).to(dtype)
    return gradient.movedim(innermost, -1).contiguous().movedim(-1, innermost)


def _counts_padding(windows: Windows, include_pad: bool) -> bool:
    return include_pad and windows.mode != "adaptive" and not windows.lacks_padding()


def _pull_back(
    grad: Tensor, shape: Size, windows: Windows, include_pad: bool, override: int | None
) -> Tensor:
    return avg_pool_transpose(grad, windows.lengths(shape), windows, include_pad, override)


avg_pool.linear(_pull_back)
avg_pool_transpose.linear(
    lambda grad, _shape, _size, windows, include_pad, override: avg_pool(
        grad, windows, include_pad, override
    )
)


@masked_avg_pool.linear
def _pull_back_masked(
    grad: Tensor, shape: Size, mask: Any, windows: Windows, include_pad: bool, override: int | None
) -> Tensor:
    mask, wide = inductor.stored_mask(mask, shape), widened(grad)
    ones = ones_where_present(wide, mask, shape, windows)
    count = sums(ones, windows).clamp(min=1)
    if override is None and not _counts_padding(windows, include_pad):
        scale = wide / count
    else:  # The average of ones is the count over the divisor, whatever the rule for that.
        scale = wide * (masked_avg_pool(ones, mask, windows, include_pad, override) / count)
    if not is_unwatched(grad, mask):
        return input_gradient(sums_transpose(scale, shape, windows), mask, grad.dtype, windows)
    if windows.is_global():
        input = grad.new_empty(()).expand(shape)
        return C.statistic_gradient(input, mask, scale, None, None, None, 0, *windows)
    shares = sums_transpose(scale, shape, windows)
    # A product of the bits clears a NaN too, and unlike `where` it has vector code.
    shares.view(torch.int64 if shares.dtype == torch.float64 else torch.int32).mul_(mask)
    return shares.to(grad.dtype)


# Their forms.


def _is_mean(x: Tensor, g: Geometry, override: int | None) -> bool:
    return bool(g.reduced) and x.is_floating_point() and override is None


def _torch_takes(x: Tensor, g: Geometry, override: int | None) -> bool:
    if not stock.takes(x, g) or override == 0:
        return False
    if g.mode == "adaptive":
        return override is None
    # In 3d torch refuses an input that is shorter than the kernel before padding.
    if g.rank == 3 and any(
        type(n) is int and n < k for n, k in zip(g.lengths, g.size, strict=True)
    ):
        return False
    return set(g.dilation) == {1} and (override is None or g.rank > 1)


def _by_torch(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Tensor:
    """For a call that `_is_mean`, or that `_torch_takes`."""
    if _is_mean(x, g, override):
        return x.mean(g.reduced, keepdim=True)
    if g.mode == "adaptive":
        return _in_bins(x, g)
    window = g.size, g.stride, g.before, g.mode == "ceil", include_pad
    means: Tensor = getattr(F, f"avg_pool{g.rank}d")(x, *window, *([override] if override else []))
    return means


def _in_bins(x: Tensor, g: Geometry) -> Tensor:
    means: Tensor = getattr(F, f"adaptive_avg_pool{g.rank}d")(x, stock.bins(g))
    return means


@avg_pool.form("device")
@on_geometry
def _for_device(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Tensor | None:
    if not _is_mean(x, g, override) and not _torch_takes(x, g, override):
        return None
    is_widened = x.device.type in ("cuda", "xpu", "mps")  # These sum 16-bit types in float32.
    return _by_torch(x if is_widened else widened(x), g, include_pad, override)


@avg_pool.form("legacy_onnx")
@on_geometry
def _for_legacy(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Tensor | None:
    if not _torch_takes(x, g, None):
        return None
    if g.mode == "adaptive":  # Not a mean, which ONNX Runtime cannot do in its blocked layout.
        return _in_bins(x, g)
    if override is None:
        return _by_torch(x, g, include_pad, None)
    # The exporter would drop the divisor.
    means: Tensor = getattr(F, f"avg_pool{g.rank}d")(g.padded(x, 0), g.size, g.stride)
    return means * (math.prod(g.size) / override)


@avg_pool.form("onnx")
@on_geometry
def _for_onnx(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Tensor | None:
    # torch's exporter has uneven bins in 1d and 2d, which are right for fixed lengths only.
    has_bins = g.mode == "adaptive" and g.rank < 3 and are_static([*g.lengths, *g.size])
    if _is_mean(x, g, override) or (has_bins and _torch_takes(x, g, override)):
        return _by_torch(x, g, include_pad, override)
    # ONNX Runtime has no AveragePool for float64.
    if not g.slides() or not x.is_floating_point() or x.dtype == torch.float64:
        return None
    if set(g.dilation) != {1} and (torch_private.onnx_opset() or 0) < _OPSET_OF_DILATED_AVERAGES:
        return None
    x, pads = x.float() if x.dtype == torch.bfloat16 else x, onnx.pads(g)
    if override is None and _torch_takes(x, g, None):
        return _by_torch(x, g, include_pad, None)
    if override is None and pads and not include_pad and set(g.dilation) == {1}:
        return onnx.node("AveragePool", x, g, False, count_include_pad=0, **pads)[0]
    if pads is None:
        x = g.padded(x, 0)
    [means] = onnx.node("AveragePool", x, g, False, count_include_pad=1, **pads or {})
    if override is None and include_pad and g.mode != "ceil":  # Every tap counts.
        return means
    scale: Tensor = math.prod(g.size) / _divisors(g.axes(), include_pad, override)
    return means * scale


@masked_avg_pool.form("onnx")
def _masked_for_onnx(
    input: Tensor, mask: Tensor, windows: Windows, include_pad: bool, override: int | None
) -> Tensor | None:
    """The average of the present elements, over that of the mask."""
    if not input.is_floating_point() or (not override and _counts_padding(windows, include_pad)):
        return None
    # The branches of an If cannot refer to the sizes of other tensors.
    if not are_static([*windows.size, *windows.stride, *windows.padding, *windows.dilation]):
        return None

    def formula(clear: onnx.Clear, x: Tensor, mask: Tensor) -> onnx.Results:
        return (avg_pool.for_onnx(clear(x, mask), windows, include_pad, override),)

    x = widened(input)
    [means] = onnx.without_absent(formula, x, mask)
    if override is None:
        ones = ones_where_present(x, mask, x.shape, windows)
        share = avg_pool.for_onnx(ones, windows, include_pad, None)
        means = means / torch.where(share > 0, share, 1)
    return means.to(input.dtype)


def _is_fused(x: Tensor, g: Geometry, override: int | None) -> bool:
    if _is_mean(x, g, override):
        return True
    is_tiling = inductor.is_fusible(g) and tuple(g.size) == tuple(g.stride)
    return (inductor.is_cheaper_fused(g) or is_tiling) and _torch_takes(x, g, override)


@avg_pool.form("inductor")
@on_geometry
def _for_inductor(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Tensor | None:
    if g.reduced and x.is_floating_point() and override:
        return widened(x).sum(g.reduced, keepdim=True) / override
    return _by_torch(x, g, include_pad, override) if _is_fused(x, g, override) else None


@masked_avg_pool.form("inductor")
def _masked_for_inductor(
    input: Tensor, mask: Tensor, windows: Windows, include_pad: bool, override: int | None
) -> Tensor | None:
    """The average of the present elements, over that of the mask."""
    g = Geometry(input, windows)
    if override is not None or _counts_padding(windows, include_pad):
        return None
    if not inductor.fuses_mask(input, g) or not _is_fused(g.enter(input), g, None):
        return None
    x = present_or_zero(widened(input), mask)
    ones = ones_where_present(x, mask, x.shape, windows)
    means, share = [_by_torch(g.enter(tensor), g, False, None) for tensor in (x, ones)]
    return g.leave((means / torch.where(share > 0, share, 1)).to(input.dtype))


@avg_pool_transpose.form("inductor")
def _transpose_for_inductor(
    values: Tensor, size: Sequence[int], windows: Windows, include_pad: bool, override: int | None
) -> Tensor | None:
    input = input_like(values, size, windows.dim)
    g = Geometry(input, windows)
    grad, x = g.enter(values), g.enter(input)
    if _is_mean(x, g, override):
        count = math.prod([g.lengths[end] for end in g.reduced])
        return g.leave((grad / count).expand(x.shape))
    if inductor.lacks_vectors(x, g):
        return None
    counts_pad, is_ceil = include_pad and any(g.before), g.mode == "ceil"
    # Inductor's gradient would count the overhang too.
    if not _is_fused(x, g, override) or (counts_pad and is_ceil and not override):
        return None
    window = [list(g.size), list(g.stride), list(g.before)]
    if g.rank == 1:
        grad, x = grad.unsqueeze(-2), x.unsqueeze(-2)
        window = [[1, *g.size], [1, *g.stride], [0, *g.before]]
    backward = getattr(torch.ops.aten, f"avg_pool{max(g.rank, 2)}d_backward")
    result = backward(grad, x, *window, is_ceil, counts_pad, override)
    return g.leave(result.squeeze(-2) if g.rank == 1 else result)


# The functions.


class Average(NamedTuple):
    include_pad: bool = True
    override: int | None = None

    def reduce(self, input: Tensor, mask: Tensor | None, windows: Windows) -> Tensor:
        if self.override is not None:
            input = _summable(readable("input", input))
        if mask is None:
            return avg_pool(input, windows, self.include_pad, self.override)
        # Padding is absent too, or a sequence's last average would depend on its batch.
        return masked_avg_pool(input, mask, windows, False, self.override)

    def step(self, plan: LayoutPlan, windows: Windows, **options: Any) -> Step[Tensor]:
        unmasked = (
            avg_pool.given(windows, self.include_pad, None) if self.override is None else None
        )
        return Pooling(self.reduce, plan, windows, unmasked=unmasked, **options).run

    def gradient(self, grad_output: Tensor, input: Tensor, windows: Windows) -> Tensor:
        return _pull_back(grad_output, input.shape, windows, self.include_pad, self.override)


def _average(count_include_pad: bool, divisor_override: int | None) -> Average:
    override = None if divisor_override is None else integer("divisor_override", divisor_override)
    return Average(flag("count_include_pad", count_include_pad), override)


def _summable(input: Tensor) -> Tensor:
    """In a type that holds its sums. Scriptable."""
    return input if input.is_floating_point() or input.is_complex() else input.long()


@for_each_rank
def avg_poolNd(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
    weights: Table | None = None,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average of each sliding window over {axes}.

    Integer averages truncate toward zero. With ``divisor_override``, integer and bool input gives
    int64, as in ``torch.sum``.

    Args:
        weights: A number for each tap along an axis, in one sequence for all axes or one for
            each. None is negative. A tap's weight is their product, and it counts for that much.
            With weight 0 it is absent. The input must be floating.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    average = _average(count_include_pad, divisor_override)
    if weights is None:
        return average.step(plan, windows, padding_mode=padding_mode)
    weighted = weighted_average(weights, windows, *average)
    return Pooling(weighted.reduce, plan, windows, padding_mode=padding_mode).run


@for_each_rank
def adaptive_avg_poolNd(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    *,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average of each bin over {axes}.

    Of ``m`` bins over ``n`` elements, bin ``i`` is ``[floor(i*n/m), ceil((i+1)*n/m))``.
    Integer averages truncate toward zero.
    """
    plan = plan_for(input, rank, layout, out_layout)
    return Average().step(plan, adaptive(plan, output_size))


@for_each_rank
def global_avg_poolNd(
    rank: int,
    input: Tensor,
    *,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The average over {axes}.

    Integer averages truncate toward zero.
    """
    plan = plan_for(input, rank, layout, out_layout)
    return Average().step(plan, adaptive(plan, 1), keepdim=keepdim)


@for_each_rank
def avg_poolNd_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Sizes = 1,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``avg_pool{rank}d`` for ``input``.

    It uses the shape of ``input`` but not its values, and is differentiable in ``grad_output``.
    """
    plan = plan_for(input, rank, layout, out_layout)
    windows = sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    return gradient_step(_average(count_include_pad, divisor_override).gradient, plan, windows)


@for_each_rank
def adaptive_avg_poolNd_grad(
    rank: int,
    grad_output: Tensor,
    input: Tensor,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The gradient that autograd gives ``adaptive_avg_pool{rank}d`` for ``input``.

    It uses the shape of ``input`` but not its values, and is differentiable in ``grad_output``.
    The numbers of bins are the pooled lengths of ``grad_output``.
    """
    return gradient_step(Average().gradient, plan_for(input, rank, layout, out_layout), None)


# The layers.


def _scripted_average(
    input: Tensor, mask: Tensor | None, resolved: Resolved, include_pad: bool, override: int | None
) -> Tensor:
    windows, x = windows_on(input, resolved), input if override is None else _summable(input)
    if mask is None:
        means: Tensor = torch.ops.torchpool._avg_pool(x, *windows, include_pad, override)
    else:
        means = torch.ops.torchpool._masked_avg_pool(x, as_bool(mask), *windows, False, override)
    return means


class _Scriptable(Layer):
    _is_linear = True

    def _scripted(self, input: Tensor, mask: Tensor | None) -> Tensor:
        return _scripted_average(input, mask, *self._resolved)


class AvgPool(Sliding, _Scriptable):
    """The average of each sliding window."""

    _functions = avg_poolNd
    _hidden = ("ceil_mode", "count_include_pad", "divisor_override")
    _extras: ClassVar[Mapping[str, object]] = {"dilation": 1, "weights": None, **Sliding._extras}
    divisor_override: int | None = None
    weights: Any = None  # TorchScript reads this annotation, and knows no Table.

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Sizes = 1,
        weights: Table | None = None,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation=dilation, ceil_mode=ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self.padding_mode, self.layout, self.out_layout = padding_mode, layout, out_layout
        self.weights = as_tuples("weights", weights)
        if self._pooled_rank == 1:
            self._as_tuples()

    def _resolve(self, plan: LayoutPlan) -> object:
        if self.weights is not None:
            return None
        return constant(self._windows(plan)), *_average(
            self.count_include_pad, self.divisor_override
        )

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, object]:
        include_pad, override = _average(self.count_include_pad, self.divisor_override)
        options = self._spell_windows(self._windows(plan))
        options |= {"ceil_mode": bool(self.ceil_mode), "count_include_pad": include_pad}
        return options if override is None else {**options, "divisor_override": override}


class AdaptiveAvgPool(Adaptive, _Scriptable):
    """The average of each bin."""

    _functions = adaptive_avg_poolNd

    def __init__(
        self, output_size: OutputSize, *, layout: str | None = None, out_layout: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, layout=layout, out_layout=out_layout)

    def _resolve(self, plan: LayoutPlan) -> object:
        return constant(self._windows(plan)), *Average()


class GlobalAvgPool(Layer):
    """The average over the pooled axes."""

    _functions = global_avg_poolNd
    _is_linear = True

    def __init__(
        self, *, keepdim: bool = True, layout: str | None = None, out_layout: str | None = None
    ) -> None:
        super().__init__(keepdim=keepdim, layout=layout, out_layout=out_layout)
