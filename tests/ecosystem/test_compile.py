"""torch.compile, and the operators' registrations that it relies on."""

import numpy as np
import pytest
import torch
from support import (
    OPERATIONS,
    all_operations,
    channels_last,
    distinct,
    with_gradient,
    with_gradients,
)
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import torchpool
import torchpool.functional as P

OPERATORS = [
    name.split("::")[1]
    for name in sorted(torch._C._dispatch_get_all_op_names())
    if name.startswith("torchpool::") and "median" not in name  # Only stored programs call those.
]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # A cached graph would outlive a change to the derivatives.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


@pytest.mark.slow
def test_inductor_forward_and_backward(device):
    x = channels_last(distinct(2, 4, 6, 7, device=device))
    compiled = torch.compile(all_operations, fullgraph=True)
    assert_close(with_gradients(compiled, x), with_gradients(all_operations, x))


def test_one_graph_serves_all_sizes():
    counter, counts = CompileCounterWithBackend("aot_eager"), set()
    compiled = torch.compile(all_operations, backend=counter, fullgraph=True, dynamic=True)
    for shape in [(2, 4, 9, 11), (3, 4, 12, 8), (5, 4, 21, 22)]:
        x = channels_last(distinct(*shape))
        assert_close(with_gradients(compiled, x), with_gradients(all_operations, x))
        counts.add(counter.frame_count)
    # Within the first call Dynamo starts again, once it learns that GeM's eps must be a constant.
    assert counts in ({1}, {2})


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_weights_are_constants_that_may_change(make):
    def pool(x, weights):
        return P.avg_pool2d(x, 3, 2, 1, weights=weights, count_include_pad=False)

    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=True)
    x = distinct(2, 3, 7, 8)
    for weights in map(make, ([0.5, 1.5, 0.25], [0.0, 2.5, 0.75])):
        assert_close(compiled(x, weights), pool(x, weights))


def test_inductor_with_dynamic_sizes(device):
    model = torch.nn.Sequential(
        torchpool.nn.MaxPool2d(3, 2, "same"),
        torchpool.nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        torchpool.nn.AvgPool2d(3, 1, 1, weights=(0.3, 0.5, 0.2)),
        torchpool.nn.AdaptiveMaxPool2d((3, None)),
        torchpool.nn.Dilate((1, 1, 1, 2)),
        torchpool.nn.GlobalAvgPool2d(keepdim=False),
    )
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for shape in [(2, 3, 19, 21), (4, 3, 30, 18)]:
        x = distinct(*shape, device=device)
        assert_close(with_gradient(compiled, x), with_gradient(model, x))
    assert counter.frame_count == 1


def test_windows_taken_from_the_shape():
    def pool(x):
        return P.avg_pool2d(x, (x.shape[2], 2)), P.adaptive_max_pool2d(x, x.shape[3] // 2)

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(pool, backend=counter, fullgraph=True, dynamic=True)
    for x in (distinct(2, 3, 5, 8), distinct(2, 3, 9, 13)):
        assert_close(compiled(x), pool(x))
    assert counter.frame_count == 1


def test_numpy_sizes():
    model, x = torchpool.nn.MaxPool2d(np.int64(2), (np.int64(1), 2)), distinct(1, 1, 4, 4)
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), model(x))
    with pytest.raises(TypeError, match="kernel_size takes integers"):
        torch.compile(torchpool.nn.MaxPool2d(np.float64(2.5)), backend="eager")(x)


def test_inference_graphs_have_no_taps():
    graphs = []
    backend = torch._dynamo.backends.common.aot_autograd(
        fw_compiler=lambda graph, _: graphs.append(graph.code) or graph
    )
    with torch.no_grad():
        torch.compile(P.max_pool2d, backend=backend, fullgraph=True)(distinct(1, 1, 4, 4), 2)
    assert "_max_pool.default" in graphs[0]
    assert "taps" not in graphs[0]


def test_compiled_autograd():
    x = distinct(2, 4, 6, 7)
    expected = with_gradients(all_operations, x)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager", fullgraph=True)):
        assert_close(with_gradients(all_operations, x), expected)


def test_compiling_under_a_default_device():
    x = distinct(1, 1, 4, 4)
    with torch.device("cpu"):
        compiled = torch.compile(torchpool.nn.AvgPool2d(2), backend="eager", fullgraph=True)
        assert_close(compiled(x), P.avg_pool2d(x, 2))


def test_a_bad_argument_keeps_its_message():
    with pytest.raises(ValueError, match="max_pool2d: padding must be"):
        torch.compile(P.max_pool2d, backend="eager")(distinct(1, 1, 4, 4), 2, padding="full")


def first_call_of(operator, x):
    """The arguments of a real call, found by running every operation both ways."""
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op is operator:
                calls.append(args)
            return op(*args, **(kwargs or {}))

    with Recorder():
        all_operations(x)
        with_gradients(all_operations, x)
        with forward_ad.dual_level():  # One operator serves only derivatives of other kinds.
            OPERATIONS["fractional"](forward_ad.make_dual(x, x))
    return [a.detach().clone() if isinstance(a, torch.Tensor) else a for a in calls[0]]


@pytest.mark.parametrize("name", OPERATORS)
def test_opcheck(name, device):
    operator = getattr(torch.ops.torchpool, name).default
    arguments = first_call_of(operator, channels_last(distinct(2, 4, 6, 7, device=device)))
    arguments[0].requires_grad_(arguments[0].is_floating_point())
    assert set(torch.library.opcheck(operator, tuple(arguments)).values()) == {"SUCCESS"}
