"""Export to ONNX, and the pooling cases of ONNX's own conformance suite."""

import copy
import importlib
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import (
    OPERATIONS,
    RANKS,
    Call,
    all_operations,
    assert_equal,
    channels_last,
    distinct,
    integer_operations,
    long_paddings,
    ordinary_calls,
    sample,
)
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import torchpool
import torchpool.functional as P

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")


def export(model, example, **options):
    """The exported model as a function, and its operator types."""
    return load(torch.onnx.export(model, (example,), verbose=False, **options).model_proto)


def export_legacy(model, example, **options):
    file = io.BytesIO()
    torch.onnx.export(model, (example,), file, dynamo=False, input_names=["x"], **options)
    return load(onnx.load_from_string(file.getvalue()))


def load(proto):
    onnx.checker.check_model(proto)
    assert {node.domain for node in proto.graph.node} == {""}
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(x):
        return list(
            map(torch.from_numpy, session.run(None, {proto.graph.input[0].name: x.numpy()}))
        )

    return run, [node.op_type for node in proto.graph.node]


def image(*shape):
    return distinct(*shape, dtype=torch.float32)


def test_every_operation():
    x = image(2, 4, 6, 7)
    run, _ = export(Call(all_operations).eval(), x)
    assert_close(run(x), tree_leaves(all_operations(x)))


