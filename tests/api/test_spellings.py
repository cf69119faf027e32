"""Ordinary spellings of an argument give the same result as the clean one."""

from collections import UserList

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, distinct, function, reference

import torchpool.functional as P

TWOS = [
    [2],
    (2, 2),
    torch.Size([2, 2]),
    UserList([2, 2]),
    np.int32(2),
    np.array(2),
    np.array([2, 2]),
    torch.tensor(2),
    [np.uint8(2), torch.tensor(2)],
]


@pytest.mark.parametrize("two", TWOS, ids=repr)
def test_sizes(two):
    x = distinct(2, 3, 7, 8)
    assert_equal(P.max_pool2d(x, two, two, two, two), P.max_pool2d(x, 2, 2, 2, 2))
    assert_equal(P.avg_pool2d(x, two, two, two, dilation=two), P.avg_pool2d(x, 2, 2, 2, dilation=2))
    assert_equal(P.adaptive_avg_pool2d(x, two), P.adaptive_avg_pool2d(x, 2))
    indices = torch.randint(4, x.shape)
    assert_equal(
        P.max_unpool2d(x, indices, two, two, two, two, dilation=two),
        P.max_unpool2d(x, indices, 2, 2, 2, 2),
    )


@pytest.mark.parametrize("stride", [None, (), [], torch.Size()], ids=repr)
def test_no_stride_means_the_kernel_size(stride):
    x = distinct(2, 3, 7, 8)
    assert_equal(P.max_pool2d(x, (2, 3), stride), F.max_pool2d(x, (2, 3)))


def test_flags_and_numbers():
    x = distinct(2, 3, 7, 8)
    expected = P.avg_pool2d(x, 3, 2, 1, True, False)
    assert_equal(P.avg_pool2d(x, 3, 2, 1, 1, 0), expected)
    assert_equal(P.avg_pool2d(x, 3, 2, 1, np.True_, np.False_), expected)
    assert_equal(P.avg_pool2d(x, 2, divisor_override=np.int8(4)), P.avg_pool2d(x, 2))
    assert_equal(P.adaptive_max_pool2d(x, None), x)
    for one in (True, 1.0, np.float32(1), np.int64(1), torch.tensor(1.0)):
        assert P.dilate(torch.tensor([5, 6]), np.int64(2), one).tolist() == [5, 1, 6]


@pytest.mark.parametrize(
    ("spelled", "clean"),
    [
        ("VALID", 0),
        ("Same", "same"),
        ("SAME_UPPER", "same"),
        ("Same_Lower", "same_lower"),
        ([(1, 2)], [(1, 2), (1, 2)]),
        ([1, [0, 2]], [(1, 1), (0, 2)]),
        ((torch.tensor([1]), torch.tensor([0])), (1, 0)),
        (np.array([[1, 0], [0, 2]]), [(1, 0), (0, 2)]),
        ([[0, 0], [0, 0], [1, 0], [0, 2]], [(1, 0), (0, 2)]),
    ],
    ids=repr,
)
def test_padding(spelled, clean):
    x = distinct(2, 3, 7, 9)
    expected = reference.avg_pool(x, reference.sliding((7, 9), 2, 2, clean))
    torch.testing.assert_close(P.avg_pool2d(x, 2, 2, spelled), expected)


def test_a_pair_for_each_dimension_follows_the_layout():
    x = distinct(2, 7, 9, 3)
    assert_equal(
        P.max_pool2d(x, 2, 1, [(0, 0), (1, 0), (0, 2), (0, 0)], layout="NWHC"),
        P.max_pool2d(x, 2, 1, [(0, 2), (1, 0)], layout="NWHC"),
    )


def test_one_entry_for_each_pooled_axis_is_never_read_as_one_for_each_dimension():
    x = distinct(8, 6)
    assert P.max_pool2d(x, 1, 1, [(5, 0), (0, 0)], layout="WH").shape == (8, 11)
    values, indices = P.max_pool2d(x, 2, return_indices=True, layout="WH")
    assert P.max_unpool2d(values, indices, 2, output_size=(6, 8), layout="WH").shape == x.shape


def test_a_list_is_read_at_each_call():
    x, kernel = distinct(1, 6, 6), [2, 2]
    assert P.max_pool2d(x, kernel).shape == (1, 3, 3)
    kernel[1] = 3
    assert (
        P.max_pool2d(x, kernel).shape
        == P.max_pool2d(input=x, kernel_size=kernel).shape
        == (1, 3, 2)
    )


@pytest.mark.parametrize(("dtype", "value"), [(torch.float16, 65510), (torch.float32, 10**20)])
def test_an_int_fills_like_the_equal_float(dtype, value):
    x = torch.ones(2, dtype=dtype)
    assert_equal(P.dilate(x, 2, value), P.dilate(x, 2, float(value)))


def test_two_ints_in_1d_are_before_and_after():
    assert P.avg_pool1d(torch.ones(1, 1), 1, 1, (2, 1)).tolist() == [[0, 0, 1, 0]]


def test_padding_pairs():
    assert P.padding_pairs([1, 2, 3, 4], "paddle") == ((1, 2), (3, 4))
    assert P.padding_pairs([1, 2, 3, 4], "tvm") == ((1, 3), (2, 4))
    assert P.padding_pairs(range(6), "ONNX") == ((0, 3), (1, 4), (2, 5))
    x, flat = distinct(1, 2, 3, 4, 5), (0, 1, 2, 3, 4, 5)
    assert_equal(P.avg_pool3d(x, 1, 1, P.padding_pairs(flat, "torch")), F.pad(x, flat))


SIDES = st.integers(0, 3)
LEAVES = SIDES | st.sampled_from([-1, 2**31, 2**70, 1.0, None, True, "same", "", b"a", {}])


@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=6)), st.integers(1, 3))
def test_any_padding_works_or_is_refused(padding, rank):
    x = torch.ones(1, 1, *[2] * rank)
    try:
        output = function("avg_pool", rank)(x, 1, 1, padding)
    except (TypeError, ValueError) as error:
        assert str(error).startswith(f"avg_pool{rank}d: ") and "padding" in str(error)
    else:
        assert output.sum() == x.sum()
        assert padding == "same" or set(map(type, torch.utils._pytree.tree_leaves(padding))) == {
            int
        }


@given(st.lists(SIDES | st.tuples(SIDES, SIDES), min_size=1, max_size=3))
def test_any_mix_of_ints_and_pairs_pads_like_f_pad(padding):
    rank = len(padding)
    x = distinct(1, 2, *[2] * rank)
    flat = [side for item in reversed(padding) for side in np.broadcast_to(item, 2).tolist()]
    assert_equal(function("avg_pool", rank)(x, 1, 1, padding), F.pad(x, flat))
