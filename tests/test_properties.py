"""Drawn problems against the naive reference. See docs/contributing.md for the long mode."""

import importlib
import math
import os
from dataclasses import dataclass, field
from functools import cache, partial

import pytest
import reference
import torch
from hypothesis import HealthCheck, assume, example, given, seed, settings
from hypothesis import strategies as st
from support import (
    ALL_TYPES,
    FLOATS,
    assert_equal,
    assert_rounded,
    function,
    sample,
    weights_like,
    with_gradient,
)

import torchpool
import torchpool.functional as P

BATCH = 2000  # Hypothesis slows down as it remembers more cases.
CASES = int(os.environ.get("TORCHPOOL_TEST_CASES", BATCH))
drawn = partial(settings, suppress_health_check=list(HealthCheck), database=None)

# How each tensor lies in memory. "blocked" is named by a layout string, the others by strides.
MEMORY = ["contiguous", "channels_last", "slice", "channels_last_slice", "gaps", "blocked"]
SPECIALS = [math.nan, -math.nan, math.inf, -math.inf, -0.0]


@dataclass
class Case:
    lengths: list
    options: dict  # Of a sliding or an adaptive function.
    batch: int = 1
    channels: int = 1
    dtype: torch.dtype = torch.float32
    memory: str = "contiguous"
    offset: int = 0
    specials: list = field(default_factory=list)  # (value, density) pairs
    divisor: dict = field(default_factory=dict)
    minimum: bool = False
    seed: int = 0

    @property
    def is_adaptive(self):
        return "output_size" in self.options

    def windows(self):
        return (reference.adaptive if self.is_adaptive else reference.sliding)(
            self.lengths, **self.options
        )

    def values(self, lengths, device):
        x = sample((self.batch, self.channels, *lengths), self.dtype)
        for value, density in self.specials if self.dtype.is_floating_point else []:
            x[torch.rand(x.shape) < density] = value
        return x.to(device)

    def stored(self, x):
        """The same values, in storage that ends with the last of them."""
        order = [0, *range(2, x.dim()), 1] if "channels_last" in self.memory else range(x.dim())
        strides, size = [0] * x.dim(), 2 if self.memory == "gaps" else 1
        for dim in reversed(order):
            strides[dim] = size
            size *= x.shape[dim] + (3 if dim == 1 and "slice" in self.memory else 0)
        last = sum((n - 1) * stride for n, stride in zip(x.shape, strides, strict=True))
        storage = x.new_empty(self.offset + last + 1)
        return storage.as_strided(x.shape, strides, self.offset).copy_(x)

    def pool(self, kind):
        rank = len(self.lengths)
        if kind == "max" and self.minimum and not self.is_adaptive:
            kind = "min"
        name = f"adaptive_{kind}_pool" if self.is_adaptive else f"{kind}_pool"
        divisor = self.divisor if kind == "avg" else {}
        pool = partial(function(name, rank), **self.options, **divisor)
        if self.memory != "blocked":
            return pool
        block = math.gcd(self.channels, 12)
        axes = "DHW"[-rank:]
        layouts = {"layout": f"NC{axes}{block}c", "out_layout": f"NC{block}c{axes}"}

        def blocked(x, **more):
            result = pool(
                x.unflatten(1, (-1, block)).movedim(2, -1).contiguous(), **layouts, **more
            )
            return tuple(t.flatten(1, 2) for t in result) if more else result.flatten(1, 2)

        return blocked


@cache
def _index(count):
    return st.sampled_from(range(count))


