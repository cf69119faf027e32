"""`enable` gives torch's values, types, strides and errors, call by call."""

import itertools
import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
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
from support.switching import assert_same, assert_served, kernels_reached, saved_bytes
from torch.utils._pytree import tree_leaves

import torchpool

FAMILIES = ["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool", "max_unpool"]


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error)


def assert_same_outcome(call, **tolerances):
    """Returns whether torch accepts the call."""
    expected = outcome(call)
    with torchpool.enable():
        actual = outcome(call)
    if isinstance(expected, tuple) and isinstance(expected[0], type):
        assert actual == expected
        return False
    assert_same(actual, expected, **tolerances)
    return True


def with_sound_gradient(pool, x):
    """On CUDA, torch 2.11's gradient of a padded average is wrong for channels-last."""
    result, gradient = with_gradient(pool, x)
    if x.is_cuda and not torchpool.is_enabled() and "AvgPool" in str(nodes_of(result)):
        gradient.copy_(with_gradient(pool, x.contiguous())[1])
    return result, gradient


def nodes_of(result):
    node = values_of(result).grad_fn
    return [node, *(earlier for earlier, _ in node.next_functions)]


def is_left_to_torch(name, device):
    return name == "unpool" and device == "cuda"


def calls(rank):
    def unpool(x):
        indices = torch.arange(math.prod(x.shape[-rank:]), device=x.device).view(x.shape[-rank:])
        return function("max_unpool", rank, F)(x, indices.expand(x.shape), 2)

    max_pool, avg_pool, adaptive_max, adaptive_avg = (function(f, rank, F) for f in FAMILIES[:4])
    return {
        "max": lambda x: max_pool(x, 3, 2, 1, ceil_mode=True),
        "max_indices": lambda x: max_pool(x, 2, 1, 0, 2, return_indices=True),
        "avg": lambda x: avg_pool(x, 3, 2, 1, True, False),
        "adaptive_max": lambda x: adaptive_max(x, 3, return_indices=True),
        "adaptive_avg": lambda x: adaptive_avg(x, 3),
        "global_max": lambda x: adaptive_max(x, 1),
        "global_avg": lambda x: adaptive_avg(x, 1),
        "unpool": unpool,
    }


def views(rank, device):
    x = distinct(2, 4, *[5, 6, 4][:rank], device=device)
    last = channels_last(x)
    return {
        "contiguous": x,
        "channels_last": last,
        "unbatched": x[0],
        "batch_of_one": last[0][None],
        "one_channel": channels_last(x[:, :1]),
        "one_channel_slice": last[:, 1:2],
        "channel_slice": x[:, 1:3],
        "channels_last_slice": last[:, 1:3],
        "expanded": x[:1].expand(x.shape),
        # Not every call on these is served.
        "odd_unbatched": last[0],
        "odd_transposed": x.transpose(-1, -2),
        "odd_cropped": last[..., 1:],
        "odd_batch_inside": x.transpose(0, 1),
        "odd_empty": x[:0],
    }


@pytest.mark.parametrize("name", calls(1))
@pytest.mark.parametrize("rank", RANKS)
def test_every_memory_layout(rank, name, device):
    pool = calls(rank)[name]
    for view, x in views(rank, device).items():
        # torch's mean reads these two in place.
        is_odd = name == "global_avg" and view in ("batch_of_one", "one_channel_slice")
        is_odd |= view.startswith("odd")
        is_odd |= is_left_to_torch(name, device)
        for call in (partial(pool, x), partial(with_sound_gradient, pool, x)):
            (assert_same_outcome if is_odd else assert_served)(call)


