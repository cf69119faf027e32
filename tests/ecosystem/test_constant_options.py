"""A footprint is a constant to compilers and exporters, however it is given."""

import numpy as np
import pytest
import torch
from support import Call, assert_equal, distinct, with_gradient

import torchpool
import torchpool.functional as P

FOOTPRINTS = [[1, 0, 1], [0, 1, 1], [1, 1, 1], [1, 0, 1, 1, 0]]


def pool(x, footprint, q=0.0):
    return P.quantile_pool1d(x, q, len(footprint), 1, footprint=footprint)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("spell", [list, np.array, torch.tensor])
def test_compiled_code_follows_its_options(spell, dynamic):
    torch.compiler.reset()
    x = distinct(2, 20)
    compiled = torch.compile(pool, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    for footprint, q in zip(FOOTPRINTS, (0.0, 0.0, 0.5, 1.0), strict=True):
        assert_equal(compiled(x, spell(footprint), q), pool(x, footprint, q))
    with torch.compiler.set_stance("fail_on_recompile"):
        compiled(x, spell(footprint), q)


def test_a_footprint_that_compiled_code_makes_or_changes():
    def changed(x, footprint):
        footprint[1] = 1
        return pool(x, footprint), pool(x, 1 - torch.eye(3)[0])

    x, compiled = distinct(2, 20), torch.compile(changed, backend="eager")
    assert_equal(compiled(x, torch.tensor([1, 0, 0])), (pool(x, [1, 1, 0]), pool(x, [0, 1, 1])))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("spell", [np.array, torch.tensor])
def test_an_export_holds_the_footprint(spell, strict):
    x, footprint = distinct(2, 20), spell(FOOTPRINTS[0])
    layer = torchpool.nn.MaxPool1d(3, footprint=footprint)
    model = Call(lambda x: layer(pool(x, footprint)))
    program = torch.export.export(model, (x,), strict=strict)
    assert_equal(with_gradient(program.module(), x), with_gradient(model, x))


def test_a_footprint_cannot_be_mapped():
    with pytest.raises(ValueError, match="footprint is a constant"):
        torch.vmap(pool)(distinct(3, 2, 20), torch.tensor(FOOTPRINTS[:3]))
