"""Quantiles and modes of inputs that take many tiles, against a sort of every window."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import assert_equal, channels_last

import torchpool.functional as P


def sorted_windows(x, kernel, stride, padding, dilation, mask):
    """The present taps in ascending order and then infinities, and how many are present."""
    taps = F.pad(x.double().where(mask, math.inf), (padding,) * 4, value=math.inf)
    for length in kernel:
        taps = taps.unfold(2, (length - 1) * dilation + 1, stride)[..., ::dilation]
        taps = taps.transpose(2, 3)
    taps = taps.flatten(-2).sort().values
    return taps, taps.isfinite().sum(-1, keepdim=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8], ids=str)
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("shape", "kernel", "stride", "padding", "dilation"),
    [
        ((2, 1, 130, 700), (3, 3), 1, 1, 1),
        ((1, 3, 90, 200), (5, 5), 1, 0, 1),
        ((1, 130, 20, 30), (5, 5), 1, 2, 1),
        ((1, 1, 150, 500), (7, 6), 2, 3, 3),
        ((3, 1, 1, 40_000), (1, 24), 1, 0, 1),
        ((1, 1, 1, 150_000), (1, 5000), 400, 0, 1),
        ((1, 2, 110, 420), (33, 30), 4, 9, 1),
    ],
    ids=str,
)
def test_many_tiles(shape, kernel, stride, padding, dilation, is_masked, dtype):
    x = channels_last((torch.rand(shape) * 256).to(dtype))
    mask = torch.rand(shape) < 0.7 if is_masked else None
    window = kernel, stride, padding, dilation
    taps, counts = sorted_windows(x, *window, torch.tensor(True) if mask is None else mask)
    for q in (0, 0.5, 0.8):
        ranks = (q * (counts.double() - 1).clamp(min=0)).long()
        expected = taps.gather(-1, ranks).where(counts > 0, 0)[..., 0].to(dtype)
        values, indices = P.quantile_pool2d(x, q, *window, return_indices=True, mask=mask)
        named = x.flatten(2).gather(2, indices.clamp(min=0).flatten(2)).view_as(indices)
        for result in (P.quantile_pool2d(x, q, *window, mask=mask), values, named * (indices >= 0)):
            assert_equal(result, expected)


def test_a_long_window_over_two_values():
    """Its median keeps crossing all the ordinals that lie between those of its 0s and its 1s."""
    x = (torch.arange(30_000) % 2).float()[None]
    values, indices = P.median_pool1d(x, 6001, 1, return_indices=True)
    assert_equal(values, x[:, :-6000])
    assert_equal(indices, torch.arange(24_000)[None])
    assert_equal(P.mode_pool1d(x.long(), 6001, 1), x[:, :-6000].long())


@pytest.mark.parametrize("side", [3, 5])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("place", [(0, 0), (0, -1), (-1, 0), (-1, -1), (9, 20), (10, -2)], ids=str)
def test_one_odd_element_is_seen_wherever_it_lies(place, channels, side):
    """Small squares are read in place, unless they hold NaN or -0."""
    x = channels_last(torch.zeros(1, channels, 23, 61))
    x[0, -1][place] = math.nan
    assert_equal(P.median_pool2d(x, side, 1), F.max_pool2d(x, side, 1))
    x[0, -1][place] = -0.0
    firsts = x[..., : 1 - side, : 1 - side]
    assert_equal(P.median_pool2d(x, side, 1).signbit(), firsts.signbit())
