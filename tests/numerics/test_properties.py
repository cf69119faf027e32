"""Drawn problems against the naive reference. See docs/contributing.md for the long mode."""

import math
import os
from functools import partial

import pytest
import torch
from hypothesis import HealthCheck, assume, example, given, seed, settings
from hypothesis import strategies as st
from support import assert_equal, channels_last, reference, with_gradient
from support.cases import (
    MASKS,
    MEMORY,
    Case,
    cases,
    check_against_reference,
    check_order_statistics,
    check_statistics,
    check_unpool,
    order_cases,
)
from torch.utils._pytree import tree_leaves

import torchpool.functional as P

BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
BATCH = 2000  # Hypothesis slows down as it remembers more cases.
CASES = int(os.environ.get("TORCHPOOL_TEST_CASES", BATCH))
drawn = partial(settings, suppress_health_check=list(HealthCheck), database=None)
batches = pytest.mark.parametrize("batch", range(math.ceil(CASES / BATCH)))

# Large enough for several tiles, and so for several threads.
large_cases = cases(longest=((3000, 20_000), (70, 200), (16, 30)), channels=(1, 3, 20, 70))


@batches
def test_small_problems_match_the_reference(batch, device):
    @seed(batch)
    @drawn(max_examples=min(CASES, BATCH), derandomize=False)
    @given(cases())
    def check(case):
        check_against_reference(case, device)

    check()


