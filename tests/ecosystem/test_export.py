"""torch.export, torch.fx and TorchScript."""

import io
import pickle

import pytest
import torch
from support import (
    OPERATIONS,
    Call,
    all_operations,
    assert_equal,
    channels_last,
    distinct,
    long_paddings,
    values_of,
    with_gradient,
    with_gradients,
)
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import torchpool
import torchpool.functional as P

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")


def reloaded(program, module):
    buffer = io.BytesIO()
    module.save(program, buffer)
    buffer.seek(0)
    return module.load(buffer)


@pytest.mark.parametrize("strict", [False, True])
def test_export_save_load_and_backward(strict):
    sizes = {"x": {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}
    example = (distinct(2, 4, 9, 11),)
    program = torch.export.export(
        Call(all_operations), example, dynamic_shapes=sizes, strict=strict
    )
    loaded = reloaded(program, torch.export).module()
    for x in (distinct(2, 4, 9, 11), distinct(3, 4, 14, 8)):
        assert_close(with_gradients(loaded, x), with_gradients(all_operations, x))


def test_export_accepts_a_whole_range_of_sizes():
    model = nn.Sequential(torchpool.nn.MaxPool2d(3, 2, "same"), torchpool.nn.AdaptiveAvgPool2d(7))
    sizes = [{0: Dim("batch"), 2: Dim("height", min=3), 3: Dim("width", min=3)}]
    program = torch.export.export(model, (distinct(2, 3, 28, 28),), dynamic_shapes=sizes)
    x = distinct(1, 3, 17, 20)
    assert_equal(program.run_decompositions().module()(x), model(x))


def test_an_exported_padding_mode_accepts_an_axis_shorter_than_its_padding():
    sizes = [{2: Dim("height"), 3: Dim("width")}]
    example = (distinct(1, 2, 12, 13),)
    program = torch.export.export(Call(long_paddings), example, dynamic_shapes=sizes)
    x = distinct(1, 2, 2, 3)
    assert_equal(program.module()(x), long_paddings(x))


@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_export_with_a_batch_that_depends_on_the_data(arrange):
    model = Call(lambda x: P.max_pool2d(arrange(x[x[:, 0, 0, 0] > 0]), 2))
    exported, x = torch.export.export(model, (distinct(4, 3, 6, 7),)).module(), distinct(4, 3, 6, 7)
    for operand in (x + 1, x, x - 1):
        assert_equal(exported(operand), model(operand))


def test_transforms_of_an_exported_program():
    model, x = torchpool.nn.MaxPool2d(2), distinct(1, 2, 4, 4)
    exported = torch.export.export(model, (x,)).module()
    assert_equal(torch.func.jacfwd(exported)(x), torch.func.jacrev(nn.MaxPool2d(2))(x))


def test_fx_records_the_public_functions():
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(Call(all_operations))))
    assert {P.min_pool2d, P.dilate, P.max_unpool2d} <= {node.target for node in traced.graph.nodes}
    x = distinct(2, 4, 6, 7)
    assert_close(with_gradients(traced, x), with_gradients(all_operations, x))


def test_fx_keeps_layers_as_calls_with_their_hooks():
    class ThroughEverything(torch.fx.Tracer):
        def is_leaf_module(self, module, name):
            return False

    model = nn.Sequential(torchpool.nn.MaxPool2d(2), torchpool.nn.GlobalAvgPool2d())
    traced, x, seen = torch.fx.symbolic_trace(model), distinct(1, 2, 4, 4), []
    assert [node.op for node in traced.graph.nodes][1:-1] == ["call_module"] * 2
    calls = [node.target for node in ThroughEverything().trace(model).nodes][1:-1]
    assert calls == [P.max_pool2d, P.global_avg_pool2d]
    model[0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
    assert_equal(traced(x), P.global_avg_pool2d(P.max_pool2d(x, 2)))
    assert_equal(seen, [P.max_pool2d(x, 2)])


def test_a_feature_extractor_calls_hooks():
    extraction = pytest.importorskip("torchvision.models.feature_extraction")
    model, seen = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1)), []
    names = extraction.get_graph_node_names(model)
    torchpool.convert(model)[1].register_forward_hook(lambda *call: seen.append(call[2]))
    assert extraction.get_graph_node_names(model) == names
    features = extraction.create_feature_extractor(model, ["1", "2"])(distinct(1, 2, 4, 4))
    assert_equal(seen, [features["1"]])


# Comparisons of shapes, which only raise, are reported by the tracer.
@pytest.mark.filterwarnings("ignore:Converting a tensor to a Python boolean")
@pytest.mark.parametrize("name", OPERATIONS)
def test_jit_trace_serves_other_sizes(name):
    traced = reloaded(torch.jit.trace(Call(OPERATIONS[name]), distinct(2, 4, 6, 7)), torch.jit)
    x = distinct(3, 4, 9, 12)
    check = assert_close if name == "gem" else assert_equal  # A tracer gets GeM as a composition.
    check(with_gradient(traced, x), with_gradient(OPERATIONS[name], x))


