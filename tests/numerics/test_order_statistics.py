"""Quantiles, modes and footprints: their rules, their spellings, and SciPy's filters."""

import math
import pickle

import numpy as np
import pytest
import torch
from support import ALL_TYPES, INTEGERS, RANKS, assert_equal, channels_last, function, sample

import torchpool
import torchpool.functional as P

CORNER = [[1, 1, 0], [0, 0, 1]]


def ball(shape):
    """Lopsided, so that a mirrored footprint gives another result."""
    axes = np.meshgrid(*[np.linspace(-1, 1, k) for k in shape], indexing="ij")
    footprint = sum(axis**2 for axis in axes) <= 1
    footprint.flat[0] = True
    return footprint


def noise(shape, dtype):
    """Unlike `sample`, of many values."""
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(2 if dtype == torch.bool else 30_000, shape).to(dtype)


def by_scipy(filter, x, *arguments, **options):
    """Of each channel, with the border repeated."""
    planes = [filter(p.numpy(), *arguments, **options, mode="nearest") for p in x[0].double()]
    return torch.from_numpy(np.stack(planes))[None].to(x.dtype)


KERNELS = [(5,), (40,), (1001,), (3, 3), (5, 5), (4, 7), (11, 11), (31, 17), (3, 3, 3), (5, 4, 7)]
LENGTHS = {1: (2500,), 2: (37, 70), 3: (7, 9, 35)}


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_filters_equal_scipy(kernel, dtype, device):
    ndimage, rank = pytest.importorskip("scipy.ndimage"), len(kernel)
    x, footprint = noise((1, 2, *LENGTHS[rank]), dtype), ball(kernel)

    def check(family, expected, *q, **options):
        pool, window = function(f"{family}_pool", rank), (kernel, 1, "same_lower")
        for image in (x.to(device), channels_last(x).to(device)):
            assert_equal(pool(image, *q, *window, padding_mode="replicate", **options), expected)

    check("max", by_scipy(ndimage.maximum_filter, x, footprint=footprint), footprint=footprint)
    check("min", by_scipy(ndimage.grey_erosion, x, footprint=footprint), footprint=footprint)
    place = math.floor(0.8 * (math.prod(kernel) - 1))
    check("quantile", by_scipy(ndimage.rank_filter, x, place, kernel), 0.8)
    if rank > 1:  # In 1d, SciPy's rank filter ignores the holes of a footprint.
        middle = (footprint.sum() - 1) // 2
        expected = by_scipy(ndimage.rank_filter, x, int(middle), footprint=footprint)
        check("median", expected, footprint=footprint)


@pytest.mark.parametrize("dtype", [*INTEGERS, torch.bool], ids=str)
@pytest.mark.parametrize("kernel", [(2, 2, 2), (1, 3, 3), (1, 1, 40), (3, 9, 11)], ids=str)
@pytest.mark.parametrize("make", [sample, noise])
def test_modes_equal_scipy(make, kernel, dtype, device):
    stats, x = pytest.importorskip("scipy.stats"), make((1, 2, 4, 10, 45), dtype)
    views = np.lib.stride_tricks.sliding_window_view(x.long().numpy(), kernel, (2, 3, 4))
    labels, codes = np.unique(views, return_inverse=True)  # Which SciPy's floats can hold.
    modes = stats.mode(codes.reshape(*views.shape[:5], -1), -1).mode
    expected = torch.from_numpy(labels[modes.astype(int)]).to(dtype)
    assert_equal(P.mode_pool3d(x.to(device), kernel, 1), expected)


def test_the_place_of_a_quantile_is_worked_out_in_float64(device):
    """A window's count is its place in the row, plus one."""
    x = torch.arange(201.0, device=device)[None]
    for q in (0, 1, 0.29, 0.57, 0.7, 1 / 3, 1 - 2**-53):
        places = [float(math.floor(q * n)) for n in range(201)]
        assert P.quantile_pool1d(x, q, 201, 1, (200, 0))[0].tolist() == places


def test_a_footprint_has_only_its_taps(device):
    x = torch.tensor([[1.0, math.nan, 3, 2]], device=device)
    values, indices = P.max_pool1d(x, 3, 1, 0, return_indices=True, footprint=[1, 0, 1])
    assert_equal(values, torch.tensor([[3, math.nan]]))
    assert indices.tolist() == [[2, 1]]
    first = {"kernel_size": 3, "stride": 9, "padding": 1, "footprint": [1, 0, 0]}
    pools = P.max_pool1d, P.min_pool1d, P.median_pool1d
    assert [pool(x, **first).item() for pool in pools] == [-math.inf, math.inf, 0]
    assert P.quantile_pool1d(x, 1, **first).item() == 0


@pytest.mark.parametrize("rank", RANKS)
def test_a_whole_footprint_is_none(rank):
    x, pool = torch.randn(1, 1, *[4] * rank, requires_grad=True), function("max_pool", rank)
    assert pool(x, 2, footprint=np.ones([2] * rank)).grad_fn.name() == pool(x, 2).grad_fn.name()


