"""Every compiled CPU kernel runs, and is right."""

import importlib
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from kernel_cases import CASES, MASKED_CASES, ORDER_CASES, SQUARES, sliding
from support import (
    ALL_TYPES,
    FLOATS,
    assert_equal,
    assert_rounded,
    channels_last,
    sample,
    with_gradient,
)
from support.cases import (
    check_against_reference,
    check_order_statistics,
    check_statistics,
    check_weighted,
)

import torchpool
import torchpool.functional as P

ISA = torchpool.build_info()["cpu_isa"]


@pytest.fixture
def take_variants():
    backend = importlib.import_module(f"torchpool._cpu_{ISA}")
    backend.take_variants()
    return backend.take_variants


def test_every_kernel_matches_the_reference(take_variants):
    for case in CASES:
        for dtype in ALL_TYPES:
            check_against_reference(replace(case, dtype=dtype), "cpu")
    for dtype in FLOATS:
        check_weighted(sliding([20, 90], 5, channels=3, dtype=dtype), "cpu")
    for case in MASKED_CASES:
        for dtype in ALL_TYPES:
            check_against_reference(replace(case, dtype=dtype, mask="NCS"), "cpu")
            check_statistics(replace(case, dtype=dtype), "cpu")
    for case in ORDER_CASES:
        for dtype in ALL_TYPES:
            check_order_statistics(replace(case, dtype=dtype), "cpu", 0.5, None)
            check_order_statistics(replace(case, dtype=dtype, mask="NCS"), "cpu", 0.8, 0.7)
    variants = take_variants()
    assert len(variants) > 100
    assert [name for name, has_run in variants.items() if not (has_run or "Streamed" in name)] == []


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


def streamed(variants):
    """The kernels that wrote past the caches, which only AVX2 can."""
    names = [name for name, has_run in variants.items() if has_run and "Streamed" in name]
    return {name.rpartition("Streamed")[2] for name in names}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "size", "kernel"),
    [
        ("max_pool2d", (3, 1, 1), "Windows"),
        ("avg_pool2d", (2, 2), "Windows"),
        ("avg_pool2d", (2, 1, 1), "Windows"),
        ("avg_pool2d", (4, 4), "Spread"),
        ("adaptive_max_pool2d", (1,), "Broadcast"),
        ("adaptive_avg_pool2d", (1,), "Broadcast"),
    ],
)
def test_results_that_are_written_past_the_cache(name, size, kernel, dtype, take_variants):
    # Quarters, divided by powers of two, are exact in any order.
    x = channels_last(sample((13 // dtype.itemsize + 1, 64, 128, 128), dtype).round())
    ours = with_gradient(lambda x: getattr(P, name)(x, *size), x)
    expected = with_gradient(lambda x: getattr(F, name)(x, *size), x.float())
    assert_equal(ours, tuple(t.to(dtype) for t in expected))
    assert streamed(take_variants()) == ({kernel} if ISA == "avx2" else set())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8], ids=str)
@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["first", "last"])
def test_indices_that_are_written_past_the_cache(layout, dtype, take_variants):
    x = layout(sample((2, 64, 256, 256), dtype))
    values, indices = F.max_pool2d(x.float(), 2, return_indices=True)
    assert_equal(P.max_pool2d(x, 2, return_indices=True), (values.to(dtype), indices))
    assert streamed(take_variants()) == ({"Indices"} if ISA == "avx2" else set())


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize("layout", [torch.clone, channels_last], ids=["first", "last"])
@pytest.mark.parametrize(
    ("name", "size"),
    [("{}_pool2d", (3, 2, 1)), ("{}_pool2d", (9, 1)), ("adaptive_{}_pool2d", (1,))],
)
def test_a_crop_is_read_in_place(name, size, layout, kind):
    whole = layout(sample((3, 10, 40, 50)))
    for x in (whole[..., 1:-1, 2:-3], whole[:, 2:7, 5:], whole[..., ::2, :]):
        check_against_torch(name.format(kind), x, *size)
        with torch.profiler.profile() as profile:
            getattr(P, name.format(kind))(x, *size)
        assert "aten::copy_" not in [event.name for event in profile.events()]
