"""`enable` under the rest of PyTorch, and under whole programs."""

import copy
import gc
import io
import subprocess
import sys
import threading
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import channels_last, distinct, with_gradient
from support.switching import assert_same, assert_served, is_served, kernels_reached, saved_bytes
from torch import nn
from torch.autograd import forward_ad, grad
from torch.func import grad as func_grad
from torch.func import hessian, jvp, vmap
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import torchpool

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def pools(x):
    x = F.avg_pool2d(F.max_pool2d(x.sin(), 3, 1, 1), 2, 1)
    x = F.max_pool1d(x.flatten(2), 3, 1, 1).view_as(x) * F.adaptive_avg_pool2d(x, 1)
    volume = F.max_pool3d(x.contiguous(), 2).mean()
    return F.adaptive_max_pool2d(x, 2) * F.adaptive_avg_pool2d(x, 2) + volume


def loss(x):
    return pools(x).square().sum()


def network():
    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()


@pytest.fixture
def x():
    return distinct(2, 3, 5, 6)


def test_the_switch_and_its_context():
    assert not is_served()
    with torchpool.enable():
        with torchpool.enable():
            assert is_served()
        assert is_served()
        torchpool.disable()
        assert not is_served()
    torchpool.enable(), torchpool.enable()
    gc.collect()
    assert is_served()
    torchpool.disable()
    with pytest.raises(KeyError), torchpool.enable():
        raise KeyError
    assert not is_served()


@pytest.mark.parametrize("forward_is_on", [True, False])
@pytest.mark.parametrize("reentrant", [None, True, False])
def test_switching_between_forward_and_backward(x, reentrant, forward_is_on):
    expected = backward_of(loss, x.clone())
    run = loss if reentrant is None else partial(checkpoint, loss, use_reentrant=reentrant)
    switches = [torchpool.enable, torchpool.disable][:: 1 if forward_is_on else -1]
    try:
        switches[0]()
        result = run(x.requires_grad_())
        switches[1]()
        result.backward()
    finally:
        torchpool.disable()
    assert_same(x.grad, expected)


def second_order(x):
    (first,) = grad(loss(x.requires_grad_()), x, create_graph=True)
    return first, grad(first.square().sum(), x)


def zero_second_order(x):
    """The gradient depends on the input only through a derivative that is zero."""
    pooled = F.avg_pool2d(F.max_pool2d(x.requires_grad_(), 2), 2)
    (first,) = grad(pooled.sum(), x, create_graph=True)
    return first, grad(first.sum(), x)


