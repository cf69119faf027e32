"""The padding modes, against numpy.pad and SciPy's filters."""

import itertools
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    ALL_TYPES,
    PADDING_MODES,
    RANKS,
    assert_equal,
    channels_last,
    distinct,
    function,
    reference,
    sample,
    values_of,
    with_gradient,
)
from torch.testing import assert_close

import torchpool
import torchpool.functional as P

NUMPY_MODES = {**reference.NUMPY_MODES, "zeros": "constant"}
SCIPY_MODES = {
    "reflect": "mirror",
    "symmetric": "reflect",
    "replicate": "nearest",
    "circular": "wrap",
    "zeros": "constant",
}


def row(*values, device="cpu"):
    return torch.tensor([[values]], dtype=torch.float32, device=device)


def places_by_numpy(lengths, sides, mode):
    """For each element of a padded volume, the flat index that it repeats, or -1."""
    counted = np.arange(1, np.prod(lengths) + 1).reshape(lengths)
    return torch.from_numpy(np.pad(counted, sides, NUMPY_MODES[mode]) - 1)


def taken(x, places, fill=0):
    return x.flatten(2)[..., places].masked_fill(places < 0, fill)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("replicate", [4, 9, 14]),
        ("Reflect", [5, 9, 10]),
        ("CIRCULAR", [9, 9, 9]),
        ("Symmetric", [4, 9, 14]),
        ("zeros", [3, 9, 8]),
    ],
)
def test_an_average(mode, expected, device):
    layer = torchpool.nn.AvgPool1d(3, 1, 1, count_include_pad=False, padding_mode=mode)
    assert_close(layer(row(1, 2, 6, device=device)).cpu(), row(*expected) / 3)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
