"""Naive pooling, one window at a time in float64 or int64. It shares nothing with torchpool.

Describe the windows with `sliding` or `adaptive`, then pass them to the other functions, which
pool the last dimensions of a tensor and return CPU tensors. A `mask` broadcasts to the input.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch


class Window(NamedTuple):
    positions: np.ndarray  # Of its real taps, or of the elements that its taps stand for.
    padded_count: int  # Those plus its taps in the padding.
    first_tap: int = 0  # The place of the first position in the kernel.


def sliding(
    lengths, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, padding_mode=None
):
    """Each axis's windows. `padding` is a string, an int, or an int or a pair for each axis."""
    options = kernel_size, stride or kernel_size, padding, dilation
    options = [[o] * len(lengths) if isinstance(o, (int, str)) else o for o in options]
    axes = zip(lengths, *options, strict=True)
    return [_sliding_axis(*axis, ceil_mode, padding_mode) for axis in axes]


NUMPY_MODES = {
    "reflect": "reflect",
    "symmetric": "symmetric",
    "replicate": "edge",
    "circular": "wrap",
}


def _sliding_axis(length, kernel, stride, padding, dilation, ceil_mode, padding_mode):
    span = dilation * (kernel - 1) + 1
    if padding in ("same", "same_lower"):
        total = max((math.ceil(length / stride) - 1) * stride + span - length, 0)
        padding = (total // 2, total - total // 2)[:: 1 if padding == "same" else -1]
        ceil_mode = False
    elif padding == "valid":
        padding = 0
    before, after = (padding, padding) if isinstance(padding, int) else padding

    end = length + after
    starts = list(range(-before, end - span + 1, stride))
    extra = -before + len(starts) * stride
    if ceil_mode and extra - stride + span < end and extra < length:
        starts.append(extra)

    if padding_mode is not None:
        sources = np.pad(np.arange(length), (before, after), NUMPY_MODES[padding_mode])
        taps = [sources[before + start :][:span:dilation] for start in starts]
        return [Window(positions, len(positions)) for positions in taps]
    windows = []
    for start in starts:
        offsets = np.arange(length) - start
        is_tap = (offsets >= 0) & (offsets < span) & (offsets % dilation == 0)
        padded_count = len(range(start, min(start + span, end), dilation))
        windows.append(Window(np.flatnonzero(is_tap), padded_count, len(range(start, 0, dilation))))
    return windows


def adaptive(lengths, output_size):
    """Each axis's bins."""
    if not isinstance(output_size, (tuple, list)):
        output_size = [output_size] * len(lengths)
    axes = []
    for n, m in zip(lengths, output_size, strict=True):
        m = n if m is None else m
        bins = [np.arange(i * n // m, -(-(i + 1) * n // m)) for i in range(m)]
        axes.append([Window(positions, len(positions)) for positions in bins])
    return axes


def output_size(windows):
    return tuple(len(axis) for axis in windows)


def _each_window(windows, lengths, footprint=None):
    """Its flat output position, its real taps as flat positions in order, and its padded count."""
    for output, axes in enumerate(itertools.product(*windows)):
        taps = np.zeros(1, np.int64)
        for window, length in zip(axes, lengths, strict=True):
            taps = (taps[:, None] * length + window.positions).ravel()
        if footprint is not None:
            real = tuple(slice(w.first_tap, w.first_tap + len(w.positions)) for w in axes)
            taps = taps[np.asarray(footprint, bool)[real].ravel()]
        yield output, taps, math.prod(window.padded_count for window in axes)


def _rows(tensor, rank):
    """A row for each pooled volume."""
    wide = tensor.detach().cpu().to(torch.float64 if tensor.is_floating_point() else torch.int64)
    return wide.reshape(math.prod(wide.shape[:-rank]), math.prod(wide.shape[-rank:])).numpy()


def _shaped(rows, like, lengths):
    return torch.from_numpy(rows).reshape(*like.shape[: -len(lengths)], *lengths)


def _losing_value(dtype, minimum):
    if dtype.is_floating_point:
        return math.inf if minimum else -math.inf
    if dtype == torch.bool:
        return minimum
    return torch.iinfo(dtype).max if minimum else torch.iinfo(dtype).min


def _present(mask, shape, rank):
    return _rows((torch.tensor(1) if mask is None else mask != 0).expand(shape), rank) != 0


def _select(input, windows, mask, footprint, choose, absent):
    """`choose(values, is_present)` gives each row's value. Its first tap wins, or the last NaN."""
    rank, size = len(windows), output_size(windows)
    rows, present = _rows(input, rank), _present(mask, input.shape, rank)
    indices = np.full((len(rows), math.prod(size)), -1)
    for output, taps, _ in _each_window(windows, input.shape[-rank:], footprint):
        if len(taps):
            window, is_present = rows[:, taps], present[:, taps]
            nan = (window != window) & is_present
            first = (is_present & (window == choose(window, is_present)[:, None])).argmax(1)
            last_nan = len(taps) - 1 - nan[:, ::-1].argmax(1)
            winners = taps[np.where(nan.any(1), last_nan, first)]
            indices[:, output] = np.where(is_present.any(1), winners, -1)
    values = np.where(indices < 0, absent, np.take_along_axis(rows, indices, 1))
    return _shaped(values, input, size).to(input.dtype), _shaped(indices, input, size)


def max_pool(input, windows, minimum=False, mask=None, footprint=None):
    """Values, of the input's type, and indices."""
    loser = _losing_value(input.dtype, minimum)

    def extreme(window, is_present):
        return (np.min if minimum else np.max)(np.where(is_present, window, loser), 1)

    return _select(input, windows, mask, footprint, extreme, loser)


def quantile_pool(input, windows, q, mask=None, footprint=None):
    """Values, of the input's type, and indices."""

    def quantile(window, is_present):
        ranked = np.sort(np.where(is_present, window, _losing_value(input.dtype, True)))
        return ranked[np.arange(len(ranked)), np.floor(q * (is_present.sum(1) - 1)).astype(int)]

    return _select(input, windows, mask, footprint, quantile, 0)


def mode_pool(input, windows, mask=None, footprint=None):
    def most_frequent(values):
        distinct, counts = np.unique(values, return_counts=True)
        return distinct[counts.argmax()] if len(values) else 0

    def mode(window, is_present):
        return np.array([most_frequent(v[p]) for v, p in zip(window, is_present, strict=True)])

    return _select(input, windows, mask, footprint, mode, 0)[0]


@np.errstate(all="ignore")
def max_pool_grad(grad_output, indices, lengths):
    """In float64, for an input with these pooled lengths."""
    grads, targets = _rows(grad_output, len(lengths)), _rows(indices, len(lengths))
    result = np.zeros((len(grads), math.prod(lengths)))
    row, column = np.nonzero(targets >= 0)
    np.add.at(result, (row, targets[row, column]), grads[row, column])
    return _shaped(result, grad_output, lengths)


def _divided_windows(windows, lengths, present, counts_padding, divisor_override):
    for output, taps, padded_count in _each_window(windows, lengths):
        if len(taps):
            count = present[:, taps].sum(1) + (padded_count - len(taps)) * counts_padding
            yield output, taps, divisor_override or np.maximum(count, 1)


def _mean(rows, count):
    return rows.sum(1) / count


def _truncated_mean(rows, count):
    """In Python's integers, which do not overflow. A result that does not fit int64 wraps."""
    total = (rows >> 32).sum(1).astype(object) * 2**32 + (rows & 2**32 - 1).sum(1).astype(object)
    quotient = abs(total) // np.abs(count) * np.where((total < 0) == (count < 0), 1, -1)
    return (quotient + 2**63) % 2**64 - 2**63


@np.errstate(all="ignore")
def avg_pool(input, windows, count_include_pad=True, divisor_override=None, mask=None):
    """In float64, or in the input's type if that is an integer."""
    size, lengths = output_size(windows), input.shape[-len(windows) :]
    present = _present(mask, input.shape, len(windows))
    rows = np.where(present, _rows(input, len(windows)), 0)
    result = np.zeros((len(rows), math.prod(size)), rows.dtype)
    divide = _mean if input.is_floating_point() else _truncated_mean
    divisor = count_include_pad and mask is None, divisor_override
    for output, taps, n in _divided_windows(windows, lengths, present, *divisor):
        result[:, output] = divide(rows[:, taps], n)
    result = _shaped(result, input, size)
    return result if input.is_floating_point() or divisor_override else result.to(input.dtype)


@np.errstate(all="ignore")
def avg_pool_grad(
    grad_output, windows, lengths, count_include_pad=True, divisor_override=None, mask=None
):
    """In float64, for an input with these pooled lengths."""
    grads = _rows(grad_output, len(lengths))
    present = _present(mask, (*grad_output.shape[: -len(lengths)], *lengths), len(lengths))
    result = np.zeros(present.shape)
    divisor = count_include_pad and mask is None, divisor_override
    for output, taps, n in _divided_windows(windows, lengths, present, *divisor):
        np.add.at(result, (slice(None), taps), (grads[:, output] / n)[:, None])
    return _shaped(np.where(present, result, 0), grad_output, lengths)


@np.errstate(all="ignore")
def weighted_avg_pool(
    input, grad_output, windows, weights, count_include_pad=True, divisor_override=None, mask=None
):
    """The result and the gradient, in float64. `weights` has a list for each axis."""
    rank = len(windows)
    rows, grads = _rows(input, rank), _rows(grad_output, rank)
    present = _present(mask, input.shape, rank)
    result, gradient = np.zeros(grads.shape), np.zeros(rows.shape)
    places = _each_window(windows, input.shape[-rank:])
    for (output, taps, _), axes in zip(places, itertools.product(*windows), strict=True):
        own, with_padding = np.ones(1), 1
        for window, along in zip(axes, weights, strict=True):
            own = np.outer(own, along[window.first_tap :][: len(window.positions)]).ravel()
            with_padding *= sum(along[: window.padded_count])
        own = own * present[:, taps]
        total = with_padding if count_include_pad and mask is None else own.sum(1, keepdims=True)
        shares = own / (divisor_override or total)
        result[:, output] = np.where(own > 0, shares * rows[:, taps], 0).sum(1)
        np.add.at(gradient, (slice(None), taps), np.where(own > 0, shares * grads[:, [output]], 0))
    size = output_size(windows)
    return _shaped(result, input, size), _shaped(gradient, input, input.shape[-rank:])


def _deviations(input, windows, correction, mask):
    """For each window: its place, taps, deviations, mean, count, and 1 / (count - correction)."""
    rank = len(windows)
    present = _present(mask, input.shape, rank)
    rows = np.where(present, _rows(input, rank), 0)
    for output, taps, _ in _each_window(windows, input.shape[-rank:]):
        count = present[:, taps].sum(1)
        mean = rows[:, taps].sum(1) / np.maximum(count, 1)
        is_used = present[:, taps] & (count > correction)[:, None]
        deviations = np.where(is_used, rows[:, taps] - mean[:, None], 0)
        weight = np.where(count > correction, 1 / (count - correction), 0)
        yield output, taps, deviations, mean, np.maximum(count, 1), weight


@np.errstate(all="ignore")
def var_mean_pool(input, windows, correction=0, mask=None):
    """In float64."""
    size = output_size(windows)
    variances, means = np.zeros((2, math.prod(input.shape[: -len(size)]), math.prod(size)))
    for output, _, deviations, mean, _, weight in _deviations(input, windows, correction, mask):
        variances[:, output], means[:, output] = (deviations**2).sum(1) * weight, mean
    return _shaped(variances, input, size), _shaped(means, input, size)


@np.errstate(all="ignore")
def var_mean_pool_grad(grads, input, windows, correction=0, mask=None):
    """In float64, from the gradients of the variance and of the mean."""
    rank = len(windows)
    of_variance, of_mean = (_rows(grad, rank) for grad in grads)
    present = _present(mask, input.shape, rank)
    result = np.zeros(present.shape)
    for at, taps, deviations, _, count, weight in _deviations(input, windows, correction, mask):
        terms = (2 * of_variance[:, at] * weight)[:, None] * deviations
        np.add.at(result, (slice(None), taps), terms + (of_mean[:, at] / count)[:, None])
    return _shaped(np.where(present, result, 0), input, input.shape[-rank:])


def gem_pool(input, rank, p, eps=1e-6, mask=None):
    """In float64, and differentiable."""
    present = (torch.tensor(True) if mask is None else mask.cpu() != 0).expand(input.shape)
    x, axes = torch.where(present, input.cpu().double(), 1), list(range(-rank, 0))
    sums = torch.where(present, x.clamp(min=eps) ** p, 0).sum(axes, keepdim=True)
    count = present.sum(axes, keepdim=True)
    return torch.where(
        count > 0, torch.where(count > 0, sums / count.clamp(min=1), 1) ** (1 / p), 0
    )


def _last_writers(indices, rank):
    """The row, source and target of each element that unpooling keeps."""
    for row, targets in enumerate(_rows(indices, rank).tolist()):
        sources = {target: source for source, target in enumerate(targets) if target != -1}
        for target, source in sources.items():
            yield row, source, target


def max_unpool(input, indices, lengths):
    rows = _rows(input, len(lengths))
    result = np.zeros((len(rows), math.prod(lengths)), rows.dtype)
    for row, source, target in _last_writers(indices, len(lengths)):
        result[row, target] = rows[row, source]
    return _shaped(result, input, lengths).to(input.dtype)


def max_unpool_grad(grad_output, indices, rank):
    grads, lengths = _rows(grad_output, rank), indices.shape[-rank:]
    result = np.zeros((len(grads), math.prod(lengths)))
    for row, source, target in _last_writers(indices, rank):
        result[row, source] = grads[row, target]
    return _shaped(result, indices, lengths).to(grad_output.dtype)


def dilate(input, strides, value=0):
    shape = [n and (n - 1) * stride + 1 for n, stride in zip(input.shape, strides, strict=True)]
    result = torch.full(shape, value, dtype=input.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = input.detach().cpu()
    return result