@batches
def test_masks_and_statistics_match_the_reference(batch, device):
    @seed(batch)
    @drawn(max_examples=min(CASES, BATCH) // 4, derandomize=False)
    @given(cases(), st.sampled_from([None, None, *MASKS]))
    def check(case, mask):
        case.mask = mask
        check_statistics(case, device)
        if mask:
            check_against_reference(case, device)

    check()


@batches
def test_order_statistics_match_the_reference(batch, device):
    @seed(batch)
    @drawn(max_examples=min(CASES, BATCH) // 5, derandomize=False)
    @given(order_cases())
    def check(drawn_case):
        case, q, density = drawn_case
        check_order_statistics(case, device, q, density)

    check()


@batches
def test_padding_modes_match_the_reference(batch, device):
    @seed(batch)
    @drawn(max_examples=min(CASES, BATCH) // 10, derandomize=False)
    @given(cases(), st.sampled_from([None, *MASKS[:3]]), st.sampled_from([*reference.NUMPY_MODES]))
    def check(case, mask, mode):
        assume(not case.is_adaptive)
        assume(math.prod(sum(w.padded_count for w in axis) for axis in case.windows()) < 50_000)
        # The gradient of a 16-bit type is rounded twice.
        if case.dtype in (torch.float16, torch.bfloat16):
            case.dtype = torch.float32
        case.mask, case.options = mask, {**case.options, "padding_mode": mode}
        check_against_reference(case, device)
        check_statistics(case, device)

    check()


@batches
def test_large_problems_match_the_reference(batch, device):
    @seed(batch)
    @drawn(max_examples=30, derandomize=False)
    @given(large_cases)
    def check(case):
        # The reference takes one window at a time.
        assume(math.prod(case.lengths) * max(case.batch * case.channels, 20) < 400_000)
        windows = case.windows()
        assume(math.prod(map(len, windows)) < 4000)
        check_against_reference(case, device)

    check()


@pytest.mark.parametrize(
    "case",
    [
        Case([9001], {"kernel_size": 5, "stride": 3, "padding": 2}, channels=2),
        Case([5003], {"kernel_size": 300, "stride": 1, "padding": 7}, dtype=torch.bfloat16),
        Case([150, 160], {"kernel_size": 7, "stride": 1, "padding": 3}),
        Case([45, 40], {"kernel_size": 5, "stride": 1}, channels=150, memory="channels_last"),
        Case([6, 7], {"kernel_size": 3, "stride": 2}, channels=2100, memory="channels_last"),
        # Only some tiles hold a special value.
        Case([201, 200], {"kernel_size": 1, "stride": 2}, channels=6, specials=[(math.nan, 3e-4)]),
        Case([99, 300], {"kernel_size": 3, "padding": 2}, channels=6, specials=[(-math.inf, 1e-4)]),
    ],
)
def test_problems_of_several_tiles_match_the_reference(case, device):
    check_against_reference(case, device)


def run_floats(case, device, dtype=None):
    """Each of max and average pooling's input, result, output gradient and input gradient."""
    assume(case.batch * case.channels * math.prod(case.lengths) < 1_000_000)
    if dtype or not case.dtype.is_floating_point:
        case.dtype = dtype or torch.float32
    torch.manual_seed(case.seed)
    x = case.stored(torch.randn(case.batch, case.channels, *case.lengths).to(device, case.dtype))
    for kind in ("max", "avg"):
        pool = partial(case.pool(kind), **(case.divisor if kind == "avg" else {}))
        grad = torch.randn_like(pool(x).contiguous())
        result, input_grad = with_gradient(pool, x, grad)
        yield x, result.detach(), grad, input_grad


@drawn(max_examples=100 + CASES // 50)
@given(case=large_cases)
def test_the_gradient_is_the_adjoint(case, device):
    for x, result, grad, input_grad in run_floats(case, device, torch.float64):
        terms = result.nan_to_num(neginf=0, posinf=0) * grad  # An empty window is a constant.
        assert terms.sum().item() == pytest.approx(
            (x * input_grad).sum().item(), abs=1e-11 * (1 + terms.abs().sum().item())
        )


def assert_same_for_any_thread_count(compute):
    def bits(threads):
        torch.set_num_threads(threads)
        return [t.view(BITS[t.element_size()]) for t in compute()]

    before = torch.get_num_threads()
    try:
        one, two, seven = bits(1), bits(2), bits(7)
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, one, two))
    assert all(map(torch.equal, one, seven))


@drawn(max_examples=100 + CASES // 50)
@given(case=large_cases)
@example(case=Case([300_001], {"output_size": 1}))
@example(case=Case([300_001], {"output_size": 7}))
def test_bits_do_not_depend_on_the_thread_count(case):
    assert_same_for_any_thread_count(lambda: [t for run in run_floats(case, "cpu") for t in run])


@drawn(max_examples=30 + CASES // 100)
@given(case=large_cases, mask=st.sampled_from([None, *MASKS]))
def test_masks_and_statistics_do_not_depend_on_the_thread_count(case, mask):
    assume(case.batch * case.channels * math.prod(case.lengths) < 300_000)
    assume(math.prod(sum(w.padded_count for w in axis) for axis in case.windows()) < 1_000_000)
    case.mask, case.dtype = mask, torch.float32
    x = case.stored(torch.randn(case.batch, case.channels, *case.lengths))
    kinds = "max", "avg", "var_mean", "gem" if case.is_adaptive else "median"
    pools = [partial(case.pool(kind), mask=case.presence("cpu")) for kind in kinds]
    assert_same_for_any_thread_count(lambda: tree_leaves([with_gradient(p, x) for p in pools]))


def test_a_padding_modes_gradient_does_not_depend_on_the_thread_count():
    x = torch.randn(1, 1, 512, 512)
    pool = partial(
        P.avg_pool2d, kernel_size=401, stride=1, padding="same", padding_mode="replicate"
    )
    assert_same_for_any_thread_count(lambda: with_gradient(pool, x, x))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("channels", [1, 150])
def test_unpool_and_dilate_do_not_depend_on_the_thread_count(channels, arrange):
    x = arrange(torch.randn(1, channels, 90_000 // channels))
    length = 2 * x.shape[2]
    unpool = partial(
        P.max_unpool1d, indices=torch.randint(length, x.shape), kernel_size=2, output_size=[length]
    )
    dilate = partial(P.dilate, strides=(1, 1, 3))
    assert_same_for_any_thread_count(lambda: [*with_gradient(unpool, x), *with_gradient(dilate, x)])


@drawn(max_examples=200 + CASES // 50)
@given(case=cases(channels=(1, 3, 40)), data=st.data())
def test_unpool_and_dilate_match_the_reference(case, data, device):
    assume(case.memory != "blocked" and math.prod(case.lengths) < 200)
    torch.manual_seed(case.seed)
    x = case.stored(case.values(case.lengths, device))
    strides = [data.draw(st.integers(1, 3)) for _ in x.shape]
    assert_equal(P.dilate(x, strides, 1), reference.dilate(x, strides, 1))

    check_unpool(x, [data.draw(st.integers(1, 6)) for _ in case.lengths])


@pytest.mark.parametrize("memory", MEMORY[:2])
@pytest.mark.parametrize(
    ("lengths", "kernel", "stride", "dilation"),
    [
        ([3_000_000], 3_000_000, 1, 1),
        ([60_000], 50_000, 1, 1),
        ([60_000], 20_000, 1, 2),
        ([60_000], 20_000, 9000, 2),
        ([900, 900], 850, 1, 1),
        ([130, 130, 130], 64, 33, 1),
    ],
    ids=str,
)
def test_long_sums_keep_their_digits(lengths, kernel, stride, dilation, memory, device):
    case = Case(lengths, {"kernel_size": kernel, "stride": stride, "dilation": dilation}, 1, 2)
    case.memory = memory
    result = case.pool("avg")(case.stored(torch.full((1, 2, *lengths), 0.1, device=device)))
    torch.testing.assert_close(result, torch.full_like(result, 0.1), rtol=1e-5, atol=0)
