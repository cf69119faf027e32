"""Derivatives of every order and mode, and what autograd keeps for them."""

import weakref
from functools import partial

import pytest
import torch
from support import (
    OPERATIONS,
    RANKS,
    assert_equal,
    channels_last,
    distinct,
    function,
    values_of,
    weights_like,
    with_gradient,
)
from torch.autograd import gradcheck, gradgradcheck
from torch.utils.checkpoint import checkpoint

import torchpool.functional as P

FAMILIES = {
    "max_pool": {"kernel_size": 2, "stride": 1, "padding": 2, "dilation": 2},
    "min_pool": {"kernel_size": 3, "stride": 2, "padding": "same"},
    "avg_pool": {"kernel_size": 3, "stride": 2, "padding": [(1, 0)], "ceil_mode": True},
    "adaptive_max_pool": {"output_size": 3},
    "adaptive_avg_pool": {"output_size": 3},
    "global_max_pool": {},
    "global_avg_pool": {"keepdim": False},
}


def check_derivatives(operation, x, fast_mode):
    def squared(x):  # Pooling alone has no second derivative to get wrong.
        return values_of(operation(x)) ** 2

    x.requires_grad_()
    options = {"fast_mode": fast_mode, "check_batched_grad": True}
    assert gradcheck(squared, x, check_forward_ad=True, check_batched_forward_grad=True, **options)
    assert gradgradcheck(squared, x, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("family", FAMILIES)
def test_gradcheck_in_each_rank(family, rank, device):
    x = distinct(2, *(2, 2, 4)[-rank:], device=device)
    check_derivatives(partial(function(family, rank), **FAMILIES[family]), x, fast_mode=rank == 3)


@pytest.mark.parametrize("name", OPERATIONS)
def test_gradcheck_of_each_operation(name, device):
    x = channels_last(distinct(2, 4, 5, 6, device=device))
    check_derivatives(OPERATIONS[name], x, fast_mode=True)


@pytest.mark.parametrize("rank", RANKS)
def test_gradcheck_of_unpool_with_duplicates(rank, device):
    x = distinct(2, *(2, 2, 4)[-rank:], device=device)
    indices = torch.randint(-1, 2**rank, x.shape, device=device)
    unpool = partial(function("max_unpool", rank), indices=indices, kernel_size=1, output_size=2)
    check_derivatives(unpool, x, fast_mode=False)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("family", [f for f in FAMILIES if hasattr(P, f"{f}1d_grad")])
@pytest.mark.parametrize("layouts", ["none", "channels_last", "strings"])
def test_grad_functions_equal_autograd(family, rank, layouts, device):
    axes = "DHW"[-rank:]
    x, named = distinct(3, 4, *(4, 5, 6)[-rank:], device=device), {}
    if layouts == "channels_last":
        x = channels_last(x)
    elif layouts == "strings":
        named = {"layout": f"{axes[::-1]}CN", "out_layout": f"N{axes}C"}
    output, expected = with_gradient(
        partial(function(family, rank), **FAMILIES[family], **named), x
    )
    options = {} if "adaptive" in family else FAMILIES[family]
    grad = function(f"{family}_grad", rank)(weights_like(output), x, **options, **named)
    assert_equal(grad, expected)
    assert grad.is_contiguous() == (layouts != "channels_last")


@pytest.mark.parametrize("name", ["max", "avg"])
def test_a_gradient_does_not_depend_on_the_input(name):
    x = distinct(1, 4, 6, 6).requires_grad_()
    output = OPERATIONS[name](x)
    weights = weights_like(output).requires_grad_()
    (grad,) = torch.autograd.grad(output, x, weights, create_graph=True)
    assert_equal(torch.autograd.grad(grad.sum(), x, materialize_grads=True), (x * 0,))


def saved_bytes(operation, x):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        output = operation(x)
    return sum(tensor.nbytes for tensor in saved) / output.numel()


def test_autograd_keeps_only_taps(device):
    x = torch.randn(2, 3, 20, 20, device=device, requires_grad=True)
    assert saved_bytes(lambda x: P.max_pool2d(x, (15, 17), 1), x) == 1
    assert saved_bytes(lambda x: P.max_pool2d(x, 16, 1), x) == 8
    assert saved_bytes(lambda x: P.avg_pool2d(x, 3), x) == 0
    assert saved_bytes(lambda x: P.adaptive_avg_pool2d(x, 3), x) == 0
    assert saved_bytes(lambda x: P.dilate(x, (1, 1, 2, 2)), x) == 0


@pytest.mark.parametrize("name", ["max", "avg"])
def test_the_graph_holds_neither_input_nor_output(name):
    x = torch.randn(1, 4, 6, 6, requires_grad=True) * 2
    output = OPERATIONS[name](x)
    loss, tensors = output.sum(), [weakref.ref(x), weakref.ref(output)]
    del x, output
    assert [tensor() for tensor in tensors] == [None, None]
    loss.backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference_computes_no_taps(mode):
    x = torch.randn(1, 1, 4, 4, requires_grad=True)
    with mode(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run:
        assert not P.max_pool2d(x, 2).requires_grad
    assert {e.name for e in run.events() if "torchpool" in e.name} == {"torchpool::_max_pool"}


@pytest.mark.parametrize("name", OPERATIONS)
def test_results_can_change_in_place(name, device):
    operation, x = OPERATIONS[name], distinct(2, 4, 6, 7, device=device)
    assert_equal(
        with_gradient(lambda x: values_of(operation(x)).relu_(), x),
        with_gradient(lambda x: values_of(operation(x)).relu(), x),
    )


@pytest.mark.parametrize("name", ["max", "avg", "adaptive_avg", "global_avg", "unpool", "dilate"])
def test_results_are_not_views(name):
    x = distinct(2, 4, 6, 7).requires_grad_()
    assert not OPERATIONS[name](x)._is_view()
    assert not OPERATIONS[name](channels_last(x))._is_view()


def test_changing_indices_in_place_is_noticed_or_harmless():
    x = (distinct(1, 1, 4, 4) + 1).requires_grad_()
    values, indices = P.adaptive_max_pool2d(x, 2, return_indices=True)
    unpooled = P.max_unpool2d(values, indices, 2)
    indices.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        unpooled.sum().backward()
    values.sum().backward()
    assert_equal(x.grad, (unpooled == x).double())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", OPERATIONS)
def test_checkpointing(name, reentrant):
    operation, x = OPERATIONS[name], distinct(2, 4, 6, 7).requires_grad_()
    output = values_of(checkpoint(operation, x, use_reentrant=reentrant))
    output.backward(weights_like(output))
    assert_equal(x.grad, with_gradient(operation, x)[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_autocast_keeps_the_type(name, dtype, device):
    x = distinct(2, 4, 6, 7, dtype=dtype, device=device)
    expected = with_gradient(OPERATIONS[name], x)
    with torch.autocast(device, torch.bfloat16):
        assert_equal(with_gradient(OPERATIONS[name], x), expected)


@pytest.mark.parametrize("name", OPERATIONS)
def test_deterministic_mode_is_content(name, device):
    x = distinct(2, 4, 6, 7, device=device)
    expected = with_gradient(OPERATIONS[name], x)
    torch.use_deterministic_algorithms(True)
    try:
        assert_equal(with_gradient(OPERATIONS[name], x), expected)
    finally:
        torch.use_deterministic_algorithms(False)
