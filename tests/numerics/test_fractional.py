"""Fractional max pooling, against torch's."""

import copy
import math
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    FLOATS,
    Call,
    assert_equal,
    assert_rounded,
    channels_last,
    distinct,
    function,
    sample,
    weights_like,
    with_gradient,
)
from support.switching import assert_served, kernels_reached, saved_bytes
from torch import nn

import torchpool
import torchpool.functional as P

RANKS = [2, 3]
ARRANGEMENTS = [
    torch.clone,
    channels_last,
    lambda x: x[0],
    lambda x: channels_last(x)[0],
    lambda x: x.mT.contiguous().mT,
    lambda x: channels_last(torch.cat([x, x], 1))[:, ::2],
]


def pool_of(rank, module=P):
    return function("fractional_max_pool", rank, module)


def seeded(call, *arguments, **options):
    """The result, and the random number that comes next."""
    torch.manual_seed(1)
    return call(*arguments, **options), torch.rand(1)


def drawn_calls(rank, dtype, device, count):
    """Inputs with ties, NaN and infinities, and options that torch takes."""
    rng = random.Random(rank)
    for _ in range(count):
        lengths = [rng.randint(2, rng.choice([4, 9, 9 if rank == 3 else 70])) for _ in range(rank)]
        kernel = [min(rng.choice([1, 2, 2, 3, 5]), n - 1) for n in lengths]
        most = [n - k + (rank == 2) for n, k in zip(lengths, kernel, strict=True)]
        x = sample((rng.randint(1, 3), rng.choice([1, 2, 5]), *lengths), dtype, device)
        for special in rng.sample([math.nan, math.inf, -math.inf, -math.inf], rng.randint(0, 2)):
            x.masked_fill_(torch.rand_like(x) < 0.3, special)
        size = [rng.choice([m, rng.randint(1, m), rng.randint(m // 2 + 1, m)]) for m in most]
        yield rng.choice(ARRANGEMENTS)(x), {"kernel_size": kernel, "output_size": size}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("rank", RANKS)
def test_a_seed_gives_what_it_gives_torch(rank, dtype, device):
    count, compared = 150 if device == "cpu" else 20, 0
    for x, options in drawn_calls(rank, dtype, device, count):
        ours = partial(pool_of(rank), **options, return_indices=True)
        ((values, indices), grad), after = seeded(with_gradient, ours, x)
        assert values.is_contiguous() and indices.is_contiguous() and grad.is_contiguous()
        terms = weights_like(values).double().flatten(-rank).cpu()
        sums = torch.zeros(x.shape, dtype=torch.float64).flatten(-rank)
        assert_rounded(
            grad, sums.scatter_add(-1, indices.flatten(-rank).cpu(), terms).view(x.shape)
        )
        try:
            expected = seeded(pool_of(rank, F), x, **options, return_indices=True)
        except RuntimeError:  # In 16 bits its windows can leave the input.
            assert dtype.itemsize == 2
            continue
        assert_equal(((values, indices), after), expected)
        compared += 1
    assert compared > 0.9 * count


@pytest.mark.parametrize("arrange", ARRANGEMENTS[:2], ids=["first", "last"])
@pytest.mark.parametrize("shape", [(2, 3, 150, 90), (1, 2, 30, 1500), (2, 2, 20, 21, 22)], ids=str)
def test_volumes_that_are_cut_into_bands(shape, arrange, device):
    x, rank = arrange(sample(shape, device=device)), len(shape) - 2
    pools = [partial(pool_of(rank, m), kernel_size=3, output_ratio=[0.7] * rank) for m in (P, F)]
    assert_equal(*[seeded(with_gradient, pool, x) for pool in pools])


@pytest.mark.parametrize(("dtype", "length"), [(torch.bfloat16, 1000), (torch.float16, 70000)])
def test_an_axis_that_16_bits_cannot_count_has_the_windows_of_float32(dtype, length, device):
    x, samples = sample((1, 2, 2, length), dtype, device), torch.rand(1, 2, 2).to(device, dtype)
    pool = partial(P.fractional_max_pool2d, kernel_size=2, output_size=(1, length * 7 // 10))
    indices = pool(x, return_indices=True, _random_samples=samples)[1]
    assert_equal(indices, pool(x.float(), return_indices=True, _random_samples=samples.float())[1])


@pytest.mark.parametrize("rank", RANKS)
def test_autocast_gives_torchs_windows(rank, device):
    x = distinct(2, 8, *(3, 9, 200)[-rank:], dtype=torch.bfloat16, device=device)
    options = {"kernel_size": 2, "output_ratio": (0.4, 0.7, 0.7)[-rank:], "return_indices": True}
    with torch.autocast(device, torch.bfloat16):
        ours, stock = [seeded(pool_of(rank, module), x, **options)[0] for module in (P, F)]
    assert_equal(ours, (stock[0].bfloat16(), stock[1]))


@pytest.mark.parametrize("value", [0, 1 - 2**-24, 1])
def test_samples_at_the_ends_of_their_range(value, device):
    x, samples = (
        sample((2, 2, 23, 31), device=device),
        torch.full((5, 2, 2), value).to(device) * 1.0,
    )
    for size in [(22, 30), (12, 16), (15, 11), (1, 2)]:
        options = {"kernel_size": 2, "output_size": size, "_random_samples": samples}
        assert_equal(*[with_gradient(partial(pool_of(2, m), **options), x) for m in (P, F)])


def test_spellings_and_empty_results():
    x = distinct(2, 3, 10, 10)
    expected = seeded(F.fractional_max_pool2d, x, 2, 7)
    for options in [
        {"kernel_size": [2], "output_size": np.array([7, 7])},
        {"kernel_size": np.int64(2), "output_ratio": 0.75},
        {"kernel_size": torch.tensor(2), "output_ratio": [np.float32(0.75)]},
        {"kernel_size": 2, "output_size": 7, "output_ratio": 0.1},
    ]:
        assert_equal(seeded(P.fractional_max_pool2d, input=x, **options), expected)
    assert_equal(P.fractional_max_pool3d(x, 1, output_ratio=1), x)
    for empty, size in [(x[:0], 7), (x[:, :0], 7), (x, (0, 7))]:
        values, grad = with_gradient(lambda x, s=size: P.fractional_max_pool2d(x, 2, s), empty)
        assert (values.numel(), grad.shape, grad.count_nonzero()) == (0, empty.shape, 0)


X, SAMPLES = torch.ones(2, 3, 6, 6), torch.full((2, 3, 2), 0.5)
BAD_CALLS = [
    (ValueError, "output_size or output_ratio is required", {"output_size": None}),
    (ValueError, "output_ratio must be above 0", {"output_size": None, "output_ratio": 1.5}),
    (ValueError, "output_ratio must be finite", {"output_size": None, "output_ratio": math.nan}),
    (ValueError, r"got 6 \+ 2 - 1 for length 6 on pooled axis 1", {"output_size": (3, 6)}),
    (ValueError, "output_size must be between 0", {"output_size": -1}),
    (ValueError, "kernel_size must be between 1", {"kernel_size": 0}),
    (ValueError, "kernel_size must be one int or a sequence of 2", {"kernel_size": (2, 2, 2)}),
    (ValueError, "input must have 3 or 4 dimensions", {"input": X[0, 0]}),
    (TypeError, "input must be float16", {"input": X.long()}),
    (TypeError, "_random_samples must be a Tensor", {"_random_samples": 0.5}),
    (TypeError, "_random_samples must have type", {"_random_samples": SAMPLES.double()}),
    (ValueError, "_random_samples must be on cpu", {"_random_samples": SAMPLES.to("meta")}),
    *[
        (ValueError, "_random_samples must have shape", {"_random_samples": samples})
        for samples in (SAMPLES[0], SAMPLES[:1], SAMPLES[:, :2], SAMPLES[..., :1])
    ],
    *[
        (ValueError, "_random_samples must be between 0 and 1", {"_random_samples": SAMPLES * by})
        for by in (-1, 2.1, 1e30, math.inf, math.nan)
    ],
]


@pytest.mark.parametrize(("kind", "message", "options"), BAD_CALLS)
def test_errors(kind, message, options):
    with pytest.raises(kind, match=f"^fractional_max_pool2d: .*{message}"):
        P.fractional_max_pool2d(**{"input": X, "kernel_size": 2, "output_size": 4} | options)


@pytest.mark.parametrize("index", [-1, 36, 2**40, -(2**63)])
def test_wild_indices_move_nothing(index, device):
    x, ops = X.to(device), torch.ops.torchpool
    values, indices = x[..., :4, :4], torch.full((2, 3, 4, 4), index, device=device)
    assert_equal(ops._fractional_scatter(values, indices, 2, [2, 2], [6, 6]), x * 0)
    assert_equal(ops._fractional_gather(x, indices, 2, [2, 2]), values * 0)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmap_draws_as_it_is_told(randomness):
    pool = partial(P.fractional_max_pool2d, kernel_size=2, output_size=13)
    first, second = torch.vmap(pool, randomness=randomness)(
        distinct(4, 20, 20).expand(2, -1, -1, -1)
    )
    assert torch.equal(first, second) == (randomness == "same")


@pytest.mark.parametrize("record", [torch.jit.script, torch.fx.symbolic_trace, "trace", "export"])
@pytest.mark.parametrize("options", [{"output_size": 4}, {"output_ratio": 0.7}], ids=str)
@pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
def test_a_recorded_layer_draws_at_each_call_and_serves_other_sizes(record, options):
    stock, example = nn.Sequential(nn.FractionalMaxPool2d(2, **options)), distinct(2, 3, 9, 11)
    ours = torchpool.convert(copy.deepcopy(stock))
    if record == "export":
        sizes = [dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC)]
        recorded = torch.export.export(ours, (example,), dynamic_shapes=sizes).module()
    elif record == "trace":
        recorded = torch.jit.trace(ours, example, check_trace=False)
    else:
        recorded = record(ours)
    x = distinct(3, 3, 20, 13)
    assert_equal(seeded(with_gradient, recorded, x), seeded(with_gradient, stock, x))


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("has_samples", [False, True])
@pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
def test_a_layer_is_a_drop_in(rank, has_samples):
    name, x = f"FractionalMaxPool{rank}d", distinct(2, 3, *(6, 7, 9)[-rank:])
    fixed = 4, None, True, torch.rand(4, 3, rank, dtype=x.dtype)
    arguments = (2, *fixed) if has_samples else (2, None, 0.6)
    stock, ours = [getattr(module, name)(*arguments) for module in (nn, torchpool.nn)]
    assert isinstance(ours, type(stock)) and repr(ours) == repr(stock)
    assert_equal(ours.state_dict(), stock.state_dict())
    converted = torchpool.convert(copy.deepcopy(stock))
    assert type(converted) is type(ours)
    for layer in (ours, converted, pickle.loads(pickle.dumps(ours)), torch.jit.script(converted)):
        for input in (x, x[0]):
            assert_equal(seeded(with_gradient, layer, input), seeded(with_gradient, stock, input))
    assert type(torchpool.revert(ours)) is type(stock)
    assert vars(ours) == vars(stock)


@pytest.mark.parametrize("options", [(), (3, 0.5), (None, 0), (None, 1.5)], ids=str)
def test_a_layer_wants_one_size_or_ratio(options):
    with pytest.raises(ValueError, match=r"^FractionalMaxPool2d: .*output_ratio"):
        torchpool.nn.FractionalMaxPool2d(2, *options)


def test_revert_of_a_traced_call():
    def pool(x):
        return P.fractional_max_pool2d(x, 2, output_ratio=0.5, _random_samples=x[..., 0, :2].abs())

    graph, x = torchpool.revert(torch.fx.symbolic_trace(Call(pool))), distinct(2, 3, 8, 9)
    assert F.fractional_max_pool2d in [node.target for node in graph.graph.nodes]
    assert_equal(graph(x), pool(x))


@pytest.mark.parametrize("rank", RANKS)
def test_the_switch_serves_both_passes(rank, device):
    for x, options in drawn_calls(rank, torch.float32, device, 30):
        pool = partial(pool_of(rank, F), **options, return_indices=True)
        ours = assert_served(partial(seeded, with_gradient, pool, x))
        assert ours == {"fractional_max_pool": 1, "fractional_scatter": 1}


@pytest.mark.parametrize("rank", RANKS)
def test_the_switch_serves_higher_derivatives_and_transforms(rank, device):
    x = distinct(1, 2, *[4] * rank, device=device)
    samples = torch.rand(1, 2, rank, dtype=x.dtype, device=device)

    def loss(x):
        return pool_of(rank, F)(x, 2, 2, _random_samples=samples).pow(3).sum()

    def penalty(x):
        return torch.autograd.grad(loss(x), x, create_graph=True)[0]

    assert_served(lambda: with_gradient(penalty, x))
    assert_served(lambda: torch.func.hessian(loss)(x))


def test_the_switch_serves_direct_calls_and_keeps_no_input():
    aten, x = torch.ops.aten, distinct(2, 3, 6, 6, dtype=torch.float32)
    values, indices = aten.fractional_max_pool2d(x, [2, 2], [4, 4], SAMPLES)

    def into_outs():
        outs = {"output": torch.empty(0), "indices": torch.empty(0, dtype=torch.long)}
        return aten.fractional_max_pool2d.output(x, [2, 2], [4, 4], SAMPLES, **outs)

    assert_served(into_outs)
    anywhere = indices.flip(-1)
    assert_served(lambda: aten.fractional_max_pool2d_backward(values, x, [2, 2], [4, 4], anywhere))
    with torchpool.enable():
        assert saved_bytes(F.fractional_max_pool2d, x.requires_grad_(), 2, 4) == indices.nbytes


@pytest.mark.parametrize(
    "call",
    [
        lambda: F.fractional_max_pool2d(X, 2, 6),
        lambda: F.fractional_max_pool3d(X, 2, (2, 3, 3)),
        lambda: F.fractional_max_pool2d(X, 2, 4, _random_samples=SAMPLES[:1]),
        lambda: F.fractional_max_pool2d(X, 2, 4, _random_samples=SAMPLES[0]),
        lambda: F.fractional_max_pool2d(X, 2, 4, _random_samples=SAMPLES.double()),
        lambda: F.fractional_max_pool2d(X, 2, 4, _random_samples=SAMPLES.clone().requires_grad_()),
        lambda: F.fractional_max_pool2d(X, 2, 4, _random_samples=SAMPLES * 5),
        lambda: torch.ops.aten.fractional_max_pool2d_backward(X, X, [1, 1], [6, 6], X.long() * 36),
        lambda: torch.ops.aten.fractional_max_pool2d_backward(X, X, [1, 1], [5, 5], X.long()),
    ],
)
def test_the_switch_leaves_doubtful_calls_to_torch(call):
    def outcome():
        try:
            result = call()
        except RuntimeError as error:
            return str(error)
        return result.tolist(), result.requires_grad

    expected = outcome()
    with torchpool.enable():
        assert outcome() == expected


def test_a_profile_times_it_and_promises_nothing_of_fuse():
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    report, ours, _ = kernels_reached(
        lambda: str(torchpool.profile(lambda: F.fractional_max_pool2d(x.relu(), 2, 5)))
    )
    assert "fractional_max_pool2d(2, 5) of 2x3x8x8" in report and ours["fractional_max_pool"]
    assert "torch keeps" not in report and "fuse" not in report
