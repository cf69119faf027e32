"""Captum's DeepLift through our layers gives torch's attribution, or raises."""

import copy

import pytest
import torch
from support import RANKS, distinct
from torch import nn
from torch.testing import assert_close

import torchpool

attr = pytest.importorskip("captum.attr")

pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore::UserWarning")]


def attribute(layer, x, baseline):
    return attr.DeepLift(nn.Sequential(layer, nn.Flatten())).attribute(x, baseline, target=0)


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.convert(nn.MaxPool1d(2)),
        torchpool.nn.MaxPool1d(2),
        torchpool.nn.MaxPool1d(2, padding="valid"),
    ],
    ids=["converted", "ours", "our_spelling"],
)
def test_the_baseline_has_another_winner(layer):
    x, baseline = torch.tensor([[[3.0, 0.0]]]), torch.tensor([[[0.0, 2.0]]])
    assert attribute(layer, x, baseline).tolist() == [[[1, 0]]]


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("change", [torchpool.convert, torchpool.fuse])
@pytest.mark.parametrize(
    "method",
    [attr.DeepLift, attr.DeepLiftShap, lambda model: attr.LayerDeepLift(model, model[0])],
    ids=["DeepLift", "DeepLiftShap", "LayerDeepLift"],
)
def test_a_whole_model(method, change, rank):
    def layer(name, *options):
        return getattr(nn, f"{name}{rank}d")(*options)

    # Captum loses the rule of a max pooling that comes straight after an activation.
    first = layer("Conv", 2, 3, 1), layer("MaxPool", 3, 2, 1), layer("AvgPool", 2, 1)
    model = nn.Sequential(*first, nn.ReLU(), layer("AdaptiveMaxPool", 1), nn.Flatten()).double()
    x, baseline = (30 * distinct(2, 2, *[6] * rank) for _ in range(2))
    models = change(copy.deepcopy(model)), model
    assert_close(*(method(each).attribute(x, baseline, target=1) for each in models))


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.nn.AvgPool1d(2, padding="same", dilation=2),
        torchpool.nn.GlobalAvgPool1d(),
        torchpool.nn.Dilate((1, 1, 2), 1),
    ],
    ids=str,
)
def test_a_linear_layer_needs_no_rule(layer):
    x, baseline = distinct(1, 1, 6), distinct(1, 1, 6)
    assert_close(attribute(layer, x, baseline).sum(), (layer(x) - layer(baseline))[0, 0, 0])


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = torchpool.nn.MaxPool1d(2)

    def forward(self, x):
        return self.pool(x, mask=x > 0)


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.nn.MaxPool1d(2, padding="same"),
        torchpool.nn.MaxPool1d(2, layout="NWC"),
        torchpool.nn.MaxPool1d(2, padding=1, padding_mode="circular"),
        torchpool.nn.MinPool1d(2),
        torchpool.nn.MedianPool1d(3),
        torchpool.nn.QuantilePool1d(0.2, 3),
        torchpool.nn.MaxPool1d(3, footprint=[1, 0, 1]),
        torchpool.nn.GlobalMaxPool1d(),
        torchpool.nn.GlobalGeMPool1d(),
        Masked(),
    ],
    ids=str,
)
def test_what_torch_lacks_is_refused(layer):
    x = distinct(1, 4, 4)
    with pytest.raises(NotImplementedError, match="DeepLift has no rule for"):
        attribute(layer, x, -x)
    layer(x)  # It is none the worse.


def test_a_rule_of_the_users_stays(monkeypatch):
    def rule(layer, input, output, grad_input, grad_output, eps):
        return torch.ones_like(grad_input)

    monkeypatch.setitem(attr._core.deep_lift.SUPPORTED_NON_LINEAR, torchpool.nn.MinPool1d, rule)
    x = distinct(1, 1, 4)
    assert_close(attribute(torchpool.nn.MinPool1d(2), x, 0), x)
