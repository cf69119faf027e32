"""The gradient of a sliding variance: constant windows, and large inputs, which go in pieces."""

import random
from functools import partial

import pytest
import torch
from support import FLOATS, RANKS, channels_last, function, weights_like, with_gradient
from torch import func
from torch.testing import assert_close

import torchpool.functional as P
from torchpool._operators import pieces


@pytest.mark.parametrize("value", [1e38, -3e38, 1234.567])
@pytest.mark.parametrize("kernel", [3, 9])
def test_constant_windows_give_no_gradient(value, kernel, device):
    x = torch.full((1, 2, 40), value, device=device)
    x[:, 1, :10] = torch.nan if value > 1e30 else 1
    pool = partial(P.var_mean_pool1d, kernel_size=kernel, stride=1, padding=1)
    for gradient in (with_gradient(pool, x)[1], func.grad(lambda x: pool(x)[0].sum())(x)):
        assert not gradient[:, 0].any() and not gradient[:, 1, 10 + kernel :].any()


def test_constant_windows_have_a_second_derivative(device):
    def total(x):
        return P.var_mean_pool1d(x, 2, 1)[0].sum()

    x = torch.full((1, 1, 3), 5.0, device=device)
    expected = torch.tensor([[1, -1, 0], [-1, 2, -1], [0, -1, 1]], device=device) / 2
    for hessian in (torch.autograd.functional.hessian(total, x), func.hessian(total)(x)):
        assert_close(hessian.view(3, 3), expected)


def test_a_variance_that_underflows_has_a_gradient(device):
    x = torch.tensor([[[1e-30, 3e-30]]], device=device)
    variance, gradient = with_gradient(
        lambda x: P.var_mean_pool1d(x, 2)[0].sum(), x, x.new_ones(())
    )
    assert variance == 0
    assert_close(gradient.flatten().tolist(), [-1e-30, 1e-30], rtol=1e-5, atol=0)


@pytest.mark.parametrize("rank", RANKS)
def test_pieces_give_what_the_whole_does(rank, device, monkeypatch):
    choose, dims = random.Random(rank).choice, set()
    cut = pieces.Piece.cut
    monkeypatch.setattr(pieces.Piece, "cut", lambda p, *rest: dims.add(p.dim) or cut(p, *rest))
    for _ in range(25):
        lengths = [5] * rank
        lengths[choose(range(rank))] = choose([5, 47, 64])
        x = torch.randn(choose([1, 2]), choose([1, 3]), *lengths, device=device).to(choose(FLOATS))
        x = choose([torch.clone, channels_last])(x).requires_grad_()
        pool = partial(
            function("var_mean_pool", rank),
            kernel_size=choose([1, 2, 3]),
            stride=choose([1, 2, 5]),
            padding=choose([0, 1, 4, "same"]),
            dilation=choose([1, 2]),
            ceil_mode=choose([False, True]),
            correction=choose([0, 1]),
            mask=choose([None, x > -1, x[:1, :1] > -1]),
        )
        outcomes, used = [], choose([slice(1), slice(1, 2), slice(2)])
        for least in (2**30, 1):
            monkeypatch.setitem(pieces._LEAST_ELEMENTS, device, least)
            results = pool(x)
            grads = [weights_like(result) for result in results[used]]
            outcomes.append([*results, *torch.autograd.grad(results[used], x, grads)])
        assert_close(*outcomes, check_stride=True)
    assert dims >= {1, *range(2, 2 + rank)}


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 4), (torch.bfloat16, 5)], ids=str)
@pytest.mark.parametrize("shape", [(8, 16, 128, 128), (1, 1, 2048, 1024)])
def test_both_passes_take_a_few_times_the_input(shape, dtype, most):
    x = torch.randn(shape, dtype=dtype, requires_grad=True)
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        results = P.var_mean_pool2d(x, 3, 1, 1)
        torch.autograd.grad(results, x, [x.detach()] * 2)
    events = [e for e in profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    assert 3 < changes.cumsum(0).max() / x.nbytes < most
