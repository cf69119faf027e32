"""Memory formats and layout strings."""

import contextlib
import re
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import (
    RANKS,
    assert_equal,
    channels_last,
    distinct,
    function,
    is_channels_last,
    sample,
    with_gradient,
)
from torch.testing import assert_close

import torchpool.functional as P
from torchpool import _C
from torchpool._arguments import layout as layout_rules

LENGTHS = {"N": 2, "T": 3, "C": 2, "D": 4, "H": 5, "W": 7, "4c": 4, "2n": 2}
FAMILIES = ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"]


@contextlib.contextmanager
def no_copies():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as run:
        yield
    names = {event.name for event in run.events()}
    assert any("torchpool" in name for name in names) and "aten::copy_" not in names


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("last", [False, True])
def test_memory_formats_survive_without_a_copy(family, rank, last, device):
    x = sample((2, 3, *(4, 5, 6)[-rank:]), device=device)
    x = channels_last(x) if last else x
    weights = function(family, rank)(x, 2)
    with no_copies():
        results = with_gradient(lambda x: function(family, rank)(x, 2), x, weights)
    for result in results:
        assert (is_channels_last(result), result.is_contiguous()) == (last, not last)


def test_unpool_and_dilate_keep_channels_last():
    values, indices = P.max_pool2d(channels_last(sample((2, 3, 4, 6))), 2, return_indices=True)
    with no_copies():
        results = indices, P.max_unpool2d(values, indices, 2), P.dilate(values, (1, 1, 2, 2))
    assert all(map(is_channels_last, results))


def test_the_format_follows_the_order_of_the_strides():
    x = sample((2, 6, 8, 8))
    last = channels_last(x)
    one_image = x[0].permute(1, 2, 0).contiguous().permute(2, 0, 1).unsqueeze(0)
    for operand in (last[:, :3], last[..., 1:, 2:], last[::2], one_image):
        assert is_channels_last(P.max_pool2d(operand, 2))
    for operand in (x[:, :3], x.mT, last.mT, last[0], x[:, :1].expand(2, 6, 8, 8)):
        assert P.max_pool2d(operand, 2).is_contiguous()
    for operand in (last[:, :3], last[..., 1:, 2:], x[:, :3], last.mT):
        assert_equal(P.max_pool2d(operand, 3, 2, 1), P.max_pool2d(operand.contiguous(), 3, 2, 1))


def key_of(x):
    return _C.call_key((x,), {}, ("input",))


@pytest.mark.parametrize(
    ("ndim", "lengths", "strides"),
    [(3, range(4), range(10)), (4, (1, 2), (0, 1, 2, 3, 4, 8)), (5, (1, 2), (1, 2, 4, 8))],
)
def test_tensors_that_share_a_cache_key_share_a_format(ndim, lengths, strides):
    formats = {}
    for shape, stride in product(product(lengths, repeat=ndim), product(strides, repeat=ndim)):
        x = torch.empty_strided(shape, stride)
        is_last = layout_rules.is_channels_last(x, ndim - 2)
        assert formats.setdefault(key_of(x), is_last) == is_last, (shape, stride)
    assert None not in formats and set(formats.values()) == {False, True}


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_other_lengths_share_a_cache_key(arrange):
    assert key_of(arrange(torch.empty(2, 3, 4, 5))) == key_of(arrange(torch.empty(9, 8, 7, 6)))


def test_a_repeated_call_with_tensors_by_keyword_reads_each_of_them():
    for x in (distinct(2, 3, 4, 4), channels_last(distinct(2, 3, 4, 4)), distinct(3, 2, 6, 8)):
        y, indices = P.max_pool2d(kernel_size=2, input=x, return_indices=True)
        expected = torch.nn.functional.max_unpool2d(y, indices, 2)
        for result in (
            P.max_unpool2d(y, indices=indices, kernel_size=2),
            P.max_pool2d_grad(input=x, grad_output=y, kernel_size=2),
        ):
            assert_equal(result, expected)
            assert result.stride() == x.stride()


def arranged(tensor, names, order):
    return tensor.permute([names.index(name) for name in order])


