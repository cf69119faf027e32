"""Naive pooling, one window at a time in float64 or int64. It shares nothing with torchpool.

Describe the windows with `sliding` or `adaptive`, then pass them to the other functions, which
pool the last dimensions of a tensor and return CPU tensors.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np
import torch


class Window(NamedTuple):
    positions: np.ndarray  # Of its real taps.
    padded_count: int  # Those plus its taps in the padding.


def sliding(lengths, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False):
    """Each axis's windows. `padding` is a string, an int, or an int or a pair for each axis."""
    options = kernel_size, stride or kernel_size, padding, dilation
    options = [[o] * len(lengths) if isinstance(o, (int, str)) else o for o in options]
    return [_sliding_axis(*axis, ceil_mode) for axis in zip(lengths, *options, strict=True)]


def _sliding_axis(length, kernel, stride, padding, dilation, ceil_mode):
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

    windows = []
    for start in starts:
        offsets = np.arange(length) - start
        is_tap = (offsets >= 0) & (offsets < span) & (offsets % dilation == 0)
        padded_count = len(range(start, min(start + span, end), dilation))
        windows.append(Window(np.flatnonzero(is_tap), padded_count))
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


def _each_window(windows, lengths):
    """Its flat output position, its real taps as flat positions in order, and its padded count."""
    for output, axes in enumerate(itertools.product(*windows)):
        taps = np.zeros(1, np.int64)
        for window, length in zip(axes, lengths, strict=True):
            taps = (taps[:, None] * length + window.positions).ravel()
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


def max_pool(input, windows, minimum=False):
    """Values, of the input's type, and indices."""
    rank, size = len(windows), output_size(windows)
    rows = _rows(input, rank)
    values = np.full((len(rows), math.prod(size)), _losing_value(input.dtype, minimum), rows.dtype)
    indices = np.full(values.shape, -1)
    for output, taps, _ in _each_window(windows, input.shape[-rank:]):
        if len(taps):
            window = rows[:, taps]
            nan = window != window
            first_best = window.argmin(1) if minimum else window.argmax(1)
            last_nan = len(taps) - 1 - nan[:, ::-1].argmax(1)
            indices[:, output] = taps[np.where(nan.any(1), last_nan, first_best)]
            values[:, output] = rows[np.arange(len(rows)), indices[:, output]]
    return _shaped(values, input, size).to(input.dtype), _shaped(indices, input, size)


@np.errstate(all="ignore")
def max_pool_grad(grad_output, indices, lengths):
    """In float64, for an input with these pooled lengths."""
    grads, targets = _rows(grad_output, len(lengths)), _rows(indices, len(lengths))
    result = np.zeros((len(grads), math.prod(lengths)))
    row, column = np.nonzero(targets >= 0)
    np.add.at(result, (row, targets[row, column]), grads[row, column])
    return _shaped(result, grad_output, lengths)


def _divided_windows(windows, lengths, count_include_pad, divisor_override):
    for output, taps, padded_count in _each_window(windows, lengths):
        if len(taps):
            yield output, taps, divisor_override or (len(taps), padded_count)[count_include_pad]


@np.errstate(all="ignore")
def avg_pool(input, windows, count_include_pad=True, divisor_override=None):
    """In float64, or in the input's type if that is an integer."""
    size, lengths = output_size(windows), input.shape[-len(windows) :]
    rows = _rows(input, len(windows))
    result = np.zeros((len(rows), math.prod(size)), rows.dtype)
    for output, taps, n in _divided_windows(windows, lengths, count_include_pad, divisor_override):
        total = rows[:, taps].sum(1)
        exact = input.is_floating_point()
        result[:, output] = total / n if exact else (total - np.fmod(total, n)) // n
    result = _shaped(result, input, size)
    return result if input.is_floating_point() else result.to(input.dtype)


@np.errstate(all="ignore")
def avg_pool_grad(grad_output, windows, lengths, count_include_pad=True, divisor_override=None):
    """In float64, for an input with these pooled lengths."""
    grads = _rows(grad_output, len(lengths))
    result = np.zeros((len(grads), math.prod(lengths)))
    for output, taps, n in _divided_windows(windows, lengths, count_include_pad, divisor_override):
        result[:, taps] += grads[:, output, None] / n
    return _shaped(result, grad_output, lengths)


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
