"""Connects a compiled operator to autograd, vmap and the tracers, and routes each call."""

# mypy: allow-untyped-calls
import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import Function
from torch.autograd.forward_ad import _set_fwd_grad_enabled
from torch.autograd.function import _SingleLevelFunction
from torch.compiler import is_dynamo_compiling

from torchpool import _portable, _sharding
from torchpool._extension import C

Operator = Callable[..., Any]

_library = torch.library.Library("torchpool", "FRAGMENT")


class Derivative(Function):
    """The derivative of an operator in its first argument: a linear map and its transpose.

    It runs as the operator's Autograd kernel, so like a built-in formula it sees one level of a
    torch.func transform at a time, and works wherever the operator is called from.
    """

    @staticmethod
    def push_forward(tangent: Tensor, *arguments: Any) -> Any:
        """Takes the operator's other arguments, after its taps if it returns them."""
        raise NotImplementedError

    @staticmethod
    def pull_back(grad: Tensor, input_shape: torch.Size, *arguments: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def record(cls, kernel: Operator, input: Tensor, *arguments: Any) -> Any:
        # Inside forward, grad mode would be off for the outer levels of a transform too.
        call = arguments, kernel(input, *arguments)
        if torch._C._are_functorch_transforms_active():
            with enable_single_level_autograd_function():
                return _single_level(cls).apply(input, call)
        # Function.apply would first look for transforms again, in Python.
        return super(Function, cls).apply(input, call)  # type: ignore[misc]

    @classmethod
    def forward(cls, ctx: Any, input: Tensor, call: tuple[tuple[Any, ...], Any]) -> Any:
        arguments, output = call
        if isinstance(output, tuple):
            arguments = output[1], *arguments
            ctx.set_materialize_grads(False)  # Or every backward makes zeros for the taps.
        if isinstance(arguments[0], Tensor):
            ctx.save_for_backward(arguments[0])
            ctx.save_for_forward(arguments[0])
            arguments = arguments[1:]
        ctx.pull_back, ctx.input_shape, ctx.options = cls.pull_back, input.shape, arguments
        return output

    @staticmethod  # Compiled autograd cannot trace a class method.
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, None]:
        if grads[0] is None:
            return None, None
        return ctx.pull_back(grads[0], ctx.input_shape, *ctx.saved_tensors, *ctx.options), None

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Tensor) -> Any:
        # Autograd turns forward mode off here, which would zero the outer jvp of a nested pair.
        with _set_fwd_grad_enabled(True):
            return cls.push_forward(tangents[0], *ctx.saved_tensors, *ctx.options)


@functools.cache
def _single_level(derivative: Any) -> Any:
    """The same rules, in the kind of Function that torch.func runs within one level."""
    rules = {
        rule: staticmethod(getattr(derivative, rule)) for rule in ("forward", "backward", "jvp")
    }
    return type(derivative.__name__, (_SingleLevelFunction,), rules)


def primitive(name: str, record: Operator) -> Operator:
    """The differentiable operator `name`. `record` runs its kernel when autograd is watching."""
    kernel = getattr(C, name)
    op = getattr(torch.ops.torchpool, f"_{name}").default
    parameters = [parameter.name for parameter in op._schema.arguments]

    def call(*arguments: Any) -> Any:
        input = arguments[0]
        # What `op` would come to, without two trips between Python and the dispatcher.
        if not is_dynamo_compiling() and C.is_ordinary(input):
            return record(kernel, *arguments) if C.is_differentiated(input) else kernel(*arguments)
        if input.is_quantized:
            raise TypeError(f"input must not be quantized, got {input.dtype}")
        if not is_dynamo_compiling():
            _sharding.register_if_needed(input)
        if torch.jit.is_tracing():  # type: ignore[attr-defined]
            return op(*map(_untraced, parameters, arguments))
        return op(*arguments)

    def autograd_kernel(*arguments: Any) -> Any:
        input = arguments[0]
        if _portable.is_needed(input):
            return portable_kernel(*arguments)
        _sharding.register_if_needed(input)
        return record(kernel, *arguments) if C.is_differentiated(input) else kernel(*arguments)

    def portable_kernel(*arguments: Any) -> Any:
        # On meta tensors the kernel only checks its arguments. It would refuse portable taps.
        if "taps" not in parameters and not _portable.is_exporting_onnx():
            kernel(*[a.to("meta") if isinstance(a, Tensor) else a for a in arguments])
        return getattr(_portable, name)(*arguments)

    _library.impl(op, autograd_kernel, "Autograd")
    _library.impl(op, portable_kernel, "CompositeExplicitAutograd")
    torch.library.register_vmap(op, functools.partial(_vmap, op), lib=_library)
    return call


def linear(name: str, derivative: type[Derivative]) -> Operator:
    """A primitive that is its own `push_forward`."""
    call = primitive(name, derivative.record)
    derivative.push_forward = staticmethod(call)  # type: ignore[method-assign]
    return call


def _untraced(name: str, value: Any) -> Any:
    """Under torch.jit.trace sizes are tensors. Records them, so that they are not frozen."""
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
