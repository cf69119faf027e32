"""Values, indices and gradients equal torch's wherever torch is right."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import (
    FLOATS,
    RANKS,
    assert_equal,
    assert_rounded,
    channels_last,
    function,
    sample,
    with_gradient,
)

LENGTHS = (6, 9, 19)
# Tuples are cut to the rank. The options are positional, since their order is part of the promise.
CASES = [
    ("max_pool", (2,)),
    ("max_pool", (3, 2, 1, 1, False, True)),
    ("max_pool", ((2, 3, 4), (1, 2, 3), (1, 0, 2), (2, 1, 3), True, True)),
    ("avg_pool", (2,)),
    ("avg_pool", (3, 1, 1)),
    ("avg_pool", ((2, 3, 4), (1, 2, 3), (1, 0, 2), True, False)),
    ("avg_pool", (3, 2, 1, True, True)),
    ("adaptive_max_pool", ((4, 3, 7), True)),
    ("adaptive_max_pool", (1,)),
    ("adaptive_avg_pool", ((7, 4, 5),)),
    ("adaptive_avg_pool", (1,)),
]
FORMS = {"contiguous": lambda x: x, "channels_last": channels_last, "unbatched": lambda x: x[0]}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("family", "options"), CASES, ids=str)
def test_pooling(family, options, rank, dtype, form, device):
    options = [option[-rank:] if isinstance(option, tuple) else option for option in options]
    x = FORMS[form](sample((2, 11, *LENGTHS[-rank:]), dtype, device))
    result, grad = with_gradient(lambda x: function(family, rank)(x, *options), x)
    # In float64, because torch's 16-bit sums round at every step.
    exact = x.cpu().double().contiguous()
    expected, expected_grad = with_gradient(lambda x: function(family, rank, F)(x, *options), exact)
    if isinstance(expected, tuple):
        assert_equal(result[1], expected[1])
        result, expected = result[0], expected[0]
    assert result.dtype == grad.dtype == dtype
    assert_rounded(result, expected)  # Exact for max, whose inputs are far apart.
    assert_rounded(grad, expected_grad)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("divisor", [1, 7, -2])
def test_divisor_override(rank, divisor, device):
    x = sample((2, 3, *LENGTHS[-rank:]), torch.float64, device)
    options = {"kernel_size": 3, "stride": 2, "padding": 1, "divisor_override": divisor}
    torch.testing.assert_close(
        with_gradient(partial(function("avg_pool", rank), **options), x),
        with_gradient(partial(function("avg_pool", rank, F), **options), x),
    )


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("keepdim", [True, False])
def test_global_pooling(rank, keepdim, device):
    x = sample((2, 3, *LENGTHS[-rank:]), torch.float64, device)
    shape = (2, 3) + (1,) * (rank * keepdim)
    torch.testing.assert_close(
        with_gradient(partial(function("global_avg_pool", rank), keepdim=keepdim), x),
        with_gradient(lambda x: x.flatten(2).mean(2).view(shape), x),
    )
    assert_equal(
        with_gradient(lambda x: function("global_max_pool", rank)(x, True, keepdim=keepdim), x),
        with_gradient(lambda x: tuple(part.view(shape) for part in x.flatten(2).max(2)), x),
    )


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", ["default", "pooled", "whole"])
def test_unpooling(rank, form, size, device):
    x = sample((2, 3, *[6 if size == "default" else 7] * rank), torch.float32, device)
    output_size = {"default": None, "pooled": x.shape[2:], "whole": x.shape}[size]
    pooled = function("max_pool", rank, F)(x, 2, return_indices=True)
    values, indices = map(FORMS[form], pooled)
    options = {"indices": indices, "kernel_size": 2, "output_size": output_size}
    assert_equal(
        with_gradient(partial(function("max_unpool", rank), **options), values),
        with_gradient(partial(function("max_unpool", rank, F), **options), values),
    )