@pytest.mark.parametrize("name", calls(1))
@pytest.mark.parametrize("rank", RANKS)
def test_every_type(rank, name, device):
    """Including those that only one of the two has a kernel for."""
    pool, x = calls(rank)[name], torch.randint(100, (2, 3, *[5] * rank), device=device)
    for dtype, autocast in itertools.product([*ALL_TYPES, torch.complex64], (False, True)):
        with torch.autocast(device, torch.bfloat16, enabled=autocast):
            is_16_bit = dtype in (torch.float16, torch.bfloat16)
            tolerances = {"rtol": 0.03, "atol": 0} if is_16_bit and "avg" in name else {}
            is_taken = assert_same_outcome(partial(pool, x.to(dtype)), **tolerances)
            if is_taken and dtype.is_floating_point and not is_left_to_torch(name, device):
                assert_served(partial(pool, x.to(dtype)), **tolerances)


@pytest.mark.parametrize("family", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("rank", RANKS)
def test_windows_on_either_side_of_torchs_limits(rank, family, device):
    rng, accepted = random.Random(0), 0

    def lengths(*choices):
        return [rng.choice(choices) for _ in range(rng.choice([1, rank, rank, rank, rank, 2]))]

    for _ in range(400):
        x = distinct(2, 2, *(rng.randint(2, 6) for _ in range(rank)), device=device)
        options = [lengths(0, *[1, 2, 3, 4] * 6), rng.choice([[], lengths(0, *[1, 2, 3] * 6)])]
        options.append(lengths(-1, 2, *[0, 0, 1] * 6))
        if family == "max_pool":
            options += [lengths(0, *[1, 2] * 8), rng.random() < 0.5]
        else:
            options += [rng.random() < 0.5, rng.random() < 0.5]
            options += [rng.choice([None, None, 0, 3, -2])] * (rank > 1)

        def pool(x, options=options):
            return getattr(torch.ops.aten, f"{family}{rank}d")(x, *options)

        accepted += assert_same_outcome(partial(pool, x))
        assert_same_outcome(partial(with_gradient, pool, x))
    assert 40 < accepted < 360


BAD_CALLS = [
    "F.max_unpool2d(x, indices - 1, 2)",
    "F.max_unpool2d(x, indices + 64, 2)",
    "F.max_unpool2d(x, indices.int(), 2)",
    "F.max_unpool2d(x, indices[:1], 2)",
    "aten.max_unpool3d(x, indices, [4, 4, 4], [0, 1, 1], [0, 0, 0])",
    "aten.adaptive_avg_pool2d(x, [1])",
    "aten.adaptive_avg_pool2d(x, [])",
    "aten.adaptive_avg_pool2d(x.long(), [1, 1])",
    "aten.adaptive_max_pool2d(x, [2])",
    "aten.adaptive_max_pool2d(x[None], [2, 2])",
    "aten.max_pool2d(x[0, 0], [2])",
    "aten.max_pool2d(x[:, :0], [2])",
    "aten.max_pool1d(x.sum(), [2])",
    "aten.avg_pool2d_backward(x, x, [2], [2], [0], False, True, None)",
    "aten.avg_pool2d_backward(x.double(), x, [1], [1], [0], False, True, None)",
    "aten.max_pool2d_with_indices_backward(x, x, [1], [1], [0], [1], False, indices[..., 1:])",
]


@pytest.mark.parametrize("call", BAD_CALLS)
def test_torch_words_the_error(call):
    x = torch.randn(2, 3, 4, 4)
    names = {"F": F, "aten": torch.ops.aten, "x": x, "indices": torch.zeros_like(x).long()}
    assert not assert_same_outcome(lambda: eval(call, names))


def test_a_freed_input_raises():
    x = torch.randn(2, 3, 4, 4)
    x.untyped_storage().resize_(0)
    with torchpool.enable(), pytest.raises(RuntimeError, match="not allocated yet"):
        F.max_pool2d(x, 2)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_other_kinds_of_tensor_stay_with_torch():
    x = torch.rand(2, 3, 4, 4)
    for make in (
        torch.Tensor.to_mkldnn,
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.quint8),
    ):
        for pool in (F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d):
            expected = pool(make(x), 2)
            with torchpool.enable():
                actual, ours, _ = kernels_reached(lambda p=pool, m=make: p(m(x), 2))
            assert not ours
            assert torch.equal(actual.to_dense().dequantize(), expected.to_dense().dequantize())
    assert assert_same_outcome(lambda: F.max_pool2d(x.to("meta"), 2))


