"""Masks and statistics keep their meaning in ONNX, where they take short cuts."""

import math
from fractions import Fraction

import pytest
import torch
from support import assert_equal, sample
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import torchpool.functional as P

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


class Exported(torch.nn.Module):
    def __init__(self, operations, *examples, is_dynamic=False):
        super().__init__()
        self.operations = operations
        sizes = [{d: Dim.DYNAMIC for d, n in enumerate(t.shape) if n > 1} for t in examples]
        shapes = {"inputs": tuple(sizes)} if is_dynamic else None
        program = torch.onnx.export(self.eval(), examples, dynamic_shapes=shapes, verbose=False)
        self.proto = program.model_proto
        self.session = onnxruntime.InferenceSession(self.proto.SerializeToString())

    def forward(self, *inputs):
        return tree_leaves(self.operations(*inputs))

    def run(self, *inputs):
        feeds = {at.name: t.numpy() for at, t in zip(self.proto.graph.input, inputs, strict=True)}
        return list(map(torch.from_numpy, self.session.run(None, feeds)))


def masked_batch(*shape):
    """Its first item has nothing present."""
    mask = torch.rand(shape[0], 1, *shape[2:]) < 0.6
    mask[0] = False
    return torch.randn(shape), mask


def test_absent_elements_reach_nothing_at_any_size():
    def operations(x, mask):
        return [
            P.global_avg_pool2d(x, mask=mask),
            P.global_max_pool2d(x, mask=mask),
            P.global_var_mean_pool2d(x, correction=1, mask=mask),
            P.avg_pool2d(x, 2, mask=mask),
            P.avg_pool2d(x, 3, 2, "same", count_include_pad=False, mask=mask),
            P.global_gem_pool2d(x, mask=mask),
        ]

    model = Exported(operations, *masked_batch(2, 3, 6, 7), is_dynamic=True)
    for absent in (5.0, math.nan, math.inf):
        x, mask = masked_batch(3, 2, 9, 4)
        x = x.masked_fill(~mask, absent)
        assert_close(model.run(x, mask), model(x, mask))
        x[1, 0][mask[1, 0]] = math.nan
        assert_close(model.run(x, mask), model(x, mask), equal_nan=True)


def test_variances_keep_their_digits():
    def operations(x, mask):
        return P.global_var_mean_pool1d(x, mask=mask), P.var_mean_pool1d(x, 7, 3, 2)[0]

    x, mask = torch.zeros(1, 6, 3000), torch.arange(3000).view(1, 1, -1) % 7 > 0
    x[0, :2] = torch.randn(2, 3000) + 10_000
    x[0, 1, 1] += 300
    x[0, 2], x[0, 3], x[0, 4, 1], x[0, 5, 8] = 1234.567, 1e38, 4e18, math.inf
    model = Exported(operations, x, mask)
    exact = model(x.double(), mask)
    assert_close(model.run(x, mask), exact, rtol=1e-4, atol=0, equal_nan=True, check_dtype=False)


def test_files_are_small_and_hold_no_gather_for_a_mask_or_a_reflection():
    def filters(x):
        return P.median_pool2d(x, 3, 1), P.median_pool2d(x, 3, 1, 1), P.var_mean_pool2d(x, 7, 1)

    def cheap(x, mask):
        return [
            P.global_max_pool2d(x, mask=mask),
            P.avg_pool2d(x, 2, mask=mask),
            P.avg_pool2d(x, 3, 1, 1, padding_mode="reflect"),
        ]

    x, mask = masked_batch(1, 1, 128, 128)
    x[0, 0, 5, 5], x[0, 0, 50:53, 50:53] = math.nan, -math.inf
    model = Exported(filters, x)
    assert model.proto.ByteSize() < 150_000
    assert_close(model.run(x), model(x), equal_nan=True)
    assert not any("Gather" in node.op_type for node in Exported(cheap, x, mask).proto.graph.node)


@pytest.mark.slow
def test_order_statistics_at_any_size():
    def operations(x, mask):
        ring, labels = [[1, 1, 1], [1, 0, 1], [0, 1, 1]], (x.nan_to_num() * 2).int()
        return [
            P.quantile_pool2d(x, 0.7, (1, 11), 1, "same"),  # In float32, 0.7 * 10 is below 7.
            P.quantile_pool2d(x, 0.3, 3, 2, 1, return_indices=True, footprint=ring, mask=mask),
            P.max_pool2d(x, 3, 1, 2, footprint=ring),
            P.min_pool2d(labels, 3, 2, "same", footprint=ring, mask=mask),
            P.mode_pool2d(labels, 2, 2, 1, mask=mask),
            P.mode_pool2d(labels > 0, 3, 1, footprint=ring),
        ]

    model = Exported(operations, *masked_batch(2, 3, 6, 7), is_dynamic=True)
    x, mask = masked_batch(3, 2, 9, 14)
    x[1, 0, 4, 4] = math.nan
    assert_equal(model.run(x, mask), model(x, mask))


def test_gem_of_any_exponent():
    x = torch.tensor([[[1, 2, 3, 4], [1e30, 1e-30, 1e30, 1], [0, 0, 0, 0]]])
    model = Exported(lambda x, p: P.global_gem_pool1d(x, p, 0), x, torch.tensor([3.0]))
    for p in (1e-8, 1e-3, 0.1, 3, 50):
        expected = x.double().pow(p).mean(2, keepdim=True).pow(1 / p)
        expected[0, 1] = 1e30 * (x[0, 1].double() / 1e30).pow(p).mean().pow(1 / p)
        assert_close(model.run(x, torch.tensor([p * 1.0]))[0], expected.float(), rtol=2e-5, atol=0)


def test_the_mean_of_int64_is_exact():
    x = sample((4, 1, 6), torch.int64)
    x[0], x[1, 0] = 1767 * 10**15, torch.tensor([-(2**63)] * 5 + [1 - 2**63])
    means = [math.trunc(Fraction(sum(row), 6)) for row in x[:, 0].tolist()]
    model = Exported(lambda x: (P.global_avg_pool1d(x), P.avg_pool1d(x, 6)), x)
    assert_equal(model.run(x), [torch.tensor(means).view(4, 1, 1)] * 2)
