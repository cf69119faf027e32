"""What users have stored keeps working: exported programs name operators, and pickles layers.

Never edit what is here or in data/. An operator may only gain defaulted arguments.
"""

import io
import pickle
import re

import pytest
import torch
from support import DATA, assert_equal, function, values_of, with_gradient
from torch.testing import assert_close

import torchpool

WINDOWS = (
    "int dim, str mode, SymInt[] size, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
    "bool channels_last"
)
DIVISOR = "bool count_include_pad, int? divisor_override"
ORDERED = f"Tensor input, Tensor? mask, {WINDOWS}, str footprint"
SCHEMAS = [
    f"_max_pool(Tensor input, {WINDOWS}, bool minimum) -> Tensor",
    f"_max_pool_with_taps(Tensor input, {WINDOWS}, bool minimum) -> (Tensor, Tensor)",
    f"_scatter_taps(Tensor values, Tensor taps, SymInt[] input_size, {WINDOWS}) -> Tensor",
    f"_gather_taps(Tensor input, Tensor taps, {WINDOWS}) -> Tensor",
    f"_taps_to_indices(Tensor taps, SymInt[] input_size, {WINDOWS}) -> Tensor",
    f"_avg_pool(Tensor input, {WINDOWS}, {DIVISOR}) -> Tensor",
    f"_avg_pool_transpose(Tensor values, SymInt[] input_size, {WINDOWS}, {DIVISOR}) -> Tensor",
    f"_weighted_pool(Tensor input, {WINDOWS}, float[] weights) -> Tensor",
    f"_weighted_pool_transpose(Tensor values, SymInt[] input_size, {WINDOWS}, float[] weights)"
    " -> Tensor",
    f"_masked_max_pool(Tensor input, Tensor mask, {WINDOWS}, bool minimum) -> (Tensor, Tensor)",
    f"_masked_avg_pool(Tensor input, Tensor mask, {WINDOWS}, {DIVISOR}) -> Tensor",
    f"_median_pool(Tensor input, Tensor? mask, {WINDOWS}) -> Tensor",
    f"_median_pool_with_taps(Tensor input, Tensor? mask, {WINDOWS}) -> (Tensor, Tensor)",
    f"_quantile_pool({ORDERED}, float q, bool is_extremum) -> Tensor",
    f"_quantile_pool_with_taps({ORDERED}, float q, bool is_extremum) -> (Tensor, Tensor)",
    f"_mode_pool({ORDERED}) -> Tensor",
    f"_var_mean_pool(Tensor input, Tensor? mask, {WINDOWS}, float correction) -> (Tensor, Tensor)",
    f"_pad(Tensor input, {WINDOWS}, str padding_mode) -> Tensor",
    f"_pad_transpose(Tensor values, SymInt[] input_size, {WINDOWS}, str padding_mode) -> Tensor",
    "_unpool(Tensor values, Tensor indices, SymInt[] output_size, int dim, bool channels_last)"
    " -> Tensor",
    f"_unpool_windows(Tensor values, Tensor indices, SymInt[] output_size, {WINDOWS}) -> Tensor",
    "_unpool_transpose(Tensor input, Tensor indices, int rank, int dim, bool channels_last)"
    " -> Tensor",
    "_dilate(Tensor input, SymInt[] strides, Scalar value, int? innermost) -> Tensor",
]


@pytest.mark.parametrize("text", SCHEMAS, ids=lambda text: text.partition("(")[0])
def test_operator_schemas(text):
    released = torch._C.parse_schema(f"torchpool::{text}")
    current = getattr(torch.ops.torchpool, text.partition("(")[0]).default._schema
    assert current.is_backward_compatible_with(released), current


def test_pickled_layers():
    """Each entry is a layer, and the function and options that it stood for when it was stored."""
    stored = pickle.loads((DATA / "layers-0.1.pickle").read_bytes())
    assert len({type(layer) for layer, *_ in stored}) == 25
    for layer, family, rank, options in stored:
        assert type(layer) is getattr(torchpool.nn, type(layer).__name__)
        x = torch.randn([6] * (rank + 2))
        calls = [([x], {})]
        if family == "max_unpool":  # Only with an output_size may an index lie anywhere.
            anywhere, nowhere = torch.randint(6, x.shape), torch.full(x.shape, -1)
            calls = [([x, anywhere], {"output_size": [7] * rank}), ([x, nowhere], {})]
        for operands, size in calls:
            expected = function(family, rank)(*operands, **options, **size)
            assert_equal(layer(*operands, **size), expected)


def stored(name):
    """Each entry is a model, its operands and the result that it gave when it was stored."""
    return pickle.loads((DATA / f"{name}-0.2.pickle").read_bytes())


def test_pickled_models():
    """Every layer, and converted, fused and fx-traced models."""
    models = stored("models")
    assert len(models) == 44
    for name, (model, operands, expected) in models.items():
        for copy in (model, pickle.loads(pickle.dumps(model))):
            assert_close(copy(*operands), expected, msg=name)


def test_new_pickles_hold_no_further_private_names():
    again = pickle.dumps([model for model, *_ in stored("models").values()])
    names = set(re.findall(rb"torchpool\.\w+", again))
    assert names == {b"torchpool." + n for n in (b"nn", b"functional", b"_fuse", b"_pool_first")}


@pytest.mark.filterwarnings("ignore:`torch.jit.* is deprecated")
@pytest.mark.parametrize("name", ["scripted", "scripted and fused", "traced", "exported"])
def test_stored_programs(name):
    if name == "exported" and torch.__version__ < "2.14":
        pytest.skip("torch 2.14 wrote it")
    archive, operands, expected = stored("programs")[name]
    file = io.BytesIO(archive)
    program = torch.export.load(file).module() if name == "exported" else torch.jit.load(file)
    assert_close(program(*operands), expected)


@pytest.mark.parametrize("with_taps", [False, True])
def test_the_medians_operators(with_taps, capfd):
    x, windows = torch.randn(2, 3, 9), (2, "floor", [4], [2], [1, 1], [1], False)
    op = getattr(torch.ops.torchpool, "_median_pool" + "_with_taps" * with_taps)
    expected = with_gradient(lambda x: function("median_pool", 1)(x, 4, 2, 1, mask=x > -1), x)
    assert_equal(with_gradient(lambda x: values_of(op(x, x > -1, *windows)), x), expected)
    assert_equal(torch.vmap(lambda x: values_of(op(x, x > -1, *windows)))(x[None])[0], expected[0])
    assert "batching rule" not in capfd.readouterr().err