ROUTES = {
    "layer": torch.nn.MaxPool2d(2),
    "builtin": lambda x: torch.max_pool2d(x, 2),
    "operator": lambda x: torch.ops.aten.avg_pool2d.default(x, [2, 2]),
    "lp": lambda x: F.lp_pool2d(x, 2, 2),
    "response_norm": lambda x: F.local_response_norm(x, 3),
    "area": lambda x: F.interpolate(x, size=(3, 2), mode="area"),
}


@pytest.mark.parametrize("route", ROUTES)
def test_however_it_is_reached(route, device):
    assert_served(partial(with_gradient, ROUTES[route], distinct(2, 4, 6, 7, device=device)))


@pytest.mark.parametrize("rank", RANKS)
def test_what_autograd_keeps(rank, device):
    x = torch.randn(2, 3, *[6] * rank, device=device, requires_grad=True)
    expected = {"max": 1, "max_indices": 1, "avg": 0, "adaptive_max": 8, "adaptive_avg": 0}
    with torchpool.enable():
        for name, size in expected.items():
            pool = calls(rank)[name]
            kept = saved_bytes(lambda p=pool: values_of(p(x)))
            assert kept == size * values_of(pool(x)).numel()


def test_what_torch_gets_wrong_is_right():
    ones = torch.ones(1, 1, 32, 32, 32, dtype=torch.bfloat16)
    lone = torch.ones(1, 1, 1, 1, requires_grad=True)
    with torchpool.enable():
        assert F.adaptive_avg_pool3d(ones, 2).eq(1).all()
        nothing = F.max_pool2d(lone, 2, 1, 1, 2)
        for create_graph in (False, True):
            assert torch.autograd.grad(nothing, lone, None, True, create_graph)[0] == 0


