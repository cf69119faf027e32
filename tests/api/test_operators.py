"""The bindings and torch.ops trust nothing that they are given."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_equal, channels_last

from torchpool import _C

X = torch.ones(2, 3, 4, 6)
Y = torch.ones(2, 3, 2, 3)
TAPS, INDICES = torch.zeros_like(Y, dtype=torch.uint8), torch.zeros_like(Y, dtype=torch.long)
WINDOWS = [2, "floor", [2, 2], [2, 2], [0, 0, 0, 0], [1, 1], False]
BINS = [2, "adaptive", [2, 3], [], [], [], False]
PADDED = [2, "ceil", [2, 2], [2, 2], [1, 1, 0, 2], [1, 1], False]
MASK = torch.ones(2, 1, 4, 6, dtype=torch.bool)
VALID = {
    "max_pool": [X, *WINDOWS, False],
    "max_pool_with_taps": [X, *BINS, False],
    "scatter_taps": [Y, TAPS, [4, 6], *WINDOWS],
    "gather_taps": [X, TAPS, *WINDOWS],
    "taps_to_indices": [TAPS, [4, 6], *WINDOWS],
    "avg_pool": [X, *WINDOWS, True, None],
    "avg_pool_transpose": [Y, [4, 6], *BINS, True, None],
    "weighted_pool": [X, *WINDOWS, [1.0, 2.0, 0.0, 4.0]],
    "weighted_pool_transpose": [Y, [4, 6], *WINDOWS, [1.0, 2.0, 0.0, 4.0]],
    "masked_max_pool": [X, MASK, *BINS, False],
    "masked_avg_pool": [X, MASK, *WINDOWS, True, None],
    "quantile_pool": [X, MASK, *WINDOWS, "1011", 0.5, False],
    "quantile_pool_with_taps": [X, MASK, *PADDED, "", 1.0, True],
    "mode_pool": [X.int(), MASK, *PADDED, "0110"],
    "var_mean_pool": [X, MASK, *WINDOWS, 1.0],
    "pad": [X, *PADDED, "reflect"],
    "pad_transpose": [torch.ones(2, 3, 6, 6), [4, 6], *PADDED, "circular"],
    "unpool": [Y, INDICES, [4, 6], 2, False],
    "unpool_windows": [Y, INDICES - 1, [4, 6], *WINDOWS],
    "unpool_transpose": [X, INDICES, 2, 2, False],
    "fractional_max_pool": [X, torch.zeros(2, 3, 2), 2, [2, 2], [2, 3]],
    "fractional_scatter": [Y, INDICES, 2, [2, 2], [4, 6]],
    "fractional_gather": [X, INDICES, 2, [2, 2]],
    "dilate": [X, [1, 1, 2, 2], 0, None],
}
REFUSALS = (TypeError, ValueError, RuntimeError)


def entry_points(name):
    return getattr(_C, name), getattr(torch.ops.torchpool, f"_{name}")


@pytest.mark.parametrize("name", ["scatter_taps", "gather_taps", "unpool", "unpool_transpose"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda t: t[:1],
        lambda t: t[0],
        lambda t: t[:, :2],
        lambda t: t.int(),
        lambda t: t.to("meta"),
    ],
    ids=["batch", "rank", "channels", "type", "device"],
)
def test_mismatched_operands_are_refused(name, spoil):
    first, second, *rest = VALID[name]
    for call in entry_points(name):
        call(first, second, *rest)
        with pytest.raises((TypeError, ValueError), match=r"(taps|indices) must"):
            call(first, spoil(second), *rest)


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("windows", "dtype", "tap"),
    [(WINDOWS, torch.uint8, tap) for tap in (4, 128, 254, 255)]
    + [(BINS, torch.long, tap) for tap in (24, 2**40, -2, -(2**63))],
)
def test_wild_taps_move_nothing(windows, dtype, tap, last, device):
    x, y, windows = X.to(device), Y.to(device), [*windows[:-1], last]
    taps = torch.full_like(y, tap, dtype=dtype)
    assert_equal(_C.scatter_taps(y, taps, [4, 6], *windows), x * 0)
    assert_equal(_C.gather_taps(x, taps, *windows), y * 0)


def test_taps_in_the_padding_move_nothing(device):
    windows = [2, "floor", [3, 3], [1, 1], [1, 1, 1, 1], [1, 1], False]
    x = X.to(device)
    taps = torch.zeros_like(x, dtype=torch.uint8)  # Up and to the left.
    assert _C.scatter_taps(x, taps, [4, 6], *windows).sum() == 2 * 3 * 3 * 5
    assert (_C.taps_to_indices(taps, [4, 6], *windows) == -1).sum() == 2 * 3 * 9


@pytest.mark.parametrize("name", ["unpool", "unpool_transpose"])
@pytest.mark.parametrize("index", [24, 2**40, -2, -(2**63)])
def test_wild_indices_are_refused(name, index):
    first, _, *rest = VALID[name]
    with pytest.raises(ValueError, match="indices must be between -1 and 23"):
        getattr(_C, name)(first, INDICES + index, *rest)


# Either small or past a limit, so that no accepted call allocates much.
NUMBERS = st.integers(-2, 7) | st.sampled_from([2**31, 2**62 + 1, 2**63 - 1, -(2**63)])


def replacements(value):
    if isinstance(value, torch.Tensor):
        others = value[0], value[:0], value[..., :0], value.mT, value[None], channels_last(value)
        types = [value.to(dtype) for dtype in (torch.half, torch.long, torch.bool, torch.cfloat)]
        return st.sampled_from([*others, *types, value.flatten()[0], value + 100])
    if isinstance(value, list):
        same_length = st.lists(NUMBERS, min_size=len(value), max_size=len(value))
        return same_length | st.lists(NUMBERS, max_size=7)
    if isinstance(value, str):
        modes = ["floor", "ceil", "same", "same_lower", "adaptive", "replicate"]
        return st.sampled_from([*modes, "", "0000", "1111", "10", "10101"])
    return st.booleans() if isinstance(value, bool) else NUMBERS


def outcome(call, arguments):
    try:
        result = call(*arguments)
    except REFUSALS as error:
        assert "INTERNAL ASSERT" not in str(error)
        return "refused"
    return [(t.shape, t.dtype) for t in (result if isinstance(result, tuple) else [result])]


@pytest.mark.parametrize("name", VALID)
@given(data=st.data())
def test_absurd_arguments_are_refused_or_give_the_promised_shape(name, data):
    arguments = list(VALID[name])
    for place in data.draw(st.sets(st.integers(0, len(arguments) - 1), min_size=1, max_size=2)):
        arguments[place] = data.draw(replacements(arguments[place]))
    binding, op = entry_points(name)
    result = outcome(binding, arguments)
    assert outcome(op, arguments) == result
    on_meta = [a.to("meta") if isinstance(a, torch.Tensor) else a for a in arguments]
    assert result in ("refused", outcome(op, on_meta))
