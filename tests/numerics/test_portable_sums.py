"""The mean of int64 on a device without our kernels."""

import math
from fractions import Fraction

import pytest
import torch
from support import sample

from torchpool._arguments.windows import Windows
from torchpool._families.average import masked_avg_pool


@pytest.mark.parametrize("divisor", [None, 7, -6, 2**31 + 1, 2**45 + 3, 2**63 - 1, -(2**63)])
def test_the_mean_of_int64_is_exact_wherever_it_fits(divisor):
    x = torch.cat([sample((200, 6), torch.int64), torch.randint(-(2**63), 2**63 - 1, (200, 6))])
    x[0], mask = 1767 * 10**15, torch.rand(x.shape) < 0.8
    mask[:100], windows = True, Windows(1, "floor", (6,), (6,), (0, 0), (1,), False)
    means = masked_avg_pool.portable(x, mask, windows, False, divisor).flatten().tolist()
    for mean, row, is_present in zip(means, x, mask, strict=True):
        terms = row[is_present].tolist()
        exact = math.trunc(Fraction(sum(terms), divisor or max(len(terms), 1)))
        assert mean == exact or not -(2**63) <= exact < 2**63
