"""torchpool.nn, and switching to and from torch.nn."""

import copy
import inspect
import pickle
import re

import numpy as np
import pytest
import torch
from support import RANKS, assert_equal, distinct, function, with_gradient
from torch import nn
from torch.testing import assert_close

import torchpool
import torchpool.functional as P

# Constructor arguments that torch accepts, in torch's order.
TWINS = [
    ("MaxPool", (2,)),
    ("MaxPool", (3, 2, 1, 2, True, False)),
    ("MaxPool", ([3], [2], [1], 1, False, True)),
    ("AvgPool", (2,)),
    ("AvgPool", ([3], np.int64(2), 1, True, False)),
    ("AdaptiveMaxPool", (3, True)),
    ("AdaptiveAvgPool", (3,)),
    ("MaxUnpool", (3, 2, 1)),
]
WINDOWS = {"kernel_size": 2, "stride": 1, "padding": "same", "dilation": 2}
OWN_OPTIONS = {
    ("MaxPool", "max_pool"): {**WINDOWS, "return_indices": True},
    ("MinPool", "min_pool"): {**WINDOWS, "stride": 3, "padding": [(1, 0)], "ceil_mode": True},
    ("AvgPool", "avg_pool"): {**WINDOWS, "divisor_override": 3},
    ("AdaptiveMaxPool", "adaptive_max_pool"): {"output_size": 3, "return_indices": True},
    ("AdaptiveAvgPool", "adaptive_avg_pool"): {"output_size": 3},
    ("GlobalMaxPool", "global_max_pool"): {"return_indices": True, "keepdim": False},
    ("GlobalAvgPool", "global_avg_pool"): {"keepdim": False},
}


def run(layer, x):
    if "Unpool" not in type(layer).__name__:
        return with_gradient(layer, x)
    # The last tap of each window, since only those of its own window are taken without a size.
    rank, window = x.dim() - 2, (layer.kernel_size, layer.stride, layer.padding)
    shape = function("max_unpool", rank)(x, torch.full_like(x, -1).long(), *window).shape
    ramp = torch.arange(shape.numel(), device=x.device).view(shape)
    indices = function("max_pool", rank)(ramp, *window, return_indices=True)[1]
    return with_gradient(lambda x: layer(x, indices), x)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("kind", "arguments"), TWINS, ids=str)
def test_a_twin_is_a_drop_in(kind, arguments, rank, device):
    stock = getattr(nn, f"{kind}{rank}d")(*arguments)
    ours = getattr(torchpool.nn, f"{kind}{rank}d")(*arguments)
    assert isinstance(ours, type(stock))
    assert vars(stock).items() <= vars(ours).items()
    assert repr(ours) == repr(stock)
    assert not ours.state_dict()
    parameters = [list(inspect.signature(type(m)).parameters.values()) for m in (stock, ours)]
    assert all(
        (a.name, a.default) == (b.name, b.default) for a, b in zip(*parameters, strict=False)
    )

    x = distinct(2, 3, *(5, 6, 7)[-rank:], device=device)
    converted = torchpool.convert(copy.deepcopy(stock))
    assert type(converted) is type(ours)
    for layer in (ours, converted, pickle.loads(pickle.dumps(converted))):
        assert_close(run(layer, x), run(stock, x))
    for layer in (ours, converted):
        assert type(torchpool.revert(layer)) is type(stock)
        assert vars(layer) == vars(stock)


@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize(("kind", "family"), OWN_OPTIONS)
def test_a_layer_passes_on_every_option(kind, family, rank):
    axes = "DHW"[-rank:]
    options = {**OWN_OPTIONS[kind, family], "layout": f"N{axes}C", "out_layout": f"C{axes}N"}
    layer, x = getattr(torchpool.nn, f"{kind}{rank}d")(**options), distinct(2, *[7] * rank, 3)
    assert_equal(layer(x), function(family, rank)(x, **options))
    assert f"layout='N{axes}C'" in repr(layer)