@st.composite
def layouts(draw):
    """The names of some dimensions with the pooled ones last, and two orders of them."""
    rank = draw(st.integers(1, 3))
    others = draw(st.sampled_from(["", "C", "N C", "N T C", "N C 4c", "N C 2n 4c"])).split()
    names = others + list("DHW"[-rank:])
    return rank, names, draw(st.permutations(names)), draw(st.permutations(names))


@given(layouts(), st.sampled_from(FAMILIES), st.booleans())
def test_any_layout_means_a_permutation(drawn, family, contiguous):
    rank, names, order, out_order = drawn
    pool, size = function(family, rank), (1, 2, 3)[-rank:]
    options = {"return_indices": True} if "max" in family else {}
    base = distinct(*[LENGTHS[name] for name in names])
    x = arranged(base, names, order)
    x = x.contiguous() if contiguous else x

    actual = pool(x, size, layout="".join(order), out_layout="".join(out_order), **options)
    expected = pool(base.reshape(-1, *base.shape[-rank:]), size, **options)
    for a, e in zip(*[r if options else [r] for r in (actual, expected)], strict=True):
        assert a.is_contiguous()
        assert_close(a, arranged(e.view(*base.shape[:-rank], *e.shape[1:]), names, out_order))


@given(st.text("NCDHWLTnchwlx0124 -é²", max_size=8), st.integers(1, 3))
def test_any_string_works_or_is_refused(layout, rank):
    spelled = (layout.upper() if re.fullmatch("[a-z]*", layout) else layout).replace("L", "W")
    names = re.findall("[1-9][0-9]*[a-z]|[A-Z]", spelled.replace("l", "w"))
    blocks = {name[-1].upper() for name in names if len(name) > 1}
    pooled = set("DHW"[-rank:])
    is_valid = len("".join(set(names))) == len(layout) and pooled <= set(names)
    is_valid = is_valid and blocks <= set(names) - pooled
    x = torch.empty([int(name[:-1] or 2) for name in names], device="meta")
    if is_valid:
        shape = function("max_pool", rank)(x, 2, layout=layout).shape
        assert shape == tuple(1 if n in pooled else int(n[:-1] or 2) for n in names)
    else:
        with pytest.raises(ValueError, match=f"max_pool{rank}d: layout"):
            function("max_pool", rank)(x, 2, layout=layout)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC", "CHWN", "HW", "NTCHW", "NCHW4c", "NCHW2n4c"])
def test_adjacent_pooled_axes_need_no_copy(layout, device):
    x = sample([LENGTHS[name] for name in re.findall(r"\d?.", layout)], device=device)
    with no_copies():
        P.avg_pool2d(x, 2, layout=layout)


def test_a_stated_layout_is_never_overridden():
    x = channels_last(sample((2, 3, 4, 6)))
    expected = P.max_pool2d(x, 2)
    for stated in ({"layout": "NCHW"}, {"out_layout": "NCHW"}):
        assert P.max_pool2d(x, 2, **stated).is_contiguous()
        assert_equal(P.max_pool2d(x, 2, **stated), expected)
    with no_copies():
        result = P.max_pool2d(x, 2, out_layout="NHWC")
    assert result.is_contiguous()
    assert_equal(result, expected.permute(0, 2, 3, 1))
    assert_equal(P.max_pool2d(x[0], 2, out_layout="HWC"), result[0])


def test_synonyms():
    x = sample((2, 6, 3))
    for layout in ("NLC", "nwc", "nlc", "BWF"):
        assert_equal(P.max_pool1d(x, 2, layout=layout), P.max_pool1d(x.mT, 2).mT)
    assert_equal(P.max_pool1d(x, 2, layout="NLC", out_layout="ncw"), P.max_pool1d(x.mT, 2))


def test_keepdim_removes_the_pooled_axes_of_out_layout():
    x = distinct(2, 4, 5, 3)
    options = {"keepdim": False, "layout": "NHWC", "out_layout": "HCWN"}
    assert_close(P.global_avg_pool2d(x, **options), x.mean((1, 2)).T)
    assert_equal(
        P.global_max_pool2d(x, True, **options), tuple(x.flatten(1, 2).permute(2, 0, 1).max(2))
    )
