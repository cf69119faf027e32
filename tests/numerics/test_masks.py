"""Masks: their values, spellings and errors, and what autograd keeps."""

import itertools
import math
import re
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import (
    assert_equal,
    channels_last,
    function,
    values_of,
    with_gradient,
)
from torch.testing import assert_close

import torchpool
import torchpool.functional as P
from torchpool._families import average

POOLS = {
    **{f: partial(function(f"{f}_pool", 1), kernel_size=3) for f in ("max", "min", "avg")},
    **{f: partial(function(f"{f}_pool", 1), kernel_size=3) for f in ("median", "var_mean")},
    **{
        f: partial(function(f"{f}_pool", 1), output_size=2)
        for f in ("adaptive_max", "adaptive_avg")
    },
    **{f"global_{f}": function(f"global_{f}_pool", 1) for f in ("max", "avg", "var_mean", "gem")},
    "padded": partial(P.avg_pool1d, kernel_size=3, padding=1, padding_mode="reflect"),
}
each_pool = pytest.mark.parametrize("name", POOLS)


def row(*values, **options):
    return torch.tensor([[values]], **{"dtype": torch.float32, **options})


def test_masked_values(device):
    x, mask = row(-2, -4, math.nan, device=device), row(1, 1, 0, dtype=torch.long, device=device)
    assert_equal(P.global_avg_pool1d(x, mask=mask), row(-3))
    assert_equal(P.global_max_pool1d(x, mask=mask), row(-2))
    x = row(2, math.nan, 4, 6, device=device)
    assert_equal(P.avg_pool1d(x, 2, mask=x == x), row(2, 5))
    assert_equal(P.avg_pool1d(x, 3, 3, 1, mask=x == x), row(2, 5))
    values, indices = P.max_pool1d(x, 1, return_indices=True, mask=x == x)
    assert_equal((values, indices), (row(2, -math.inf, 4, 6), row(0, -1, 2, 3).long()))


def test_with_a_mask_padding_is_absent_too(device):
    x = row(100, 100, 100, 7, device=device)
    pool = torchpool.nn.AvgPool1d(3, 1, 1)
    for layer, batch in itertools.product([pool, torch.jit.script(pool)], [x[..., :3], x]):
        assert_equal(layer(batch, batch > 7)[..., :3], row(100, 100, 100))
    assert_equal(P.avg_pool1d(x, 3, 1, 1, divisor_override=2, mask=x > 7), row(100, 150, 100, 50))
    x = row(1, 4, math.nan, device=device)
    assert_equal(P.avg_pool1d(x, 3, 1, 1, mask=x == x, padding_mode="replicate"), row(2, 2.5, 4))


@each_pool
def test_an_absent_element_reaches_nothing(name, device):
    x, mask = torch.rand(3, 4, 12, device=device), torch.rand(3, 1, 12, device=device) < 0.5
    mask[0] = False
    pool = partial(POOLS[name], mask=mask)
    expected = with_gradient(pool, x)
    for junk in (math.nan, math.inf, -3e38):
        assert_equal(with_gradient(pool, torch.where(mask, x, junk)), expected)
    _, grad = with_gradient(pool, x, torch.full_like(values_of(expected[0]), math.nan))
    assert not grad.masked_select(~mask).any()


@each_pool
def test_spellings_of_a_mask(name):
    x, mask = torch.rand(3, 4, 12), torch.rand(3, 1, 12) < 0.7
    expected = with_gradient(partial(POOLS[name], mask=mask), x)
    full = mask.expand(x.shape)
    for same in (mask * 256, -mask.to(torch.int8), full, full.contiguous(), channels_last(full)):
        assert_close(with_gradient(partial(POOLS[name], mask=same), x), expected)
    tokens = POOLS[name](x.mT, mask=mask.mT, layout="NLC", out_layout="NCL")
    assert_close(tokens, expected[0])


@each_pool
def test_each_call_reads_its_own_mask(name):
    x, mask = torch.rand(2, 4, 12), torch.ones(2, 1, 12, dtype=torch.bool)
    assert_close(POOLS[name](x, mask=mask), POOLS[name](x))
    assert not values_of(POOLS[name](x, mask=~mask)).nan_to_num(posinf=0, neginf=0).any()


