"""Erosion and dilation of masks against SciPy, and unpooling as the way back from pooling."""

import pytest
import torch
from support import INTEGERS, RANKS, assert_equal, distinct, function, sample

ndimage = pytest.importorskip("scipy.ndimage")


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("dtype", [torch.bool, *INTEGERS[:-1], torch.float32], ids=str)
@pytest.mark.parametrize("size", [2, 3, 15])
def test_filters_equal_scipy(size, dtype, rank, device):
    x = sample((9, 20, 70)[-rank:], dtype)
    x = x & (torch.rand(x.shape) < 1 / size**rank) if dtype == torch.bool else x
    for image in (x, x.flip(0) if dtype.is_floating_point else torch.from_numpy(~x.numpy())):
        for family, filter in [("max", ndimage.maximum_filter), ("min", ndimage.minimum_filter)]:
            pool = function(f"{family}_pool", rank)
            # Repeating the border changes no extreme, so it stands for padding that never wins.
            expected = torch.from_numpy(filter(image.numpy(), size, mode="nearest"))
            actual = pool(image.to(device), size, 1, "same_lower", layout="DHW"[-rank:])
            assert_equal(actual, expected)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize(
    ("options", "needs_size"),
    [
        ({"kernel_size": 2}, True),
        ({"kernel_size": 3, "stride": 2, "padding": "same"}, True),
        ({"kernel_size": 2, "stride": 2, "padding": [(0, 1)]}, False),
        ({"kernel_size": 2, "stride": 1, "padding": 4, "dilation": 3}, False),
    ],
    ids=str,
)
def test_pool_then_unpool_keeps_the_winners(options, needs_size, last, rank, device):
    x = distinct(2, 3, *(5, 7, 9)[-rank:], device=device) + 1
    if last:
        x, options = x.movedim(1, -1), {**options, "layout": f"N{'DHW'[-rank:]}C"}
    pool = function("max_pool", rank)
    values, indices = pool(x, return_indices=True, **options)
    output_size = x.shape if needs_size else None
    restored = function("max_unpool", rank)(values, indices, output_size=output_size, **options)
    assert_equal(restored, x * torch.isin(x, values))
    assert_equal(pool(restored, **options), values)
