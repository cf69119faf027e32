"""Each error names the function, the argument, the value given and what is allowed."""

import re

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import torchpool
import torchpool.functional as P

X = torch.ones(1, 2, 4, 4)
G = torch.ones(1, 2, 2, 2)
INDICES = torch.zeros(1, 2, 4, 4, dtype=torch.long)
NAMES = {**vars(P), **vars(torchpool), "torch": torch, "X": X, "G": G, "INDICES": INDICES}

# Each call, and the parts of its message in order.
VALUE_ERRORS = {
    "max_pool2d(X, 0)": "kernel_size must be between 1 and 2147483647, got 0",
    "max_pool2d(X, 2**31)": "kernel_size must be between 1 and 2147483647, got 2147483648",
    "max_pool2d(X, 2**64)": "kernel_size ... 64 bits, got 18446744073709551616",
    "max_pool2d(X, -(2**63))": "kernel_size must be between 1 and ... got -9223372036854775808",
    "max_pool2d(X, ())": "kernel_size must be one int or a sequence of 2, got ()",
    "max_pool2d(X, (2, 2, 2))": "kernel_size must be one int or a sequence of 2, got (2, 2, 2)",
    "max_pool2d(X, 5)": "kernel_size [5, 5] ... length 4 ... output length must be at least 1",
    "max_pool2d(X, 2, 0)": "stride must be between 1 and 2147483647, got 0",
    "min_pool2d(X, 2, dilation=0)": "dilation must be between 1 and 2147483647, got 0",
    "max_pool1d(X[0], 2**62, 1, 0, 2**40, True)": "kernel_size must be ... got 4611686018427387904",
    "max_pool1d(X[0], 2, 1, 0, 2**32 + 1)": "dilation must be between ... got 4294967297",
    "max_pool1d(X[0], 2**16, 1, 0, 2**16)": "the span ... 2147483647, got 4294901761",
    "max_pool1d(X[0], 1, 1, 2**30)": "the output length must be between ... got 2147483652",
    "avg_pool3d(X, 2**30, 2**30, 'same')": "kernel_size ... at most 2^63-1 taps, got [1073741824,",
    "avg_pool2d(X, 2, 2, -1)": "padding must be between 0 and 2147483647, got -1",
    "avg_pool2d(X, 2, 2, 'full')": "padding must be 'valid', 'same' ... got 'full'",
    "avg_pool2d(X, 2, 2, (1, 2, 3))": "padding must be a string, an int, 2 ints ... got (1, 2, 3)",
    "avg_pool2d(X, 2, 2, [(1, 2, 3), 1])": "pair in padding must be (before, after), got (1, 2, 3)",
    "avg_pool2d(X, 2, 2, [(0, 1)] * 4)": "padding must be (0, 0) for batch and ... got [(0, 1),",
    "avg_pool2d(X, 2, 2, (1, 2, 3, 4))": "ambiguous ... ((1, 2), (3, 4)) ... padding_pairs",
    "avg_pool3d(X, 2, 2, [1] * 6)": "padding [1, 1, 1, 1, 1, 1] is ambiguous ... padding_pairs",
    "avg_pool2d(X, 2, divisor_override=0)": "divisor_override must be None or not 0, got 0",
    "avg_pool1d(X, 2)": "input must have 2 or 3 dimensions unless layout names them, got 4",
    "global_avg_pool2d(X[..., :0])": "each pooled length of input must be between 1 ... got 0",
    "adaptive_avg_pool2d(X, -1)": "output_size must be None or at least 0, got -1",
    "adaptive_avg_pool2d(X, 2**31)": "output_size must be between 0 and ... got 2147483648",
    "adaptive_max_pool2d(X, (1, 2, 3))": "output_size must be one int or a sequence of 2, got (1,",
    "max_pool2d(X, 2, layout='NHW')": "layout 'NHW' names 3 dimensions, input has 4",
    "max_pool2d(X, 2, layout='NcHW')": "layout must be capitals ... such as 16c, got 'NcHW'",
    "max_pool2d(X, 2, layout='NNHW')": "layout must name each dimension once, got 'NNHW'",
    "max_pool2d(X, 2, layout='NCDW')": "layout must name the pooled axes, H, W (or L), got 'NCDW'",
    "max_pool2d(X, 2, layout='CHW4h')": "layout must not split a pooled axis ... got 'CHW4h'",
    "max_pool2d(X, 2, layout='NHW4c')": "layout must name the axis of each block, got 'NHW4c'",
    "max_pool2d(X, 2, layout='CHW8c')": "layout 'CHW8c' needs length 8 ... got shape (1, 2, 4, 4)",
    "max_pool2d(X, 2, out_layout='NHWT')": "out_layout must be a permutation of 'NCHW', got 'NHWT'",
    "max_pool2d_grad(X, X, 2)": "grad_output must have shape [1, 2, 2, 2], got [1, 2, 4, 4]",
    "avg_pool2d_grad(X, X, 2)": "grad_output must have shape [1, 2, 2, 2], got [1, 2, 4, 4]",
    "avg_pool1d_grad(X[0], X[0], 2, layout='NWC')": "shape [2, 2, 4], got [2, 4, 4]",
    "max_pool2d_grad(G.view(1, 4, 1, 2), X, 2, out_layout='NHWC')": "2, 2], got [1, 4, 1, 2]",
    "max_unpool1d(X[0], INDICES[0, :1], 2, layout='NWC')": "shape [2, 4, 4], got [1, 4, 4]",
    "max_unpool2d(X, INDICES[:, :1], 2, layout='NHCW')": "shape [1, 2, 4, 4], got [1, 1, 4, 4]",
    "max_unpool2d(X, INDICES, 2**16, 1, 0, 8, dilation=2**16)": "the span ... got 4294901761",
    "max_unpool2d(X, INDICES, 2, 2, 0, (0, 8))": "output_size ... must be between 1 and ... got 0",
    "avg_pool1d(X[0], 2, 2, (1, 2, 3))": "an int, a (before, after) pair, or ... got (1, 2, 3)",
    "dilate(X, [1] * 4, 10**40)": "dilation_value must fit the input's type, torch.float32, got",
    "avg_pool2d_grad(G[:, :1], X, 2)": "grad_output must have the batch ... got shape (1, 1, 2, 2)",
    "adaptive_avg_pool2d_grad(G[0], X)": "grad_output must have the batch ... got shape (2, 2, 2)",
    "adaptive_max_pool2d_grad(G.to('meta'), X)": "grad_output must be on cpu, got meta",
    "max_unpool2d(G, INDICES, 2)": "indices must have shape [1, 2, 2, 2], got [1, 2, 4, 4]",
    "max_unpool2d(X, INDICES[0], 2)": "indices must have shape [1, 2, 4, 4], got [2, 4, 4]",
    "max_unpool2d(X, INDICES.to('meta'), 2)": "indices must be on cpu, got meta",
    "max_unpool2d(X, INDICES + 64, 2)": "indices must be between -1 and 63 ... from 64 to 64",
    "max_unpool2d(X, INDICES - 2, 2)": "indices must be between -1 and 63 ... from -2 to -2",
    "max_unpool2d(X, INDICES, 0)": "kernel_size must be between 1 and 2147483647, got 0",
    "max_unpool2d(X, INDICES, 2, 2, -1)": "padding must be between 0 and 2147483647, got -1",
    "max_unpool2d(X, INDICES, 2, 2, 4)": "the output length must be between 1 and ... got 0",
    "max_unpool2d(X, INDICES, 2, 2, 'same')": "output_size is required with 'same' padding",
    "max_unpool2d(X, INDICES, 2, 2, 0, [8] * 3)": "output_size must have 2 or 4 elements, got [8,",
    "dilate(X, (2, 2))": "strides must have one element for each ... 4 dimensions, got [2, 2]",
    "dilate(X, 2)": "strides must have one element for each ... 4 dimensions, got [2]",
    "dilate(X, (1, 1, 1, 0))": "strides must be between 1 and 2147483647, got 0",
    "dilate(X, (1, 1, 1, 2**30))": "the output length must be between ... got 3221225473",
    "dilate(X.byte(), [1] * 4, -1)": "dilation_value must fit ... type, torch.uint8, got -1",
    "dilate(X.int(), [1] * 4, 0.5)": "dilation_value must fit ... type, torch.int32, got 0.5",
    "dilate(X.bool(), [1] * 4, 2)": "dilation_value must fit the input's type, torch.bool, got 2",
    "dilate(X.half(), [1] * 4, 1e5)": "dilation_value must fit ... torch.float16, got 100000",
    "dilate(X.long(), [1] * 4, 2**63)": "dilation_value ... 64 bits, got 9223372036854775808",
    "padding_pairs([1, 2, 3], 'tvm')": "flat must hold 2, 4 or 6 ints, got [1, 2, 3]",
    "padding_pairs([1, 2], 'keras')": "order must be 'paddle', 'tvm', 'onnx' or ... got 'keras'",
}
TYPE_ERRORS = {
    "max_pool2d(X.numpy(), 2)": "input must be a Tensor, got ndarray",
    "max_pool2d(X.to_sparse(), 2)": "input must be a dense, strided Tensor, got torch.sparse_coo",
    "max_pool2d(torch.nested.as_nested_tensor(X), 2)": "input must be a dense ... got a nested one",
    "max_pool2d(torch.quantize_per_tensor(X, 1, 0, torch.quint8), 2)": "not be quantized, got",
    "max_pool2d(X.cfloat(), 2)": "input must be float16 ... int64, got torch.complex64",
    "dilate(X.to(torch.uint32), [1] * 4)": "input must be float16 ... int64, got torch.uint32",
    "avg_pool2d(X.bool(), 2)": "input must be ... uint8, uint16 or int8 to int64, got torch.bool",
    "avg_pool2d(X.cfloat(), 2)": "input must be ... uint8, uint16 or int8 ... torch.complex64",
    "max_pool2d(X, 2, 2, None)": "padding must be a string, an int, 2 ints ... got None",
    "max_pool2d(X, 2, 2, 1.0)": "padding must be a string, an int, 2 ints ... got 1.0",
    "max_pool2d(X, 2.0)": "kernel_size takes integers, got 2.0",
    "max_pool2d(X, None)": "kernel_size takes integers, got None",
    "max_pool2d(X, '2')": "kernel_size takes integers, got '2'",
    "max_pool2d(X, 2, True)": "stride takes integers, got True",
    "max_pool2d(X, 2, torch.tensor(True))": "stride takes integers, got tensor(True)",
    "max_pool2d(X, 2, 2, [0.5, 1])": "padding takes integers, got 0.5",
    "max_pool2d(X, 2, ceil_mode='no')": "ceil_mode must be a bool, got 'no'",
    "max_pool2d(X, 2, return_indices=None)": "return_indices must be a bool, got None",
    "avg_pool2d(X, 2, count_include_pad=2)": "count_include_pad must be a bool, got 2",
    "avg_pool2d(X, 2, divisor_override=1.5)": "divisor_override takes integers, got 1.5",
    "global_avg_pool2d(X, keepdim=[])": "keepdim must be a bool, got []",
    "adaptive_avg_pool2d(X, 2.5)": "output_size takes integers, got 2.5",
    "max_pool2d(X, 2, layout=list('NCHW'))": "layout must be a string or None, got ['N',",
    "max_pool2d(X, 2, out_layout=torch.channels_last)": "out_layout must be a string or None, got",
    "max_pool2d_grad(None, X, 2)": "grad_output must be a Tensor, got NoneType",
    "max_pool2d_grad(G.double(), X, 2)": "grad_output must have type torch.float32, got ... 64",
    "avg_pool2d_grad(G.int(), X.int(), 2)": "input must have a floating type ... got torch.int32",
    "max_unpool2d(X, [0], 2)": "indices must be a Tensor, got list",
    "max_unpool2d(X, INDICES.int(), 2)": "indices must have type torch.int64, got torch.int32",
    "dilate(X, [1] * 4, 1j)": "dilation_value must be a real number ... got 1j",
    "dilate(X, [1] * 4, torch.ones((), requires_grad=True))": "dilation_value ... no gradient",
    "padding_pairs(1, 'tvm')": "flat must be a sequence of ints, got 1",
    "padding_pairs([1, 2], None)": "order must be a string, got None",
    "max_pool2d(X)": "missing ... 'kernel_size'",
    "max_pool2d(X, 2, strides=2)": "unexpected keyword argument 'strides'",
    "avg_pool2d(X, 2, 2, 0, False, True, None, 1)": "too many positional arguments",
    "convert(None)": "model must be a torch.nn.Module, got NoneType",
    "revert([])": "model must be a torch.nn.Module, got list",
}


