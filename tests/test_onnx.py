"""Export to ONNX, and the pooling cases of ONNX's own conformance suite."""

import importlib

import pytest
import torch
from support import OPERATIONS, Call, all_operations, assert_equal, distinct, sample
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import torchpool
import torchpool.functional as P

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnxscript")

pytestmark = pytest.mark.integration


def export(model, example, **options):
    """The exported model as a function, and its operator types."""
    proto = torch.onnx.export(model, (example,), verbose=False, **options).model_proto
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


def test_stock_options_give_stock_nodes():
    layers = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(1)
    model, x = torchpool.convert(nn.Sequential(*layers)).eval(), image(2, 3, 9, 10)
    run, operators = export(model, x)
    assert operators == ["MaxPool", "AveragePool", "ReduceMean"]
    assert_close(run(x), [model(x)])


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


def test_integers():
    def operations(x):
        return [P.min_pool2d(x, 2, 1, 2), P.avg_pool2d(x, 3, 2, 1), P.max_pool2d(x > 0, 2)]

    x = sample((1, 2, 5, 6), torch.int32)
    run, _ = export(Call(operations).eval(), x)
    assert_equal(run(x), operations(x))


def test_an_exported_program_converts_too():
    model, x = torchpool.nn.AvgPool2d(3, 2, "same").eval(), image(1, 2, 6, 7)
    run, _ = export(torch.export.export(model, (x,)), x)
    assert_close(run(x), [model(x)])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_legacy_exporter_refuses_by_name(tmp_path):
    with pytest.raises(RuntimeError, match="torchpool::_max_pool"):
        torch.onnx.export(
            torchpool.nn.MaxPool2d(2), (image(1, 1, 4, 4),), tmp_path / "model.onnx", dynamo=False
        )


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
