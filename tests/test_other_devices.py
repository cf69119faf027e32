"""Devices with no kernel of ours, such as MPS and XPU, run the operators through torch's own."""

import math

import pytest
import torch
import torch._lazy.ts_backend
from support import (
    ALL_TYPES,
    OPERATIONS,
    RANKS,
    channels_last,
    distinct,
    function,
    sample,
    values_of,
    with_gradient,
)
from torch.testing import assert_close

import torchpool.functional as P
from torchpool import _C, _portable

pytestmark = pytest.mark.integration


def without_kernels(run):
    """The result of `run` when the CPU is treated as such a device."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_C, "is_ordinary", lambda tensor: False)
        patch.setattr(_portable, "_DEVICES_WITH_KERNELS", ("meta",))
        return run()


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation(name, arrange):
    x = arrange(sample((2, 4, 6, 7), torch.float64))
    expected = with_gradient(OPERATIONS[name], x)
    actual = without_kernels(lambda: with_gradient(OPERATIONS[name], x))
    assert_close(actual, expected)
    output = values_of(actual[0])
    assert output.squeeze().stride() == values_of(expected[0]).squeeze().stride()
    assert "torchpool" not in type(output.grad_fn).__module__


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_types_and_special_values(rank, dtype):
    x = sample((2, 3, *(2, 4, 7)[-rank:]), dtype)
    if dtype.is_floating_point:
        x[0, 0, ..., ::3], x[0, 1], x[0, 2, ..., 0] = math.nan, -math.inf, math.inf

    def run():
        results = []
        for options in [(3, 2, 1), (2, 3, 4, 2, True), (10**6, 2, "same")]:
            results += [function(f"{kind}_pool", rank)(x, *options) for kind in ("max", "min")]
            results += function("max_pool", rank)(x, *options, return_indices=True)
            if dtype not in (torch.bool, torch.int64):
                results.append(function("avg_pool", rank)(x, *options[:3]))
        return [*results, function("adaptive_max_pool", rank)(x, 0), P.dilate(x, [2] * x.dim(), 1)]

    assert_close(without_kernels(run), run(), equal_nan=True)


@pytest.mark.parametrize("last", [False, True])
def test_operators_that_only_a_stored_backward_calls(last):
    x, indices = distinct(2, 3, 2, 3), torch.randint(-1, 6, (2, 3, 4, 2))
    ops, bins = torch.ops.torchpool, (2, "adaptive", [4, 2], [], [], [], last)
    taps = ops._max_pool_with_taps(x, *bins, False)[1]

    def run():
        return ops._gather_taps(x, taps, *bins), ops._unpool_transpose(x, indices, 2, 2, last)

    assert_close(without_kernels(run), run(), check_stride=True)


def test_errors_are_the_same():
    x = distinct(1, 1, 4)
    with pytest.raises(ValueError, match="avg_pool1d: divisor_override"):
        without_kernels(lambda: P.avg_pool1d(x, 2, divisor_override=0))
    for index in (-2, 8):
        with pytest.raises(RuntimeError, match="out of bounds"):
            without_kernels(lambda i=index: P.max_unpool1d(x, torch.full(x.shape, i), 2))


def test_compile():
    x = distinct(2, 4, 6, 7)
    torch.compiler.reset()
    compiled = torch.compile(OPERATIONS["min_same"], backend="aot_eager", fullgraph=True)
    expected = with_gradient(OPERATIONS["min_same"], x)
    assert_close(without_kernels(lambda: with_gradient(compiled, x)), expected)


def test_a_real_device():
    torch._lazy.ts_backend.init()
    x = distinct(2, 4, 6, 7, dtype=torch.float32)
    for name in ("max", "min_same", "avg_same"):
        actual = with_gradient(OPERATIONS[name], x.to("lazy"))
        assert_close(actual, with_gradient(OPERATIONS[name], x), check_device=False)
