"""The median, the variance and the generalised mean, where the usual recipes go wrong."""

import copy
import math
import pickle
from functools import partial

import pytest
import torch
from support import FLOATS, assert_equal, channels_last, distinct, reference, with_gradient
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import torchpool
import torchpool.functional as P


def row(*values, **options):
    return torch.tensor([[values]], **{"dtype": torch.float32, **options})


def transformed(pool):
    """Under a transform, GeM is a composition and not one kernel."""
    return lambda x, *more, **options: func.vmap(lambda x: pool(x, *more, **options))(x[None])[0]


both_gems = pytest.mark.parametrize(
    "gem", [P.global_gem_pool1d, transformed(P.global_gem_pool1d)], ids=["kernel", "composed"]
)


def test_medians(device):
    assert_equal(P.median_pool1d(row(1, 9, 2, 3, 8, device=device), 3, 1), row(2, 3, 3))
    x = row(5, 2, 2, 7, math.nan, 1, math.nan, 0, device=device)
    values, indices = P.median_pool1d(x, 4, 4, 4, return_indices=True)
    assert_equal(values, row(0, 2, math.nan, 0))
    assert indices.tolist() == [[[-1, 1, 6, -1]]]


@pytest.mark.parametrize("kernel", [3, 4, 5, 9, 17])
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_medians_are_those_of_torch(kernel, arrange, device):
    x = arrange(torch.randn(2, 3, 40, 45, device=device))
    expected = x.unfold(2, kernel, 1).unfold(3, kernel, 1).flatten(-2).median(-1).values
    assert_equal(P.median_pool2d(x, kernel, 1), expected)


def test_variances(device):
    variance, mean = P.var_mean_pool1d(row(4096, 4097, 4098, device=device), 3)
    assert_close((variance.cpu(), mean.cpu()), (row(2 / 3), row(4097)))
    x, mask = row(3, math.nan, device=device), row(1, 0, dtype=torch.bool, device=device)
    pool = partial(P.global_var_mean_pool1d, correction=1, mask=mask)
    assert_equal(with_gradient(pool, x), ((row(0), row(3)), row(0, 0)))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("kernel", [2, 7, 30, None])
def test_variance_is_accurate_far_from_zero(kernel, arrange, device):
    x = arrange(torch.randn(1, 9, 60, 50, device=device) + 10_000)
    windows = reference.sliding([60, 50], kernel or [60, 50], 3)
    variance, _ = P.var_mean_pool2d(x, kernel, 3) if kernel else P.global_var_mean_pool2d(x)
    assert_close(variance.cpu().double(), reference.var_mean_pool(x, windows)[0], rtol=1e-4, atol=0)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_constant_window_has_no_variance(dtype, device):
    x = torch.full((2, 3, 20, 33), 1234.567, dtype=dtype, device=device)
    for variance, mean in (P.var_mean_pool2d(x, 7, 1, 3), P.global_var_mean_pool2d(x)):
        assert not variance.any()
        assert (mean == x[0, 0, 0, 0]).all()


@pytest.mark.parametrize("used", [0, 1], ids=["variance", "mean"])
@pytest.mark.parametrize(
    "pool", [partial(P.var_mean_pool1d, kernel_size=3), P.global_var_mean_pool1d]
)
def test_either_result_alone_has_derivatives(pool, used, device):
    x = distinct(1, 2, 6, device=device).requires_grad_()
    assert gradcheck(lambda x: pool(x)[used], x, check_forward_ad=True)
    assert gradgradcheck(lambda x: pool(x)[used], x, check_fwd_over_rev=True)


@pytest.mark.parametrize(
    ("pool", "values", "expected"),
    [
        (partial(P.var_mean_pool1d, kernel_size=2), (1, 2, math.nan), (-0.5, 0.5, 0)),
        (partial(P.var_mean_pool1d, kernel_size=2, dilation=2), (1, math.inf, 2), (-0.5, 0, 0.5)),
        (partial(P.var_mean_pool1d, kernel_size=2, correction=2), (math.nan, 1), (0, 0)),
        (partial(P.global_var_mean_pool1d, correction=1), (math.inf,), (0,)),
        (P.global_var_mean_pool1d, (1e38, 1e38, 1e38, 1e38), (0, 0, 0, 0)),
    ],
)
def test_an_element_that_moves_no_variance_has_no_gradient(pool, values, expected, device):
    x = row(*values, device=device)
    assert_equal(with_gradient(pool, x, row(1, device=device))[1], row(*expected))
    for jacobian in (func.jacrev, func.jacfwd):
        assert_equal(jacobian(lambda x: pool(x)[0].sum())(x), row(*expected))


def test_forward_mode_is_accurate_far_from_zero(device):
    x = row(10_000, 10_001, 10_002.5, device=device)
    for pool in (P.global_var_mean_pool1d, partial(P.var_mean_pool1d, kernel_size=3)):
        (variance, _), (tangent, _) = func.jvp(pool, (x,), (x,))
        assert_close(tangent, 2 * variance)