def test_unpool_and_dilate_layers():
    x = distinct(2, 5, 3)
    values, indices = P.max_pool1d(x, return_indices=True, layout="NWC", **WINDOWS)
    assert_equal(
        torchpool.nn.MaxUnpool1d(layout="NWC", **WINDOWS)(values, indices, output_size=x.shape),
        P.max_unpool1d(values, indices, output_size=5, layout="NWC", **WINDOWS),
    )
    assert_equal(torchpool.nn.Dilate((1, 2, 3), 4)(x), P.dilate(x, (1, 2, 3), 4))


@pytest.mark.parametrize("padding", ["same", [1, 2], [(1, 2)], torch.tensor(1)], ids=repr)
def test_what_torch_refuses_is_stored_as_passed(padding):
    assert torchpool.nn.AvgPool1d(3, padding=padding).padding is padding
    assert torchpool.nn.MaxUnpool1d(3, padding=padding).padding is padding


def test_options_are_read_at_each_call():
    layer, x = torchpool.nn.MaxPool1d(2), distinct(1, 1, 5)
    assert layer(x).shape[-1] == 2
    layer.ceil_mode = True
    assert layer(x).shape[-1] == 3


def test_convert_keeps_objects_hooks_and_subclasses():
    class Padded(nn.MaxPool2d):
        pass

    shared, calls = nn.MaxPool2d(2), []
    shared.register_forward_hook(lambda *_: calls.append(1))
    shared.note = "kept"
    model = nn.Sequential(shared, nn.Conv2d(1, 1, 1), nn.Sequential(shared), Padded(1))
    keys, text = list(model.state_dict()), repr(model)
    assert torchpool.convert(torchpool.convert(model)) is model
    assert model[0] is model[2][0] is shared and shared.note == "kept"
    assert (type(shared), type(model[3])) == (torchpool.nn.MaxPool2d, Padded)
    assert (list(model.state_dict()), repr(model)) == (keys, text)
    model(torch.ones(1, 1, 4, 4))
    assert len(calls) == 2


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_a_converted_layer_hands_special_tensors_to_torch():
    x, stock = torch.rand(1, 2, 4, 4), nn.MaxPool2d(2)
    layer = torchpool.convert(nn.MaxPool2d(2))
    quantized = torch.quantize_per_tensor(x, 0.01, 0, torch.quint8)
    assert_equal(layer(quantized).dequantize(), stock(quantized).dequantize())
    if torch.backends.mkldnn.is_available():
        assert_equal(layer(x.to_mkldnn()).to_dense(), stock(x))
    assert_equal(torchpool.nn.MaxPool2d(2, padding="valid")(quantized), stock(quantized))
    z = torch.complex(x, -x)
    assert_close(torchpool.nn.AdaptiveAvgPool2d(1)(z), z.mean((2, 3), keepdim=True))
    with pytest.raises(TypeError, match="quantized"):
        torchpool.nn.AvgPool2d(2, dilation=2)(quantized)


