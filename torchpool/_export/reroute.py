"""Decides which calls leave our kernels for torch's operators, and in what form.

`flat` holds the arguments of an operator's schema.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import torch
from torch import Tensor
from typing_extensions import Unpack

from torchpool import _torch_private as torch_private
from torchpool._arguments.values import check_tensor
from torchpool._arguments.windows import Windows
from torchpool._extension import CUDA_ARCHS, C

if TYPE_CHECKING:
    from torchpool._operators import Operator

AnyOperator: TypeAlias = "Operator[Any, Unpack[tuple[Any, ...]]]"

try:
    _FUNCTIONAL_MODE: type | None = torch_private.functional_types()[0]
except torch_private.TorchChangedError:  # The import must not fail.
    _FUNCTIONAL_MODE = None


def lacks_kernels(input: Tensor) -> bool:
    # A fake tensor can name a GPU, and asking that would start CUDA.
    if input.is_meta or (input.is_cuda and CUDA_ARCHS and not torch.cuda.is_initialized()):
        return False
    return not C.has_kernels(input.device)


def without_kernels(operator: AnyOperator, *flat: Any) -> object:
    """The operator on a device that has no kernel of ours."""
    check_tensor("input", flat[0])  # A stored program calls the operator directly.
    arguments = operator.fold(flat)
    if (result := operator.restate("device", *arguments)) is not None:
        return result
    # On meta tensors the kernel only checks its arguments. It would refuse portable taps.
    if "taps" not in operator.parameters:
        operator.kernel(*[a.to("meta") if isinstance(a, Tensor) else a for a in arguments])
    return operator.portable(*arguments)


def for_legacy_onnx(operator: AnyOperator, flat: Sequence[Any]) -> object:
    """Under torch.jit.trace: the result from torch's pooling, if the legacy exporter wants that."""
    if not torch.onnx.is_in_onnx_export():
        return None
    # ONNX has no strides, and this exporter refuses a copy to channels-last in 3d.
    arguments: list[Any] = [
        a._replace(channels_last=False) if isinstance(a, Windows) else a
        for a in operator.fold(flat)
    ]
    return operator.restate("legacy_onnx", *arguments)


def for_compiler(operator: AnyOperator, *flat: Any) -> object:
    if torch_private.onnx_opset() is not None:
        return operator.for_onnx(*operator.fold(flat))
    if lacks_kernels(flat[0]):
        return without_kernels(operator, *flat)
    return operator.restate("inductor", *operator.fold(flat))


def on_functionalization(op: Any, restate: Callable[..., object]) -> None:
    """That is where Inductor and the ONNX exporter see `op` last, in any grad mode.

    Where `restate` gives None, for the call or for one of its results, our kernel gives that.
    """

    def rule(mode: Any, op: Any, types: object, flat: Sequence[Any], keywords: object) -> object:
        if not is_being_compiled(flat[0]):
            return mode.__torch_dispatch__(op, types, flat, keywords)
        with mode:
            result = restate(*flat)
        results = result if isinstance(result, tuple) else (result,)
        if all(part is not None for part in results):
            return result
        # AOTInductor would pass None for an empty list.
        flat = tuple([[0] if isinstance(a, list) and not a else a for a in flat])
        kept = mode.__torch_dispatch__(op, types, flat, keywords)
        if result is None:
            return kept
        return tuple([k if part is None else part for part, k in zip(results, kept, strict=True)])

    if _FUNCTIONAL_MODE is not None:
        torch.library.register_torch_dispatch(op, _FUNCTIONAL_MODE, rule)


def is_being_compiled(tensor: Tensor) -> bool:
    """Whether Inductor or the ONNX exporter is functionalizing a graph that holds it."""
    is_compiling = torch_private.is_inductor_tracing() or torch_private.onnx_opset() is not None
    return is_compiling and isinstance(tensor, torch_private.functional_types()[1])


def check_functionalization(input: Tensor) -> None:
    if _FUNCTIONAL_MODE is None:
        is_being_compiled(input)  # Which raises, once that matters.