def test_torchs_modes_are_torchs(mode, device):
    x = torch.randn(2, 3, 6, 7, device=device)
    layer = torchpool.nn.MaxPool2d(3, 2, [(1, 2), (2, 0)], padding_mode=mode)
    padded = with_gradient(lambda x: F.max_pool2d(F.pad(x, (2, 0, 1, 2), mode), 3, 2), x)
    assert_close(with_gradient(layer, x), padded)


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("rank", RANKS)
def test_padding_of_every_length_and_its_gradient_rounded_once(rank, mode, device):
    choose = random.Random(rank).choice
    for dtype in ALL_TYPES * 3:
        lengths = [choose([1, 2, 3, 6]) for _ in range(rank - 1)] + [choose([1, 2, 5, 300 // rank])]
        options = [[0, 1, n - 1, n, 2 * n + 1, 11] if n < 7 else [0, 1, 5] for n in lengths]
        sides = [(choose(each), choose(each)) for each in options]
        arrange = choose([torch.clone, channels_last])
        x = arrange(sample((2, choose([1, 3, 8]) if rank < 3 else 2, *lengths), dtype, device))
        pool = partial(function("max_pool", rank), kernel_size=1, padding=sides, padding_mode=mode)
        places = places_by_numpy(lengths, sides, mode)
        exact = x.cpu().double() if dtype.is_floating_point else x.cpu()
        padded = np.pad(exact.numpy(), [(0, 0), (0, 0), *sides], NUMPY_MODES[mode])
        expected = torch.from_numpy(padded).to(dtype), places.expand(padded.shape)
        assert_equal(pool(x, return_indices=True), expected)
        if dtype.is_floating_point:
            gradient = with_gradient(partial(taken, places=places), x.cpu().double())[1]
            assert_equal(with_gradient(pool, x)[1], gradient.to(dtype))


@pytest.mark.parametrize("mode", PADDING_MODES)
@pytest.mark.parametrize("family", ["max", "min", "median", "avg", "var_mean"])
def test_pooling_is_that_of_the_padded_input_and_mask(family, mode, device):
    x, sides = sample((2, 3, 3, 4), torch.float64, device), [(7, 2), (1, 9)]
    places = places_by_numpy(x.shape[2:], sides, mode).to(device)
    pool = partial(function(f"{family}_pool", 2), kernel_size=(4, 3), stride=(2, 1), dilation=2)
    for shape in (None, x.shape, (2, 1, 1, 4)):
        mask = shape and torch.rand(shape, device=device) < 0.6
        ours = partial(pool, padding=sides, padding_mode=mode, mask=mask)
        plain = partial(pool, mask=shape and taken(mask.expand(x.shape), places, True))
        expected = with_gradient(lambda x, plain=plain: plain(taken(x, places)), x)
        assert_close(with_gradient(ours, x), expected)
        if family in ("max", "min", "median"):
            indices = plain(taken(x, places), return_indices=True)[1]
            indices = torch.where(indices < 0, -1, places.flatten()[indices])
            assert_equal(ours(x, return_indices=True)[1], indices)


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_modes_quantiles_and_footprints_see_the_padding(mode, device):
    x, sides = torch.randint(-1, 3, (2, 3, 3, 4), device=device), [(7, 2), (1, 9)]
    padded = taken(x, places_by_numpy(x.shape[2:], sides, mode).to(device))
    options = {"kernel_size": (2, 3), "stride": 1, "footprint": [[1, 0, 1], [0, 1, 1]]}
    for pool in (P.mode_pool2d, P.min_pool2d, partial(P.quantile_pool2d, q=0.7)):
        assert_equal(pool(x, **options, padding=sides, padding_mode=mode), pool(padded, **options))


def test_a_zero_is_present_can_win_and_passes_no_gradient(device):
    pool = partial(P.max_pool1d, kernel_size=2, stride=1, padding=1, padding_mode="zeros")
    x, mask = row(-1, -2, 3, device=device), torch.tensor([[[1, 1, 0]]], device=device)
    pool = partial(pool, mask=mask, return_indices=True)
    result, gradient = with_gradient(pool, x, row(torch.nan, 2, 3, torch.inf, device=device))
    assert_equal(result, (row(0, -1, -2, 0), torch.tensor([[[-1, 0, 1, -1]]])))
    assert_equal(gradient, row(2, 3, 0))
    # The overhang of ceil_mode is no padding.
    overhanging = P.min_pool1d(x.abs(), 3, 2, (1, 0), ceil_mode=True, padding_mode="zeros")
    assert_equal(overhanging, row(0, 2))


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_derivatives_of_higher_order(mode, device):
    x = distinct(1, 1, 2, 3, device=device).requires_grad_()

    def pool(x):
        return values_of(P.var_mean_pool2d(x, 3, 3, [(5, 0), (1, 4)], padding_mode=mode))

    assert torch.autograd.gradcheck(pool, x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(pool, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_filters_equal_scipys(mode, device):
    ndimage = pytest.importorskip("scipy.ndimage")
    filters = {"max": "maximum", "min": "minimum", "median": "median", "avg": "uniform"}
    for (family, name), size in itertools.product(filters.items(), [3, 5, 15]):
        x = torch.randn(1, 4, 9, dtype=torch.float64)
        expected = getattr(ndimage, f"{name}_filter")(x[0].numpy(), size, mode=SCIPY_MODES[mode])
        actual = function(f"{family}_pool", 2)(x.to(device), size, 1, "same", padding_mode=mode)
        assert_close(actual[0].cpu(), torch.from_numpy(expected))


@pytest.mark.parametrize("mode", PADDING_MODES)
def test_the_longest_padding_has_an_accurate_gradient(mode):
    pool = partial(P.max_pool1d, kernel_size=1, padding=(2**20, 0), padding_mode=mode)
    gradient = with_gradient(pool, row(1, 2, 3), torch.full((1, 1, 2**20 + 3), 0.1))[1]
    copies = (places_by_numpy([3], [(2**20, 0)], mode) + 1).bincount()[1:]
    assert_close(gradient, row(*copies / 10))


@pytest.mark.parametrize(
    ("mode", "padding", "error", "message"),
    [
        ("mirror", 1, ValueError, "must be 'reflect', 'symmetric', .* or None, got 'mirror'"),
        (True, 1, TypeError, "must be"),
        *[(m, 5_000_000, ValueError, f"{m} needs .* at most 1048576") for m in PADDING_MODES],
    ],
)
def test_bad_padding_modes(mode, padding, error, message):
    with pytest.raises(error, match=f"^max_pool1d: padding_mode {message}"):
        P.max_pool1d(torch.ones(1, 1, 4), 3, 1, padding, padding_mode=mode)
