"""Decides which calls leave our kernels for torch's operators, and in what formulation."""

# mypy: allow-untyped-calls
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments.values import check_tensor
from torchpool._arguments.windows import Arguments, split
from torchpool._extension import CUDA_ARCHS, C
from torchpool._formulations import inductor, onnx, onnx_masks, portable, stock
from torchpool._formulations.geometry import Geometry, widened

Pool = Callable[..., Any]


def _pool(name: str, arguments: Arguments, max_pool: Pool, avg_pool: Pool) -> Any:
    """The operator's result from the one of these that it stands for, if that gives one."""
    if name not in ("max_pool", "max_pool_with_taps", "avg_pool"):
        return None
    input, (windows, options) = arguments[0], split(arguments[1:])
    g = Geometry(input, windows)
    if name == "avg_pool":
        result = avg_pool(g.enter(input), g, *options)
    else:
        result = max_pool(g.enter(input), g, *options, name == "max_pool_with_taps")
    if result is None:
        return None
    values, *taps = result if isinstance(result, tuple) else (result,)
    values = g.leave(values if values.dtype == input.dtype else values.to(input.dtype))
    return (values, g.leave(*taps)) if taps else values


def lacks_kernels(input: Tensor) -> bool:
    # A fake tensor can name a GPU, and asking that would start CUDA.
    if input.is_meta or (input.is_cuda and CUDA_ARCHS and not torch.cuda.is_initialized()):
        return False
    return not C.has_kernels(input.device)


def without_kernels(name: str, *arguments: Any) -> Any:
    """The operator on a device that has no kernel of ours."""
    input = arguments[0]
    check_tensor("input", input)  # A stored program calls the operator directly.
    if (result := _pool(name, arguments, stock.max_pool, _device_average)) is not None:
        return result
    # On meta tensors the kernel only checks its arguments. It would refuse portable taps.
    if name not in ("scatter_taps", "gather_taps", "taps_to_indices"):
        getattr(C, name)(*[a.to("meta") if isinstance(a, Tensor) else a for a in arguments])
    return getattr(portable, name)(*arguments)


def _device_average(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Any:
    if not x.is_floating_point():
        return None
    if x.device.type not in ("cuda", "xpu", "mps"):  # These sum 16-bit types in float32.
        x = widened(x)
    return stock.avg_pool(x, g, include_pad, override)


def for_legacy_onnx(name: str, arguments: Arguments) -> Any:
    """Under torch.jit.trace: the result from torch's pooling, if the legacy exporter wants that."""
    if not torch_private.is_legacy_onnx_calling():
        return None
    input = arguments[0]
    if name == "taps_to_indices" and input.dtype == torch.int64:
        return input
    if name not in ("max_pool", "max_pool_with_taps", "avg_pool"):
        return None
    windows, options = split(arguments[1:])
    # ONNX has no strides, and this exporter refuses a copy to channels-last in 3d.
    arguments = input, *windows._replace(channels_last=False), *options
    return _pool(name, arguments, onnx.legacy_max_pool, onnx.legacy_avg_pool)


def _for_onnx(name: str, opset: Any, *arguments: Any) -> Any:
    if name in ("pad", "unpool", "unpool_windows"):
        result = getattr(onnx, name)(*arguments)
    elif name == "masked_avg_pool":
        average = functools.partial(_for_onnx, "avg_pool", opset)
        result = onnx_masks.masked_avg_pool(average, *arguments)
    elif name in ("masked_max_pool", "var_mean_pool"):
        result = getattr(onnx_masks, name)(*arguments)
    else:
        result = _pool(name, arguments, onnx.max_pool, functools.partial(onnx.avg_pool, opset))
    return getattr(portable, name)(*arguments) if result is None else result


def for_inductor(name: str, arguments: Arguments) -> Any:
    """The result from operators that Inductor fuses, or None if our kernel keeps the call."""
    if name in ("scatter_taps", "masked_avg_pool", "avg_pool_transpose"):
        return getattr(inductor, name)(*arguments)
    if name == "dilate" and arguments[0].dim() == 0:
        return arguments[0].clone()
    return _pool(name, arguments, inductor.max_pool, inductor.avg_pool)


def traced_mask(mask: Tensor | None, input_shape: torch.Size) -> Tensor | None:
    """The same mask, for a gradient's formula that Inductor may be tracing."""
    if mask is None or is_dynamo_compiling() or C.is_ordinary(mask):
        return mask
    if torch_private.calling_compiler() and isinstance(mask, torch_private.functional_types()[1]):
        return inductor.stored_mask(mask, input_shape)
    return mask


def functionalize(
    name: str, mode: Any, op: Any, types: Any, arguments: Arguments, keywords: Any
) -> Any:
    """The operator as compilers and exporters see it last, below autograd, in any grad mode."""
    compiler, input = torch_private.calling_compiler(), arguments[0]
    if compiler is None or not isinstance(input, torch_private.functional_types()[1]):
        return mode.__torch_dispatch__(op, types, arguments, keywords)
    with mode:
        if compiler.is_onnx:
            return _for_onnx(name, compiler.opset, *arguments)
        if lacks_kernels(input):
            return without_kernels(name, *arguments)
        if (result := for_inductor(name, arguments)) is not None:
            return result
    # AOTInductor would pass None for an empty list.
    stated = tuple([[0] if isinstance(a, list) and not a else a for a in arguments])
    result = mode.__torch_dispatch__(op, types, stated, keywords)
    if name != "masked_max_pool" or C.is_differentiated(input):
        return result
    with mode:
        return inductor.with_reduced_values(result, *arguments)