def error_of(call, message):
    parts = [call.partition("(")[0] + ": ", *message.split(" ... ")]
    with pytest.raises(Exception, match="^" + ".*".join(map(re.escape, parts))) as raised:
        eval(call, NAMES)
    return raised.value


@pytest.mark.parametrize("call", VALUE_ERRORS)
def test_a_wrong_value_is_a_value_error_and_a_runtime_error(call):
    error = error_of(call, VALUE_ERRORS[call])
    assert isinstance(error, ValueError) and isinstance(error, RuntimeError)


@pytest.mark.filterwarnings("ignore:.*(nested|quantize)")
@pytest.mark.parametrize("call", TYPE_ERRORS)
def test_a_wrong_type_is_a_type_error(call):
    assert type(error_of(call, TYPE_ERRORS[call])) is TypeError


def test_a_repeated_call_is_checked_again():
    P.max_pool2d(X, 1, layout="CHW4c")
    error_of("max_pool2d(G, 1, layout='CHW4c')", "needs length 4")
    P.max_pool2d(X, [1, 1], ceil_mode=True)
    error_of("max_pool2d(X, [1, True], ceil_mode=True)", "kernel_size takes integers, got True")
    error_of("max_pool2d(X, [1, 1], stride=True)", "stride takes integers, got True")
    error_of("max_pool2d(X.to_sparse(), [1, 1], ceil_mode=True)", "input must be a dense")


def test_errors_in_a_hook_pass_through():
    error = ValueError("from the hook")

    def pack(tensor):
        raise error

    hooks = torch.autograd.graph.saved_tensors_hooks(pack, pack)
    with hooks, pytest.raises(ValueError) as raised:
        P.max_pool2d(X.clone().requires_grad_(), 2)
    assert raised.value is error


@pytest.mark.parametrize("error", [ValueError("from the mode"), TypeError("from the mode")])
def test_errors_in_a_mode_pass_through(error):
    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, *_arguments, **_keywords):
            raise error

    with Refusing(), pytest.raises(type(error)) as raised:
        P.max_pool2d(X, 2)
    assert raised.value is error


def test_errors_that_come_through_torch_ops_name_the_function():
    for pool in (P.max_pool2d, torch.vmap(P.max_pool2d)):
        with pytest.raises(RuntimeError, match=r"^max_pool2d: kernel_size"):
            pool(X.to("meta"), kernel_size=0)
    with FakeTensorMode(), pytest.raises(RuntimeError, match=r"^max_pool2d: kernel_size"):
        P.max_pool2d(torch.ones(1, 2, 2), 0)
