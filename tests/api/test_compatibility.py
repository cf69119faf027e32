"""What users have stored keeps working: exported programs name operators, and pickles layers.

Never edit what is here or in data/. An operator may only gain defaulted arguments.
"""

import pickle

import pytest
import torch
from support import DATA, assert_equal, function

import torchpool

WINDOWS = (
    "int dim, str mode, SymInt[] size, SymInt[] stride, SymInt[] padding, SymInt[] dilation, "
    "bool channels_last"
)
DIVISOR = "bool count_include_pad, int? divisor_override"
SCHEMAS = [
    f"_max_pool(Tensor input, {WINDOWS}, bool minimum) -> Tensor",
    f"_max_pool_with_taps(Tensor input, {WINDOWS}, bool minimum) -> (Tensor, Tensor)",
    f"_scatter_taps(Tensor values, Tensor taps, SymInt[] input_size, {WINDOWS}) -> Tensor",
    f"_gather_taps(Tensor input, Tensor taps, {WINDOWS}) -> Tensor",
    f"_taps_to_indices(Tensor taps, SymInt[] input_size, {WINDOWS}) -> Tensor",
    f"_avg_pool(Tensor input, {WINDOWS}, {DIVISOR}) -> Tensor",
    f"_avg_pool_transpose(Tensor values, SymInt[] input_size, {WINDOWS}, {DIVISOR}) -> Tensor",
    f"_masked_max_pool(Tensor input, Tensor mask, {WINDOWS}, bool minimum) -> (Tensor, Tensor)",
    f"_masked_avg_pool(Tensor input, Tensor mask, {WINDOWS}, {DIVISOR}) -> Tensor",
    f"_median_pool(Tensor input, Tensor? mask, {WINDOWS}) -> Tensor",
    f"_median_pool_with_taps(Tensor input, Tensor? mask, {WINDOWS}) -> (Tensor, Tensor)",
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


# What a pickle of a function, a method, an error or a report can name.
PICKLED_NAMES = {
    "_arguments": "ArgumentError",
    "_convert": "convert revert",
    "_extension": "build_info BuildInfo",
    "_fuse": "fuse new_fused",
    "_layer_bases": "Layer Layer.forward Layer.extra_repr",
    "_layers": "MaxUnpool.forward AvgPool.__init__ _SlidingExtreme.__init__",
    "_pool_first": "pool_first",
    "_profile": "profile Report _Row",
    "_switch": "enable disable",
    "_timing": "Seconds",
}


@pytest.mark.parametrize("module", PICKLED_NAMES)
def test_names_that_pickles_hold(module):
    for name in PICKLED_NAMES[module].split():
        stored = b"\x80\x04c" + f"torchpool.{module}\n{name}\n.".encode()
        assert pickle.loads(stored).__qualname__ == name
