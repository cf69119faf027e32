"""Pooling problems, a strategy that draws them, and their comparison with the naive reference."""

import math
from dataclasses import dataclass, field
from functools import cache, partial

import reference
import torch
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

# How each tensor lies in memory. "blocked" is named by a layout string, the others by strides.
MEMORY = ["contiguous", "channels_last", "slice", "channels_last_slice", "gaps", "blocked"]
SPECIALS = [math.nan, -math.nan, math.inf, -math.inf, -0.0]
DIVISORS = [{}, {"count_include_pad": False}, {"divisor_override": 50}]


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
        pool = partial(function(name, rank), **self.options)
        if self.memory != "blocked":
            return pool
        block = math.gcd(self.channels, 12)
        axes = "DHW"[-rank:]
        layouts = {"layout": f"NC{axes}{block}c", "out_layout": f"NC{block}c{axes}"}

        def blocked(x, **more):
            result = pool(
                x.unflatten(1, (-1, block)).movedim(2, -1).contiguous(), **layouts, **more
            )
            if isinstance(result, tuple):
                return tuple(t.flatten(1, 2) for t in result)
            return result.flatten(1, 2)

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
    elif rank > 1 and one_of(False, False, False, True):
        # Common windows have kernels of their own.
        kernel, stride, before = one_of((2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 1, 1))
        options = {"kernel_size": kernel, "stride": stride, "ceil_mode": one_of(False, True)}
        options["padding"] = [
            (before, max(one_of(before, 0, 1), kernel - n - before)) for n in lengths
        ]
        divisor = one_of(*DIVISORS)
    else:

        def per_axis(values):
            return [one_of(*values(n)) for n in lengths]

        kernel = per_axis(lambda n: (2, 3, 3, 1, 4, 5, 7, 13, 17, n, 90))
        stride = per_axis(lambda n: (1, 1, 2, 2, 3, 4, 5, 8, n))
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
                before = one_of(0, span // 2, 1, 3, span + 1 if span < 9 else span - 1)
                padding.append((before, max(one_of(0, min(before, 9), 4), span - n - before)))
        options = {"kernel_size": kernel, "stride": stride, "dilation": dilation}
        options |= {"padding": padding, "ceil_mode": one_of(False, True)}
        divisor = one_of(*DIVISORS)
    special = st.tuples(st.sampled_from(SPECIALS), st.sampled_from([2e-4, 0.01, 0.2, 1.0]))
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


def check_extreme(pool, inputs, windows, minimum=False, grad=None):
    """`inputs` hold the same values."""
    values, indices = reference.max_pool(inputs[0], windows, minimum)
    for x in inputs:
        assert_equal(pool(x), values)
        assert_equal(pool(x, return_indices=True), (values, indices))
        if x.is_floating_point():
            weights = weights_like(values) if grad is None else grad
            expected = reference.max_pool_grad(weights, indices, x.shape[2:])
            assert_rounded(with_gradient(pool, x, grad)[1], expected)


def check_average(pool, inputs, windows, grad=None, **divisor):
    pool = partial(pool, **divisor)
    values = reference.avg_pool(inputs[0], windows, **divisor)
    for x in inputs:
        assert_rounded(pool(x), values)
        if x.is_floating_point():
            weights = weights_like(values) if grad is None else grad
            expected = reference.avg_pool_grad(weights, windows, x.shape[2:], **divisor)
            assert_rounded(with_gradient(pool, x, grad)[1], expected)


def check_unpool(x, lengths):
    """With duplicate and absent indices."""
    rank = len(lengths)
    indices = torch.randint(-1, math.prod(lengths), x.shape, device=x.device)
    unpool = partial(
        function("max_unpool", rank), indices=indices, kernel_size=1, output_size=lengths
    )
    expected = reference.max_unpool(x, indices, lengths)
    assert_equal(unpool(x), expected)
    if x.is_floating_point():
        grad = reference.max_unpool_grad(weights_like(expected), indices, rank)
        assert_equal(with_gradient(unpool, x)[1], grad)


def check_against_reference(case, device):
    torch.manual_seed(case.seed)
    windows = case.windows()
    x = case.stored(case.values(case.lengths, device))
    grad = case.stored(case.values(reference.output_size(windows), device))
    check_extreme(case.pool("max"), [x], windows, case.minimum and not case.is_adaptive, grad)
    if case.dtype != torch.bool:
        small = case.stored(x >> 24) if case.dtype == torch.int64 else x  # Sums must fit.
        check_average(case.pool("avg"), [small], windows, grad, **case.divisor)
