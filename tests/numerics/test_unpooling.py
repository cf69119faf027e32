"""Without an output_size, unpooling notices indices that were made at another size."""

import itertools
import math
import random

import pytest
import torch
from support import RANKS, Call, assert_equal, channels_last, function, reference

import torchpool
import torchpool.functional as P


def peak():
    x = torch.zeros(1, 1, 5, 5)
    x[..., 1, 1] = 1
    return x


def there_and_back(x):
    return P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2)


def test_a_dropped_remainder_is_an_error():
    with pytest.raises(
        ValueError, match=r"^max_unpool2d: .*own window .* Pass that as output_size"
    ):
        there_and_back(peak())
    with pytest.raises(ValueError, match="indices must be between -1 and 15 for an output_size"):
        there_and_back(torch.arange(25.0).view(1, 1, 5, 5))
    values, indices = P.max_pool2d(peak(), 2, return_indices=True)
    assert_equal(P.max_unpool2d(values, indices, 2, output_size=(5, 5)), peak())
    # Rows that are dropped move no index.
    assert_equal(there_and_back(peak()[..., :4]), peak()[..., :4, :4])


@pytest.mark.parametrize("rank", RANKS)
def test_exactly_the_taps_of_a_window_are_accepted(rank):
    choose = random.Random(rank).choice
    for _ in range(12):
        pooled = [choose([1, 2, 3]) for _ in range(rank)]
        options = {
            name: [choose(values) for _ in range(rank)]
            for name, values in [
                ("kernel_size", [2, 3]),
                ("stride", [1, 2, 4]),
                ("dilation", [1, 2]),
            ]
        }
        options["padding"] = [choose([(0, 0), (1, 0), (0, 1)]) for _ in range(rank)]
        arrange = choose([torch.clone, channels_last])
        values = arrange(torch.ones(2, 3, *pooled))
        indices = torch.full_like(values, -1, dtype=torch.long)
        unpool = function("max_unpool", rank)
        lengths = unpool(values, indices, **options).shape[2:]
        windows = reference.sliding(lengths, **options)
        at = [choose(range(length)) for length in pooled]
        taps = set(
            itertools.product(*(axis[i].positions for axis, i in zip(windows, at, strict=True)))
        )
        for index, place in enumerate(itertools.product(*map(range, lengths))):
            indices[(1, 2, *at)] = index
            if place in taps:
                assert unpool(values, indices, **options)[1, 2].flatten()[index] == 1
            else:
                with pytest.raises(ValueError, match="outside its own window"):
                    unpool(values, indices, **options)


@pytest.mark.parametrize(
    "shape", [(1, 1, 300, 202), (2, 700, 6, 4), (1, 1, 1022, 1026), (1, 1, 6, 3 << 20)]
)
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_one_stray_index_among_many_is_found(shape, arrange):
    """The last two lie on either side of the volume up to which the check works in float32."""
    values, indices = P.max_pool2d(arrange(torch.randn(shape)), 2, return_indices=True)
    P.max_unpool2d(values, indices, 2)
    for _ in range(20 if values.numel() < 10**5 else 2):
        spoiled, at = indices.clone(), tuple(torch.randint(n, ()) for n in indices.shape)
        spoiled[at] = (spoiled[at] + 2) % math.prod(shape[2:])
        with pytest.raises(ValueError, match="outside its own window"):
            P.max_unpool2d(values, spoiled, 2)


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_recorded_programs_notice_too():
    even, model = torch.randn(1, 1, 6, 8), Call(there_and_back)
    free = {"x": dict.fromkeys([2, 3], torch.export.Dim.AUTO)}
    scripted = torch.jit.script(torchpool.nn.MaxUnpool2d(2))
    for program in (
        torch.jit.trace(model, even),
        torch.export.export(model, (even,), dynamic_shapes=free).module(),
        torch.compile(model, backend="aot_eager", fullgraph=True),
        lambda x: scripted(*P.max_pool2d(x, 2, return_indices=True)),
    ):
        assert_equal(program(even), there_and_back(even))
        with pytest.raises((ValueError, RuntimeError), match="output_size"):
            program(peak())


def test_enable_keeps_torchs_guess():
    def with_torch():
        return torch.nn.functional.max_unpool2d(*P.max_pool2d(peak(), 2, return_indices=True), 2)

    expected = with_torch()
    with torchpool.enable():
        assert_equal(with_torch(), expected)
