"""Seeded random models, fused and as written: nothing that their user can observe differs."""

import copy
import random
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import channels_last, weights_like
from support.switching import assert_same
from torch import fx, nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchpool
import torchpool.functional as P
from torchpool._adopt import pool_first
from torchpool._adopt.switch import routed

pytestmark = pytest.mark.filterwarnings("ignore:fuse. found no ReLU")

CASES = 300


class Doubling(nn.Module):
    def forward(self, x):
        return x.mul_(2)


def random_activation(choose):
    inplace = choose([False, True])
    others = [nn.LeakyReLU(0.3, inplace), nn.Hardtanh(0.5, 0.7, inplace), nn.Tanh()]
    return choose([*[nn.ReLU(inplace)] * 4, choose(others)])


def random_pool(choose, rank):
    """Each takes any length."""
    library, name, *options = choose(
        [
            (nn, "MaxPool", 3, 2, 1),
            (nn, "MaxPool", 2, 2, 0, 1, False, True),
            (nn, "MaxPool", 3, 1, 1),
            (nn, "AdaptiveMaxPool", choose([1, 2, 3])),
            (torchpool.nn, "MaxPool", 2, 1, "same", choose([1, 2])),
            (torchpool.nn, "MaxPool", 2, 2, choose([1, 2])),
            (torchpool.nn, "AdaptiveMaxPool", 2),
            (torchpool.nn, "GlobalMaxPool"),
        ]
    )
    return getattr(library, f"{name}{rank}d")(*options)


def random_step(choose, rank, channels):
    """Some make a new tensor, and some pass on the one that they were given."""
    conv = getattr(nn, f"Conv{rank}d")(channels, channels, 1)
    norm = getattr(nn, f"BatchNorm{rank}d")(channels).eval()
    return choose([conv, conv, norm, nn.Identity(), nn.Dropout(0), Doubling()])


def random_sequential(choose, rank, channels):
    layers = []
    for _ in range(choose([1, 2])):
        layers += [random_step(choose, rank, channels) for _ in range(choose([0, 1, 1, 2]))]
        layers += random_activation(choose), random_pool(choose, rank)
    layers += choose([[], [Doubling()]])
    cut = choose(range(len(layers)))
    return nn.Sequential(*choose([layers, [nn.Sequential(*layers[:cut]), *layers[cut:]]]))


def random_graph(choose, rank, channels):
    """Any step may take any earlier value, and any value may be among the results."""
    root, graph = nn.Module(), fx.Graph()
    values = [graph.placeholder("x")]

    def call(step, input):
        if isinstance(step, nn.Module):
            root.add_module(name := f"layer{len(values)}", step)
            values.append(graph.call_module(name, (input,)))
        else:
            function, *options = step
            record = graph.call_method if isinstance(function, str) else graph.call_function
            values.append(record(function, (input, *options)))
        return values[-1]

    def maybe_change_a_value():
        if choose([True, False, False]):
            call(choose([("mul_", 2), ("neg_",)]), choose(values))

    activations = [(F.relu, False), (F.relu, True), ("relu_",), (torch.relu,)]
    pools = [(getattr(library, f"max_pool{rank}d"), 3, 2, 1) for library in (F, torch, P)]
    results = []
    for _ in range(choose([1, 2])):
        source = call(random_step(choose, rank, channels), choose(values))
        if choose([True, False, False]):
            source = call(("view_as", source), source)
        activated = call(choose([random_activation(choose), choose(activations)]), source)
        maybe_change_a_value()
        results.append(call(choose([random_pool(choose, rank), choose(pools)]), activated))
        maybe_change_a_value()
    graph.output((*results, *choose([[], [choose(values)]])))
    return fx.GraphModule(root, graph)


def random_input(choose, rank, channels):
    """With ties, and in several orders of memory."""
    shape = choose([1, 2]), channels, *[choose([1, 4, 5])] * rank
    x = torch.randint(-40, 40, shape) / choose([4, 40]) + choose([0, 0.1])
    arrange = choose(
        [
            torch.clone,
            torch.clone,
            channels_last,
            channels_last,
            lambda x: x[0].movedim(0, -1).contiguous().movedim(-1, 0)[None],
            lambda x: x.mT.contiguous().mT,
            lambda x: x.repeat_interleave(2, -1)[..., ::2],
        ]
    )
    return x, arrange


RUNS = {
    "plain": lambda model, x: model(x),
    "no_grad": torch.no_grad()(lambda model, x: model(x)),
    "inference": torch.inference_mode()(lambda model, x: model(x)),
    "autocast": torch.autocast("cpu")(lambda model, x: model(x)),
    "checkpoint": partial(checkpoint, use_reentrant=False),
    "reentrant": partial(checkpoint, use_reentrant=True),
}


def observe(model, x, arrange, run, hook, between):
    """The results, the caller's input, what a hook kept, and the gradients of them all."""
    leaf, kept, handles = x.clone().requires_grad_(), [], []
    input, arrived = arrange(leaf * 1), []
    input.register_hook(arrived.append)  # With its strides, which `leaf.grad` does not keep.

    def keep(layer, inputs, output=None):
        kept.append(tensor := inputs[0] if output is None else output)
        if tensor.requires_grad:
            tensor.retain_grad()

    if hook is not None:
        name, kind = hook
        handles.append(getattr(model.get_submodule(name), f"register_{kind}_hook")(keep))
    results = RUNS[run](model, input)
    results = [*results, input] if isinstance(results, tuple) else [results, input]
    first_kept = kept.copy()
    if between == "unhook":
        for handle in handles:
            handle.remove()
    elif between == "hook":
        for layer in model.modules():
            layer.register_forward_hook(lambda *_: None)
    loss = sum((t * weights_like(t)).sum() for t in results if not t.is_inference())
    with FlopCounterMode(display=False) if between == "mode" else nullcontext():
        loss.backward()
    gradients = arrived + [t.grad for t in (leaf, *model.parameters())]
    return results, first_kept, gradients, [t.grad for t in first_kept if t.retains_grad]


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("build", [random_sequential, random_graph])
def test_fusing_changes_nothing(build, monkeypatch):
    swaps, compared = [], 0
    monkeypatch.setattr(pool_first, "routed", lambda route: swaps.append(route) or routed(route))
    for seed in range(CASES):
        torch.manual_seed(seed)
        choose = random.Random(seed).choice
        rank, channels = choose([1, 2, 2, 3]), choose([1, 3, 3])
        dtype = choose([torch.float32, torch.bfloat16])
        model = build(choose, rank, channels).to(dtype)
        fused = torchpool.fuse(copy.deepcopy(model))
        x, arrange = random_input(choose, rank, channels)
        names = [name for name, _ in model.named_modules()]
        hook = choose([None, (choose(names[1:] or names), choose(["forward", "forward_pre"]))])
        run, between = choose(["plain", "plain", *RUNS]), choose([None, "mode", "hook", "unhook"])
        use = x.to(dtype), arrange, run, hook if names[1:] else None, between
        # On the same kernels, not even the rounding of sums differs.
        with torchpool.enable():
            try:
                expected = observe(model, *use)
            except RuntimeError:  # It changes what autograd has saved.
                continue
            try:
                assert_same(observe(fused, *use), expected, rtol=0, atol=0)
            except Exception as error:
                raise AssertionError(f"seed {seed}, {run}, {hook}, {between}: {model}") from error
        compared += 1
    assert compared > CASES / 2 and len(swaps) > CASES / 10, (compared, len(swaps))
