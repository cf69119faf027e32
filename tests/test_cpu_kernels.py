"""Every compiled CPU kernel runs, and is right."""

import importlib
import math
import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from cases import Case, check_against_reference
from support import ALL_TYPES, assert_equal, assert_rounded, channels_last, sample, with_gradient

import torchpool
import torchpool.functional as P


def sliding(lengths, kernel, stride=1, padding=0, dilation=1, **more):
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    return Case(lengths, options, **more)


def adaptive(lengths, size, **more):
    return Case(lengths, {"output_size": size}, **more)


PIXELS = {"channels": 35, "memory": "channels_last"}
FEW_PIXELS = {"channels": 3, "memory": "channels_last"}
NANS = [(math.nan, 0.05), (-0.0, 0.3)]
SQUARES = [(2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 1, 1)]
CASES = [
    # Strips.
    *(sliding([7, 41], *square) for square in SQUARES),
    sliding([4, 5, 9], 2, 2),
    # Staged.
    *(sliding([7, 41], 3, [3, stride], 1) for stride in range(1, 6)),
    sliding([6, 9], 5, 1, 2),
    sliding([6, 9], 5, 1, 2, specials=NANS),
    sliding([17, 18], 16),
    sliding([6, 9], [1, 2], [1, 2]),
    sliding([6, 20], 3, 3),
    # Direct. These windows have from 0 to 9 real taps, alone or in a pass before or after another.
    sliding([19], 9, 2, 18, 2, **PIXELS),
    sliding([19], 9, 2, 18, 2, **FEW_PIXELS),
    sliding([20], 9, **PIXELS),
    sliding([20], 9, **FEW_PIXELS),
    sliding([19, 18], [9, 17], [2, 1], [18, 0], [2, 1], **PIXELS),
    sliding([18, 19], [17, 9], [1, 2], [0, 18], [1, 2], **PIXELS),
    adaptive([7, 9], [4, 5], **PIXELS),
    adaptive([7, 9], [4, 5], **FEW_PIXELS),
    # Long windows.
    adaptive([40, 40], [39, 3], **PIXELS),
    sliding([30, 30], 21, **FEW_PIXELS),
    *(sliding([30, 30], 21, channels=c, memory="channels_last") for c in (5, 11)),
    sliding([34, 34], 21, [1, 2], **PIXELS),
    sliding([90, 5], [70, 2], [70, 2], **PIXELS),
    sliding([90, 5], [70, 2], [70, 2], **FEW_PIXELS),
    adaptive([7, 7], 1, channels=40),
    adaptive([7, 7], 1, **PIXELS),
    adaptive([70_001], 1),
    adaptive([45, 47], 1, **PIXELS),
    # Uneven bins.
    adaptive([9, 50], [4, 23]),
    adaptive([50], 23),
    adaptive([50, 50], 3),
    adaptive([50], 3),
    adaptive([50, 20], [2, 3]),
    adaptive([50, 14], [3, 1]),
]
# Taps that reach too far for the 16-bit lanes of 16-bit floats.
FAR_TAPS = [
    sliding([176, 200], 16, [1, stride], 0, [11, 1], dtype=dtype, specials=specials)
    for stride in (1, 2, 3)
    for dtype in (torch.float16, torch.bfloat16)
    for specials in ([], NANS)
]


@pytest.fixture
def take_variants():
    backend = importlib.import_module(f"torchpool._cpu_{torchpool.build_info()['cpu_isa']}")
    backend.take_variants()
    return backend.take_variants


def test_every_kernel_matches_the_reference(take_variants):
    for case in [replace(c, dtype=dtype) for c in CASES for dtype in ALL_TYPES] + FAR_TAPS:
        check_against_reference(case, "cpu")
    missed = [name for name, has_run in take_variants().items() if not has_run]
    if torchpool.build_info()["cpu_isa"] == "baseline":
        # Its vectors of 8-byte types have two lanes, and no pixel is narrower than that.
        missed = [name for name in missed if not re.search(r"Bounded, \S*<(double|long)", name)]
    assert missed == []


def check_against_torch(name, x, *size, **options):
    """For inputs that are too large for the reference."""
    ours, stock = getattr(P, name), getattr(F, name)
    grad = sample(ours(x, *size, **options).shape, x.dtype)
    results = with_gradient(lambda x: ours(x, *size, **options), x, grad)
    expected = with_gradient(lambda x: stock(x, *size, **options), x.double(), grad.double())
    for result, exact in zip(results, expected, strict=True):
        assert_rounded(result, exact)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("square", SQUARES, ids=str)
@pytest.mark.parametrize(
    ("shape", "channels"),
    [
        ((2, 300, 7, 7), 300),  # Many planes to a band.
        ((3, 9, 14, 15), 5),  # A slice.
        ((1, 3, 301, 70), 3),  # Many bands to a plane.
        ((1, 2, 37, 2001), 2),  # Rows that only just fit.
        ((2, 3, 6, 41, 50), 2),
        ((2, 3, 4, 200, 66), 3),
    ],
    ids=str,
)
def test_planes_that_are_cut_into_bands(shape, channels, square, dtype):
    x = sample(shape, dtype)[:, :channels]
    for kind, options in (
        ("max", {"ceil_mode": True}),
        ("avg", {}),
        ("avg", {"ceil_mode": True, "count_include_pad": False}),
    ):
        name = f"{kind}_pool{x.dim() - 2}d"
        options |= dict(zip(("kernel_size", "stride", "padding"), square, strict=True))
        check_against_torch(name, x, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("shape", "channels", "name", "size"),
    [
        # Slices, whose rows take several sweeps.
        ((2, 90, 9, 75), 13, "{}_pool2d", (3, 1, 1)),
        ((2, 90, 9, 75), 50, "{}_pool2d", (3, 2)),
        ((2, 90, 8, 74), 13, "adaptive_{}_pool2d", ([4, 37],)),
        ((2, 90, 9, 75), 50, "adaptive_{}_pool2d", (1,)),
        # One window, cut into parts that start within its rows.
        ((1, 40, 61, 67), 40, "{}_pool2d", ([60, 59],)),
        ((1, 90, 61, 67), 40, "adaptive_{}_pool2d", (1,)),
    ],
    ids=str,
)
def test_pixels_that_are_taken_in_parts(shape, channels, name, size, kind, dtype):
    x = channels_last(sample(shape, dtype))[:, :channels]
    check_against_torch(name.format(kind), x, *size)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("max_pool2d", (3, 1, 1)),
        ("avg_pool2d", (2, 2)),
        ("avg_pool2d", (2, 1, 1)),
        ("avg_pool2d", (4, 4)),
        ("adaptive_max_pool2d", (1,)),
        ("adaptive_avg_pool2d", (1,)),
    ],
)
def test_results_that_are_written_past_the_cache(name, size, dtype):
    # Quarters, divided by powers of two, are exact in any order.
    x = channels_last(sample((13 // dtype.itemsize + 1, 64, 128, 128), dtype).round())
    ours = with_gradient(lambda x: getattr(P, name)(x, *size), x)
    expected = with_gradient(lambda x: getattr(F, name)(x, *size), x.float())
    assert_equal(ours, tuple(t.to(dtype) for t in expected))