@each_pool
def test_vmap_over_the_mask_alone(name):
    x, masks = torch.rand(2, 4, 12), torch.rand(3, 2, 1, 12) < 0.7
    mapped = torch.func.vmap(lambda mask: values_of(POOLS[name](x, mask=mask)))(masks)
    assert_close(mapped, torch.stack([values_of(POOLS[name](x, mask=mask)) for mask in masks]))


@each_pool
def test_autograd_keeps_nothing_large_but_the_mask_and_the_input_of_a_statistic(name):
    x, mask = torch.rand(2, 4, 120, requires_grad=True), torch.rand(2, 4, 120) < 0.7
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        POOLS[name](x, mask=mask)
    large = [t for t in saved if t.numel() >= x.numel() and t.dtype != torch.bool]
    assert [t.data_ptr() for t in large] == [x.data_ptr()] * ("var" in name or "gem" in name)


@each_pool
@pytest.mark.parametrize(
    ("mask", "layout", "error", "message"),
    [
        (torch.ones(2, 1, 6), None, TypeError, "Pass mask.bool()"),
        (torch.ones(2, 6).bool(), None, ValueError, "Pass mask[:, None, :]"),
        (torch.ones(2, 4).bool(), "NLC", ValueError, "Pass mask[:, :, None]"),
        (torch.ones(6).bool(), None, ValueError, "Pass mask[None, None, :]"),
        (torch.ones(1, 2, 1, 6).bool(), None, ValueError, "must have 3 dimensions"),
        (torch.ones(2, 1, 5).bool(), None, ValueError, "[2, 1, 5] for an input of shape [2, 4, 6]"),
        (torch.ones(3, 1, 6).bool(), None, ValueError, "the input's length or 1"),
        ([[[True]]], None, TypeError, "mask must be a Tensor"),
    ],
)
def test_bad_masks(name, mask, layout, error, message):
    with pytest.raises(error, match=rf"^\w+1d: .*{re.escape(message)}"):
        POOLS[name](torch.ones(2, 4, 6), mask=mask, layout=layout)


class Masked(torch.nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, x, mask):
        return self.pool(x.relu(), mask=mask)


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.nn.MaxPool1d(2),
        torchpool.nn.MinPool1d(2, return_indices=True),
        torchpool.nn.AdaptiveAvgPool1d(3),
    ],
    ids=str,
)
def test_a_scripted_layer_takes_a_mask(layer):
    x, mask = torch.randn(2, 3, 8), torch.randint(2, (2, 1, 8))
    assert_equal(torch.jit.script(layer)(x, mask), layer(x, mask))


@pytest.mark.parametrize("pool", [torchpool.nn.MaxPool1d(2), partial(P.max_pool1d, kernel_size=2)])
def test_fuse_and_revert_do_not_lose_a_mask(pool):
    x, mask = torch.randn(2, 3, 8), torch.rand(2, 1, 8) < 0.4
    with pytest.warns(UserWarning, match="found no ReLU"):
        graph = torchpool.fuse(torch.fx.symbolic_trace(Masked(pool)))
    assert_equal(graph(x, mask), Masked(pool)(x, mask))
    with pytest.raises(ValueError, match="cannot take its mask"):
        torchpool.revert(graph)


def test_revert_does_not_lose_a_padding_mode():
    with pytest.raises(ValueError, match="cannot take its padding_mode"):
        torchpool.revert(torchpool.nn.AvgPool2d(3, padding=1, padding_mode="reflect"))


def test_a_layer_that_was_traced_alone_reverts_without_its_mask():
    x, graph = torch.randn(2, 3, 8), torch.fx.symbolic_trace(torchpool.nn.MaxPool1d(2))
    assert_equal(graph(x, x > 0), P.max_pool1d(x, 2, mask=x > 0))
    assert_equal(torchpool.revert(graph)(x), F.max_pool1d(x, 2))
    with pytest.raises(TypeError, match="positional arguments"):
        graph(x, x > 0)


def test_a_masked_call_reuses_its_step_and_keeps_no_mask(monkeypatch):
    x = torch.tensor([[[1.0, 2, 6]]])
    assert P.avg_pool1d(x, 5, 5, 1).item() == pytest.approx(9 / 5)
    monkeypatch.setattr(average, "plan_for", None)  # The argument rules start with it.
    for flags, mean in [([True, False, True], 3.5), ([1, 1, 0], 1.5)]:
        mask = torch.tensor([[flags]])
        assert P.avg_pool1d(x, 5, 5, 1, mask=mask).item() == mean
        kept = weakref.ref(mask)
        del mask
        assert kept() is None