@pytest.mark.parametrize("name", calls(1))
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("view", ["contiguous", "odd_unbatched"])
def test_deterministic_mode_accepts_every_gradient(rank, name, view, device):
    pool = calls(rank)[name]
    if (rank, name) == (3, "max_indices"):  # On a GPU, F would not call the operator in this mode.
        pool = partial(torch.ops.aten.max_pool3d_with_indices, kernel_size=2, stride=1, dilation=2)
    call = partial(with_sound_gradient, pool, views(rank, device)[view])
    expected = call()
    torch.use_deterministic_algorithms(True)
    try:
        with torchpool.enable():
            assert_same(call(), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_gpu_unpools_with_torch_unless_it_has_to_be_deterministic(device, request):
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    call = partial(calls(2)["unpool"], distinct(2, 3, 4, 4, device=device))
    with torchpool.enable():
        assert bool(kernels_reached(call)[1]) == (device == "cpu")
        torch.use_deterministic_algorithms(True)
        assert kernels_reached(call)[1] == {"unpool": 1}


class NoGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return None


@pytest.mark.parametrize("rank", RANKS)
def test_a_missing_gradient_stays_missing(rank, device):
    ours = OPERATIONS.values() if rank == 2 else []
    for pool in [*calls(rank).values(), *ours]:
        x = distinct(2, 4, *[6] * rank, device=device).requires_grad_()
        with torchpool.enable():
            NoGradient.apply(values_of(pool(x))).sum().backward()
        assert x.grad is None


def test_each_operation_names_its_node():
    with torchpool.enable():
        for rank in (2, 3):
            x = distinct(1, 1, *[4] * rank).requires_grad_()
            for family in FAMILIES[:4]:
                name = function(family, rank, F)(x, 2).grad_fn.name()
                assert f"::{family.replace('_', '')}{rank}d" in name.lower()


def operator_calls(rank, x):
    """Each of torch's operators that has an overload with `out`, and its arguments."""
    aten, two, zero, one = torch.ops.aten, [2] * rank, [0] * rank, [1] * rank
    y, indices = function("max_pool", rank, F)(x, 2, return_indices=True)
    adaptive_indices = function("adaptive_max_pool", rank, F)(x, 2, return_indices=True)[1]
    window, average = [two, two, zero, one, False], [two, two, zero, False, True, None]
    size = list(x.shape[2:])
    arguments = {
        "max_pool#d_with_indices": [x, *window],
        "max_pool#d_with_indices_backward": [y, x, *window, indices],
        "avg_pool#d": [x, *average],
        "avg_pool#d_backward": [y, x, *average],
        "adaptive_max_pool#d": [x, two],
        "adaptive_max_pool#d_backward": [y, x, adaptive_indices],
        "adaptive_avg_pool#d": [x, two],
        **({} if x.is_cuda else {"max_unpool#d": [y, indices, size, *[two, zero][: 2 * rank - 4]]}),
    }
    return [(getattr(aten, name.replace("#", str(rank))), a) for name, a in arguments.items()]


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("rank", [2, 3])
def test_out_overloads(rank, arrange, device):
    for op, arguments in operator_calls(rank, arrange(distinct(2, 3, *[4] * rank, device=device))):
        if device == "cuda" and "max_pool" in str(op) and "backward" in str(op):
            continue  # Foreign indices, which only the CPU can check.
        overload = op.grad_input if "backward" in str(op) else op.out
        names = [argument.name for argument in overload._schema.arguments if argument.is_out]
        results = tree_leaves(op(*arguments))

        def call(make, overload=overload, arguments=arguments, names=names, results=results):
            outs = [make(result) for result in results]
            overload(*arguments, **dict(zip(names, outs, strict=True)))
            return outs

        assert_served(partial(call, torch.empty_like))
        assert_served(partial(call, lambda result: result.new_empty(0)))
        assert not assert_same_outcome(partial(call, lambda result: result.new_empty(0).int()))


def test_an_out_overload_sums_in_float32():
    ones = torch.ones(1, 1, 32, 32, 32, dtype=torch.float16)
    with torchpool.enable():
        assert torch.ops.aten.adaptive_avg_pool3d(ones, [2] * 3, out=ones.new_empty(0)).eq(1).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("rank", [2, 3])
def test_indices_outside_their_windows_get_torchs_gradient(rank, arrange, dtype, device):
    x = arrange(sample((2, 9, *[4] * rank), dtype, device))
    for op, arguments in operator_calls(rank, x):
        if "max_pool" in str(op) and "backward" in str(op):
            if device == "cpu":
                assert_served(partial(op, *arguments))
            assert assert_same_outcome(partial(op, *arguments[:-1], arguments[-1].flip(-1, -2)))


@pytest.fixture(scope="module")
def operator_database():
    pytest.importorskip("expecttest")
    # Importing it would otherwise forbid later tests to set torch.backends' flags.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


@pytest.mark.integration
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rank", RANKS)
def test_torchs_own_samples_and_errors(rank, family, device, operator_database):
    name = f"nn.functional.{function(family, rank, F).__name__}"
    info = next(op for op in operator_database if (op.name, op.variant_test_name) == (name, ""))
    samples = list(info.sample_inputs(device, torch.float32))
    assert samples
    for case in random.Random(0).sample(samples, min(len(samples), 150)):

        def pool(x, case=case):
            return info.op(x, *case.args, **case.kwargs)

        x = case.input
        for input in (x, channels_last(x)):
            assert_same_outcome(partial(pool, input))
            assert_same_outcome(partial(with_sound_gradient, pool, input))
        with torch.autocast(device, torch.bfloat16):
            assert assert_same_outcome(partial(pool, x))
            expected = outcome(partial(pool, x.bfloat16()))
            if not isinstance(values_of(expected), type):
                with torchpool.enable():
                    assert_same(pool(x.bfloat16()), expected, rtol=0.05, atol=0.2)
    for error in info.error_inputs(device) if info.error_inputs_func else ():
        case = error.sample_input
        assert not assert_same_outcome(partial(info.op, case.input, *case.args, **case.kwargs))