@both_gems
@pytest.mark.parametrize("p", [3, 2.5])
def test_gem_counts_subnormal_elements_as_zero(gem, p, device):
    assert gem(row(1e-40, 2e-40, device=device), p, 0) == 0


@both_gems
def test_gem_is_finite_whenever_its_input_is(gem, device):
    assert gem(row(30, 60, dtype=torch.float16, device=device)).item() == pytest.approx(49.53, 1e-3)
    x = row(1e30, 1e30, device=device)
    for p in (0.5, 3, 40):
        result, grad = with_gradient(partial(gem, p=p), x, torch.ones_like(x[..., :1]))
        assert_close((result.cpu(), grad.cpu()), (row(1e30), row(0.5, 0.5)))
    largest = torch.finfo(torch.float32).max
    assert_close(gem(row(largest, largest, device=device)).cpu(), row(largest))
    assert_close(gem(row(-5, 0, device=device)).cpu(), row(1e-6), rtol=1e-5, atol=0)


@both_gems
@pytest.mark.parametrize("eps", [0, 1e-6])
def test_gem_of_nothing_is_zero(gem, eps, device):
    x, p = row(math.nan, 2, device=device).requires_grad_(), torch.tensor(3.0, requires_grad=True)
    result = gem(x, p, eps, mask=torch.zeros_like(x, dtype=torch.bool))
    assert_equal((result, *torch.autograd.grad(result, (x, p))), (row(0), row(0, 0), p * 0))


@both_gems
def test_gem_passes_on_nan_and_infinity(gem, device):
    x = torch.tensor([[[1, math.nan], [math.inf, 1]]], device=device)
    assert_equal(gem(x).flatten(), torch.tensor([math.nan, math.inf]))


def test_gem_has_derivatives_in_its_exponent(device):
    x = (distinct(2, 2, 5, device=device) + 0.33).requires_grad_()
    p = torch.tensor([2.5], dtype=x.dtype, device=device, requires_grad=True)
    pool = partial(P.global_gem_pool1d, mask=x[:, :1] < 0.7)
    assert gradcheck(pool, (x, p), check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(pool, (x, p), check_fwd_over_rev=True)


def test_a_learnable_exponent():
    layer = torchpool.nn.GlobalGeMPool2d(4, learnable=True)
    assert_equal(dict(layer.state_dict()), {"p": torch.tensor([4.0])})
    assert repr(layer) == "GlobalGeMPool2d(learnable=True, eps=1e-06, keepdim=True)"
    layer.load_state_dict({"p": torch.tensor([2.0])})
    x = torch.rand(2, 3, 4, 5)
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(x), P.global_gem_pool2d(x, 2))
    layer(x).sum().backward()
    assert layer.p.grad.item() > 0
    layer.reset_parameters()
    assert layer.p.item() == 4
    assert not torchpool.nn.GlobalGeMPool2d().state_dict()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("MedianPool1d", {"kernel_size": 3, "padding": 1, "padding_mode": "circular"}),
        ("QuantilePool1d", {"q": 0.8, "kernel_size": 4, "dilation": 2, "footprint": (1, 0, 1, 1)}),
        ("VarMeanPool1d", {"kernel_size": 3, "stride": 2, "dilation": 2, "correction": 1}),
        ("GlobalVarMeanPool1d", {"correction": 1, "keepdim": False, "layout": "NLC"}),
        ("GlobalGeMPool1d", {"p": 2, "eps": 0.1, "out_layout": "LNC"}),
    ],
)
def test_a_layer_calls_its_function(name, options):
    x, layer = torch.randn(2, 3, 9), getattr(torchpool.nn, name)(**options)
    [pool] = [getattr(P, n) for n in P.__all__ if n.replace("_", "") == name.lower()]
    assert_equal(layer(x, x > -1), pool(x, mask=x > -1, **options))
    assert_equal(eval(repr(layer), vars(torchpool.nn))(x), pool(x, **options))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: P.global_gem_pool1d(x, 0), ValueError, "p must be positive"),
        (lambda x: P.global_gem_pool1d(x, torch.tensor(-1.0)), ValueError, "p must be positive"),
        (lambda x: P.global_gem_pool1d(x, math.inf), ValueError, "p must be finite"),
        (lambda x: P.global_gem_pool1d(x, torch.ones(2)), ValueError, "p must have one element"),
        (lambda x: P.global_gem_pool1d(x, "3"), TypeError, "p must be a real number"),
        (lambda x: P.global_gem_pool1d(x, eps=-1), ValueError, "eps must be at least 0"),
        (lambda x: P.global_gem_pool1d(x.long()), TypeError, "input must be float16"),
        (lambda x: P.var_mean_pool1d(x.long(), 2), TypeError, "input must be float16"),
        (lambda x: P.var_mean_pool1d(x, 2, correction=math.nan), ValueError, "must be finite"),
        (lambda x: P.var_mean_pool1d(x, 2, correction=None), TypeError, "must be a real number"),
        (lambda x: torchpool.nn.GlobalGeMPool1d(-1), ValueError, "p must be positive"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"^\w+1d: .*{message}"):
        call(torch.ones(1, 2, 4))
