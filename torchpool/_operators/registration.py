"""Registers a compiled operator with autograd, vmap, compilers and other devices."""

# mypy: allow-untyped-calls
import functools
import operator
import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments import WrongType, WrongValue
from torchpool._extension import C
from torchpool._formulations import reroute
from torchpool._operators import sharding
from torchpool._operators.axes import Axes
from torchpool._operators.derivative import Derivative, Options

Operator = Callable[..., Any]

_REFUSALS: dict[type, type[Exception]] = {ValueError: WrongValue, TypeError: WrongType}

_library = torch.library.Library("torchpool", "FRAGMENT")
try:
    _functional_mode: type | None = torch_private.functional_types()[0]
except torch_private.TorchChangedError:
    _functional_mode = None


def declare(
    name: str, axes: Axes, record: Callable[[Options], Any], *, tensors: int = 1, results: int = 1
) -> Operator:
    """The function that calls `torch.ops.torchpool._<name>`, with the arguments of its schema.

    Those are `tensors` tensors, of which only the first is differentiated, and then the options.
    When autograd is watching, `record` is given them all, and runs the kernel and a `Derivative`.
    """
    kernel = getattr(C, name)
    op = getattr(torch.ops.torchpool, f"_{name}").default

    def call(*arguments: Any) -> Any:
        if is_dynamo_compiling():
            return op(*arguments)
        input = arguments[0]
        try:
            # What `op` would come to, without two trips between Python and the dispatcher.
            if C.is_ordinary(input):
                return record(arguments) if C.is_differentiated(input) else kernel(*arguments)
            sharding.register_if_needed(input)
            if not torch.jit.is_tracing():  # type: ignore[attr-defined]
                return op(*arguments)
            if (result := reroute.for_legacy_onnx(name, arguments)) is not None:
                return result
            names = [parameter.name for parameter in torch_private.parameters_of(op)]
            options = map(_record_sizes, names[tensors:], arguments[tensors:])
            return op(*arguments[:tensors], *options)
        except (ValueError, TypeError) as error:
            raise_if_refusal(error)
            raise

    def autograd_kernel(*arguments: Any) -> Any:
        input = arguments[0]
        if _functional_mode is None and torch_private.calling_compiler():
            torch_private.functional_types()  # Raises, now that it matters.
        if reroute.lacks_kernels(input):
            return without_kernels(*arguments)
        sharding.register_if_needed(input)
        return record(arguments) if C.is_differentiated(input) else kernel(*arguments)

    def vmap_rule(info: Any, in_dims: tuple[int | None, ...], *arguments: Any) -> tuple[Any, int]:
        """The mapped dimension is one more batch dimension, in front."""
        mapped = zip(arguments[:tensors], in_dims, strict=False)
        batched = [_batch_first(tensor, dim, info.batch_size) for tensor, dim in mapped]
        return op(*batched, *axes.behind_batch(*arguments[tensors:])), 0

    without_kernels = functools.partial(reroute.without_kernels, name)
    functionalize = functools.partial(reroute.functionalize, name)
    _library.impl(op, autograd_kernel, "Autograd")
    _library.impl(op, without_kernels, "CompositeExplicitAutograd")
    if _functional_mode is not None:
        torch.library.register_torch_dispatch(op, _functional_mode, functionalize, lib=_library)
    torch.library.register_vmap(op, vmap_rule, lib=_library)
    sharding.add(op, axes, tensors, results)
    return call


def declare_linear(
    name: str, axes: Axes, derivative: type[Derivative], *, tensors: int = 1
) -> Operator:
    """An operator that is its own `push_forward`. Its other tensors are saved for both passes."""
    kernel = getattr(C, name)

    def record(arguments: Options) -> Any:
        output = kernel(*arguments)
        return derivative.record(output, arguments[0], arguments[tensors:], arguments[1:tensors])

    def push_forward(tangent: Tensor, options: Options, *saved: Tensor) -> Any:
        return call(tangent, *saved, *options)

    call = declare(name, axes, record, tensors=tensors)
    derivative.push_forward = staticmethod(push_forward)  # type: ignore[method-assign]
    return call


def raise_if_refusal(error: Exception) -> None:
    """Raises it as our own, if it comes from one of our compiled checks."""
    if type(error) in _REFUSALS and _is_from_operator(error):
        raise _REFUSALS[type(error)](*error.args) from None


def _is_from_operator(error: Exception) -> bool:
    """A compiled check can raise only Python's own types, as can a hook or mode during the call.

    It has no frame, though, so its error starts in ours, or in that of `torch.ops`.
    """
    *_, (innermost, _line) = traceback.walk_tb(error.__traceback__)
    module = str(innermost.f_globals.get("__name__"))
    return module.startswith("torchpool.") or module == torch_private.OPERATOR_CALLS


def _record_sizes(name: str, option: Any) -> Any:
    """Under torch.jit.trace sizes are tensors. Records them, so that they are not frozen."""
    if isinstance(option, Tensor):
        C.trace_integer(name, option)
        return operator.index(option)
    if not isinstance(option, (tuple, list)):
        return option
    for index, size in enumerate(option):
        if isinstance(size, Tensor):
            C.trace_size(name, len(option), index, size)
    return [operator.index(size) for size in option]


def _batch_first(tensor: Tensor | None, dim: int | None, batch_size: int) -> Tensor | None:
    if tensor is None:
        return None
    return tensor.expand(batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
