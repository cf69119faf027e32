"""`fuse` keeps a model's results and structure, and less for the backward pass."""

import copy
import pickle
import warnings
from functools import partial, wraps
from itertools import product

import pytest
import torch
import torch.nn.functional as F
from support import DATA, RANKS, channels_last, distinct, with_gradient
from support.switching import assert_same, kernels_reached, saved_bytes
from torch import fx, nn
from torch.autograd import forward_ad
from torch.autograd.functional import jacobian
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchpool
import torchpool.functional as P
from torchpool._adopt.pool_first import pool_first

# Many of these models have no pair on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:fuse. found no ReLU")

RELUS = [nn.ReLU(), nn.ReLU(inplace=True)]
# Swapped, these would send the gradient of a tie, or of a NaN, somewhere else.
OTHERS = [nn.LeakyReLU(), nn.ELU(inplace=True), nn.Tanh(), nn.Sigmoid(), nn.ReLU6(), nn.Hardtanh()]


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
    assert_same(outcome(ours, x), outcome(model, x))
    with torch.inference_mode():
        assert_same(ours(x), model(x))
    with torchpool.enable():
        before, after = (saved_bytes(m, x.detach().requires_grad_()) for m in (model, ours))
    assert (after < before) == saves
    return ours


def block(*layers):
    return nn.Sequential(nn.Conv2d(2, 3, 1), *layers).double()


@pytest.fixture
def x():
    return distinct(2, 2, 8, 8) * 30


@pytest.mark.parametrize("activation", RELUS, ids=str)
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
    activations = nn.ReLU(), nn.LeakyReLU(0.0), nn.Hardtanh(0, 6)
    for activation, library in product(activations, [nn, torchpool.nn]):
        model = nn.Sequential(activation, library.MaxPool2d(2))
        actual, expected = (with_gradient(m, x) for m in (fused(model), model))
        assert_same(actual, expected)


@pytest.mark.parametrize("size", [2, 16], ids=["taps", "indices"])
def test_a_window_that_is_turned_off_passes_no_gradient(size, device):
    x = torch.tensor([-1, 0, 1, torch.nan], device=device).view(4, 1, 1).repeat(1, size, size)
    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(size))
    assert_same(*(with_gradient(m, x, x.new_ones(4, 1, 1)) for m in (fused(model), model)))


@pytest.mark.parametrize("rank", [2, 3])
def test_channels_last_saves_too(rank):
    model = nn.Sequential(nn.ReLU(), layer("MaxPool", rank, 2))
    assert_fuses(model, channels_last(distinct(2, 3, *[4] * rank)))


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
        pytest.param(vgg11_features, (32, 32), 3.6, marks=pytest.mark.integration),
        (four_blocks, (32, 32), 2.1),
        (pointnet, (256,), 1.7),
    ],
    ids=["vgg11", "four_blocks", "pointnet"],
)
def test_saved_activations_of_whole_models(build, shape, gain):
    model, x = build(), torch.randn(2, 3, *shape)
    assert round(saved_bytes(model, x) / saved_bytes(fused(model), x), 1) >= gain


class Shifted(nn.ReLU):
    def __call__(self, x):
        return -super().__call__(x)


@pytest.mark.parametrize(
    "layers",
    [
        *((activation, nn.MaxPool2d(2)) for activation in OTHERS),
        (nn.LeakyReLU(-0.5), nn.MaxPool2d(2)),
        (nn.GELU(), nn.MaxPool2d(2)),
        (Shifted(), nn.MaxPool2d(2)),
        (nn.ReLU(), nn.AvgPool2d(2)),
        (nn.ReLU(), torchpool.nn.MinPool2d(2)),
        # With empty windows.
        (nn.ReLU(), torchpool.nn.MaxPool2d(2, padding=2), nn.Hardtanh()),
        (nn.ReLU(), torchpool.nn.MaxPool2d(2, 1, "same", dilation=12), nn.Hardtanh()),
        (nn.ReLU(), torchpool.nn.MaxPool2d(3, padding=1, padding_mode="reflect")),
    ],
    ids=str,
)
def test_what_does_not_commute_runs_as_written(layers, x):
    assert_fuses(block(*layers), x, saves=False)


