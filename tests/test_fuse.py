"""`fuse` keeps a model's results and structure, and less for the backward pass."""

import copy
import pickle
from functools import partial
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from support import RANKS, channels_last, distinct, with_gradient
from switching import assert_same, kernels_reached, saved_bytes
from torch import fx, nn
from torch.utils._pytree import tree_map
from torch.utils.checkpoint import checkpoint

import torchpool
import torchpool.functional as P

pytestmark = pytest.mark.integration

ACTIVATIONS = [
    *(
        kind(inplace=inplace)
        for kind in (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.Hardtanh)
        for inplace in (False, True)
    ),
    nn.LeakyReLU(0.0),
    nn.Tanh(),
    nn.Sigmoid(),
]


def layer(name, rank, *options, library=nn):
    return getattr(library, f"{name}{rank}d")(*options)


def fused(model):
    return torchpool.fuse(copy.deepcopy(model))


def outcome(model, x):
    """The output, and the gradients for the input and the parameters."""
    x = x.detach().requires_grad_()
    output = model(x)
    return output, torch.autograd.grad(output.square().sum(), [x, *model.parameters()])


def assert_fuses(model, x, *, saves=True):
    ours = fused(model)
    # The strides of dimensions of length 1 may differ.
    assert_same(*(tree_map(torch.squeeze, outcome(m, x)) for m in (ours, model)))
    with torch.inference_mode():
        assert_same(ours(x).squeeze(), model(x).squeeze())
    with torchpool.enable():
        before, after = (saved_bytes(m, x.detach().requires_grad_()) for m in (model, ours))
    assert (after < before) == saves
    return ours


def block(*layers):
    return nn.Sequential(nn.Conv2d(2, 3, 1), *layers).double()


@pytest.fixture
def x():
    return distinct(2, 2, 8, 8) * 30


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
@pytest.mark.parametrize("rank", RANKS)
def test_each_activation_and_pooling(activation, rank, device):
    x = distinct(2, 2, *[[], [40], [9, 9], [7, 7, 7]][rank], device=device) * 30
    for pool in (
        layer("MaxPool", rank, 3, 2, 1),
        layer("AdaptiveMaxPool", rank, 2),
        layer("MaxPool", rank, 3, 2, "same", library=torchpool.nn),
        layer("GlobalMaxPool", rank, library=torchpool.nn),
    ):
        model = nn.Sequential(layer("Conv", rank, 2, 3, 1), activation, pool).to(x)
        for input in (x, channels_last(x)):
            assert_fuses(model, input)


def test_ties_nan_and_infinities():
    values = torch.tensor([-torch.inf, -1, 0, 0, 1, 1, 6, 7, torch.inf, *[-1] * 5, torch.nan])
    x = values[torch.randint(len(values), (2, 3, 20, 20))]
    for activation in (nn.ReLU(), nn.LeakyReLU(), nn.Hardtanh(0, 6)):
        model = nn.Sequential(activation, nn.MaxPool2d(2))
        actual, expected = (with_gradient(m, x) for m in (fused(model), model))
        assert_same(actual[0], expected[0])
        # torch's own gradient of Hardtanh at NaN depends on the vector lane.
        assert_same(*(grad[~x.isnan()] for grad in (actual[1], expected[1])))


def test_it_runs_on_our_kernels_and_keeps_only_taps(x):
    model = fused(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)))
    _, ours, stock = kernels_reached(partial(with_gradient, model, x))
    assert (ours, stock) == ({"max_pool": 1, "scatter_taps": 1}, [])
    assert saved_bytes(model, x.requires_grad_()) == x.numel() // 4
    assert not kernels_reached(partial(F.max_pool2d, x, 2))[1]


def vgg11_features():
    vgg = pytest.importorskip("torchvision").models.vgg
    return vgg.make_layers(vgg.cfgs["A"])


def four_blocks():
    def one(width):
        return nn.Conv2d(width, 64, 3, 1, 1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*(nn.Sequential(*one(width)) for width in (3, 64, 64, 64)))


def pointnet():
    def one(narrow, wide):
        return nn.Sequential(nn.Conv1d(narrow, wide, 1), nn.BatchNorm1d(wide), nn.ReLU())

    return nn.Sequential(one(3, 64), one(64, 128), one(128, 1024), nn.AdaptiveMaxPool1d(1))


@pytest.mark.parametrize(
    ("build", "shape", "gain"),
    [
        (vgg11_features, (32, 32), 3.6),
        (four_blocks, (32, 32), 2.1),
        (pointnet, (256,), 1.7),
    ],
    ids=["vgg11", "four_blocks", "pointnet"],
)
def test_saved_activations_of_whole_models(build, shape, gain):
    model, x = build(), torch.randn(2, 3, *shape)
    assert round(saved_bytes(model, x) / saved_bytes(fused(model), x), 1) >= gain


class Shifted(nn.ReLU):
    def forward(self, x):
        return -super().forward(x)