def test_jit_trace_follows_windows_taken_from_the_shape():
    def pool(x):
        sums = P.avg_pool2d(x, x.shape[2:], divisor_override=x.size(2))
        return sums + P.avg_pool2d(x, x.shape[2:]) + P.adaptive_max_pool2d(x, (x.size(2) // 2, 1))

    x = distinct(3, 4, 9, 12)
    assert_equal(torch.jit.trace(pool, distinct(2, 4, 6, 7))(x), pool(x))


class EveryLayer(nn.Module):
    def __init__(self, rank):
        super().__init__()
        self.max = getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)
        self.unpool = getattr(nn, f"MaxUnpool{rank}d")(2)
        self.adaptive_max = getattr(nn, f"AdaptiveMaxPool{rank}d")(4)
        self.rest = nn.Sequential(
            getattr(nn, f"MaxPool{rank}d")(3, 1, 1),
            getattr(nn, f"AvgPool{rank}d")(3, 2, 1, True, False),
            getattr(nn, f"AdaptiveAvgPool{rank}d")(2),
        )

    def forward(self, x):
        values, indices = self.max(x)
        sized = self.unpool(values, indices, x.size())
        values, indices = self.max(self.adaptive_max(x))  # Of even lengths, so the guess is right.
        unsized = self.unpool(values, indices)
        return self.rest(self.adaptive_max(sized + x)) * unsized.numel()


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_jit_script_of_a_converted_model(rank):
    model = torchpool.convert(EveryLayer(rank))
    scripted = reloaded(torch.jit.script(model), torch.jit)
    assert type(model.max) is getattr(torchpool.nn, f"MaxPool{rank}d")
    for name in ("_max_pool", "_avg_pool", "_unpool", "_unpool_windows"):
        assert scripted.inlined_graph.findAllNodes(f"torchpool::{name}"), name
    x = distinct(2, 3, *(6, 7, 9)[-rank:])
    output, grad = with_gradient(EveryLayer(rank), x)
    assert_close(with_gradient(scripted, x), (output, grad))
    assert_close(with_gradient(scripted, channels_last(x)), (output, grad))
    assert_close(scripted(x[0]) * 2, output[0])  # The model scales by the number of elements.


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.nn.MinPool2d(3, 2, "same", return_indices=True),
        torchpool.nn.AvgPool2d(2, padding=[(0, 1), 3], dilation=2, divisor_override=3),
        torchpool.nn.AdaptiveMaxPool2d((None, 2), return_indices=True),
    ],
    ids=repr,
)
def test_jit_script_of_our_own_options(layer):
    x = channels_last(distinct(2, 3, 6, 7))
    result = torch.jit.script(layer)(x)
    assert_equal(result, layer(x))
    assert values_of(result).stride() == values_of(layer(x)).stride()


@pytest.mark.parametrize(
    "layer",
    [
        torchpool.nn.MaxPool2d(2, layout="NHWC"),
        torchpool.nn.GlobalAvgPool2d(),
        torchpool.nn.Dilate((1, 1, 2, 2)),
    ],
    ids=repr,
)
def test_jit_script_refuses_by_name_what_only_traces(layer):
    model, x = nn.Sequential(layer), distinct(2, 4, 6, 7)
    with pytest.raises(NotImplementedError, match=type(layer).__name__):
        torch.jit.script(model)
    assert_equal(torch.jit.trace(model, x)(x), layer(x))


def test_scripted_unpooling_reads_output_size_as_eager_does():
    layer = torchpool.nn.MaxUnpool2d(2)
    scripted = torch.jit.script(layer)
    x, indices = P.max_pool2d(distinct(2, 3, 4, 6), 2, return_indices=True)
    for size in ([7], [5, 7], [2, 3, 5, 7]):
        assert_equal(scripted(x, indices, size), layer(x, indices, size))
    for size in ([3, 5, 7], [2, 3, 5, 7]):
        assert_equal(scripted(x[0], indices[0], size), layer(x[0], indices[0], size))
    with pytest.raises(torch.jit.Error, match="output_size must have 2 or 4 elements"):
        scripted(x, indices, [3, 5, 7])
    same = torch.jit.script(torchpool.nn.MaxUnpool2d(2, padding="same"))
    with pytest.raises(torch.jit.Error, match="output_size is required"):
        same(x, indices)


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("record", [torch.jit.script, torch.fx.symbolic_trace])
def test_a_recorded_layer_refuses_quantized_input_by_name(record):
    model = record(torchpool.nn.MaxPool2d(2))
    with pytest.raises((TypeError, RuntimeError), match="input must not be quantized"):
        model(torch.quantize_per_tensor(torch.ones(1, 1, 2, 2), 1, 0, torch.quint8))