def test_dynamic_sizes():
    def operations(x):
        names = "max", "min_same", "avg", "avg_same", "adaptive_avg", "global_avg", "dilate"
        return [OPERATIONS[name](x) for name in names]

    sizes = {"x": {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}
    run, _ = export(Call(operations).eval(), image(2, 4, 14, 14), dynamic_shapes=sizes)
    for x in (image(1, 4, 17, 20), image(3, 4, 6, 5)):
        assert_close(run(x), operations(x))


@pytest.mark.slow
def test_a_fractional_ratio_of_dynamic_sizes():
    def pool(x):
        return P.fractional_max_pool2d(x, 2, None, 0.7, True, x[..., 0, :2].abs())

    sizes = {"x": {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}
    run, _ = export(Call(pool).eval(), image(2, 3, 9, 11), dynamic_shapes=sizes)
    for x in (image(1, 3, 20, 2), image(3, 3, 30, 90)):
        assert_equal(run(x), list(pool(x)))


def test_stock_options_give_stock_nodes():
    layers = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(1)
    model, x = torchpool.convert(nn.Sequential(*layers)).eval(), image(2, 3, 9, 10)
    run, operators = export(model, x)
    assert operators == ["MaxPool", "AveragePool", "ReduceMean"]
    assert_close(run(x), [model(x)])


@pytest.mark.parametrize("layer", [nn.AdaptiveMaxPool2d(1), nn.AdaptiveAvgPool2d((4, 3))], ids=repr)
def test_adaptive_layers_give_the_nodes_of_torchs(layer):
    x = image(2, 3, 9, 10)
    run, operators = export(torchpool.convert(copy.copy(layer)).eval(), x)
    assert_close(run(x), [layer(x)])
    if isinstance(layer, nn.AdaptiveMaxPool2d) and torch.__version__ < "2.12":
        pytest.skip("torch 2.11 cannot export its own layer")
    assert operators == export(layer.eval(), x)[1]


def test_onnx_attributes_give_one_node():
    def operations(x):
        return [
            P.max_pool2d(x, 3, 1, 1, dilation=2),
            P.max_pool2d(x, 3, 2, "same"),
            P.max_pool2d(x, 3, 2, [(0, 1), (2, 0)]),
            P.avg_pool2d(x, 3, 2, "same_lower"),
            P.avg_pool2d(x, 3, 1, [(0, 1), (2, 0)], count_include_pad=False),
            P.avg_pool2d(x, 2, 1, dilation=2),
            P.adaptive_max_pool2d(x, 1),
            P.adaptive_avg_pool2d(x, (None, 1)),
            P.max_pool2d(x.mul(100).add(100).to(torch.uint8), 2),
        ]

    sizes = {"x": {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}
    run, operators = export(Call(operations).eval(), image(2, 4, 14, 14), dynamic_shapes=sizes)
    pools = ["MaxPool"] * 3 + ["AveragePool"] * 3 + ["ReduceMax", "ReduceMean"]
    assert operators == [*pools, "Mul", "Add", "Cast", "MaxPool"]
    for x in (image(1, 4, 17, 20), image(3, 4, 6, 5)):
        assert_close(run(x), operations(x))


@pytest.mark.slow
def test_weights_give_convolutions_unless_one_is_zero():
    def operations(x):
        return [
            P.avg_pool2d(x, (3, 2), (2, 1), "same", dilation=(1, 2), weights=[(1, 2, 4), (3, 1)]),
            P.avg_pool2d(x, 6, 1, 3, weights=range(1, 7)),
            P.avg_pool2d(x.log(), 3, 2, 1, True, weights=(1, 0, 2)),
        ]

    sizes = {"x": {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}}
    run, operators = export(Call(operations).eval(), image(2, 4, 14, 14), dynamic_shapes=sizes)
    assert operators.count("Conv") == 3
    for x in (image(1, 4, 17, 20) + 0.4, image(3, 4, 6, 5) + 0.4):  # Some logarithms are NaN.
        assert_close(run(x), operations(x), equal_nan=True)


def test_indices_are_onnxs_own():
    model, x = torchpool.nn.MaxPool2d(3, 2, 1, return_indices=True).eval(), image(2, 3, 9, 10)
    run, operators = export(model, x)
    assert operators == ["MaxPool", "Sub"]
    assert_equal(run(x), list(model(x)))


@pytest.mark.slow
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("rank", RANKS)
def test_ordinary_calls(rank, is_dynamic):
    pools = ordinary_calls(rank, 40)
    model, x = Call(lambda x: [pool(x) for pool in pools]), sample((2, 3, *(8, 9, 12)[-rank:]))
    sizes = {"x": dict.fromkeys([0, *range(2, rank + 2)], Dim.DYNAMIC)} if is_dynamic else None
    run, _ = export(model.eval(), x, dynamic_shapes=sizes)
    x = sample((3, 3, *(5, 10, 7)[-rank:])) if is_dynamic else x
    results = iter(run(x))
    for pool in pools:
        for expected in tree_leaves(pool(x)):
            assert_close(next(results), expected, msg=repr(pool))


def test_inference_mode_and_other_threads():
    def pool(x):
        with torch.inference_mode(False):
            return type(P.max_pool2d(x.clone().requires_grad_(), 2).grad_fn)

    def forward(x):
        with ThreadPoolExecutor() as elsewhere:
            seen.append(elsewhere.submit(pool, real).result())
        return P.max_pool2d(x, 3, 2, "same")

    real, seen = image(1, 2, 6, 7), []
    with torch.inference_mode():
        run, operators = export(Call(forward).eval(), real)
    assert operators == ["MaxPool"]
    assert_equal(run(real), [P.max_pool2d(real, 3, 2, "same")])
    assert set(seen) == {pool(real)}


def test_edges_that_exporters_get_wrong():
    def operations(x):
        return [
            P.avg_pool2d(x, 2, divisor_override=1),
            P.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            P.avg_pool2d(x, 1, 2, ceil_mode=True),
            P.max_pool2d(x, 2, 3, 1, ceil_mode=True),
            P.max_pool2d(x, 2, 2, 3),
            P.avg_pool2d(x, 2, 2, 3, count_include_pad=False),
        ]

    x = -1 - image(1, 2, 4, 5).abs()
    run, _ = export(Call(operations).eval(), x)
    assert_close(run(x), operations(x))


def test_unpooling_skips_minus_one_and_keeps_the_last_of_equal_indices():
    indices, x = torch.tensor([[[2, -1, 2, 0]]]), torch.tensor([[[1.0, 2, 3, 4]]])
    run, _ = export(Call(lambda x: P.max_unpool1d(x, indices, 1, output_size=4)).eval(), x)
    assert run(x)[0].tolist() == [[[4, 0, 3, 0]]]


def test_unpooling_at_a_guessed_size_refuses_a_stray_index():
    model = Call(lambda x: P.max_unpool2d(*P.max_pool2d(x, 2, return_indices=True), 2)).eval()
    x = -torch.arange(25.0).view(1, 1, 5, 5)
    run, _ = export(model, x)
    with pytest.raises(Exception, match="indices element out of data bounds"):
        run(x)


def test_integers():
    def operations(x):
        return [P.min_pool2d(x, 2, 1, 2), P.avg_pool2d(x, 3, 2, 1), P.max_pool2d(x > 0, 2)]

    x = sample((1, 2, 5, 6), torch.int32)
    run, _ = export(Call(operations).eval(), x)
    assert_equal(run(x), operations(x))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16], ids=str)
def test_integers_that_onnx_runtime_has_few_kernels_for(dtype):
    x = sample((1, 2, 5, 6), dtype)
    run, _ = export(Call(integer_operations).eval(), x)
    assert_equal(run(x), integer_operations(x))


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_padding_longer_than_the_axis(is_dynamic):
    sizes = {"x": {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}} if is_dynamic else None
    example = image(1, 2, 12, 13) if is_dynamic else image(1, 2, 9, 3)
    run, _ = export(Call(long_paddings).eval(), example, dynamic_shapes=sizes)
    for x in [example, *[image(1, 2, 1, 3), image(1, 2, 4, 1)] * is_dynamic]:
        assert_equal(run(x), long_paddings(x))


def test_an_exported_program_converts_too():
    model, x = torchpool.nn.AvgPool2d(3, 2, "same").eval(), image(1, 2, 6, 7)
    run, _ = export(torch.export.export(model, (x,)), x)
    assert_close(run(x), [model(x)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
@pytest.mark.parametrize("rank", RANKS)
def test_the_legacy_exporter_gives_what_torchs_layers_do(rank, arrange):
    x = arrange(image(2, 3, *(4, 6, 8)[-rank:]))
    for name, options in [
        ("MaxPool", (3, 2, 1)),
        ("MaxPool", (2, 2, 1, 2, True, True)),
        ("AvgPool", (3, 2, 1, True, False)),
        ("AdaptiveAvgPool", (1,)),
        ("AdaptiveAvgPool", (2,)),
        ("AdaptiveMaxPool", (1,)),
        ("AdaptiveMaxPool", (2,)),
    ]:
        stock = getattr(nn, f"{name}{rank}d")(*options)
        batch = {"dynamic_axes": {"x": [0]}}
        run, operators = export_legacy(torchpool.convert(copy.copy(stock)), x, **batch)
        assert operators == export_legacy(stock, x, **batch)[1]
        assert_close(run(x[:1].contiguous()), tree_leaves(stock(x[:1])))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("model", "dtype"),
    [
        (torchpool.nn.AvgPool2d(3, 2, 1, True, divisor_override=2), torch.float32),
        (torchpool.nn.AvgPool2d(3, 2, 1, weights=(1, 2, 4)), torch.float32),
        (torchpool.nn.MaxPool2d(3, 2, 1), torch.uint8),
        (torchpool.nn.MinPool2d(3, 1, "same", layout="NHWC"), torch.float32),
    ],
    ids=["divisor", "weights", "bytes", "layout"],
)
def test_the_legacy_exporter_gives_right_values(model, dtype):
    x = sample((1, 5, 6, 7), dtype)
    assert_close(export_legacy(model, x)[0](x), [model(x)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_legacy_exporter_refuses_other_options_by_name():
    with pytest.raises(RuntimeError, match="torchpool::_max_pool"):
        export_legacy(torchpool.nn.MaxPool2d(2, padding=[(0, 1), 0]), image(1, 1, 4, 4))


def node_cases():
    """Importing a module of the suite registers its cases."""
    for name in ("maxpool", "averagepool", "globalmaxpool", "globalaveragepool"):
        importlib.import_module(f"onnx.backend.test.case.node.{name}")
    return importlib.import_module("onnx.backend.test.case.node")._NodeTestCases


def run_node(node, x):
    options = {field.name: onnx.helper.get_attribute_value(field) for field in node.attribute}
    kind, rank = "max" if "Max" in node.op_type else "avg", x.dim() - 2
    if node.op_type.startswith("Global"):
        return [getattr(P, f"global_{kind}_pool{rank}d")(x)]
    padding = options.get("auto_pad", b"NOTSET").decode()
    if padding == "NOTSET":
        padding = P.padding_pairs(options.get("pads", [0] * 2 * rank), "onnx")
    common = {
        "kernel_size": options["kernel_shape"],
        "stride": options.get("strides", 1),
        "padding": padding,
        "dilation": options.get("dilations", 1),
        "ceil_mode": options.get("ceil_mode", 0),
    }
    pool = getattr(P, f"{kind}_pool{rank}d")
    if kind == "avg":
        return [pool(x, count_include_pad=options.get("count_include_pad", 0), **common)]
    values, indices = pool(x, return_indices=True, **common)
    if options.get("storage_order"):  # Column-major.
        indices = indices % x.shape[-1] * x.shape[-2] + indices // x.shape[-1]
    return [values, indices][: len(node.output)]


# It counts the ceil_mode overhang in the divisor, which ONNX Runtime and torch do not.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def test_conformance_suite(device):
    cases, failures = node_cases(), []
    for case in cases:
        (x,), expected = case.data_sets[0]
        actual = run_node(case.model.graph.node[0], torch.from_numpy(x).to(device))
        try:
            assert_close([a.cpu().numpy() for a in actual], expected, rtol=case.rtol, atol=1e-6)
        except AssertionError:
            failures.append(case.name)
    assert len(cases) > 40
    assert failures in ([], [DISPUTED])