@pytest.mark.parametrize(
    "layers",
    [
        (nn.LeakyReLU(-0.5), nn.MaxPool2d(2)),
        (nn.ELU(-1.0), nn.MaxPool2d(2)),
        (nn.GELU(), nn.MaxPool2d(2)),
        (Shifted(), nn.MaxPool2d(2)),
        (nn.ReLU(), nn.AvgPool2d(2)),
        (nn.ReLU(), torchpool.nn.MinPool2d(2)),
        (nn.Sigmoid(), torchpool.nn.MaxPool2d(2, padding=2), nn.Hardtanh()),  # Empty windows.
    ],
    ids=str,
)
def test_what_does_not_commute_runs_as_written(layers, x):
    assert_fuses(block(*layers), x, saves=False)


def test_indices_are_those_of_the_activated_input(x):
    model = block(nn.ReLU(), nn.MaxPool2d(2, return_indices=True))
    assert_same(fused(model)(x), model(x))


def test_an_edit_after_fusing_is_obeyed(x):
    model = block(nn.LeakyReLU(), nn.MaxPool2d(2))
    ours = fused(model)
    for each in (model, ours):
        each[1].negative_slope = -2.0
        each.extend([nn.Tanh(), nn.MaxPool2d(2)])
    assert_same(outcome(ours, x), outcome(model, x))


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
@pytest.mark.parametrize("place", [1, 2])
@pytest.mark.parametrize("trace", [copy.copy, fx.symbolic_trace])
def test_a_hook_sees_what_it_saw(kind, place, trace, x):
    model, seen = trace(block(nn.ReLU(), nn.MaxPool2d(2))), []
    for each in (model, fused(model)):
        register = getattr(each.get_submodule(str(place)), f"register_{kind}_hook")
        register(lambda _, *tensors: seen.append(tensors))
        outcome(each, x)
    assert_same(seen[1], seen[0])


@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_activation_in_place_still_changes_the_callers_tensor(x, requires_grad):
    def run(model):
        leaf = x.clone().requires_grad_(requires_grad)
        held = leaf * 1
        total = model(held).sum() + held.square().sum()
        return held, total, torch.autograd.grad(total, leaf) if requires_grad else ()

    for pool in (nn.MaxPool2d(2), torchpool.nn.MaxPool2d(2)):
        model = nn.Sequential(nn.LeakyReLU(0.5, inplace=True), pool)
        assert_same(run(fused(model)), run(model))


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_the_result_can_be_changed_in_place(activation, x):
    assert_fuses(block(activation, nn.MaxPool2d(2), nn.Hardtanh(-0.2, 0.7, inplace=True)), x)


def second_order(model, x):
    (first,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), list(model.parameters()))


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return outcome(model.float(), x.float())


USES = {
    "second_order": second_order,
    "autocast": under_autocast,
    "checkpoint": lambda m, x: with_gradient(partial(checkpoint, m, use_reentrant=False), x),
    "func": lambda m, x: torch.func.vmap(torch.func.grad(lambda x: m(x).sum()))(x),
    "jvp": lambda m, x: torch.func.jvp(m, (x,), (x.cos(),)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("use", USES)
def test_the_rest_of_autograd(use, x):
    model = block(nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.ELU(), nn.AdaptiveMaxPool2d(2))
    assert_same(USES[use](fused(model), x), USES[use](model, x))


def test_a_mode_that_records_calls_sees_the_activation(x):
    calls = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("relu", "max_pool2d"):
                calls.append(lambda x: function(x, *args[1:], **kwargs))
            return function(*args, **kwargs or {})

    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))
    ours = fused(model)
    with Recorder():
        ours(x)
    first, second = calls
    assert_same(second(first(x)), model(x))


class Scaled(nn.Sequential):
    def forward(self, x):
        return 2 * super().forward(x)


@pytest.mark.parametrize("kind", [nn.Sequential, Scaled])
def test_a_sequential_means_what_it_meant(kind, x):
    model = kind(*block(nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(3, 1, 1)))
    stock, layers = copy.deepcopy(model), list(model)
    assert torchpool.fuse(torchpool.fuse(model)) is model
    assert isinstance(model, kind) and list(model) == layers and repr(model) == repr(stock)
    assert_same(model.state_dict(), stock.state_dict())
    for end in (1, 2, 3, 4):
        assert_same(model[:end](x), stock[:end](x))
    for again in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert saved_bytes(again, x) == saved_bytes(model, x) < saved_bytes(stock, x)
    assert type(torchpool.revert(model)) is kind and b"torchpool" not in pickle.dumps(model)


class Calls(nn.Module):
    def __init__(self, rest):
        super().__init__()
        self.conv, self.rest = nn.Conv2d(2, 3, 1).double(), rest
        self.relu, self.pool = nn.ReLU(inplace=True), nn.MaxPool2d(2)

    def forward(self, x):
        return self.rest(self, self.conv(x))


