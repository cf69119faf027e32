"""The sliding average with `weights`."""

import math
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support import FLOATS, assert_equal, channels_last, reference, with_gradient
from support.cases import MASKS, Case, cases, check_weighted, drawn_weights
from torch.testing import assert_close

import torchpool
import torchpool.functional as P

drawn = partial(settings, suppress_health_check=list(HealthCheck), database=None)
MODES = [None] * 8 + [*reference.NUMPY_MODES]


@drawn(max_examples=300)
@given(case=cases(), mask=st.sampled_from([None] * 6 + MASKS), mode=st.sampled_from(MODES))
def test_drawn_problems_match_the_reference(case, mask, mode, device):
    assume(not case.is_adaptive)
    assume(math.prod(sum(w.padded_count for w in axis) for axis in case.windows()) < 50_000)
    # The gradient of a padding mode rounds a 16-bit type twice.
    if case.dtype not in (FLOATS if mode is None else FLOATS[:2]):
        case.dtype = torch.float32
    case.mask, case.options = mask, {**case.options, "padding_mode": mode}
    check_weighted(case, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("lengths", "kernel", "stride", "more"),
    [
        ([70, 90], 11, 1, {}),
        ([65, 130], 3, 2, {"channels": 2}),
        ([30, 33], 3, 2, {"channels": 150, "memory": "channels_last"}),
        ([40, 45], 7, 1, {"channels": 3, "memory": "channels_last"}),
        ([12, 14, 20], 7, 1, {}),
        ([1500], 301, 1, {"channels": 2}),
        ([1500], 200, 2, {}),
        ([4300], 4200, 41, {"channels": 9, "memory": "channels_last"}),
    ],
    ids=str,
)
def test_large_problems_match_the_reference(lengths, kernel, stride, more, dtype, device):
    options = {"kernel_size": kernel, "stride": stride, "padding": kernel // 2}
    check_weighted(Case(lengths, options, dtype=dtype, **more), device)


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_blur_pooling_is_a_grouped_convolution(arrange, device):
    x, line = arrange(torch.randn(2, 8, 15, 16, device=device)), torch.tensor([1.0, 2.0, 1.0])
    kernel = (line.outer(line) / 16).expand(8, 1, 3, 3)
    expected = with_gradient(
        lambda x: F.conv2d(F.pad(x, [1] * 4, "reflect"), kernel, stride=2, groups=8), x.cpu()
    )
    layer = torchpool.nn.AvgPool2d(3, 2, 1, weights=(1, 2, 1), padding_mode="reflect")
    assert_close(with_gradient(layer, x), expected, check_device=False, check_stride=True)


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_tap_of_weight_zero_is_absent(special, arrange, device):
    x = arrange(torch.ones(1, 8, 9, 40, device=device))
    x[..., 4, 20] = special
    pool = partial(P.avg_pool2d, kernel_size=3, stride=1, padding=1, weights=[(1, 0, 1), (0, 0, 2)])
    result, gradient = with_gradient(pool, x, x)
    assert (~result[0, 5].isfinite()).nonzero().tolist() == [[3, 19], [5, 19]]
    assert (~gradient[0, 5].isfinite()).nonzero().tolist() == [[3, 21], [5, 21]]


def test_a_long_run_of_zeros_is_absent(device):
    x = channels_last(torch.randn(1, 8, 400, device=device))
    x[..., 1:300] = math.nan
    result = P.avg_pool1d(x, 301, 301, weights=[1, *[0] * 299, 1])
    assert_close(result[..., 0], (x[..., 0] + x[..., 300]) / 2)


def test_only_ratios_matter_unless_the_divisor_is_given(device):
    x = torch.tensor([[1.0, 2.0, 4.0]], device=device)
    for scale in (1, 1e-300, 8e307):
        assert P.avg_pool1d(x, 3, weights=(scale, 2 * scale, scale)).item() == 2.25
    assert P.avg_pool1d(x, 3, divisor_override=-2, weights=(1, 2, 1)).item() == -4.5
    assert_equal(P.avg_pool1d(x, 1, divisor_override=2, weights=[3]), x * 1.5)
    extreme = P.avg_pool2d(x[None], (1, 3), divisor_override=1, weights=[[2**-200], [2**200] * 3])
    assert extreme.item() == 7


def test_the_far_tail_of_a_gaussian_counts_where_nothing_else_does(device):
    x = torch.tensor([[3.0, 5.0, 7.0]], device=device)
    pool = partial(P.avg_pool1d, x, 3, 1, 1, weights=(1e-60, 1, 1e-60))
    assert pool(mask=x < 4).tolist() == [[3, 3, 0]]


def test_long_sums_keep_their_digits(device):
    x = torch.full((1, 2, 60_000), 0.1, device=device)
    for kernel, stride in [(4000, 1), (50_000, 999)]:
        result = P.avg_pool1d(x, kernel, stride, weights=[3] * kernel)
        assert_close(result, torch.full_like(result, 0.1), rtol=1e-5, atol=0)


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_bits_do_not_depend_on_the_thread_count(arrange):
    x, before = arrange(torch.randn(2, 9, 130, 140)), torch.get_num_threads()
    weights = drawn_weights([9, 9], random.Random(0))
    pool = partial(P.avg_pool2d, kernel_size=9, stride=1, padding=4, weights=weights)
    try:
        one, seven = [torch.set_num_threads(n) or with_gradient(pool, x, x) for n in (1, 7)]
    finally:
        torch.set_num_threads(before)
    assert_equal(one, seven)


@pytest.mark.parametrize(
    "weights",
    [
        [1, 2, 1],
        [(1, 2, 1)],
        [(1.0, 2, 1), [1, 2, 1]],
        np.array([1, 2, 1], np.float32),
        np.array([[1, 2, 1]] * 2),
        torch.tensor([1.0, 2, 1]),
        [torch.tensor([1, 2, 1]), np.array([1.0, 2, 1])],
        [np.float32(1), torch.tensor(2), 1],
    ],
    ids=repr,
)
def test_every_spelling_gives_the_same(weights):
    x = torch.randn(2, 6, 7)
    expected = P.avg_pool2d(x, 3, 1, weights=(1, 2, 1))
    assert_equal(P.avg_pool2d(x, 3, 1, weights=weights), expected)
    layer = pickle.loads(pickle.dumps(torchpool.nn.AvgPool2d(3, 1, weights=weights)))
    assert isinstance(layer.weights, tuple) and not layer.state_dict()
    assert_equal(layer(x), expected)


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_weights_are_read_at_each_call(make):
    x, weights = torch.tensor([[1.0, 3.0]]), make([1.0, 1.0])
    assert P.avg_pool1d(x, 2, weights=weights) == 2
    weights[0] = 3
    assert P.avg_pool1d(x, 2, weights=weights) == 1.5


def test_a_layer_with_weights_is_beyond_torchs():
    layer = torchpool.nn.AvgPool2d(3, weights=[1, 2, 1])
    assert repr(layer).endswith("weights=(1, 2, 1))")
    with pytest.raises(ValueError, match="weights"):
        torchpool.revert(torch.nn.Sequential(layer))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": 3}, TypeError, "weights must be a sequence of numbers, got 3"),
        ({"weights": "abc"}, TypeError, "weights must be a sequence of numbers"),
        ({"weights": [1, None, 1]}, TypeError, "each of weights must be a real number"),
        ({"weights": [1, 1j, 1]}, TypeError, "each of weights must be a real number"),
        ({"weights": []}, ValueError, r"as kernel_size \[3, 3\] is there, got lengths \[0, 0\]"),
        ({"weights": [[1, 1, 1], [1, 1]]}, ValueError, r"got lengths \[3, 2\]"),
        ({"weights": torch.ones(3, 3)}, ValueError, r"one for each.*got lengths \[3, 3, 3\]"),
        ({"weights": [1, -1, 1]}, ValueError, "each of weights must be at least 0, got -1"),
        ({"weights": [1, math.nan, 1]}, ValueError, "each of weights must be finite"),
        ({"weights": [[1, 1, 1], [0, 0, 0]]}, ValueError, "a positive number for each axis"),
        ({"weights": torch.ones(3, requires_grad=True)}, TypeError, "has no gradient"),
        ({"input": torch.ones(1, 4, 4).int()}, TypeError, "floating type, got torch.int32"),
        ({"divisor_override": 0}, ValueError, "divisor_override must be None or not 0"),
        ({"mask": torch.ones(2, 4, 4).bool()}, ValueError, "the input's length or 1"),
        ({"mask": torch.ones(1, 4, 4, device="meta").bool()}, ValueError, "mask must be on cpu"),
    ],
)
def test_errors(options, error, message):
    usual = {"input": torch.ones(1, 4, 4), "kernel_size": 3, "weights": (1, 2, 1)}
    with pytest.raises(error, match=f"^avg_pool2d: .*{message}"):
        P.avg_pool2d(**usual | options)
