"""`convert` and `revert` either do their job on a recorded model, or say that they cannot."""

import pickle

import pytest
import torch
from support import Call
from torch import fx, nn
from torch.testing import assert_close

import torchpool
import torchpool.functional as P

pytestmark = [
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
]

X = torch.arange(2 * 3 * 8 * 8.0).sin().view(2, 3, 8, 8)
RECORDERS = {
    "script": torch.jit.script,
    "trace": lambda model: torch.jit.trace(model, X),
    "export": lambda model: torch.export.export(model, (X,)).module(),
    "unflatten": lambda model: torch.export.unflatten(torch.export.export(model, (X,))),
}


def model():
    return nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3))


@pytest.mark.parametrize(
    "build",
    [
        lambda: torchpool.convert(model()),
        lambda: torchpool.nn.MaxPool2d(2, padding="valid", ceil_mode=1, return_indices=True),
        lambda: Call(lambda x: P.avg_pool2d(x, x.shape[2:], padding=[(1, 1), 0])),
        lambda: Call(lambda x: P.avg_pool1d(x[0], 3, padding="valid", stride=())),
        lambda: Call(lambda x: P.adaptive_max_pool3d(x, 2)),
        lambda: Call(lambda x: P.max_unpool2d(x, x.long().abs(), 2, output_size=(17, 17))),
    ],
)
def test_revert_of_an_fx_graph(build):
    graph = fx.symbolic_trace(build())
    expected = graph(X)
    assert_close(torchpool.revert(graph)(X), expected)
    assert b"torchpool" not in pickle.dumps(graph)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda x: P.min_pool2d(x, 2), "calls min_pool2d, and torch has no such function"),
        (lambda x: P.avg_pool2d(x, 2, dilation=2), "cannot take its dilation"),
        (lambda x: P.max_pool2d(x, x.size(2), padding="same"), "cannot take its padding"),
    ],
)
def test_revert_of_an_fx_graph_refuses_and_changes_nothing(call, problem):
    graph = fx.symbolic_trace(Call(lambda x: call(P.max_pool2d(x, 2))))
    code = graph.code
    with pytest.raises(ValueError, match=problem):
        torchpool.revert(graph)
    graph.recompile()
    assert graph.code == code


def test_convert_of_an_fx_graph_switches_its_layers():
    graph = torchpool.convert(fx.symbolic_trace(model()))
    assert {type(layer).__module__ for layer in graph.children()} == {"torchpool.nn"}
    assert_close(graph(X), model()(X))


@pytest.mark.parametrize("recorder", RECORDERS)
def test_convert_warns_of_a_recorded_part(recorder):
    whole = nn.Sequential(RECORDERS[recorder](model()), nn.MaxPool2d(1))
    with pytest.warns(UserWarning, match=r"convert: 0\S* is a recorded program.*torchpool.enable"):
        torchpool.convert(whole)
    assert type(whole[1]) is torchpool.nn.MaxPool2d


@pytest.mark.parametrize("recorder", RECORDERS)
def test_revert_refuses_a_recorded_part(recorder):
    torchpool.revert(RECORDERS[recorder](model()))
    whole = nn.Sequential(
        RECORDERS[recorder](torchpool.convert(model())), torchpool.nn.MaxPool2d(1)
    )
    with pytest.raises(ValueError, match=r"revert: 0\S* is a recorded program"):
        torchpool.revert(whole)
    assert type(whole[1]) is torchpool.nn.MaxPool2d
