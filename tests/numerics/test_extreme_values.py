"""Results that fit their type, though a plain sum on the way to them would not, or would round."""

import decimal
from functools import partial

import pytest
import torch
from support import channels_last, reference, with_gradient
from torch.testing import assert_close

import torchpool.functional as P

both_layouts = pytest.mark.parametrize(
    "arrange", [torch.clone, channels_last], ids=["first", "last"]
)
with_and_without_mask = pytest.mark.parametrize("is_masked", [False, True], ids=["all", "masked"])


def channels_of(values, dtype, device):
    return torch.tensor(values, dtype=dtype, device=device).expand(1, 3, -1)


def all_but_the_last(x, is_masked):
    length = x.shape[-1]
    return (torch.arange(length, device=x.device) < length - 1)[None, None] if is_masked else None


@both_layouts
@with_and_without_mask
@pytest.mark.parametrize(("dtype", "unit"), [(torch.float32, 2.0**60), (torch.float64, 2.0**508)])
@pytest.mark.parametrize(
    "values",
    [[4] + [0] * 256, [100] + [0] * 256, [0] * 200 + [-100] + [0] * 56, [9, -9] * 128 + [9]],
    ids=["pivot", "square", "late square", "sum of squares"],
)
def test_a_variance_that_fits_does_not_overflow(values, dtype, unit, is_masked, arrange, device):
    x = arrange(channels_of(values, dtype, device))
    mask = all_but_the_last(x, is_masked)
    for kernel in (256, 257):  # The second is global.
        variance, mean = P.var_mean_pool1d(x * unit, kernel, 1, correction=1, mask=mask)
        exact = reference.var_mean_pool(x, reference.sliding([257], kernel, 1), 1, mask)
        scaled = variance.cpu().double() / unit**2, mean.cpu().double() / unit
        assert_close(scaled, exact, rtol=1e-5, atol=1e-6)


@both_layouts
def test_the_mean_beside_a_variance_survives_its_sum(arrange, device):
    x = arrange(channels_of([1e38, 3e38, 3e38, 3e38, 0], torch.float32, device))
    for variance, mean in (P.var_mean_pool1d(x, 4), P.global_var_mean_pool1d(x[..., :4])):
        assert variance.isposinf().all()
        assert_close(mean, torch.full_like(mean, 2.5e38))


def exact_gem(values, p):
    """The mean, its gradient, and its derivative in the exponent."""
    with decimal.localcontext(decimal.Context(prec=100)):
        values, p = [decimal.Decimal(value) for value in values], decimal.Decimal(p)
        powers = {x: x**p for x in set(values)}
        total = sum(powers[x] for x in values)
        mean = (total / len(values)) ** (1 / p)
        log = sum(values.count(x) * powers[x] * x.ln() for x in powers if x) / total
        gradient = [float(mean * powers[x] / total / x) if x else 0.0 for x in values]
        return float(mean), gradient, float(mean / p * (log - mean.ln()))


@both_layouts
@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 2e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("p", [1e-25, 1e-8, 1e-4, 0.01, 0.24, 0.26])
def test_gem_is_accurate_under_a_small_exponent(p, dtype, rtol, arrange, device):
    rows = [[1, 2, 3, 4], [2.0**-19, 0.5, 2.0**-19, 3, 40] * 60]
    for values in rows + [[0, 1, 2, 3, 4] * 9] * (p >= 0.01):
        x = arrange(channels_of([*values, torch.nan], dtype, device)).requires_grad_()
        learned = torch.tensor(p, dtype=dtype, device=device, requires_grad=True)
        mean = P.global_gem_pool1d(x, learned, 0, mask=all_but_the_last(x, True))[0, 1, 0]
        gradient, slope = torch.autograd.grad(mean, (x, learned))
        results = mean.item(), gradient[0, 1, :-1].tolist(), slope.item()
        assert_close(results, exact_gem(values, learned.item()), rtol=rtol, atol=0)


@pytest.mark.parametrize("p", [1e-25, 0.01])
def test_gem_keeps_its_special_values_under_a_small_exponent(p, device):
    x = torch.tensor([[[1, torch.nan], [torch.inf, 1], [0, 0], [0, 1e-10]]], device=device)
    mean = P.global_gem_pool1d(x, p, 0).flatten().cpu()
    assert_close(mean, torch.tensor([torch.nan, torch.inf, 0, 0]), equal_nan=True)
    learned = torch.tensor(p, device=device)
    assert with_gradient(partial(P.global_gem_pool1d, x[:, 2:], eps=0), learned)[1].abs() < 1e-30


@both_layouts
@with_and_without_mask
@pytest.mark.parametrize(
    ("values", "divisor", "expected"),
    [
        ([1767 * 10**15] * 6, None, 1767 * 10**15),
        ([2**63 - 1] * 999 + [2**63 - 2], None, 2**63 - 2),
        ([-(2**63)] * 999 + [1 - 2**63], None, 1 - 2**63),
        ([2**63 - 1] * 5 + [-(2**63)] * 5 + [-30], None, -3),
        ([2**62] * 4, None, 2**62),  # The sum wraps to 0.
        ([2**62] * 6, 4, 3 * 2**61),
        ([2**62] * 4 + [1], -2, -(2**63)),
    ],
)
def test_the_mean_of_int64_is_exact(values, divisor, expected, is_masked, arrange, device):
    x = arrange(channels_of(values + [7] * is_masked, torch.int64, device))
    options = {"divisor_override": divisor, "mask": all_but_the_last(x, is_masked)}
    windows = reference.adaptive(x.shape[2:], 1)
    assert (reference.avg_pool(x, windows, **options) == expected).all()
    assert (P.avg_pool1d(x, x.shape[-1], **options) == expected).all()