SPELLINGS = {
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "bools": lambda rows: np.array(rows, bool).tolist(),
    "array": np.array,
    "bytes": lambda rows: np.array(rows, np.uint8, order="F"),
    "scalars": lambda rows: [list(row) for row in np.array(rows, bool)],
    "rows": lambda rows: list(torch.tensor(rows)),
    "tensor": lambda rows: torch.tensor(rows).bool(),
    "floats": lambda rows: torch.tensor(rows).float().T.contiguous().T,
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_a_footprint(spell):
    x = torch.randn(2, 6, 7)
    expected = torch.stack([x[:, :-1, :-2], x[:, :-1, 1:-1], x[:, 1:, 2:]]).amax(0)
    assert_equal(P.max_pool2d(x, (2, 3), 1, footprint=spell(CORNER)), expected)
    layer = torchpool.nn.MaxPool2d((2, 3), 1, footprint=spell(CORNER))
    assert layer.footprint == ((1, 1, 0), (0, 0, 1)) and not layer.state_dict()
    assert_equal(pickle.loads(pickle.dumps(layer))(x), expected)
    assert_equal(eval(repr(layer), vars(torchpool.nn))(x), expected)


@pytest.mark.parametrize("spell", [list, np.array, torch.tensor])
def test_a_footprint_is_read_at_each_call(spell):
    x, footprint = torch.tensor([[1, 3, 2]]), spell([1, 0, 0])
    assert P.max_pool1d(x, 3, footprint=footprint) == 1
    footprint[2] = 1
    assert P.max_pool1d(x, 3, footprint=footprint) == 2
    layer = torchpool.nn.ModePool1d(3)
    assert layer(x) == 1
    layer.footprint = spell([0, 1, 0])
    assert layer(x) == 3 and "footprint" in repr(layer)


@pytest.mark.parametrize("spell", [np.array, torch.tensor, np.ndarray.tolist])
def test_a_footprint_is_parsed_once(spell, monkeypatch):
    x, footprint = torch.randn(1, 3, 3, 3), spell(ball((3, 3, 3)))
    expected = P.median_pool3d(x, 3, footprint=footprint)
    monkeypatch.delattr(torchpool._families.quantile, "parse_footprint")
    assert_equal(P.median_pool3d(x, 3, footprint=footprint), expected)


@pytest.mark.parametrize(
    ("footprint", "error", "message"),
    [
        (1, TypeError, "must be a sequence, an array or a tensor, got 1"),
        ("110001", TypeError, "must be a sequence"),
        ([1, 1, 0, 0, 0, 1], ValueError, r"shape of kernel_size, \(2, 3\), got \(6,\)"),
        (np.ones((3, 2)), ValueError, r"got \(3, 2\)"),
        (torch.ones(1, 2, 3), ValueError, r"got \(1, 2, 3\)"),
        ([], ValueError, r"got \(0,\)"),
        ([[1, 1, 1], [1, 1]], ValueError, "rows of one length"),
        ([1, [1, 1, 1]], ValueError, "rows of one length"),
        ([[1, 1, 1], [1, 2, 1]], ValueError, "bools, or 0 and 1, got 2"),
        ([[1, 1, 1], [1, None, 1]], ValueError, "bools, or 0 and 1, got None"),
        (torch.full((2, 3), math.nan), ValueError, "bools, or 0 and 1, got nan"),
        (np.zeros((2, 3)), ValueError, "at least one true"),
        (torch.ones(2, 3, requires_grad=True), TypeError, "has no gradient"),
        (torch.ones(2, 3, device="meta"), ValueError, "values are not known"),
        (torch.ones(2, 3).to_sparse(), TypeError, "must be a dense"),
    ],
)
def test_bad_footprints(footprint, error, message):
    for pool in (P.max_pool2d, P.median_pool2d, P.mode_pool2d):
        with pytest.raises(error, match=f"^{pool.__name__}: footprint .*{message}"):
            pool(torch.ones(1, 4, 4, dtype=torch.long), (2, 3), footprint=footprint)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: P.quantile_pool1d(x, 50, 2), ValueError, "q must be between 0 and 1, got 50"),
        (lambda x: P.quantile_pool1d(x, -0.1, 2), ValueError, "q must be between 0 and 1"),
        (lambda x: P.quantile_pool1d(x, math.nan, 2), ValueError, "q must be finite"),
        (lambda x: P.quantile_pool1d(x, [0.1, 0.9], 2), TypeError, "q must be a real number"),
        (lambda x: P.mode_pool1d(x, 2), TypeError, "bool or integer type, got torch.float32"),
        (lambda x: P.mode_pool1d(x.requires_grad_(), 2), TypeError, "bool or integer type"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=rf"^\w+1d: .*{message}"):
        call(torch.ones(1, 2, 4))


def test_what_knows_max_pooling_heeds_a_footprint():
    """The first window is empty, and a ReLU after the pooling would change its -inf."""
    x, pool = torch.randn(1, 2, 5), torchpool.nn.MaxPool1d(3, 1, 1, footprint=[1, 0, 0])
    model = torch.nn.Sequential(torch.nn.ReLU(), pool)
    expected = model(x)
    assert_equal(torchpool.fuse(model)(x), expected)
    with pytest.raises(ValueError, match="cannot take its footprint"):
        torchpool.revert(model)
    with pytest.raises(NotImplementedError, match="footprint"):
        torch.jit.script(pool)
    with pytest.raises(TypeError, match="input must be"):  # Rather than go to torch's layer.
        pool(x.cfloat())

    traced = torch.fx.symbolic_trace(lambda x: P.max_pool1d(x.relu(), 3, 1, 1, footprint=[1, 0, 0]))
    assert_equal(torchpool.fuse(traced)(x), expected)
    with pytest.raises(ValueError, match="cannot take its footprint"):
        torchpool.revert(traced)