@pytest.mark.parametrize(
    ("activation", "values"),
    [
        (nn.Tanh(), [2.0, 2.015625]),
        (nn.Sigmoid(), [5.0, 5.03125]),
        (nn.ELU(), [-5.03125, -5.0]),
        (nn.LeakyReLU(0.6), [-1.984375, -1.9765625]),
        (nn.Hardtanh(0.0, 0.7), [0.7, 0.9]),
    ],
    ids=str,
)
def test_the_gradient_goes_to_the_first_of_inputs_that_round_alike(activation, values):
    x, model = torch.tensor([values]).bfloat16(), nn.Sequential(activation, nn.MaxPool1d(2))
    assert x[0, 0] < x[0, 1] and activation(x).unique().numel() == 1
    assert_same(with_gradient(fused(model), x), with_gradient(model, x), rtol=0, atol=0)


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.Hardtanh(-0.6, 1.0), nn.ReLU()], ids=str)
def test_autocast_promotes_after_the_activation(activation):
    x, model = torch.full((1, 1, 2, 2, 2), -0.7), nn.Sequential(activation, nn.MaxPool3d(2))
    with torch.autocast("cpu"):
        assert_same(fused(model)(x.bfloat16()), model(x.bfloat16()), rtol=0, atol=0)


@pytest.mark.parametrize("library", [nn, torchpool.nn])
def test_strides(library):
    image, maps = torch.randn(4, 4, 3).permute(2, 0, 1)[None], torch.randn(2, 3, 2, 2)
    for x, size in [(image, 2), (channels_last(maps), 2), (channels_last(maps)[..., :1, :1], 1)]:
        model = nn.Sequential(nn.ReLU(), library.MaxPool2d(size))
        assert_same(with_gradient(fused(model), x), with_gradient(model, x))


@pytest.mark.parametrize(
    ("pool", "x"),
    [
        (nn.AdaptiveMaxPool3d(2), channels_last(distinct(2, 3, 4, 4, 4))),
        (torchpool.nn.MaxPool3d(2), channels_last(distinct(2, 3, 4, 4))),
        (torchpool.nn.MaxPool2d(2, layout="NWCH"), distinct(2, 4, 3, 4)),
    ],
    ids=["adaptive", "unbatched", "layout"],
)
def test_strides_of_the_gradient(pool, x):
    model = nn.Sequential(nn.ReLU(), pool)
    assert_same(with_gradient(fused(model), x), with_gradient(model, x))


def test_indices_are_those_of_the_activated_input():
    model = nn.Sequential(nn.ReLU(), nn.MaxPool1d(2, return_indices=True))
    assert fused(model)(torch.tensor([[-2.0, -1.0]]))[1].item() == 0


def test_torchs_padding_may_be_as_long_as_the_kernel_of_another_axis(x):
    assert_fuses(block(nn.ReLU(), nn.MaxPool2d((1, 3), padding=(0, 1))), x)


def test_an_edit_after_fusing_is_obeyed(x):
    model = block(nn.ReLU(), nn.MaxPool2d(2), nn.ReLU(), nn.MaxPool2d(2))
    ours = fused(model)
    for each in (model, ours):
        each[1] = nn.LeakyReLU(-2.0)
        each[3].forward = torch.neg
        each.extend([nn.ReLU(), nn.MaxPool2d(2)])
    assert_same(outcome(ours, x), outcome(model, x))


