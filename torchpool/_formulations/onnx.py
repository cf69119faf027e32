"""Pooling as ONNX's own nodes, wherever they are right. Each function gives None elsewhere.

`x` has its pooled dimensions last.
"""

# mypy: no-warn-return-any
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchpool._arguments.windows import Windows, split
from torchpool._formulations import stock
from torchpool._formulations.geometry import Geometry, Pooled, are_static, divisors
from torchpool._formulations.portable import is_stray, slots

# For each type, one that MaxPool takes and that holds all its values.
_COMPARED_AS = {
    torch.bool: torch.float32,  # ONNX Runtime has no vector code for bytes.
    torch.int16: torch.float32,
    torch.int32: torch.float64,
    torch.bfloat16: torch.float32,
}
_AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER"}
_OPSET_OF_DILATED_AVERAGES = 19


def _pads(g: Geometry) -> dict[str, Any] | None:
    """The attribute that pads, if ONNX Runtime takes it. It wants less padding than kernel."""
    if g.has_static_padding():
        pads = [*g.before, *g.reach()]
        fits = all(pad < k for pad, k in zip(pads, 2 * tuple(g.size), strict=True))
        return {"pads": pads} if fits else None
    covers = all(k >= stride for k, stride in zip(g.size, g.stride, strict=True))
    is_automatic = g.mode in _AUTO_PAD and covers and set(g.dilation) == {1}
    return {"auto_pad": _AUTO_PAD[g.mode]} if is_automatic else None


def _node(kind: str, x: Tensor, g: Geometry, with_indices: bool, **attributes: Any) -> list[Tensor]:
    attributes |= {"kernel_shape": list(g.size), "strides": list(g.stride)}
    if set(g.dilation) != {1}:
        attributes["dilations"] = list(g.dilation)
    batch, lengths = x.shape[: -g.rank], x.shape[-g.rank :]
    if len(batch) != 2:
        x = x.reshape(1, math.prod(batch), *lengths)
    dtypes = [x.dtype, torch.int64] if with_indices else [x.dtype]
    shapes = [[*x.shape[:2], *g.outputs]] * len(dtypes)
    results = torch.onnx.ops.symbolic_multi_out(kind, [x], attributes, dtypes=dtypes, shapes=shapes)
    return [r if len(batch) == 2 else r.reshape(*batch, *g.outputs) for r in results]


def _has_no_empty_window(g: Geometry) -> bool:
    if not g.has_static_padding():
        return g.mode in _AUTO_PAD and not g.may_skip_input()
    pads = zip([*g.before, *g.after], 2 * g.spans(), strict=True)
    return all(pad < span for pad, span in pads) and not g.may_skip_input()


def max_pool(x: Tensor, g: Geometry, minimum: bool, with_indices: bool) -> Any:
    if x.dtype == torch.int64:
        return None
    dtype = _COMPARED_AS.get(x.dtype, x.dtype)
    # ONNX Runtime gives no index to a window that holds only its type's lowest value.
    if not dtype.is_floating_point and (minimum or with_indices):
        dtype = torch.float32
    compared = -x.to(dtype) if minimum else x.to(dtype)
    results = _maxima(compared, g, with_indices)
    if results is None:
        return None
    values = (-results[0] if minimum else results[0]).to(x.dtype)
    return (values, results[1]) if with_indices else values


def _maxima(x: Tensor, g: Geometry, with_indices: bool) -> list[Tensor] | None:
    if g.reduced and not with_indices:
        return [x.amax(g.reduced, keepdim=True)]
    if len(g.reduced) == g.rank:
        shape = *x.shape[: -g.rank], *g.outputs
        return [result.reshape(shape) for result in x.flatten(-g.rank).max(-1)]
    if not g.slides() or not _has_no_empty_window(g):
        return None
    # For indices, torch's exporter pools twice.
    if not with_indices and (values := stock.max_pool(x, g, False, False)) is not None:
        return [values]
    pads = _pads(g)
    if not with_indices:
        if pads is None:
            x = g.padded(x if x.is_floating_point() else x.float(), -math.inf)
        return _node("MaxPool", x, g, False, **pads or {})
    if pads is None:
        return None
    values, indices = _node("MaxPool", x, g, True, **pads)
    # ONNX counts through the whole tensor, and torch within one volume.
    batch = x.shape[: -g.rank]
    volumes = torch.arange(math.prod(batch), device=x.device).view(*batch, *[1] * g.rank)
    return [values, indices - volumes * math.prod(g.lengths)]


