"""Every private or experimental name of torch's that the package looks up.

Each is looked up when a feature needs it, so a rename breaks that feature and no other. Only
`schema_of` is needed at import. Whatever reads a stack or a traceback, for want of a hook, is here.
"""

import functools
import inspect
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any, ClassVar, ParamSpec, TypeVar

import torch
from torch import Tensor, fx, nn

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


@_needed_for("gradients under transforms, modes and compilers")
def are_transforms_active() -> bool:
    return torch._C._are_functorch_transforms_active()


@_needed_for("torch.func")
def single_level_autograd() -> tuple[type, Callable[[], AbstractContextManager[None]]]:
    """The kind of Function that runs within one level of a transform, and the context for it."""
    base = torch.autograd.function._SingleLevelFunction
    return base, torch._functorch.utils.enable_single_level_autograd_function


@_needed_for("forward-mode differentiation")
def forward_mode_enabled() -> AbstractContextManager[None]:
    return torch.autograd.forward_ad._set_fwd_grad_enabled(True)


@_needed_for("its operators")
def schema_of(op: Any) -> Any:
    return op._schema


@_needed_for("profile")
def torch_function_disabled() -> AbstractContextManager[None]:
    return torch._C.DisableTorchFunction()


@_needed_for("profile")
def never_compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Nor is what it calls. torch.compiler.disable would import Dynamo, which takes seconds."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@_needed_for("profile")
def import_for_gradients() -> None:
    """What the first `autograd.grad` imports. Running one would also start a GPU's driver."""
    import torch.fx.experimental.symbolic_shapes  # noqa: F401


def place_in_users_source() -> str:
    """The innermost line outside Python and its installed packages, or else outside torch."""
    installed = None
    for frame, line in traceback.walk_stack(None):
        # The code that torch.fx generates belongs to no module.
        name = frame.f_globals.get("__package__") or frame.f_globals.get("__name__", "torch")
        package = name.partition(".")[0]
        if package not in ("torch", "torchpool") and package not in sys.stdlib_module_names:
            place = f"{frame.f_code.co_filename}:{line}"
            if "site-packages" not in place and "dist-packages" not in place:
                return place
            installed = installed or place
    return installed or "unknown"


@_needed_for("profile")
def watch_compiled_code() -> Callable[[], bool]:
    """Returns what ends the watch, and says whether any code from torch.compile has run."""
    set_hook: Any = torch._C._dynamo.eval_frame.set_guard_complete_hook
    has_hit = False

    def graphs() -> int:
        utils = sys.modules.get("torch._dynamo.utils")
        return utils.counters["stats"]["unique_graphs"] if utils else 0

    def on_lookup(is_hit: bool) -> bool:
        nonlocal has_hit
        has_hit |= is_hit
        return previous(is_hit) if previous else is_hit

    def end() -> bool:
        set_hook(previous)
        return has_hit or graphs() > graphs_before  # A first call looks nothing up.

    graphs_before, previous = graphs(), set_hook(on_lookup)
    return end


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


@_needed_for("fuse")
def is_function_mode_watching() -> bool:
    """The mode behind `torch.set_default_device` looks only at calls that make new tensors."""
    modes = torch.overrides._get_current_function_mode_stack()
    return any(not isinstance(mode, torch.utils._device.DeviceContext) for mode in modes)


@_needed_for("checkpoints")
def is_checkpointing() -> bool:
    """Whether a non-reentrant checkpoint counts what autograd saves, in its first run or later."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(False)
    if hooks is None:
        return False
    from torch.utils import checkpoint

    return getattr(inspect.unwrap(hooks[0]), "__globals__", None) is vars(checkpoint)


@_needed_for("masks")
def forward_hooks(layer: nn.Module) -> Iterable[object]:
    return layer._forward_hooks.values()


def copy_meta(source: fx.Node, node: fx.Node, *, is_opaque: bool) -> None:
    """A tracer records the call of an opaque node as it is, and does not look inside."""
    node.meta = {**source.meta, "is_wrapped": is_opaque}


def refuse_scripting(function: object, message: str) -> None:
    def refuse() -> None:
        raise NotImplementedError(message)

    vars(function)["__prepare_scriptable__"] = refuse


class Traceable(nn.Module):
    """The undocumented ways in which torch.fx and TorchScript ask a layer, under names of ours."""

    # TorchScript compiles every other property.
    __jit_unused_properties__: ClassVar[list[str]] = ["_resolved"]

    def _as_leaf(self, tracer: Any, args: object, kwargs: object) -> fx.Proxy | None:
        """The node for a call that torch.fx is about to trace through, or None to let it."""
        raise NotImplementedError

    def _call_impl(self, *args: object, **kwargs: object) -> object:
        input = args[0] if args else kwargs.get("input")
        leaf = self._as_leaf(input.tracer, args, kwargs) if isinstance(input, fx.Proxy) else None
        call: Callable[..., object] = super()._call_impl
        return call(*args, **kwargs) if leaf is None else leaf

    def __prepare_scriptable__(self) -> "Traceable":
        if self._resolved is None:
            raise NotImplementedError(f"torch.jit.script cannot compile {self}; use jit.trace")
        return self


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


@_needed_for("torch.compile")
def fake_mode_type() -> type:
    return torch._subclasses.FakeTensorMode


@_needed_for("torch.compile")
def add_to_cache_keys(name: str, value: Callable[[], str]) -> None:
    """For what Inductor compiles on this thread from now on, if it is in use."""
    if config := sys.modules.get("torch._inductor.config"):
        entries = {**config.unsafe_marked_cacheable_functions, name: value()}
        config.unsafe_marked_cacheable_functions = entries  # type: ignore[attr-defined]


@_needed_for("tensors as options")
def holds_values(tensor: Tensor) -> bool:
    """It does not if it is a tracer's stand-in, or is mapped by vmap."""
    is_fake = torch._subclasses.fake_tensor.is_fake(tensor)
    return not is_fake and not torch._C._functorch.is_batchedtensor(tensor)


