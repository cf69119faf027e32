"""GeM gives the same by each of its routes, and may change route between the passes."""

import math
from functools import partial

import pytest
import torch
from support import assert_equal, channels_last, distinct, with_gradient
from torch import func
from torch.autograd.functional import jacobian
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchpool.functional as P


def by_transform(x, p):
    grads, mean = func.grad_and_value(lambda *both: P.global_gem_pool1d(*both).sum(), (0, 1))(x, p)
    return mean, *grads


def by_autograd(x, p):
    leaves = x.detach().requires_grad_(), p.detach().requires_grad_()
    mean = P.global_gem_pool1d(*leaves).sum()
    return mean, *torch.autograd.grad(mean, leaves)


def under_a_mode(x, p):
    with FlopCounterMode(display=False):
        return by_autograd(x, p)


@pytest.mark.parametrize("route", [by_autograd, by_transform, under_a_mode])
@pytest.mark.parametrize("p", [1e-12, 1e-8])
def test_a_tiny_exponent_gives_the_geometric_mean(route, p):
    x = torch.tensor([[[1.0, 2, 3, 4]]])
    mean = torch.tensor(24**0.25)
    expected = mean, mean / (4 * x), mean * x.log().var(correction=0) / 2
    assert_close(route(x, torch.tensor(p)), expected, rtol=1e-5, atol=0)
    assert_close(func.vmap(partial(P.global_gem_pool1d, p=p))(x).sum(), mean)


@pytest.mark.parametrize("route", [by_autograd, by_transform, under_a_mode])
@pytest.mark.parametrize("p", [1e-4, 0.01, 0.1, 0.3])
def test_a_small_exponent_is_accurate(route, p):
    x = torch.randn(1, 1, 49).relu()
    leaves = x.double().requires_grad_(), torch.tensor(p, dtype=torch.float64, requires_grad=True)
    mean = (leaves[0].clamp(min=1e-6) ** leaves[1]).mean() ** (1 / leaves[1])
    exact = mean, *torch.autograd.grad(mean, leaves)
    assert_close(route(x, torch.tensor(p)), exact, rtol=1e-4, atol=0, check_dtype=False)


@pytest.mark.parametrize("route", [by_autograd, under_a_mode, by_transform])
def test_the_gradient_of_the_exponent_ignores_the_thread_count(route):
    x, p = torch.rand(1, 170_000, 2, dtype=torch.float64), torch.tensor(2.5, dtype=torch.float64)
    threads, grads = torch.get_num_threads(), set()
    try:
        for count in range(1, 6):
            torch.set_num_threads(count)
            grads.add(route(x, p)[2].item())
    finally:
        torch.set_num_threads(threads)
    assert len(grads) == 1


@pytest.mark.parametrize("is_learned", [False, True])
def test_a_checkpoint_may_run_again_by_another_route(is_learned, device):
    x = (distinct(2, 3, 5, device=device) + 1).requires_grad_()
    p = torch.tensor([2.5], device=device, requires_grad=True) if is_learned else 2.5
    pool = partial(P.global_gem_pool1d, p=p, mask=x > 0.7)
    checkpointed = partial(checkpoint, pool, use_reentrant=False)
    leaves = (x, p) if is_learned else (x,)
    expected, loss = torch.autograd.grad(pool(x).sum(), leaves), checkpointed(x).sum()
    with FlopCounterMode(display=False):
        assert_close(torch.autograd.grad(loss, leaves), expected)
        loss = checkpointed(x).sum()
    assert_close(torch.autograd.grad(loss, leaves), expected)
    assert_close(jacobian(checkpointed, x, vectorize=True), jacobian(pool, x))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_an_exponent_on_the_cpu_does_not_wait_for_the_gpu():
    x, p = torch.rand(2, 3, 5, device="cuda"), torch.tensor([2.5])
    pool, grad = partial(P.global_gem_pool1d, p=p, eps=0), x.new_ones(2, 3, 1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = pool(x), with_gradient(pool, x, grad)[0], func.vmap(pool)(x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(results, (P.global_gem_pool1d(x, 2.5, 0),) * 3)


@pytest.mark.integration
def test_compiled_powers_that_overflow_are_taken_again():
    torch.compiler.reset()
    checkpointed = partial(checkpoint, P.global_gem_pool2d, use_reentrant=False)
    compiled = torch.compile(lambda x: checkpointed(x), fullgraph=True)
    for scale in (1, 1e30):
        x = channels_last(torch.randn(2, 3, 4, 5) * scale)
        assert_close(with_gradient(compiled, x), with_gradient(P.global_gem_pool2d, x))
    x[0, 0, 0, 0], x[0, 1, 0, 0] = math.nan, math.inf
    assert_equal(with_gradient(compiled, x)[0][0, :2].flatten(), torch.tensor([math.nan, math.inf]))


@pytest.mark.integration
def test_compiled_transforms():
    def transforms(x):
        pool = P.global_gem_pool1d
        return func.vmap(pool)(x), func.jvp(pool, (x,), (x,)), func.grad(lambda x: pool(x).sum())(x)

    torch.compiler.reset()
    x = distinct(2, 3, 5) + 1
    assert_close(torch.compile(transforms, backend="aot_eager", fullgraph=True)(x), transforms(x))
