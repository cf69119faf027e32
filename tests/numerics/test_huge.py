"""More than 2^31 elements on the CPU, where a 32-bit offset would wrap.

The largest test holds an input and its gradient, of 4.3 GB each.
"""

import pytest
import torch

import torchpool.functional as P

pytestmark = pytest.mark.slow

SIDE = 46_400  # Its square is just past 2^31.


@pytest.mark.parametrize("layout", ["NCW", "NWC"])
def test_many_planes(layout):
    x = torch.zeros(SIDE // 8, 8, SIDE, dtype=torch.uint8)
    x[-1, -1, -1] = 7
    y = P.max_pool1d(x, 4, layout=layout)
    assert y[-1, -1, -1] == 7
    assert y.count_nonzero() == 1


def test_one_plane_forward_and_backward():
    x = torch.zeros(1, 1, SIDE, SIDE, dtype=torch.bfloat16)
    x[..., -2, -3] = 64
    x.requires_grad_()

    y, indices = P.max_pool2d(x, 8, return_indices=True)
    assert y[..., -1, -1] == 64
    assert indices[..., -1, -1] == SIDE * (SIDE - 1) - 3
    grad = torch.autograd.grad(y, x, y)[0]
    assert grad[..., -2, -3] == 64
    assert grad.count_nonzero() == 1
    del grad

    y = P.avg_pool2d(x, 8)
    assert y[..., -1, -1] == 1
    grad = torch.autograd.grad(y, x, y)[0]
    assert (grad[..., -8:, -8:] == 1 / 64).all()
    assert grad.count_nonzero() == 64


def test_one_window():
    x = torch.zeros(1, 1, 2**31 + 5, dtype=torch.float16)
    x[..., -2] = 4096
    value, index = P.global_max_pool1d(x, return_indices=True)
    assert (value.item(), index.item()) == (4096, 2**31 + 3)
    assert P.global_avg_pool1d(x).item() == 2**-19


def test_dilate_and_unpool():
    x = torch.full((1, 1, 2, 2), 3, dtype=torch.uint8)
    corners = torch.tensor([0, SIDE - 1, SIDE * (SIDE - 1), SIDE * SIDE - 1])
    for spread in (
        lambda: P.dilate(x, (1, 1, SIDE - 1, SIDE - 1)),
        lambda: P.max_unpool2d(x, corners.view_as(x), 1, output_size=(SIDE, SIDE)),
    ):
        y = spread().flatten()
        assert (y[corners] == 3).all()
        assert y.count_nonzero() == 4


def test_masks_statistics_and_padding():
    x = torch.ones(1, 1, SIDE, SIDE, dtype=torch.bfloat16)
    x[..., -1, -1] = 5
    assert P.var_mean_pool2d(x, 2, 6)[0][0, 0, -1, -2:].tolist() == [0, 3]
    assert P.avg_pool2d(x, 2, 8, 1, padding_mode="replicate")[..., -1, -1] == 5
    is_peak = x > 1
    assert P.median_pool2d(x, 2, 6, mask=is_peak)[0, 0, -1, -2:].tolist() == [0, 5]
    assert P.global_var_mean_pool2d(x, mask=is_peak) == (0, 5)
    for pool in (P.global_avg_pool2d, P.global_max_pool2d, P.global_gem_pool2d):
        assert pool(x, mask=is_peak) == 5
