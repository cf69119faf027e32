"""Pooling problems, a strategy that draws them, and their comparison with the naive reference."""

import math
import random
from dataclasses import dataclass, field
from functools import cache, partial

import torch
from hypothesis import strategies as st

from support import (
    ALL_TYPES,
    FLOATS,
    assert_equal,
    assert_rounded,
    function,
    reference,
    sample,
    weights_like,
    with_gradient,
)

# How each tensor lies in memory. "blocked" is named by a layout string, the others by strides.
MEMORY = ["contiguous", "channels_last", "slice", "channels_last_slice", "gaps", "blocked"]
SPECIALS = [math.nan, -math.nan, math.inf, -math.inf, -0.0]
# The dimensions that a mask spans, where S is all that are pooled.
MASKS = ["NCS", "NS", "S", "NC", "CS", "NW"]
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
    mask: str | None = None  # One of MASKS.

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

    def presence(self, device):
        if self.mask is None:
            return None
        spans = ["N", "C", *["S"] * (len(self.lengths) - 1), "SW"]
        lengths = zip(spans, (self.batch, self.channels, *self.lengths), strict=True)
        shape = [n if set(names) & set(self.mask) else 1 for names, n in lengths]
        return (torch.rand(shape) < (0.7, 0.1, 0.97)[self.seed % 3]).to(device)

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
        if self.is_adaptive and kind in ("var_mean", "gem"):
            pool = function(f"global_{kind}_pool", rank)
        else:
            name = f"adaptive_{kind}_pool" if self.is_adaptive else f"{kind}_pool"
            pool = partial(function(name, rank), **self.options)
        if self.memory != "blocked":
            return pool
        block = math.gcd(self.channels, 12)
        axes = "DHW"[-rank:]
        layouts = {"layout": f"NC{axes}{block}c", "out_layout": f"NC{block}c{axes}"}

        def in_blocks(x):
            return x.unflatten(1, (-1, min(block, x.shape[1]))).movedim(2, -1).contiguous()

        def blocked(x, mask=None, **more):
            result = pool(
                in_blocks(x), mask=mask if mask is None else in_blocks(mask), **layouts, **more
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


@st.composite
def order_cases(draw, **limits):
    """The arguments of `check_order_statistics`, but for the device."""

    def is_quick(case):
        if case.is_adaptive:
            return False
        windows, kernel = case.windows(), torch.tensor(case.options["kernel_size"])
        outputs = math.prod(reference.output_size(windows))
        taps = kernel.expand(len(windows)).prod().item()
        return outputs * case.batch * case.channels < 4000 and outputs * taps < 200_000

    case = draw(cases(**limits).filter(is_quick))
    case.mask = draw(st.sampled_from([None, None, None, *MASKS]))
    if case.dtype not in (torch.float16, torch.bfloat16):  # Whose gradient it would round twice.
        modes = [*[None] * 12, *reference.NUMPY_MODES]
        case.options["padding_mode"] = draw(st.sampled_from(modes))
    q = draw(st.sampled_from([0.5, 0, 1, 0.1, 0.25, 1 / 3, 0.7, 0.99]))
    return case, q, draw(st.sampled_from([0.5, None, 0.9, 0.1]))


def _check_selection(pool, inputs, values, indices, grad):
    for x in inputs:
        assert_equal(pool(x), values)
        assert_equal(pool(x, return_indices=True), (values, indices))
        if x.is_floating_point():
            weights = weights_like(values) if grad is None else grad
            expected = reference.max_pool_grad(weights, indices, x.shape[2:])
            assert_rounded(with_gradient(pool, x, grad)[1], expected)


def check_extreme(pool, inputs, windows, minimum=False, grad=None, mask=None):
    """`inputs` hold the same values."""
    expected = reference.max_pool(inputs[0], windows, minimum, mask)
    _check_selection(partial(pool, mask=mask), inputs, *expected, grad)


def check_average(pool, inputs, windows, grad=None, **options):
    pool = partial(pool, **options)
    values = reference.avg_pool(inputs[0], windows, **options)
    for x in inputs:
        assert_rounded(pool(x), values)
        if x.is_floating_point():
            weights = weights_like(values) if grad is None else grad
            expected = reference.avg_pool_grad(weights, windows, x.shape[2:], **options)
            assert_rounded(with_gradient(pool, x, grad)[1], expected)


def check_variance(pool, x, windows, **options):
    x = x.detach().requires_grad_()
    results, expected = pool(x, **options), reference.var_mean_pool(x, windows, **options)
    for result, exact in zip(results, expected, strict=True):
        assert_rounded(result.detach(), exact)
    if x.isfinite().all():
        grads = [weights_like(results[0]), weights_like(results[1]).flip(1)]
        exact = reference.var_mean_pool_grad(grads, x, windows, **options)
        assert_rounded(torch.autograd.grad(results, x, grads)[0], exact)


def check_gem(pool, x, p, mask):
    x = x.detach().nan_to_num(1, 2, -2).requires_grad_()
    p = torch.tensor(p, dtype=torch.float64, requires_grad=True)
    wide = x.detach().double().requires_grad_()
    result, exact = pool(x, p=p, mask=mask), reference.gem_pool(wide, x.dim() - 2, p, mask=mask)
    assert_rounded(result.detach(), exact.detach())
    assert_rounded(pool(x.detach(), p=p.item(), mask=mask), exact.detach())
    grads = torch.autograd.grad(result, (x, p), weights_like(result))
    exact_grads = torch.autograd.grad(exact, (wide, p), weights_like(exact))
    assert_rounded(grads[0], exact_grads[0].cpu())
    torch.testing.assert_close(grads[1], exact_grads[1], rtol=1e-4, atol=1e-6 * result.numel())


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


def _operands(case, device):
    torch.manual_seed(case.seed)
    windows = case.windows()
    x = case.stored(case.values(case.lengths, device))
    grad = case.stored(case.values(reference.output_size(windows), device))
    return x, windows, grad, case.presence(device)


def check_against_reference(case, device):
    x, windows, grad, mask = _operands(case, device)
    minimum = case.minimum and not case.is_adaptive
    check_extreme(case.pool("max"), [x], windows, minimum, grad, mask)
    if case.dtype != torch.bool:
        check_average(case.pool("avg"), [x], windows, grad, mask=mask, **case.divisor)


def drawn_weights(kernel, rng):
    """Uneven, with some zeros, and about 1 in all along each axis."""
    axes = [[rng.choice([0, 1, 1, 2, 3]) / k for _ in range(k)] for k in kernel]
    for axis in axes:
        axis[rng.randrange(len(axis))] += 1 / len(axis)
    return axes


def check_weighted(case, device):
    x, windows, grad, mask = _operands(case, device)
    kernel = case.options["kernel_size"]
    kernel = kernel if isinstance(kernel, list) else [kernel] * len(windows)
    options = {"weights": drawn_weights(kernel, random.Random(case.seed)), "mask": mask}
    results = with_gradient(partial(case.pool("avg"), **options, **case.divisor), x, grad)
    expected = reference.weighted_avg_pool(x, grad, windows, **options, **case.divisor)
    for result, exact in zip(results, expected, strict=True):
        assert result.dtype == x.dtype
        assert_rounded(result.detach(), exact)


def check_statistics(case, device):
    """Of adaptive windows, these take only the global one."""
    x, windows, grad, mask = _operands(case, device)
    if case.is_adaptive:
        windows = reference.adaptive(case.lengths, 1)
    else:
        expected = reference.quantile_pool(x, windows, 0.5, mask)
        _check_selection(partial(case.pool("median"), mask=mask), [x], *expected, grad)
    if x.is_floating_point():
        check_variance(case.pool("var_mean"), x, windows, correction=case.seed % 4 / 2, mask=mask)
        if case.is_adaptive:
            check_gem(case.pool("gem"), x, (3.0, 1.0, 2.6, 9.5, 0.7, 2.0, 4.0)[case.seed % 7], mask)


def check_order_statistics(case, device, q, density):
    """Over a footprint with about this share of the taps, or none."""
    x, windows, grad, mask = _operands(case, device)
    options = {"mask": mask, "footprint": None}
    if density is not None:
        kernel = torch.tensor(case.options["kernel_size"]).expand(len(windows)).tolist()
        draws = torch.rand(kernel)
        options["footprint"] = (draws < density) | (draws == draws.min())
        expected = reference.max_pool(x, windows, case.minimum, **options)
        _check_selection(partial(case.pool("max"), **options), [x], *expected, grad)
    expected = reference.quantile_pool(x, windows, q, **options)
    _check_selection(partial(case.pool("quantile"), q=q, **options), [x], *expected, grad)
    if not x.is_floating_point():
        assert_equal(case.pool("mode")(x, **options), reference.mode_pool(x, windows, **options))