def dual(x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(pools(forward_ad.make_dual(x, x.cos()))).tangent


def dual_gradient(x):
    output = pools(x.requires_grad_())
    with forward_ad.dual_level():
        weights = forward_ad.make_dual(output.detach(), output.detach().cos())
        return forward_ad.unpack_dual(grad(output, x, weights)[0]).tangent


def batched_gradient(x):
    output = pools(x.requires_grad_())
    weights = torch.stack([output.detach(), output.detach().cos()])
    mapped = vmap(lambda w: grad(output, x, w, retain_graph=True)[0])(weights)
    return mapped, grad(output, x, weights, is_grads_batched=True)


def backward_of(function, x):
    function(x.requires_grad_()).sum().backward()
    return x.grad


def within(context, x):
    with context():
        return backward_of(pools, x) if torch.is_grad_enabled() else pools(x)


USES = {
    "second_order": second_order,
    "zero_second_order": zero_second_order,
    "dual": dual,
    "dual_gradient": dual_gradient,
    "batched_gradient": batched_gradient,
    "vmap_of_grad": lambda x: vmap(func_grad(loss))(torch.stack([x, -x])),
    "backward_of_vmap": lambda x: backward_of(lambda x: vmap(pools)(torch.stack([x, -x])), x),
    "jvp": lambda x: jvp(pools, (x,), (x.cos(),)),
    "hessian": lambda x: hessian(loss)(x[:1, :2]),
    "checkpoint": partial(backward_of, partial(checkpoint, pools, use_reentrant=False)),
    "reentrant_checkpoint": partial(backward_of, partial(checkpoint, pools, use_reentrant=True)),
    "inference_mode": partial(within, torch.inference_mode),
    "offloading": partial(within, torch.autograd.graph.save_on_cpu),
    "dispatch_mode": partial(within, partial(FlopCounterMode, display=False)),
    "changed_in_place": partial(backward_of, lambda x: F.max_pool1d(x[0], 2).relu_()),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_autograd_and_transforms(x, use, layout):
    expected = USES[use](layout(x))
    with torchpool.enable():
        actual, ours, stock = kernels_reached(lambda: USES[use](layout(x)))
    assert_same(actual, expected)
    # Where it is not called on an ordinary tensor, a global average stays torch's `mean`.
    assert ours and set(stock) <= {"aten::adaptive_avg_pool2d"}


def test_threads_while_the_switch_is_thrown(x):
    expected, results = with_gradient(pools, x), []

    def work():
        results.extend(with_gradient(pools, x) for _ in range(30))

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        with torchpool.enable():
            threads[0].join(0.0002)
    torch.testing.assert_close(results, [expected] * 90)


def taps_kept(_=None):
    return saved_bytes(F.max_pool1d, torch.ones(1, 8, requires_grad=True), 2)


def test_other_threads_and_forked_workers_are_served():
    kept = []
    with torchpool.enable():
        thread = threading.Thread(target=lambda: kept.append(taps_kept()))
        thread.start(), thread.join()
        kept += torch.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=taps_kept, multiprocessing_context="fork"
        )
    assert kept == [4, 4] and taps_kept() > 4


def small_model(name):
    timm = pytest.importorskip("timm")
    return timm.create_model(name, num_classes=3).eval().requires_grad_(False)


def small_pnasnet():
    cells = pytest.importorskip("timm.models.pnasnet")
    stem = cells.CellStem0(3, 4, 3, 4, "same")
    assert any(type(layer).__name__ == "MaxPool2dSame" for layer in stem.modules())
    return stem.eval()


@pytest.mark.integration
@pytest.mark.parametrize(
    ("build", "size", "count"),
    [
        (partial(small_model, "inception_v3"), 75, 14),
        (partial(small_model, "ghostnetv2_100"), 64, 15),
        (small_pnasnet, 15, 3),
        pytest.param(partial(small_model, "pnasnet5large"), 64, 51, marks=pytest.mark.slow),
    ],
    ids=["inception_v3", "ghostnetv2", "pnasnet_stem", "pnasnet"],
)
def test_every_call_of_a_real_model(build, size, count):
    call = partial(with_gradient, build(), torch.randn(1, 3, size, size))
    # Untrained networks can make very small numbers, so compare at their own scale.
    ours = assert_served(call, rtol=1e-3, atol=1e-4 * call()[1].abs().max().item())
    assert ours["max_pool"] + ours["avg_pool"] == count
    assert ours["scatter_taps"] + ours["avg_pool_transpose"] == count


@pytest.mark.integration
def test_a_3d_unet_on_a_tensor_subclass():
    monai = pytest.importorskip("monai")
    unet = monai.networks.nets.BasicUNet(3, features=[2] * 6).double()
    volume = monai.data.MetaTensor(torch.randn(1, 1, 32, 16, 16).double(), meta={"name": "scan"})
    assert assert_served(partial(with_gradient, unet, volume)) == {"max_pool": 4, "scatter_taps": 4}
    with torchpool.enable():
        assert F.max_pool3d(volume, 2).meta["name"] == "scan"


@pytest.mark.integration
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("method", ["DeepLift", "LRP"])
def test_attributions(method):
    attribution = getattr(pytest.importorskip("captum.attr"), method)
    model, x = nn.Sequential(*network()[:5], nn.Conv2d(4, 1, 1)), torch.randn(2, 3, 9, 9)
    baseline = {"baselines": torch.randn_like(x)} if method == "DeepLift" else {}
    assert_served(lambda: attribution(model).attribute(x, target=(0, 0, 0), **baseline))


def onnx_nodes(model, x, dynamo):
    onnx = pytest.importorskip("onnx")
    if dynamo:
        graph = torch.onnx.export(model, (x,), verbose=False).model_proto.graph
    else:
        torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False)
        graph = onnx.load_from_string(file.getvalue()).graph
    return [(node.domain, node.op_type, list(node.attribute)) for node in graph.node]


def node_kinds(recorded):
    return [node.kind() for node in recorded.inlined_graph.nodes()]


def targets(program):
    return [str(node.target) for node in program.graph.nodes if node.op != "placeholder"]


def quantized(model, x):
    pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = pt2e.prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    prepared(x)
    return targets(pt2e.convert_pt2e(prepared))


