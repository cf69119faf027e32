"""`enable` gives torch's values, types, strides and errors, call by call."""

import itertools
import math
import random
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import ALL_TYPES, RANKS, channels_last, distinct, function, values_of, with_gradient
from switching import assert_same, assert_served, kernels_reached, saved_bytes

import torchpool

pytestmark = pytest.mark.integration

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
        is_odd = view.startswith("odd") or (view, name) == ("batch_of_one", "global_avg")
        for call in (partial(pool, x), partial(with_gradient, pool, x)):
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
            if is_taken and dtype.is_floating_point:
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
    call = partial(with_gradient, calls(rank)[name], views(rank, device)[view])
    expected = call()
    torch.use_deterministic_algorithms(True)
    try:
        with torchpool.enable():
            assert_same(call(), expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="module")
def operator_database():
    pytest.importorskip("expecttest")
    # Importing it would otherwise forbid later tests to set torch.backends' flags.
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db
    return op_db


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("rank", RANKS)
def test_torchs_own_samples_and_errors(rank, family, device, operator_database):
    name = f"nn.functional.{function(family, rank, F).__name__}"
    info = next(op for op in operator_database if (op.name, op.variant_test_name) == (name, ""))
    samples = list(info.sample_inputs(device, torch.float32))
    assert samples
    for sample in random.Random(0).sample(samples, min(len(samples), 150)):

        def pool(x, sample=sample):
            return info.op(x, *sample.args, **sample.kwargs)

        x = sample.input
        for input in (x, channels_last(x)):
            assert_same_outcome(partial(pool, input))
            assert_same_outcome(partial(with_gradient, pool, input))
        with torch.autocast(device, torch.bfloat16):
            assert assert_same_outcome(partial(pool, x))
            expected = outcome(partial(pool, x.bfloat16()))
            if not isinstance(values_of(expected), type):
                with torchpool.enable():
                    assert_same(pool(x.bfloat16()), expected, rtol=0.05, atol=0.2)
    for error in info.error_inputs(device) if info.error_inputs_func else ():
        sample = error.sample_input
        assert not assert_same_outcome(
            partial(info.op, sample.input, *sample.args, **sample.kwargs)
        )