def to_the_whole_plane(_, x):
    x = F.relu(x)
    return F.max_pool2d(x, (x.size(2), x.shape[3]))


def used_twice(self, x):
    x = self.relu(x)
    return self.pool(x) + x.mean()


def changed_in_between(self, x):
    activated = F.relu(x)
    return x.neg_().mean() + self.pool(activated)


GRAPHS = {
    "layers": lambda self, x: self.relu(self.pool(self.relu(x)) - 1),
    "functions": lambda _, x: F.max_pool2d(F.leaky_relu(x, 0.2, True), 3, stride=2),
    "builtins": lambda _, x: torch.max_pool2d(torch.sigmoid(x), 2),
    "method": lambda _, x: F.adaptive_max_pool2d(x.tanh(), (2, 1)),
    "method_in_place": lambda self, x: self.pool(x.relu_()),
    "ours": lambda _, x: P.global_max_pool2d(F.relu6(x), keepdim=False),
    "computed_size": to_the_whole_plane,
    "changed_in_between": changed_in_between,
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graphs(name, x):
    model = fx.symbolic_trace(Calls(GRAPHS[name]))
    ours = assert_fuses(model, x)
    assert list(ours.state_dict()) == list(model.state_dict())
    for again in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)), fused(ours)):
        assert_same(outcome(again, x), outcome(model, x))
        assert saved_bytes(again, x) == saved_bytes(ours, x)
    if name != "ours":
        assert "torchpool" not in torchpool.revert(ours).code
        assert_same(outcome(ours, x), outcome(model, x))


@pytest.mark.parametrize("rest", [used_twice, lambda s, x: s.pool(F.leaky_relu(x, -1.0))])
def test_graphs_that_run_as_written(rest, x):
    assert_fuses(fx.symbolic_trace(Calls(rest)), x, saves=False)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "record",
    [
        lambda m, x: torch.jit.trace(m, x),
        lambda m, x: fx.symbolic_trace(m),
        lambda m, x: torch.export.export(m, (x,)).module(),
        lambda m, x: torch.compile(m, backend="eager", fullgraph=True),
    ],
    ids=["trace", "fx", "export", "compile"],
)
def test_a_fused_graph_can_be_recorded(record, x):
    for name in ("layers", "functions"):
        model = fx.symbolic_trace(Calls(GRAPHS[name]))
        assert_same(record(fused(model), x)(x), model(x))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_fusing_a_scripted_model_warns():
    with pytest.warns(UserWarning, match="fuse: a TorchScript model cannot be fused"):
        torchpool.fuse(torch.jit.script(block(nn.ReLU(), nn.MaxPool2d(2))))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.filterwarnings("ignore:The TorchScript type system")
def test_scripting_a_fused_graph_says_what_to_do():
    graph = torchpool.fuse(fx.symbolic_trace(block(nn.ReLU(), nn.MaxPool2d(2))))
    with pytest.raises(NotImplementedError, match=r"torchpool\.revert"):
        torch.jit.script(graph)


def test_an_exported_graph(x):
    model = block(nn.ReLU(), nn.MaxPool2d(2))
    ours = torchpool.fuse(torch.export.export(model, (x,)).module())
    assert_same(outcome(ours, x), outcome(model, x))
    assert saved_bytes(ours, x) < saved_bytes(model, x) / 2


def test_both_graphs_of_a_feature_extractor(x):
    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    model = block(nn.ReLU(), nn.MaxPool2d(2))
    ours = torchpool.fuse(extraction.create_feature_extractor(model, ["2"]))
    for is_training in (False, True):
        assert_same(ours.train(is_training)(x)["2"], model(x))
        assert saved_bytes(lambda: ours(x)["2"]) < saved_bytes(model, x) / 2
    torchpool.revert(ours)
    assert "torchpool" not in ours.train().code + ours.eval().code


def test_revert_refuses_a_model_that_was_given_a_subclass_after_fuse():
    model = fused(block(nn.ReLU(), nn.MaxPool2d(2)))
    model.__class__ = type("Sharded", (type(model),), {})
    with pytest.raises(ValueError, match="revert: model became a Sharded after it was fused"):
        torchpool.revert(model)


def test_stored_fused_models():
    """A Sequential and two graphs, each of ReLU and MaxPool1d(2). Never edit the file."""
    stored = pickle.loads((Path(__file__).parent / "data" / "fused.pickle").read_bytes())
    x = torch.tensor([[-1.0, -2.0, 3.0, 1.0]], requires_grad=True)
    assert [model(x).tolist() for model in stored] == [[[0, 3]]] * 3
    assert [saved_bytes(model, x) for model in stored] == [2] * 3


def test_fuse_takes_only_a_module():
    with pytest.raises(TypeError, match=r"fuse: model must be a torch\.nn\.Module, got list"):
        torchpool.fuse([nn.ReLU()])
