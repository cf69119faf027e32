"""Masks and padding modes: their values, spellings and errors, and what autograd keeps."""

import itertools
import math
import random
import re
import weakref
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import (
    FLOATS,
    RANKS,
    assert_equal,
    channels_last,
    function,
    sample,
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


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("replicate", [4 / 3, 3, 14 / 3]), ("Reflect", [5 / 3, 3, 10 / 3]), ("CIRCULAR", [3, 3, 3])],
)
def test_padding_modes(mode, expected, device):
    x = row(1, 2, 6, device=device)
    assert_close(P.avg_pool1d(x, 3, 1, 1, padding_mode=mode).cpu(), row(*expected))
    x = torch.randn(2, 3, 6, 7, device=device)
    layer = torchpool.nn.MaxPool2d(3, 2, [(1, 2), (2, 0)], padding_mode=mode)
    padded = with_gradient(lambda x: F.max_pool2d(F.pad(x, (2, 0, 1, 2), mode.lower()), 3, 2), x)
    assert_close(with_gradient(layer, x), padded)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("rank", RANKS)
def test_padding_of_every_length_and_its_gradient_rounded_once(rank, mode, dtype, device):
    choose = random.Random(rank).choice
    for _ in range(12):
        lengths = [choose([1, 2, 3, 6]) for _ in range(rank - 1)] + [choose([1, 2, 5, 300 // rank])]
        most = [min(n, 5) + {"reflect": -1, "replicate": 3, "circular": 0}[mode] for n in lengths]
        sides = [(choose([0, min(m, 1), m]), choose([0, min(m, 1), m])) for m in most]
        x = choose([torch.clone, channels_last])(
            sample((2, choose([1, 3, 8]), *lengths), dtype, device)
        )
        pool = partial(function("max_pool", rank), kernel_size=1, padding=sides, padding_mode=mode)
        flat = [side for pair in reversed(sides) for side in pair]
        expected = with_gradient(partial(F.pad, pad=flat, mode=mode), x.cpu().double())
        assert_equal(with_gradient(pool, x), tuple(t.to(dtype) for t in expected))


def test_a_long_replicated_edge_has_an_accurate_gradient():
    pool = partial(P.max_pool1d, kernel_size=1, padding=(2**20, 0), padding_mode="replicate")
    gradient = with_gradient(pool, row(1, 2), torch.full((1, 1, 2**20 + 2), 0.1))[1]
    assert_close(gradient, row((2**20 + 1) / 10, 0.1))


@pytest.mark.parametrize(
    ("mode", "padding", "error", "message"),
    [
        ("zeros", 1, ValueError, "padding_mode must be 'reflect', 'replicate', 'circular' or None"),
        (True, 1, TypeError, "padding_mode must be"),
        ("reflect", 4, ValueError, "padding_mode reflect needs padding of at most 3"),
        ("circular", 5, ValueError, "padding_mode circular needs padding of at most 4"),
        ("replicate", 5_000_000, ValueError, "padding_mode replicate needs .* at most 1048576"),
    ],
)
def test_bad_padding_modes(mode, padding, error, message):
    with pytest.raises(error, match=f"^max_pool1d: {message}"):
        P.max_pool1d(torch.ones(1, 1, 4), 3, 1, padding, padding_mode=mode)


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
