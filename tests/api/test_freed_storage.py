"""FSDP and offloading free a tensor's storage and leave its sizes. Reading it would crash."""

import itertools
from functools import partial

import pytest
import torch
from support import RANKS, channels_last, distinct, function

import torchpool.functional as P

pytestmark = pytest.mark.integration


def with_mask(pool, x, mask, *options):
    return pool(x, *options, mask=mask)


def calls(rank):
    """Each function, with its tensors first."""
    x, window = distinct(2, 3, *[4] * rank), [2]
    pooled, indices = function("max_pool", rank)(x, 2, return_indices=True)
    sliding = ["max_pool", "min_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]
    sliding += ["median_pool", "var_mean_pool"]
    whole = [f"global_{kind}_pool" for kind in ("max", "avg", "var_mean", "gem")]
    for families, options in [(sliding, window), (whole, [])]:
        for family, mask in itertools.product(families, [x > 0, (x > 0).long()]):
            yield partial(with_mask, function(family, rank)), [x, mask], options
    padded = partial(function("max_pool", rank), padding=1, padding_mode="reflect")
    yield padded, [x], window
    yield partial(with_mask, padded), [x, x > 0], window
    yield function("global_gem_pool", rank), [x, torch.full([1] * x.dim(), 3.0).double()], []
    yield partial(function("avg_pool", rank), divisor_override=1), [x.int()], window
    for families, tensors, options in [
        (sliding, [x], window),
        (whole, [x], []),
        (["max_unpool"], [pooled, indices], window),
        (["max_pool_grad"], [pooled, x], window),
        (["adaptive_max_pool_grad"], [pooled, x], []),
        # These never read their second tensor.
        (["avg_pool_grad"], [pooled], [x, 2]),
        (["adaptive_avg_pool_grad"], [pooled], [x]),
    ]:
        yield from ((function(family, rank), tensors, options) for family in families)
    yield function("quantile_pool", rank), [x], [0.2, 2]
    yield partial(with_mask, function("mode_pool", rank)), [x.long(), x > 0], window
    yield lambda taps: P.max_pool2d(distinct(1, 4, 4), 2, footprint=taps), [torch.eye(2)], []
    yield P.dilate, [x], [[2] * x.dim()]


@pytest.mark.parametrize("left", [0, 4])
@pytest.mark.parametrize("arrange", [torch.clone, channels_last, lambda x: x.mT.contiguous().mT])
@pytest.mark.parametrize("rank", RANKS)
def test_every_operand(rank, arrange, left):
    for call, tensors, options in calls(rank):
        for place in range(len(tensors)):
            operands = [arrange(tensor.clone()) for tensor in tensors]
            operands[place].untyped_storage().resize_(left)
            with pytest.raises(RuntimeError, match="storage"):
                call(*operands, *options)


@pytest.mark.parametrize("pool", [P.max_pool2d, P.avg_pool2d, P.adaptive_max_pool2d])
def test_a_gradient(pool):
    result = pool(distinct(2, 3, 4, 4).requires_grad_(), 2)
    grad = torch.ones_like(result)
    grad.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="freed"):
        result.backward(grad)


def test_a_saved_operand():
    result = P.max_pool2d(distinct(2, 3, 4, 4).requires_grad_(), 2)
    result.grad_fn.saved_tensors[0].untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match=r"taps of shape .* freed"):
        result.sum().backward()
