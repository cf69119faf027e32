"""Devices with no kernel of ours, such as MPS, ROCm or an unbuilt GPU, run torch's operators."""

import copy
import math
import re
import sys
import warnings

import pytest
import torch
import torch._lazy.ts_backend
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from support import (
    ALL_TYPES,
    OPERATIONS,
    PADDING_MODES,
    RANKS,
    channels_last,
    distinct,
    function,
    integer_operations,
    long_paddings,
    ordinary_calls,
    sample,
    values_of,
    with_gradient,
)
from support.cases import cases, check_order_statistics, check_weighted, order_cases
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import torchpool
import torchpool.functional as P
from torchpool import _C, _build
from torchpool._export import reroute
from torchpool._extension import gpus


def without_kernels(run):
    """The result of `run` when the CPU is treated as such a device."""
    _C.use_kernels("cpu", None)
    try:
        return run()
    finally:
        backend = sys.modules[f"torchpool._cpu_{torchpool.build_info()['cpu_isa']}"]
        _C.use_kernels("cpu", backend.kernels)


def nodes_of_ours(result):
    """Every derivative of ours is written in Python, and none of torch's."""
    found, nodes = [], [result.grad_fn]
    while nodes:
        node = nodes.pop()
        found += [node] * isinstance(node, torch.autograd.function.BackwardCFunction)
        nodes += [earlier for earlier, _ in node.next_functions if earlier is not None]
    return found


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("name", OPERATIONS)
def test_every_operation(name, arrange):
    x = arrange(sample((2, 4, 6, 7), torch.float64))
    expected = with_gradient(OPERATIONS[name], x)
    actual = without_kernels(lambda: with_gradient(OPERATIONS[name], x))
    assert_close(actual, expected)
    output = values_of(actual[0])
    assert output.squeeze().stride() == values_of(expected[0]).squeeze().stride()
    assert nodes_of_ours(values_of(expected[0])) and not nodes_of_ours(output)
    with torch.inference_mode():
        assert_close(without_kernels(lambda: OPERATIONS[name](x)), expected[0])


@pytest.mark.parametrize("rank", [2, 3])
def test_fractional_pooling_has_the_same_windows(rank):
    x = sample((2, 3, *(6, 9, 40)[-rank:]))
    x[torch.rand_like(x) < 0.1] = math.nan
    for size in [1, 4, (5, 8, 29)[-rank:]]:
        options = 2, size, None, True, torch.rand(2, 3, rank)

        def run(options=options):
            return with_gradient(lambda x: function("fractional_max_pool", rank)(x, *options), x)

        assert_close(without_kernels(run), run(), equal_nan=True)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(cases(channels=(1, 3)), st.sampled_from([None, "NS"]))
def test_weights(case, mask):
    assume(not case.is_adaptive and case.dtype.is_floating_point)
    case.mask = mask
    without_kernels(lambda: check_weighted(case, "cpu"))


@pytest.mark.parametrize("rank", RANKS)
def test_ordinary_calls(rank):
    x = sample((2, 3, *(4, 6, 9)[-rank:]), torch.float64)
    for pool in ordinary_calls(rank, 150):
        actual = without_kernels(lambda pool=pool: with_gradient(pool, x))
        assert_close(actual, with_gradient(pool, x), msg=repr(pool))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(3, 2, 1, 2, True, True),
        nn.AvgPool2d(3, 2, 1, True, False),
        nn.AvgPool2d(2, divisor_override=3),
        nn.AdaptiveAvgPool2d(1),
        nn.AdaptiveAvgPool2d((4, None)),
        nn.AdaptiveMaxPool2d(4),
    ],
    ids=repr,
)
def test_torchs_options_run_just_what_torch_would(layer, arrange):
    def kernels_run(module):
        names = []

        class Recorder(TorchDispatchMode):
            def __torch_dispatch__(self, op, types, args=(), kwargs=None):
                if op.namespace != "aten" or not (op.is_view or op._schema.is_mutable):
                    names.append(op.name())
                return op(*args, **(kwargs or {}))

        with Recorder():
            module(x)
        return names

    x, ours = arrange(distinct(2, 3, 6, 7)), torchpool.convert(copy.copy(layer))
    assert without_kernels(lambda: kernels_run(ours)) == kernels_run(layer)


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


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(order_cases(channels=(1, 3)))
def test_order_statistics(drawn):
    case, q, density = drawn
    case.dtype = torch.float64 if case.dtype.is_floating_point else case.dtype
    without_kernels(lambda: check_order_statistics(case, "cpu", q, density))