@pytest.mark.parametrize(
    ("owner", "name"),
    [(F, "relu"), (torch, "relu"), (nn.ReLU, "forward"), (F, "max_pool2d"), (torch, "max_pool2d")],
)
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_patched_function_is_obeyed(owner, name, is_wrapped, x, monkeypatch):
    model, original = block(nn.ReLU(), nn.MaxPool2d(2)), getattr(owner, name)
    models = [model, fused(model), fused(fx.symbolic_trace(Calls(GRAPHS["functions"])))]
    models[2].conv = model[0]

    def patch(*args, **kwargs):
        return original(*args, **kwargs) - 1

    patch.__name__ = name
    monkeypatch.setattr(owner, name, wraps(original)(patch) if is_wrapped else patch)
    assert_same(models[1](x), model(x))
    assert_same(models[2](x), GRAPHS["functions"](None, model[0](x)))


def test_so_is_another_of_torchs_functions_in_its_place(x, monkeypatch):
    monkeypatch.setattr(F, "relu", F.silu)
    assert_fuses(block(nn.ReLU(), nn.MaxPool2d(2)), x, saves=False)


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


@pytest.mark.parametrize("trace", [copy.copy, fx.symbolic_trace])
def test_grad_cam_on_the_layer_before_an_activation_in_place(trace, x):
    model, maps = trace(block(nn.ReLU(inplace=True), nn.MaxPool2d(2))), []
    for each in (model, fused(model)):
        conv = each.get_submodule("0")
        conv.register_forward_hook(
            lambda _, __, output: maps.append(output) or output.retain_grad()
        )
        each(x).sum().backward()
    assert_same((maps[1], maps[1].grad), (maps[0], maps[0].grad))


def test_a_hook_that_removes_itself(x):
    model, maps = block(nn.ReLU(inplace=True), nn.MaxPool2d(2)), []
    handle = model[0].register_forward_hook(lambda *args: maps.append(args[2]) or handle.remove())
    torchpool.fuse(model)(x)
    assert_same(maps, [model[0](x).relu()])


def test_the_gradient_of_an_input_that_was_activated_in_place():
    h = torch.tensor([[[1.0, 2.0]]], requires_grad=True) * 1
    y = fused(nn.Sequential(nn.ReLU(True), nn.MaxPool1d(2)))(h)
    assert torch.autograd.grad(y.sum() + h.sum(), h)[0].tolist() == [[[1, 2]]]


def test_an_alias_that_changes_between_the_pair():
    def program(h):
        activated = F.relu(h, inplace=True)
        h.mul_(2)
        return F.max_pool1d(activated, 2)

    assert torchpool.fuse(fx.symbolic_trace(program))(torch.tensor([[1.0, 2.0]])).item() == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_input_can_be_changed_after_a_pooling_that_torch_keeps(x):
    def run(model, x):
        with forward_ad.dual_level():
            held = forward_ad.make_dual(x * 1, x.cos())
            output = model(held)
            held.zero_()
        return output

    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))
    assert_same(*(with_gradient(partial(run, each), x) for each in (fused(model), model)))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_activation_in_place_still_changes_the_callers_tensor(x, requires_grad):
    def run(model):
        leaf = x.clone().requires_grad_(requires_grad)
        held = leaf * 1
        total = model(held).sum() + held.square().sum()
        return held, total, torch.autograd.grad(total, leaf) if requires_grad else ()

    pools = nn.MaxPool2d(2), torchpool.nn.MaxPool2d(2)
    for before, pool in product([[], [nn.Identity()]], pools):
        model = nn.Sequential(*before, nn.ReLU(inplace=True), pool)
        assert_same(run(fused(model)), run(model))


@pytest.mark.parametrize("activation", RELUS, ids=str)
@pytest.mark.parametrize("library", [nn, torchpool.nn])
def test_the_result_can_be_changed_in_place(activation, library, x):
    assert_fuses(block(activation, library.MaxPool2d(2), nn.Hardtanh(-0.2, 0.7, inplace=True)), x)


def second_order(model, x):
    (first,) = torch.autograd.grad(model(x.requires_grad_()).square().sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), list(model.parameters()))


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return outcome(model.float(), x.float())