def avg_pool(opset: int, x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Any:
    if stock.is_mean(x, g, override):
        return stock.avg_pool(x, g, include_pad, override)
    # torch's exporter has uneven bins in 1d and 2d, which are right for fixed lengths only.
    if g.mode == "adaptive" and g.rank < 3 and are_static([*g.lengths, *g.size]):
        return stock.avg_pool(x, g, include_pad, override)
    # ONNX Runtime has no AveragePool for float64.
    if not g.slides() or not x.is_floating_point() or x.dtype == torch.float64:
        return None
    if set(g.dilation) != {1} and opset < _OPSET_OF_DILATED_AVERAGES:
        return None
    if x.dtype == torch.bfloat16:
        return avg_pool(opset, x.float(), g, include_pad, override).to(x.dtype)
    if override is None and (result := stock.avg_pool(x, g, include_pad, None)) is not None:
        return result
    pads = _pads(g)
    counts_every_tap = include_pad and g.mode != "ceil"
    if override is None and pads and not include_pad and set(g.dilation) == {1}:
        return _node("AveragePool", x, g, False, count_include_pad=0, **pads)[0]
    if pads is None:
        x = g.padded(x, 0)
    [means] = _node("AveragePool", x, g, False, count_include_pad=1, **pads or {})
    if override is None and counts_every_tap:
        return means
    return (means * (math.prod(g.size) / divisors(g.axes(), include_pad, override))).to(x.dtype)


def pad(input: Tensor, *arguments: Any) -> Tensor | None:
    windows, (padding_mode,) = split(arguments)
    g = Geometry(input, windows)
    sides = [side for end in reversed(g.ends) for side in (g.before[end], g.filled_after[end])]
    # torch's exporter has no better for the others.
    if padding_mode not in ("reflect", "replicate") or not (
        input.is_floating_point() and input.dim() - g.rank in (1, 2)
    ):
        return None
    return g.leave(torch.nn.functional.pad(g.enter(input), sides, padding_mode))


def unpool(
    values: Tensor, indices: Tensor, output_size: Sequence[int], dim: int, channels_last: bool
) -> Tensor:
    """ONNX Runtime scatters in order, so the last of equal indices wins."""
    pooled, volume = Pooled(dim, len(output_size), channels_last), math.prod(output_size)
    sources = pooled.volumes(values)
    zeros = sources.new_zeros(*sources.shape[:-1], volume + 1)
    result = zeros.scatter(-1, slots(pooled.volumes(indices), volume), sources)[..., 1:]
    return pooled.leave(result.reshape(*result.shape[:-1], *output_size))


def unpool_windows(
    values: Tensor, indices: Tensor, output_size: Sequence[int], *arguments: Any
) -> Tensor:
    """ONNX has no assertions, so a stray index becomes one that the scatter refuses."""
    windows = Windows(*arguments)
    checked = torch.where(is_stray(indices, output_size, windows), -2, indices)
    return unpool(values, checked, output_size, windows.dim, windows.channels_last)


def legacy_max_pool(x: Tensor, g: Geometry, minimum: bool, with_indices: bool) -> Any:
    is_bytes = x.dtype in (torch.uint8, torch.int8) and not g.is_adaptive and g.rank > 1
    if is_bytes and not minimum and stock.has_windows(x, g):
        return stock.maxima(x, g, with_indices)
    return stock.max_pool(x, g, minimum, with_indices)


def legacy_avg_pool(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Any:
    if not stock.takes_average(x, g, None):
        return None
    if g.mode == "adaptive":  # Not a mean, which ONNX Runtime cannot do in its blocked layout.
        return stock.adaptive_avg_pool(x, g)
    if override is None:
        return stock.avg_pool(x, g, include_pad, None)
    # The exporter would drop the divisor.
    pool = getattr(torch.nn.functional, f"avg_pool{g.rank}d")
    return pool(g.padded(x, 0), g.size, g.stride) * (math.prod(g.size) / override)