@pytest.mark.parametrize(
    ("layer", "problem"),
    [
        (torchpool.nn.MinPool2d(2), "no such layer"),
        (torchpool.nn.GlobalAvgPool2d(), "no such layer"),
        (torchpool.nn.Dilate([2]), "no such layer"),
        (torchpool.nn.MaxPool2d(3, padding="same"), "its padding"),
        (torchpool.nn.MaxPool2d(3, padding=[(0, 1), 1]), "its padding"),
        (torchpool.nn.MaxPool2d(3, padding=2, dilation=2), "its padding"),
        (torchpool.nn.MaxPool1d(3, padding=(0, 1)), "its padding"),
        (torchpool.nn.MaxUnpool2d(3, padding="same"), "its padding"),
        (torchpool.nn.MaxUnpool2d(3, dilation=2), "its dilation"),
        (torchpool.nn.AvgPool2d(3, dilation=(1, 2)), "its dilation"),
        (torchpool.nn.AvgPool1d(3, divisor_override=2), "its divisor_override"),
        (torchpool.nn.AdaptiveAvgPool1d(None), "its output_size"),
        (torchpool.nn.AdaptiveMaxPool1d((None,)), "its output_size"),
        (torchpool.nn.AdaptiveAvgPool2d(3, layout="NHWC"), "its layout"),
        (torchpool.nn.AdaptiveMaxPool2d(3, out_layout="NHWC"), "its out_layout"),
    ],
    ids=str,
)
def test_revert_refuses_and_changes_nothing(layer, problem):
    model = nn.Sequential(torchpool.nn.MaxPool2d(2), layer)
    with pytest.raises(ValueError, match=f"revert: 1 is {type(layer).__name__}.*{problem}"):
        torchpool.revert(model)
    assert type(model[0]) is torchpool.nn.MaxPool2d


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.nn.AdaptiveAvgPool2d(None),
        torchpool.nn.AdaptiveAvgPool2d((2,)),
        torchpool.nn.AdaptiveAvgPool2d(np.int64(2)),
        torchpool.nn.AdaptiveMaxPool2d((torch.tensor(2), None)),
        torchpool.nn.MaxUnpool2d((2,)),
        torchpool.nn.MaxUnpool2d(2, (), [(2, 2)]),
        torchpool.nn.MaxPool2d(np.array([2, 3]), dilation=range(1, 3), ceil_mode=1),
        torchpool.nn.MaxPool2d(2, padding="valid"),
        torchpool.nn.MaxPool2d(3, padding=((1, 1), (0, 0))),
        torchpool.nn.MaxPool2d(3, padding=((0, 0), (1, 1), (0, 0))),
        torchpool.nn.AvgPool2d(3, 2, 1, count_include_pad=0),
        torchpool.nn.AvgPool2d(2, divisor_override=torch.tensor(3)),
        torchpool.nn.AvgPool1d(3, padding=(1, 1)),
    ],
    ids=str,
)
def test_revert_rewrites_what_torch_spells_differently(layer):
    x = distinct(3, 7, 8)
    operands = [x]
    if "Unpool" in str(layer):  # torch takes only an output_size that is near its own guess.
        guess = layer(x, torch.full(x.shape, -1)).shape[1:]
        operands += [torch.arange(56).view(7, 8).expand(x.shape), guess]
    expected = layer(*operands)
    assert_close(torchpool.revert(layer)(*operands), expected)


def test_revert_leaves_what_only_torch_reads():
    layer = torchpool.convert(nn.AdaptiveAvgPool2d((1, 1, 1)))
    assert vars(torchpool.revert(layer)) == vars(nn.AdaptiveAvgPool2d((1, 1, 1)))


@pytest.mark.parametrize(
    ("kind", "name", "value", "unused"),
    [
        (nn.AvgPool2d, "dilation", (2, 2), (1, 1)),
        (nn.AvgPool1d, "divisor_override", 1, None),
        (nn.MaxPool2d, "layout", "NHWC", None),
    ],
)
def test_convert_refuses_an_attribute_that_would_become_an_option(kind, name, value, unused):
    model = nn.Sequential(nn.MaxPool2d(2), kind(2))
    setattr(model[1], name, value)
    with pytest.raises(ValueError, match=f"convert: 1 is {kind.__name__}.* with {name}="):
        torchpool.convert(model)
    assert [type(layer) for layer in model] == [nn.MaxPool2d, kind]
    setattr(model[1], name, unused)
    assert type(torchpool.convert(model)[1]) is not kind


def test_repr_shows_return_indices_of_a_global_pool():
    assert "return_indices=True" in repr(torchpool.nn.GlobalMaxPool2d(True))


def test_class_keywords_reach_other_bases():
    class Tagged:
        def __init_subclass__(cls, tag):
            cls.tag = tag

    class Mine(torchpool.nn.MaxPool2d, Tagged, tag="mine"):
        pass

    assert Mine.tag == "mine"


@pytest.mark.parametrize("module", [torchpool.nn, P], ids=["layers", "functions"])
def test_docstrings_list_the_arguments_in_order(module):
    for name in module.__all__:
        member = getattr(module, name)
        listed = re.findall(r"^    (\w+): ", inspect.getdoc(member), re.M)
        assert listed == list(inspect.signature(member).parameters), name