def test_uint16_is_only_ever_moved():
    """torch has few other kernels for it, and fewer in 2.11."""
    names = set()

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **(kwargs or {}))
            tensors = [t for t in tree_leaves((args, result)) if isinstance(t, torch.Tensor)]
            if not op.is_view and any(t.dtype == torch.uint16 and not t.is_meta for t in tensors):
                names.add(op.name())
            return result

    x = channels_last(sample((2, 3, 5, 6), torch.uint16))
    expected = integer_operations(x)
    with Recorder():
        actual = without_kernels(lambda: integer_operations(x))
    assert_close(actual, expected)
    assert names <= {"aten::_to_copy", "aten::clone"}


@pytest.mark.parametrize("lengths", [(1, 3), (4, 2), (10, 8)])
def test_padding_of_any_length(lengths):
    x, windows = distinct(2, 3, *lengths), (2, "floor", [1, 1], [1, 1], [9, 1, 0, 7], [1, 1], False)
    padded = distinct(2, 3, lengths[0] + 10, lengths[1] + 7)

    def run():
        transpose = torch.ops.torchpool._pad_transpose
        return long_paddings(x), [transpose(padded, lengths, *windows, m) for m in PADDING_MODES]

    assert_close(without_kernels(run), run(), check_stride=True)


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
            without_kernels(lambda i=index: P.max_unpool1d(x, torch.full(x.shape, i), 2, 2, 0, 8))
    with pytest.raises(RuntimeError, match="outside its own window; pass output_size"):
        without_kernels(lambda: P.max_unpool1d(x, torch.tensor([[[0, 2, 4, 5]]]), 2))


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


@pytest.fixture
def machine(monkeypatch):
    """Five GPUs, whose driver loads whatever it is given."""
    capabilities = [(7, 5), (8, 0), (8, 9), (9, 0), (12, 0)]
    monkeypatch.setattr(torch.cuda, "device_count", capabilities.__len__)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(gpus, "_load_error", lambda index: None)
    monkeypatch.setattr(_build, "WHY_NO_CUDA", "no nvcc was found")
    monkeypatch.setattr(_build, "CUDA", "13.0")
    monkeypatch.setattr(torch.version, "cuda", "13.2")


@pytest.mark.parametrize(
    ("archs", "served"),
    [
        (["sm_80"], [1, 2]),
        (["sm_86"], [2]),
        (["sm_75", "sm_90", "compute_90"], [0, 3, 4]),
        (["compute_80", "sm_90"], [1, 2, 3, 4]),
        (["sm_90a", "compute_90a"], [3]),
        (["compute_100f"], []),
    ],
)
def test_only_gpus_that_can_run_the_build_get_it(machine, monkeypatch, archs, served):
    monkeypatch.setattr(_build, "CUDA_ARCHS", archs)
    assert [index for index in range(6) if gpus.obstacle(index) is None] == served


@pytest.mark.parametrize(
    ("hip", "archs", "advice"),
    [
        ("7.0", [], "for ROCm"),
        (None, [], r"CPU only \(no nvcc was found\).*TORCHPOOL_CUDA=1 .*install"),
        (None, ["sm_90"], "built for sm_90, and this GPU is sm_75.*ARCH_LIST=7.5 .*install"),
        (None, ["compute_75"], r"cannot load its code \(new PTX\).*ARCH_LIST=7.5 .*install"),
    ],
)
def test_a_gpu_without_kernels_is_told_what_would_help(machine, monkeypatch, hip, archs, advice):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(_build, "CUDA_ARCHS", archs)
    monkeypatch.setattr(gpus, "_load_error", lambda index: "new PTX")
    assert re.search(advice, gpus.obstacle(0))


def test_kernels_for_another_major_version_of_cuda_are_not_used(machine, monkeypatch):
    monkeypatch.setattr(_build, "CUDA_ARCHS", ["sm_90"])
    monkeypatch.setattr(torch.version, "cuda", "12.8")
    assert gpus.usable_archs() == []
    assert re.search("built for CUDA 13.0.*toolkit for CUDA 12.8.*install", gpus.obstacle(3))


def test_a_gpu_without_kernels_warns_once(machine, monkeypatch):
    """Fake tensors stand in for the GPUs."""
    monkeypatch.setattr(_build, "CUDA_ARCHS", [])
    monkeypatch.setattr(reroute, "CUDA_ARCHS", [])
    with FakeTensorMode(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for device in ("cuda:96", "cuda:96", "cuda:97"):
            result = P.max_pool2d(torch.empty(1, 2, 4, 4, device=device), 2)
            assert (result.shape, str(result.device)) == ((1, 2, 2, 2), device)
    [warning] = caught
    assert "no nvcc was found" in str(warning.message)
