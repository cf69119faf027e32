"""Small inputs that pooling libraries get wrong. torch is not a safe oracle for these."""

import itertools
import math
from functools import partial

import pytest
import torch
from support import (
    ALL_TYPES,
    FLOATS,
    RANKS,
    assert_equal,
    channels_last,
    function,
    sample,
    with_gradient,
)
from torch.testing import assert_close

import torchpool
import torchpool.functional as P


@pytest.fixture(params=RANKS)
def rank(request):
    return request.param


@pytest.fixture(params=[torch.clone, channels_last], ids=["first", "last"])
def full(request, device):
    """Makes a constant tensor of two channels in either memory format."""
    return lambda lengths, value, dtype=torch.float32: request.param(
        torch.full((1, 2, *lengths), value, dtype=dtype, device=device)
    )


def row(*values, device):
    return torch.tensor([[values]], dtype=torch.float32, device=device)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_an_empty_window_has_no_value_and_no_gradient(rank, dtype, full):
    x, options = full([1] * rank, 5, dtype), {"stride": 1, "padding": 1, "dilation": 2}
    for family, value in [("max_pool", -math.inf), ("min_pool", math.inf)]:
        pool = partial(function(family, rank), kernel_size=2, return_indices=True, **options)
        (values, indices), grad = with_gradient(pool, x, x * 2)
        assert (values == value).all() and (indices == -1).all() and (grad == 0).all()
    pool = partial(function("avg_pool", rank), kernel_size=2, count_include_pad=False, **options)
    assert_equal(with_gradient(pool, x, x * math.inf), (x * 0, x * 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_sums_round_once(dtype, full):
    assert (P.adaptive_avg_pool3d(full([32] * 3, 1, dtype), 2) == 1).all()
    ones = full([63, 63], 1, dtype)
    assert (P.avg_pool2d_grad(ones, ones, 31, 1, 15)[..., 31, 31] == 1).all()
    peak = torch.zeros_like(ones)
    peak[..., 31, 31] = 1
    wins = torch.tensor(31 * 31, dtype=dtype).item()
    assert (P.max_pool2d_grad(ones, peak, 31, 1, 15)[..., 31, 31] == wins).all()


@pytest.mark.parametrize("lengths", [(2048, 2048), (2**22,), (160, 160, 160)], ids=str)
def test_long_float32_sums_do_not_drift(lengths, full):
    x, rank = full(lengths, 0.1), len(lengths)
    for average in (
        function("avg_pool", rank)(x, lengths),
        function("avg_pool", rank)(x, [n - 1 for n in lengths], 1),
        function("global_avg_pool", rank)(x),
    ):
        assert_close(average, torch.full_like(average, 0.1), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_padding_never_wins_even_against_the_worst_value(dtype, full):
    if dtype.is_floating_point or dtype == torch.bool:
        low, high = (False, True) if dtype == torch.bool else (-math.inf, math.inf)
    else:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    for pool, worst in [(P.max_pool3d, low), (P.min_pool3d, high)]:
        x = full([4, 2, 2], worst, dtype)
        assert pool(x, 2, return_indices=True)[1].flatten().tolist() == [0, 8, 0, 8]
        values, indices = pool(x, 3, 4, 1, return_indices=True)
        assert (values == worst).all() and (indices == 0).all()


def test_the_last_nan_wins_and_the_first_of_a_tie(device):
    x = row(1, math.nan, 9, math.nan, 4, 7, 4, 7, device=device)
    assert P.max_pool1d(x, 4, return_indices=True)[1].tolist() == [[[3, 5]]]
    assert P.min_pool1d(x, 4, return_indices=True)[1].tolist() == [[[3, 4]]]


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_value_stays_in_its_windows(bad, full):
    x = full([200], 1)
    x[..., 100] = bad
    assert (~P.avg_pool1d(x, 31, 1, 15).isfinite()).sum() == 2 * 31
    assert (~P.avg_pool1d_grad(x, x, 31, 1, 15).isfinite()).sum() == 2 * 31
    assert (~P.max_pool1d_grad(x, torch.ones_like(x), 31, 1, 15).isfinite()).sum() == 2


def test_the_overhang_never_counts(device):
    x = row(1, 2, 3, 4, device=device)
    assert_close(P.avg_pool1d(x, 3, 2, 1, True, True), row(1, 3, 2, device=device))
    assert_close(P.avg_pool1d(x, 3, 2, 1, True, False), row(1.5, 3, 4, device=device))
    ones = torch.ones(1, 1, 6, device=device)
    assert P.avg_pool1d_grad(ones[..., :3], ones, 3, 2, ceil_mode=True)[0, 0, -1] == 0.5


def test_output_lengths(full):
    assert P.max_pool2d(full([6, 7], 0), 1, 2, ceil_mode=True).shape[2:] == (3, 4)
    assert P.max_pool2d(full([6, 7], 0), 3, 1, 2, 2).shape[2:] == (6, 7)
    assert P.max_pool2d(full([5, 7], 0), 3, 2, "same", 2).shape[2:] == (3, 4)
    assert P.max_pool2d(full([2, 2], 0), 3, 2, ceil_mode=True).shape[2:] == (1, 1)


def test_same_padding(device):
    x = row(10, 20, device=device)
    assert P.avg_pool1d(x, 3, 2, "same", count_include_pad=False).item() == 15
    assert P.avg_pool1d(x, 2, 1, "same").tolist() == [[[15, 10]]]
    assert P.avg_pool1d(x, 2, 1, "same_lower").tolist() == [[[5, 15]]]


def test_an_input_smaller_than_the_kernel(full):
    assert_close(P.avg_pool3d(full([2, 2, 2], 27), 3, 1, 1), full([2, 2, 2], 8))


def test_odd_strides(device):
    storage = sample((200,), device=device)
    for strides in [(64, 1, 16, 4), (0, 16, 0, 1), (1, 3, 3, 3)]:
        x = storage.as_strided((3, 4, 4, 4), strides, 1)
        for pool in (partial(P.max_pool3d, return_indices=True), P.avg_pool3d):
            pool = partial(pool, kernel_size=2)
            assert_equal(with_gradient(pool, x), with_gradient(pool, x.contiguous()))


@pytest.mark.parametrize("family", ["adaptive_max_pool", "adaptive_avg_pool"])
def test_adaptive_to_zero(family, rank, full):
    x = full([3] * rank, 1)
    output, grad = with_gradient(lambda x: function(family, rank)(x, 0), x)
    assert output.shape == (1, 2, *[0] * rank)
    assert_equal(grad, x * 0)


@pytest.mark.parametrize("shape", [(0, 2, 4), (2, 0, 4), (0, 4)], ids=str)
@pytest.mark.parametrize("family", ["max_pool", "avg_pool", "adaptive_max_pool"])
def test_an_empty_batch_or_channel_axis(family, shape, device):
    output, grad = with_gradient(
        lambda x: function(family, 1)(x, 2), torch.ones(shape, device=device)
    )
    assert output.shape == (*shape[:-1], 2) and grad.shape == shape


def test_of_duplicate_unpool_indices_the_last_wins(device):
    values, indices = row(3, 5, device=device), row(1, 1, device=device).long()
    output, grad = with_gradient(
        lambda x: P.max_unpool1d(x, indices, 1, output_size=2), values, torch.ones_like(values)
    )
    assert output.tolist() == [[[0, 5]]] and grad.tolist() == [[[0, 1]]]


def test_int64_is_exact_and_averages_truncate(device):
    big = 2**60
    x = torch.tensor([[big + 1, big + 4, -3, -4]], device=device)
    assert P.max_pool1d(x, 2).tolist() == [[big + 4, -3]]
    assert P.min_pool1d(x, 2).tolist() == [[big + 1, -4]]
    assert P.avg_pool1d(x, 2).tolist() == [[big + 2, -3]]
    assert P.dilate(x[0, :2], 2, 2**63 - 1).tolist() == [big + 1, 2**63 - 1, big + 4]


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.int32], ids=str)
def test_with_a_divisor_integers_give_int64(dtype, device):
    x = torch.ones(1, 17, 17, dtype=dtype, device=device)
    layer = torchpool.nn.AvgPool2d(17, divisor_override=1)
    for pool, mask in itertools.product([layer, torch.jit.script(layer)], [None, x]):
        assert_equal(pool(x, mask), torch.tensor([[[289]]]))
