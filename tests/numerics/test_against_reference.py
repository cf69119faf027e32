"""What torch lacks or gets wrong, against the naive reference."""

import math
from functools import partial

import pytest
import torch
from support import (
    ALL_TYPES,
    FLOATS,
    INTEGERS,
    RANKS,
    assert_equal,
    channels_last,
    function,
    reference,
    sample,
    with_gradient,
)
from support.cases import check_average, check_extreme, check_unpool

import torchpool.functional as P

LENGTHS = (4, 5, 11)
# Lists are cut to the rank.
WINDOWS = [
    {"kernel_size": 3, "stride": 2, "padding": "same"},
    {"kernel_size": 2, "stride": 1, "padding": "same_lower", "dilation": 3, "ceil_mode": True},
    {"kernel_size": 3, "stride": 2, "padding": "valid", "ceil_mode": True},
    {"kernel_size": [2, 3, 4], "stride": [1, 3, 2], "padding": [(0, 1), 2, (3, 0)]},
    {"kernel_size": 2, "stride": 3, "padding": 4, "dilation": 2, "ceil_mode": True},
    {"kernel_size": [2, 2, 300], "stride": 2, "padding": [0, 0, (200, 100)]},
]
BINS = [[3, 2, 4], [5, 7, 13], [2, None, 1], [None, 1, None]]


def cut(options, rank):
    return {name: v[-rank:] if isinstance(v, list) else v for name, v in options.items()}


@pytest.fixture(params=RANKS)
def rank(request):
    return request.param


@pytest.fixture
def inputs(rank, dtype, device):
    """One tensor in both memory formats. Some of its planes hold NaN and infinities."""
    x = sample((2, 5, *LENGTHS[-rank:]), dtype, device)
    if dtype.is_floating_point:
        for channel, value in enumerate([math.nan, math.inf, -math.inf]):
            x[0, channel][torch.rand(x.shape[2:], device=device) < 0.3] = value
    return x, channels_last(x)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("options", WINDOWS, ids=str)
def test_max_and_min(options, rank, inputs):
    options = cut(options, rank)
    windows = reference.sliding(LENGTHS[-rank:], **options)
    check_extreme(partial(function("max_pool", rank), **options), inputs, windows)
    check_extreme(partial(function("min_pool", rank), **options), inputs, windows, minimum=True)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
@pytest.mark.parametrize("options", WINDOWS, ids=str)
def test_average(options, rank, inputs):
    options = cut(options, rank)
    windows = reference.sliding(LENGTHS[-rank:], **options)
    pool = partial(function("avg_pool", rank), **options)
    check_average(pool, inputs, windows, count_include_pad=True)
    check_average(pool, inputs, windows, count_include_pad=False)
    check_average(pool, inputs, windows, divisor_override=50)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("bins", [*BINS, "global"], ids=str)
def test_adaptive_and_global(bins, rank, dtype, inputs):
    kind, options = ("global", {}) if bins == "global" else ("adaptive", {"output_size": bins})
    options = cut(options, rank)
    windows = reference.adaptive(LENGTHS[-rank:], options.get("output_size", 1))
    check_extreme(partial(function(f"{kind}_max_pool", rank), **options), inputs, windows)
    if dtype != torch.bool:
        check_average(partial(function(f"{kind}_avg_pool", rank), **options), inputs, windows)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_unpool_with_duplicate_and_absent_indices(rank, inputs):
    for x in inputs:
        check_unpool(x, (2, 3, 7)[-rank:])


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize(
    ("shape", "strides"),
    [
        ((), ()),
        ((5,), (3,)),
        ((2, 3, 4, 5), (1, 1, 2, 3)),
        ((2, 3, 4, 5), (2, 2, 1, 1)),
        ((2, 1, 3, 2, 1, 2, 3), (1, 5, 2, 1, 1, 3, 2)),
        ((0, 3), (2, 2)),
    ],
    ids=str,
)
def test_dilate(shape, strides, dtype, device):
    x = sample(shape, dtype, device)
    for operand in (x, channels_last(x)) if x.dim() > 2 else (x,):
        assert_equal(P.dilate(operand, strides), reference.dilate(x, strides))
        assert_equal(P.dilate(operand, strides, 1), reference.dilate(x, strides, 1))
    if dtype.is_floating_point:
        spread = reference.dilate(x, strides, 7).to(device)
        assert_equal(with_gradient(lambda x: P.dilate(x, strides), x, spread)[1], x)
