"""`convert` and `revert` on real architectures."""

import copy
import pickle
from functools import partial

import pytest
import torch
from support import with_gradient
from torch.testing import assert_close

import torchpool

timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")


def ssd_backbone():
    """Its builder edits `ceil_mode` on a layer of the VGG that it is given."""
    vgg = torchvision.models.vgg
    features = vgg.make_layers(vgg.cfgs["D"])
    return torchvision.models.detection.ssd.SSDFeatureExtractorVGG(features, highres=False).features


def from_timm(name, **options):
    return partial(timm.create_model, name, num_classes=10, **options)


MODELS = {
    "resnet_d": (from_timm("resnet18d"), (1, 3, 49, 49)),
    "densenet": (partial(torchvision.models.DenseNet, 8, (2, 2, 2), 16), (2, 3, 49, 49)),
    "inception": (
        partial(torchvision.models.GoogLeNet, 10, False, init_weights=False),
        (1, 3, 49, 49),
    ),
    "poolformer": (from_timm("poolformer_s12"), (1, 3, 64, 64)),
    "res2net": (from_timm("res2net50_48w_2s"), (1, 3, 49, 49)),
    "ssd": (ssd_backbone, (1, 3, 20, 20)),
    "video": (partial(torchvision.models.video.s3d, num_classes=10), (1, 3, 16, 32, 32)),
    "timm_same": (from_timm("nest_tiny", img_size=64, pad_type="same"), (1, 3, 64, 64)),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_converted_model_equals_the_stock_one(name):
    build, shape = MODELS[name]
    stock, x = build().double().eval().requires_grad_(False), torch.randn(shape).double()
    if name == "video":
        stock.avgpool.kernel_size = (2, 1, 1)  # For a clip this small.
    ours = torchpool.convert(copy.deepcopy(stock))

    switched = [(type(a), type(b)) for a, b in zip(stock.modules(), ours.modules(), strict=True)]
    assert any(b.__module__ == "torchpool.nn" for _, b in switched)
    assert all(a is b for a, b in switched if not a.__module__.startswith("torch.nn"))
    assert any("Same" in b.__name__ for _, b in switched) == (name == "timm_same")
    assert repr(ours) == repr(stock)
    assert list(ours.state_dict()) == list(stock.state_dict())
    # Untrained networks can make very small numbers, so compare at their own scale.
    for actual, expected in zip(with_gradient(ours, x), with_gradient(stock, x), strict=True):
        assert_close(actual, expected, rtol=0, atol=1e-9 * expected.abs().max().item())
        assert expected.any()
    assert b"torchpool" not in pickle.dumps(torchpool.revert(ours))


def test_feature_extraction():
    stock, x = torchvision.models.resnet18().eval(), torch.randn(1, 3, 33, 33)
    extract = partial(
        torchvision.models.feature_extraction.create_feature_extractor,
        return_nodes=["maxpool", "avgpool"],
    )
    assert_close(extract(torchpool.convert(copy.deepcopy(stock)))(x), extract(stock)(x))