@st.composite
def cases(
    draw,
    longest=((24, 150), (5, 20), (3, 6)),
    widest=(12, 20, 45),
    channels=(1, 2, 3, 8, 13, 36, 70),
):
    def one_of(*values):
        return values[draw(_index(len(values)))]

    rank = one_of(1, 2, 2, 3)
    short, long = longest[rank - 1]
    tops = [one_of(short, short, short, long) for _ in range(rank)]
    tops[-1] = max(tops[-1], one_of(*widest))
    lengths = [1 + draw(_index(top)) for top in tops]
    divisor = {}
    if one_of(False, False, False, True):
        options = {"output_size": [one_of(1, 1, 2, 3, 7, None, n + 3) for n in lengths]}
    else:
        # Common windows have kernels of their own, and are the same along every axis.
        def per_axis(values):
            return [one_of(*values(n)) for n in lengths]

        kernel = per_axis(lambda n: (2, 3, 3, 1, 4, 5, 7, 13, 17, n, 90))
        stride = per_axis(lambda n: (1, 1, 2, 2, 3, 4, 5, n))
        dilation = per_axis(lambda n: (1, 1, 1, 1, 2, 3, 4))
        if one_of(False, True):
            kernel, stride, dilation = (
                [values[-1]] * rank for values in (kernel, stride, dilation)
            )
        spans = [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]
        padding = one_of("pairs", "pairs", "pairs", "same", "same_lower")
        if padding == "pairs":
            padding = []
            for n, span in zip(lengths, spans, strict=True):
                before = one_of(0, span // 2, 1, span + 1 if span < 9 else span - 1)
                padding.append((before, max(one_of(0, min(before, 9), 4), span - n - before)))
        options = {"kernel_size": kernel, "stride": stride, "dilation": dilation}
        options |= {"padding": padding, "ceil_mode": one_of(False, True)}
        divisor = one_of({}, {"count_include_pad": False}, {"divisor_override": 50})
    special = st.tuples(st.sampled_from(SPECIALS), st.sampled_from([0.01, 0.2, 1.0]))
    return Case(
        lengths,
        options,
        batch=one_of(1, 2, 3),
        channels=one_of(*channels),
        dtype=one_of(*[torch.float32] * 4, torch.bfloat16, *FLOATS, *ALL_TYPES),
        memory=one_of(*MEMORY[:2], *MEMORY),
        offset=one_of(0, 1, 3),
        specials=draw(st.lists(special, max_size=2)),
        divisor=divisor,
        minimum=one_of(False, False, True),
        seed=draw(st.integers(0, 999)),
    )


def check_against_reference(case, device):
    torch.manual_seed(case.seed)
    windows = case.windows()
    x = case.stored(case.values(case.lengths, device))
    minimum = case.minimum and not case.is_adaptive
    values, indices = reference.max_pool(x, windows, minimum)
    assert_equal(case.pool("max")(x), values)
    assert_equal(case.pool("max")(x, return_indices=True), (values, indices))
    if case.dtype != torch.bool:
        small = case.stored(x >> 24) if case.dtype == torch.int64 else x  # Sums must fit.
        assert_rounded(case.pool("avg")(small), reference.avg_pool(small, windows, **case.divisor))
    if case.dtype.is_floating_point:
        grad = case.stored(case.values(reference.output_size(windows), device))
        expected = reference.max_pool_grad(grad, indices, case.lengths)
        assert_rounded(with_gradient(case.pool("max"), x, grad)[1], expected)
        expected = reference.avg_pool_grad(grad, windows, case.lengths, **case.divisor)
        assert_rounded(with_gradient(case.pool("avg"), x, grad)[1], expected)


@pytest.mark.parametrize("batch", range(math.ceil(CASES / BATCH)))
def test_every_kernel_matches_the_reference(batch, device):
    backend = importlib.import_module(f"torchpool._cpu_{torchpool.build_info()['cpu_isa']}")
    backend.take_variants()

    @seed(batch)
    @drawn(max_examples=min(CASES, BATCH), derandomize=False)
    @given(cases())
    @example(Case([70_001], {"output_size": 1}, specials=[(math.inf, 1e-4)]))  # Threads share it.
    def check(case):
        check_against_reference(case, device)

    check()
    if device == "cpu":
        assert [name for name, has_run in backend.take_variants().items() if not has_run] == []


@pytest.mark.parametrize(
    "case",
    [
        Case([9001], {"kernel_size": 5, "stride": 3, "padding": 2}, channels=2),
        Case([5003], {"kernel_size": 300, "stride": 1, "padding": 7}, dtype=torch.bfloat16),
        Case([150, 160], {"kernel_size": 7, "stride": 1, "padding": 3}),
        Case([45, 40], {"kernel_size": 5, "stride": 1}, channels=150, memory="channels_last"),
        Case([6, 7], {"kernel_size": 3, "stride": 2}, channels=2100, memory="channels_last"),
    ],
)
def test_problems_of_several_tiles_match_the_reference(case, device):
    check_against_reference(case, device)


# Large enough for several tiles, and so for several threads.
large_cases = cases(longest=((3000, 20_000), (70, 200), (16, 30)), channels=(1, 3, 20, 70))


def run_floats(case, device, dtype=None):
    """Each of max and average pooling's input, result, output gradient and input gradient."""
    assume(case.batch * case.channels * math.prod(case.lengths) < 1_000_000)
    if dtype or not case.dtype.is_floating_point:
        case.dtype = dtype or torch.float32
    torch.manual_seed(case.seed)
    x = case.stored(torch.randn(case.batch, case.channels, *case.lengths).to(device, case.dtype))
    for kind in ("max", "avg"):
        grad = torch.randn_like(case.pool(kind)(x).contiguous())
        result, input_grad = with_gradient(case.pool(kind), x, grad)
        yield x, result.detach(), grad, input_grad


@drawn(max_examples=100 + CASES // 50)
@given(case=large_cases)
def test_the_gradient_is_the_adjoint(case, device):
    for x, result, grad, input_grad in run_floats(case, device, torch.float64):
        terms = result.nan_to_num(neginf=0, posinf=0) * grad  # An empty window is a constant.
        assert terms.sum().item() == pytest.approx(
            (x * input_grad).sum().item(), abs=1e-11 * (1 + terms.abs().sum().item())
        )


@drawn(max_examples=100 + CASES // 50)
@given(case=large_cases)
@example(case=Case([300_001], {"output_size": 1}))
def test_bits_do_not_depend_on_the_thread_count(case):
    def bits(threads):
        torch.set_num_threads(threads)
        tensors = [t.contiguous() for run in run_floats(case, "cpu") for t in run]
        return [t.flatten().view(torch.uint8) for t in tensors]

    before = torch.get_num_threads()
    try:
        one, two, seven = bits(1), bits(2), bits(7)
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, one, two))
    assert all(map(torch.equal, one, seven))


@drawn(max_examples=200 + CASES // 50)
@given(case=cases(channels=(1, 3, 40)), data=st.data())
def test_unpool_and_dilate_match_the_reference(case, data, device):
    assume(case.memory != "blocked" and math.prod(case.lengths) < 200)
    torch.manual_seed(case.seed)
    rank = len(case.lengths)
    x = case.stored(case.values(case.lengths, device))
    strides = [data.draw(st.integers(1, 3)) for _ in x.shape]
    assert_equal(P.dilate(x, strides, 1), reference.dilate(x, strides, 1))

    lengths = [data.draw(st.integers(1, 6)) for _ in case.lengths]
    indices = torch.randint(-1, math.prod(lengths), x.shape, device=device)
    unpool = partial(
        function("max_unpool", rank), indices=indices, kernel_size=1, output_size=lengths
    )
    expected = reference.max_unpool(x, indices, lengths)
    assert_equal(unpool(x), expected)
    if case.dtype.is_floating_point:
        expected_grad = reference.max_unpool_grad(weights_like(expected), indices, rank)
        assert_equal(with_gradient(unpool, x)[1], expected_grad)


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