def number_as_constant(number: float) -> float:
    """Under Dynamo, its value now. Another makes it compile again."""
    return torch.fx.experimental.symbolic_shapes.guard_scalar(number)


def elements_as_constants(array: object) -> object:
    """Under Dynamo, `array.tolist()` as it is now. Other elements make it compile again."""
    from torch._dynamo.comptime import comptime

    elements = None
    comptime(_fill_in_elements)
    return elements


@_needed_for("arrays as options under torch.compile")
def _fill_in_elements(context: Any) -> None:
    from torch._dynamo import guards, source
    from torch._dynamo.variables.builder import SourcelessBuilder

    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    array = frame.symbolic_locals["array"].realize()
    node = array.as_proxy().node
    if node.op not in ("placeholder", "get_attr") or node.meta["example_value"]._version > 0:
        context.graph_break("torchpool needs a constant: pass a list, or an array made outside")
    listed = source.CallFunctionNoArgsSource(source.AttrSource(array.source, "tolist"))
    guards.install_guard(listed.make_guard(guards.GuardBuilder.EQUALS_MATCH))
    elements = array.get_real_value().tolist()
    frame.symbolic_locals["elements"] = SourcelessBuilder.create(frame, elements)


@_needed_for("unpooling on other devices")
def assert_on_device(condition: Tensor, message: str) -> None:
    torch._assert_async(condition, message)


@_needed_for("Inductor")
def unsafe_index(tensor: Tensor, indices: list[Tensor | None]) -> Tensor:
    elements: Tensor = torch.ops.aten._unsafe_index(tensor, indices)
    return elements


@_needed_for("Inductor and ONNX export")
def cond(condition: Tensor, then: object, otherwise: object, operands: object) -> list[Tensor]:
    """Not torch.cond, which would start Dynamo in the middle of a trace."""
    return list(torch.ops.higher_order.cond(condition, then, otherwise, operands))


@_needed_for("Inductor")
def graph_being_traced() -> fx.Graph | None:
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    mode: Any = get_proxy_mode()
    return None if mode is None else mode.tracer.graph


@_needed_for("Inductor")
def is_inductor_tracing() -> bool:
    """Inductor keeps this state for each thread."""
    if "torch._inductor" not in sys.modules:
        return False
    from torch._inductor.virtualized import NullHandler, V

    return V.aot_compilation is True or not isinstance(V.fake_mode, NullHandler)


@_needed_for("torch.compile under enable")
def is_packaging() -> bool:
    """Whether Inductor is compiling ahead of time on this thread, as AOTInductor."""
    from torch._inductor.virtualized import V

    return V.aot_compilation is True


@_needed_for("torch.compile under enable")
def intercept_tracing(name: str, kernel: Callable[..., object]) -> bool:
    """Compilers will call `kernel(original, *arguments)` for this ATen operator, above autograd.

    Returns whether one has called it before.
    """
    op, keys = getattr(torch.ops.aten, name).default, torch._C.DispatchKey
    key = keys.CompositeImplicitAutograd if op._can_decompose() else keys.Autograd
    was_traced = bool(op._dispatch_cache)
    original = op.py_kernels.pop(key, functools.partial(op._op_dk, key))
    op.py_impl(key)(functools.partial(kernel, original))
    return was_traced


@_needed_for("torch.compile under enable")
def forget_compiled_code() -> None:
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset_code_caches()


@_needed_for("torch.compile under enable")
def guard_frame(owner: object, attribute: str, context: Callable[[], Any]) -> None:
    """The frame that Dynamo is tracing, if any, is compiled within `context`, and its code serves
    only while the attribute keeps its value.
    """
    converter = sys.modules.get("torch._dynamo.symbolic_convert")
    tracer = converter and getattr(converter.tls, "current_tx", None)
    if not tracer or (frame := tracer.output).export or "call_user_compiler" in vars(frame):
        return
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource, GlobalSource

    source = AttrSource(GlobalSource(frame.install_global_by_id("__torchpool", owner)), attribute)
    install_guard(source.make_guard(GuardBuilder.EQUALS_MATCH))
    frame.call_user_compiler = context()(frame.call_user_compiler)


_ONNX_EXPORTER = "torch.onnx._internal.exporter._compat"


@_needed_for("ONNX export")
def onnx_opset() -> int | None:
    """That of the export on this thread, if any. torch's flag is global, and lacks the opset."""
    if "torch.onnx" not in sys.modules or not torch.onnx.is_in_onnx_export():
        return None
    frames = {frame.f_globals.get("__name__"): frame for frame, _ in traceback.walk_stack(None)}
    if _ONNX_EXPORTER in frames:
        return int(frames[_ONNX_EXPORTER].f_locals["opset_version"])
    if "torch.onnx" in frames:
        raise ImportError(f"the export did not run {_ONNX_EXPORTER}")
    return None


@_needed_for("its error messages")
def is_from_compiled_code(error: Exception) -> bool:
    """Rather than from a hook or a mode during the call that was just made, which has a frame."""
    _caller, *inner = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    return not inner or inner[-1] is torch._ops.OpOverload.__call__.__code__
