"""Registers a compiled operator with autograd, vmap, compilers and other devices."""

# mypy: allow-untyped-calls
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.compiler import is_dynamo_compiling

from torchpool._extension import C
from torchpool._formulations import reroute
from torchpool._operators import sharding
from torchpool._operators.derivative import Derivative, Options

Operator = Callable[..., Any]

_library = torch.library.Library("torchpool", "FRAGMENT")


def _overload(name: str) -> Any:
    return getattr(torch.ops.torchpool, f"_{name}").default


def primitive(name: str, record: Callable[[Options], Any]) -> Operator:
    """The differentiable operator `name`. When autograd is watching, `record` runs it."""
    kernel = getattr(C, name)
    op = _overload(name)
    parameters = [parameter.name for parameter in op._schema.arguments]

    def call(*arguments: Any) -> Any:
        input = arguments[0]
        # What `op` would come to, without two trips between Python and the dispatcher.
        if not is_dynamo_compiling() and C.is_ordinary(input):
            return record(arguments) if C.is_differentiated(input) else kernel(*arguments)
        if not is_dynamo_compiling():
            sharding.register_if_needed(input)
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            if (result := reroute.for_legacy_onnx(name, arguments)) is not None:
                return result
            return op(*map(_record_sizes, parameters, arguments))
        return op(*arguments)

    def autograd_kernel(*arguments: Any) -> Any:
        input = arguments[0]
        if reroute.lacks_kernels(input):
            return without_kernels(*arguments)
        sharding.register_if_needed(input)
        return record(arguments) if C.is_differentiated(input) else kernel(*arguments)

    without_kernels = functools.partial(reroute.without_kernels, name)
    functionalize = functools.partial(reroute.functionalize, name)
    _library.impl(op, autograd_kernel, "Autograd")
    _library.impl(op, without_kernels, "CompositeExplicitAutograd")
    torch.library.register_torch_dispatch(op, FunctionalTensorMode, functionalize, lib=_library)
    torch.library.register_vmap(op, functools.partial(_vmap, op), lib=_library)
    return call


def linear(name: str, derivative: type[Derivative]) -> Operator:
    """A primitive that is its own `push_forward`."""
    kernel = getattr(C, name)
    has_operand = _overload(name)._schema.arguments[1].name in ("taps", "indices")

    def record(arguments: Options) -> Any:
        output = kernel(*arguments)
        if has_operand:
            return derivative.record(output, arguments[0], arguments[2:], arguments[1])
        return derivative.record(output, arguments[0], arguments[1:])

    def push_forward(tangent: Tensor, options: Options, *saved: Tensor) -> Any:
        return call(tangent, *saved, *options)

    call = primitive(name, record)
    derivative.push_forward = staticmethod(push_forward)  # type: ignore[method-assign]
    return call


def _record_sizes(name: str, value: Any) -> Any:
    """Under torch.jit.trace sizes are tensors. Records them, so that they are not frozen."""
    if name == "divisor_override" and isinstance(value, Tensor):
        C.trace_integer(name, value)
        return operator.index(value)
    if not isinstance(value, (tuple, list)):
        return value
    for index, size in enumerate(value):
        if isinstance(size, Tensor):
            C.trace_size(name, len(value), index, size)
    return [operator.index(size) for size in value]


def _vmap(op: Any, info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, int]:
    """The mapped dimension is one more batch dimension, in front."""
    batched = []
    for parameter, value, in_dim in zip(op._schema.arguments, arguments, in_dims, strict=True):
        if isinstance(value, Tensor) and in_dim is None:
            value = value.expand(info.batch_size, *value.shape)
        elif isinstance(value, Tensor):
            value = value.movedim(in_dim, 0)
        elif parameter.name in ("dim", "innermost") and value is not None:
            value += 1
        elif parameter.name == "strides":
            value = 1, *value
        batched.append(value)
    return op(*batched), 0