def compiled_graphs(model, x):
    from torch._dynamo.backends.common import aot_autograd

    graphs = []

    def note(graph, _):
        graphs.append(targets(graph))
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    torch.compiler.reset()
    torch.compile(model, backend=aot_autograd(fw_compiler=note), fullgraph=True)(x).sum().backward()
    return graphs


RECORDERS = {
    "export": lambda m, x: targets(torch.export.export(m, (x,))),
    "export_functional": lambda m, x: targets(torch.export.export(m, (x,)).run_decompositions({})),
    "make_fx": lambda m, x: targets(torch.fx.experimental.proxy_tensor.make_fx(m)(x)),
    "trace": lambda m, x: node_kinds(torch.jit.trace(m, x)),
    "script": lambda m, x: node_kinds(torch.jit.script(m)),
    "onnx": partial(onnx_nodes, dynamo=True),
    "legacy_onnx": partial(onnx_nodes, dynamo=False),
    "compile": compiled_graphs,
    "pt2e": quantized,
}


@pytest.mark.integration
@pytest.mark.parametrize("recorder", RECORDERS)
def test_recorded_programs_are_what_they_were(recorder):
    """For a fused model too."""
    model, x = network(), torch.randn(2, 3, 9, 9)
    expected = RECORDERS[recorder](model, x)
    with torchpool.enable():
        assert RECORDERS[recorder](model, x) == expected
    assert "pool" in str(expected).lower() and "torchpool" not in str(expected)
    assert RECORDERS[recorder](torchpool.fuse(copy.deepcopy(model)), x) == expected


@pytest.mark.integration
def test_recorded_programs_are_served_when_they_run():
    model, x = network(), torch.randn(2, 3, 9, 9)
    for program in (torch.jit.trace(model, x), torch.export.export(model, (x,)).module()):
        assert_served(partial(with_gradient, program, x))


@pytest.mark.integration
def test_inductor_takes_our_strides():
    """It calls torch's operator for a window this large, and checks the strides of the result."""
    pool, x = nn.AdaptiveMaxPool2d(2), channels_last(distinct(2, 3, 17, 17))
    run = partial(with_gradient, torch.compile(pool, fullgraph=True), x)
    with torchpool.enable():
        run()  # The profiler would take tracing for calls of torch's kernels.
    assert_served(run)


@pytest.mark.integration
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_compiled_autograd_of_an_eager_graph(x, backend, layout):
    expected, x = backward_of(pools, layout(x)), layout(x)
    torch.compiler.reset()
    with torchpool.enable():
        result = pools(x.requires_grad_()).sum()
        with torch._dynamo.compiled_autograd._enable(
            torch.compile(backend=backend, fullgraph=True)
        ):
            result.backward()
    assert_same(x.grad, expected)


@pytest.mark.slow
def test_aot_inductor(tmp_path):
    model, x = network()[2:5], torch.randn(2, 3, 9, 9)
    with torchpool.enable():
        path = torch._inductor.aoti_compile_and_package(
            torch.export.export(model, (x,)), package_path=str(tmp_path / "model.pt2")
        )
    actual, ours, _ = kernels_reached(lambda: torch._inductor.aoti_load_package(path)(x))
    torch.testing.assert_close(actual, model(x))
    assert not ours


FRESH_PROCESS = """
import gc, resource, sys, warnings
import torch

warnings.simplefilter("error")
names = [name for name in torch._C._dispatch_get_all_op_names() if "pool" in name]
before = [torch._C._dispatch_dump(name) for name in names], dict(vars(torch.nn.functional))
import torchpool

assert before == ([torch._C._dispatch_dump(name) for name in names], vars(torch.nn.functional))

def state_after(times):
    for _ in range(times):
        with torchpool.enable():
            torch.max_pool2d(torch.ones(1, 2, 2, requires_grad=True), 2).backward()
    gc.collect()
    kernels = [torch._C._dispatch_dump(name) for name in names]
    return kernels, sys.getallocatedblocks(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

(kernels, blocks, memory), later = state_after(100), state_after(1000)
assert not {"torch._dynamo", "torch._inductor"} & sys.modules.keys()
assert later[0] == kernels and later[1] < blocks + 500 and later[2] < memory * 1.002
"""


@pytest.mark.integration
def test_importing_changes_nothing_and_switching_leaks_nothing():
    run = subprocess.run([sys.executable, "-c", FRESH_PROCESS], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
