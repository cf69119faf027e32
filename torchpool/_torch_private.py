"""Every private or experimental name of torch's that the package looks up.

Each is looked up when a feature needs it, so a rename breaks that feature and no other.
"""

# mypy: allow-untyped-calls, no-warn-return-any
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

P = ParamSpec("P")
R = TypeVar("R")


class TorchChangedError(RuntimeError):
    """This torch lacks a name that a feature needs."""


def _needed_for(feature: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    def decorate(use: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(use)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                return use(*args, **kwargs)
            except (AttributeError, ImportError, KeyError) as error:
                raise TorchChangedError(
                    f"torchpool cannot support {feature} on torch {torch.__version__}, which has "
                    f"changed a private name ({error}). Use a newer torchpool or an older torch"
                ) from error

        return guarded

    return decorate


@_needed_for("GPUs")
def on_cuda_start() -> Callable[[Callable[[], None]], None]:
    return torch.cuda._lazy_call


@_needed_for("gradients under transforms, modes and compilers")
def are_transforms_active() -> bool:
    return torch._C._are_functorch_transforms_active()


@_needed_for("torch.func")
def single_level_autograd() -> tuple[type, Callable[[], Any]]:
    """The kind of Function that runs within one level of a transform, and the context for it."""
    base = torch.autograd.function._SingleLevelFunction
    return base, torch._functorch.utils.enable_single_level_autograd_function


@_needed_for("forward-mode differentiation")
def forward_mode_enabled() -> Any:
    return torch.autograd.forward_ad._set_fwd_grad_enabled(True)


@_needed_for("torch.jit.trace and profile")
def parameters_of(op: Any) -> list[Any]:
    return op._schema.arguments


@_needed_for("profile")
def torch_function_disabled() -> Any:
    return torch._C.DisableTorchFunction()


@_needed_for("fuse")
def has_hooks_or_is_compiled(layer: nn.Module) -> bool:
    shared = nn.modules.module
    return bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or shared._global_forward_hooks
        or shared._global_forward_pre_hooks
        or shared._global_backward_hooks
        or shared._global_backward_pre_hooks
        or layer._compiled_call_impl is not None
    )


@_needed_for("convert and revert of TorchScript models")
def script_methods(module: Any) -> list[Any]:
    return [module._c._get_method(name) for name in module._c._method_names()]


@_needed_for("DTensor")
def register_sharding(op: Any, strategies: Callable[..., Any]) -> None:
    from torch.distributed.tensor import DTensor, _op_schema, experimental

    experimental.register_sharding(op)(strategies)
    # By default DTensor caches result shapes without regard to the arguments before the first int.
    every_argument = _op_schema.RuntimeSchemaInfo(static_argnum=1, needs_pytree=True)
    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[op] = every_argument


@_needed_for("Inductor and ONNX export")
def functional_types() -> tuple[type, type[Tensor]]:
    """The mode that functionalizes a graph, and the tensors that it makes."""
    from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode

    return FunctionalTensorMode, FunctionalTensor


@_needed_for("Inductor")
def unsafe_index() -> Callable[..., Tensor]:
    return torch.ops.aten._unsafe_index


@_needed_for("Inductor")
def graph_being_traced() -> torch.fx.Graph | None:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    mode: Any = get_proxy_mode()
    return None if mode is None else mode.tracer.graph


# The modules that are recognised by their frames. Unlike torch's flags, those are this thread's.
OPERATOR_CALLS = "torch._ops"
_INDUCTOR = "torch._inductor.compile_fx"  # If it moves, compiled graphs keep our kernels.
_ONNX_EXPORTER = "torch.onnx._internal.exporter._compat"
_LEGACY_ONNX_EXPORTER = "torch.onnx._internal.torchscript_exporter.utils"


class Compiler(NamedTuple):
    is_onnx: bool
    opset: int | None


@_needed_for("ONNX export")
def calling_compiler() -> Compiler | None:
    """Inductor or the ONNX exporter, whichever is nearer on the call stack."""
    frame = _frame_of(_ONNX_EXPORTER, _INDUCTOR)
    if frame is None:
        _check_exporter_is_known()
        return None
    is_onnx = frame.f_globals["__name__"] == _ONNX_EXPORTER
    return Compiler(is_onnx, frame.f_locals["opset_version"] if is_onnx else None)


@_needed_for("ONNX export")
def is_legacy_onnx_calling() -> bool:
    _check_exporter_is_known()
    return _frame_of(_LEGACY_ONNX_EXPORTER) is not None


def _check_exporter_is_known() -> None:
    if _frame_of("torch.onnx") and not _frame_of(_ONNX_EXPORTER, _LEGACY_ONNX_EXPORTER):
        raise ImportError(f"the export ran neither {_ONNX_EXPORTER} nor {_LEGACY_ONNX_EXPORTER}")


def _frame_of(*modules: str) -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") not in modules:
        frame = frame.f_back
    return frame