def checkpointed(model):
    return partial(checkpoint, model, use_reentrant=False)


def checkpoint_and_then_a_mode(model, x):
    output = checkpointed(model)(x.requires_grad_())
    with FlopCounterMode(display=False):
        output.sum().backward()
    return model[0].weight.grad


def checkpoint_and_then_no_hook(model, x):
    with model[2].register_forward_hook(lambda *_: None):
        output = checkpointed(model)(x.requires_grad_())
    return torch.autograd.grad(output.sum(), x)


def with_a_tangent(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


USES = {
    "second_order": second_order,
    "autocast": under_autocast,
    "checkpoint": lambda m, x: with_gradient(checkpointed(m), x),
    "checkpoint_and_then_a_mode": checkpoint_and_then_a_mode,
    "checkpoint_and_then_no_hook": checkpoint_and_then_no_hook,
    "checkpoint_and_then_vmap": lambda m, x: jacobian(checkpointed(m), x, vectorize=True),
    "tangent": with_a_tangent,
    "func": lambda m, x: torch.func.vmap(torch.func.grad(lambda x: m(x).sum()))(x),
    "jvp": lambda m, x: torch.func.jvp(m, (x,), (x.cos(),)),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("use", USES)
def test_the_rest_of_autograd(use, x):
    model = block(nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.ReLU(), nn.AdaptiveMaxPool2d(2))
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


def test_a_dispatch_mode_sees_the_operators_as_written(x):
    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            names.append(operator.__name__)
            return operator(*args, **kwargs or {})

    names, model = [], fused(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)))
    with Recorder():
        model(x)
    assert names == ["relu.default", "max_pool2d_with_indices.default"]


def test_a_tensor_subclass_sees_the_activation(x):
    class Noted(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return super().__torch_function__(function, types, args, kwargs)

    names = []
    fused(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)))(x.as_subclass(Noted))
    assert names == ["relu", "max_pool2d"]


def test_a_default_device_or_offloading_costs_no_saving(x):
    model = fused(nn.Sequential(nn.ReLU(), nn.MaxPool2d(2)))
    with torch.device("cpu"):  # `saved_bytes` is itself a saved-tensor hook.
        assert saved_bytes(model, x.requires_grad_()) == x.numel() // 4


def test_a_pair_can_straddle_an_inner_sequential_unless_that_has_a_hook(x):
    model, seen = nn.Sequential(block(nn.ReLU()), nn.MaxPool2d(2)), []
    ours = assert_fuses(model, x)
    ours[0].register_forward_hook(lambda *args: seen.append(args[2]))
    ours(x)
    assert_same(seen, [model[0](x)])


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
        self.relu, self.plain_relu, self.pool = nn.ReLU(inplace=True), nn.ReLU(), nn.MaxPool2d(2)

    def forward(self, x):
        return self.rest(self, self.conv(x))


def to_the_whole_plane(_, x):
    x = F.relu(x)
    return F.max_pool2d(x, (x.size(2), x.shape[3]))


def used_twice(self, x):
    x = self.relu(x)
    return self.pool(x) + x.mean()


def changed_in_between(self, x, relu):
    activated = relu(x)
    return x.neg_().mean() + self.pool(activated)


