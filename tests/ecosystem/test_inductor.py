"""The calls that Inductor is given to fuse, those that our kernels keep, and AOTInductor."""

import math

import pytest
import torch
from support import (
    RANKS,
    Call,
    assert_equal,
    channels_last,
    distinct,
    ordinary_calls,
    sample,
    with_gradient,
    with_gradients,
)
from torch import nn
from torch._functorch.aot_autograd import make_boxed_func
from torch._inductor.compile_fx import compile_fx
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import torchpool
import torchpool.functional as P
from torchpool._export import inductor, reroute
from torchpool._operators.sharding import OPERATORS


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


class CompareWithKernels(TorchDispatchMode):
    """Runs, beside each operator of ours, what Inductor would be given for it."""

    def __init__(self):
        super().__init__()
        self.fused = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        expected, name = op(*args, **(kwargs or {})), op.name().removeprefix("torchpool::_")
        ours = [operator for operator in OPERATORS if operator.op is op]
        if ours and (result := reroute.for_compiler(*ours, *args)) is not None:
            if name == "masked_max_pool":  # Our kernel still gives its taps.
                result = result[0], expected[1]
            assert_close(result, expected, equal_nan=True, msg=f"{name}{args[1:]}")
            self.fused.add(name)
        return expected


@pytest.mark.parametrize("rank", RANKS)
def test_what_inductor_is_given_equals_the_kernels(rank, monkeypatch):
    monkeypatch.setattr(inductor, "_is_slow_fused", lambda g: False)  # As on a GPU.
    x = sample((2, 3, *(4, 6, 9)[-rank:]), torch.float64)
    x[0, 0, ..., ::2], x[0, 1], x[0, 2, ..., 0] = math.nan, -math.inf, math.inf
    with CompareWithKernels() as comparison:
        for pool in ordinary_calls(rank, 100):
            pool(x)
            with_gradient(pool, channels_last(x))
    assert len(comparison.fused) == 5


@pytest.mark.parametrize("rank", RANKS)
def test_masked_averages_that_inductor_is_given_equal_the_kernels(rank, monkeypatch):
    monkeypatch.setattr(inductor, "fuses_mask", lambda input, g: True)  # As on a GPU.
    x = sample((2, 3, *(4, 6, 9)[-rank:]), torch.float64)
    mask = torch.rand(x[:, :1].shape) < 0.4
    with CompareWithKernels() as comparison:
        for pool in ordinary_calls(rank, 100):
            pool(x.masked_fill(~mask, math.nan), mask=mask)
    assert "masked_avg_pool" in comparison.fused


def operators_left(model, x, trains=True):
    """Ours in the graphs that Inductor would generate code for."""
    names = set()

    def record(graph, inputs, **options):
        targets = [str(node.target).split(".") for node in graph.graph.nodes]
        names.update(target[1] for target in targets if target[0] == "torchpool")
        return make_boxed_func(graph)

    def backend(graph, inputs):
        return compile_fx(graph, inputs, inner_compile=record)

    compiled = torch.compile(torchpool.convert(model), backend=backend, fullgraph=True)
    with torch.no_grad():
        assert_close(compiled(x), model(x))
    if trains:
        assert_close(with_gradient(compiled, x), with_gradient(model, x))
    return names


@pytest.mark.parametrize(
    ("stride", "kept"), [(3, set()), (2, {"_max_pool_with_taps", "_scatter_taps"})]
)
def test_inductor_gets_small_windows_and_means(stride, kept):
    pools = nn.MaxPool2d(3, stride, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(nn.Conv2d(3, 3, 1), *pools).double()
    assert operators_left(model, distinct(2, 3, 12, 12)) == kept


@pytest.mark.parametrize(
    "layers",
    [[nn.Conv2d(3, 3, 1), nn.MaxPool2d(9, 1, 4)], [nn.ReLU(), nn.MaxPool2d(3, 1, 1)]],
    ids=["large windows", "overlapping windows without convolutions"],
)
def test_our_kernels_keep(layers):
    names = operators_left(nn.Sequential(*layers).double(), distinct(2, 3, 12, 12))
    assert names == {"_max_pool", "_max_pool_with_taps", "_scatter_taps"}


def test_our_kernels_keep_channels_first_taps_and_gradients():
    model = nn.Sequential(nn.MaxPool2d(3), nn.AvgPool2d(2))
    kept = {"_max_pool_with_taps", "_scatter_taps", "_avg_pool_transpose"}
    assert operators_left(model, distinct(2, 3, 12, 12)) == kept


def test_a_masked_global_maximum_needs_our_kernel_only_for_its_taps():
    x, mask = distinct(3, 5, 4), torch.arange(5)[:, None] < torch.tensor([0, 2, 5]).view(3, 1, 1)
    x = x.masked_fill(~mask, math.nan)
    model = Call(lambda x: P.global_max_pool1d(x, mask=mask, layout="NLC"))
    assert operators_left(model, x, trains=False) == set()
    assert operators_left(model, x) == {"_masked_max_pool", "_scatter_taps"}


@pytest.mark.slow
@pytest.mark.parametrize("rank", RANKS)
def test_ordinary_calls_through_inductor(rank):
    pools, x = ordinary_calls(rank, 25), sample((2, 3, *(4, 6, 9)[-rank:]))

    def run(x):
        return dict(enumerate([pool(x) for pool in pools]))

    compiled = torch.compile(run, fullgraph=True)
    assert_close(with_gradients(compiled, x), with_gradients(run, x))
    assert_close(compiled(x), run(x))


@pytest.mark.slow
def test_aot_inductor(tmp_path):
    def operations(x):
        return (
            P.adaptive_avg_pool2d(x, 1),
            P.adaptive_avg_pool2d(x, (1, 3)),
            P.avg_pool2d(x, 2, 1, "same"),
            *P.max_pool2d(x, 2, 1, "same", return_indices=True),
            P.dilate(x, (1, 1, 2, 1), 0.5),
            P.median_pool2d(x, 2),
            P.min_pool2d(x, 2, footprint=[[0, 1], [1, 0]]),
        )

    x = torch.tensor([1.0, 2, 3, 6]).view(1, 1, 2, 2)
    program, path = torch.export.export(Call(operations), (x,)), str(tmp_path / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=path)
    results = torch._inductor.aoti_load_package(path)(x)
    assert results[0].item() == 3
    assert_equal(results, operations(x))