GRAPHS = {
    "layers": lambda self, x: self.relu(self.pool(self.relu(x)) - 1),
    "functions": lambda _, x: F.max_pool2d(F.relu(x), 3, stride=2),
    "function_in_place": lambda _, x: F.max_pool2d(F.relu(x, True), 2),
    "builtins": lambda _, x: torch.max_pool2d(torch.relu(x), 2),
    "method": lambda _, x: F.adaptive_max_pool2d(x.relu(), (2, 1)),
    "method_in_place": lambda self, x: self.pool(x.relu_()),
    "ours": lambda _, x: P.global_max_pool2d(F.relu(x), keepdim=False),
    "computed_size": to_the_whole_plane,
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


@pytest.mark.parametrize(
    "rest",
    [
        used_twice,
        lambda self, x: changed_in_between(self, x, F.relu),
        lambda self, x: changed_in_between(self, x + 1, self.plain_relu),
        lambda self, x: self.pool(activated := F.relu(x)) + activated.mean(),
        lambda self, x: self.pool(self.relu(torch.flatten(x, 0, 1))) + x.mean(),
        lambda self, x: self.pool(F.leaky_relu(x)),
        lambda self, x: self.pool(self.relu(x)) + x.mean(),
        lambda self, x: self.pool(self.relu(x.view(x.shape))) + x.mean(),
    ],
)
def test_graphs_that_run_as_written(rest, x):
    assert_fuses(fx.symbolic_trace(Calls(rest)), x, saves=False)


def test_a_shape_is_read_after_the_hooks_of_the_activation(x):
    def rest(self, x):
        x = self.relu(x)
        return F.max_pool2d(x, x.shape[2:])

    model = fx.symbolic_trace(Calls(rest))
    ours = fused(model)
    for each in (model, ours):
        each.relu.register_forward_hook(lambda _, __, output: output[..., :3])
    assert_same(ours(x), model(x))


@pytest.mark.integration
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


def test_a_model_without_a_pair_gets_a_warning_that_says_what_would_help():
    with pytest.warns(UserWarning, match="found no ReLU .* No other activation or pooling"):
        torchpool.fuse(block(nn.GELU(), nn.MaxPool2d(2)))
    with pytest.warns(UserWarning, match="No other activation or pooling"):
        torchpool.fuse(fx.symbolic_trace(Calls(used_twice)))
    with pytest.warns(UserWarning, match=r"forward of Calls.*torch\.fx\.symbolic_trace") as caught:
        torchpool.fuse(Calls(GRAPHS["layers"]))
    assert [warning.filename for warning in caught] == [__file__]


def test_a_pair_gets_no_warning_even_if_it_was_fused_before():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for model in (
            block(nn.ReLU(), nn.MaxPool2d(2)),
            fx.symbolic_trace(Calls(GRAPHS["layers"])),
        ):
            torchpool.fuse(torchpool.fuse(model))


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


@pytest.mark.integration
@pytest.mark.parametrize("inplace", [False, True])
def test_an_exported_graph(inplace, x):
    model = block(nn.ReLU(inplace), nn.MaxPool2d(2))
    ours = torchpool.fuse(torch.export.export(model, (x,)).module())
    assert_same(outcome(ours, x), outcome(model, x))
    assert saved_bytes(ours, x) < saved_bytes(model, x) / 2


@pytest.mark.integration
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
    stored = pickle.loads((DATA / "fused.pickle").read_bytes())
    x = torch.tensor([[-1.0, -2.0, 3.0, 1.0]], requires_grad=True)
    assert [model(x).tolist() for model in stored] == [[[0, 3]]] * 3
    assert [saved_bytes(model, x) for model in stored] == [2] * 3


@pytest.mark.parametrize(
    ("activation", "function"),
    [
        (("Tensor.tanh", (), {}), torch.tanh),
        (("aten.sigmoid", (), {}), torch.sigmoid),
        (("F.leaky_relu_", (0.5,), {}), partial(F.leaky_relu, negative_slope=0.5)),
        (nn.ELU(), F.elu),
    ],
    ids=["method", "operator", "function", "layer"],
)
def test_stored_graphs_hold_other_activations(activation, function, x):
    expected = F.max_pool2d(function(x), 2)
    assert_same(pool_first(x, activation, ("F.max_pool2d", (2,), {}), None), expected)


def test_fuse_takes_only_a_module():
    with pytest.raises(TypeError, match=r"fuse: model must be a torch\.nn\.Module, got list"):
        torchpool.fuse([nn.ReLU()])
