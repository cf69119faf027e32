"""Runs a ReLU and the max pooling after it in the other order, where that is provably the same.

A ReLU never decreases, so max(relu(x)) = relu(max(x)). Where it makes two inputs equal it passes no
gradient, so the gradient is the same too, which it is not for an activation that rounds. Layers are
edited and hooked after a model is fused, so the rest is judged at each call.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

import torchpool.functional
import torchpool.nn
from torchpool import _torch_private as torch_private
from torchpool._adopt.switch import routed
from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.layout import plan_for
from torchpool._arguments.windows import sliding
from torchpool._extension import C
from torchpool._layers import Layer

# A layer, or a function's name, such as "F.relu", and its arguments after the input. Unlike the
# function itself, that can be written in the code of a graph.
Step = nn.Module | tuple[str, tuple[Any, ...], Mapping[str, Any]]

# Each with its positional parameters after the input.
_PARAMETERS = {"relu": ("inplace",)} | {
    f"{family}{rank}d": parameters
    for family, parameters in {
        "max_pool": ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"),
        "adaptive_max_pool": ("output_size", "return_indices"),
        "global_max_pool": ("return_indices",),
    }.items()
    for rank in (1, 2, 3)
}

# By exact type, since a subclass may do something else.
_LAYERS = {
    layer: kind
    for library in (nn, torchpool.nn)
    for name, layer in vars(library).items()
    for kind in _PARAMETERS
    if name.lower() == kind.replace("_", "")
}

# These return a new tensor, and keep no reference to it.
_MAKERS = {
    layer
    for name, layer in vars(nn).items()
    if re.match("Conv|Linear|(Batch|SyncBatch|Instance|Group|Layer)Norm", name)
}

_LIBRARIES = {
    "F": nn.functional,
    "torch": torch,
    "Tensor": Tensor,
    "aten": torch.ops.aten,
    "P": torchpool.functional,
}
_SCOPES = [vars(library) for library in (nn.functional, torch, Tensor, torchpool.functional)]
_CHANNELS_LAST = {("2d", 4): torch.channels_last, ("3d", 5): torch.channels_last_3d}


def function_named(name: str) -> Callable[..., Any]:
    """Stored graphs hold these names, and those of other activations, which run as written."""
    library, _, attribute = name.partition(".")
    function = getattr(_LIBRARIES[library], attribute)
    return function.default if library == "aten" else function  # type: ignore[no-any-return]


# Every spelling of the ReLU and the poolings as a function.
FUNCTIONS = [
    f"{prefix}.{name}"
    for prefix, library in _LIBRARIES.items()
    for name in (*_PARAMETERS, "relu_")
    # Outside the functional modules, adaptive max always returns indices.
    if hasattr(library, name) and (prefix in ("F", "P") or "adaptive" not in name)
]


def _kind(step: Step | None) -> str:
    if isinstance(step, tuple):
        return step[0].partition(".")[2].rstrip("_")
    return _LAYERS.get(type(step), "")


def is_pair(first: Step | None, second: Step | None) -> bool:
    return _kind(first) == "relu" and "max_pool" in _kind(second)


def _is_patched(function: object, name: str) -> bool:
    """As guided backpropagation patches F.relu, perhaps before torchpool was imported."""
    return (
        getattr(function, "__name__", None) != name
        or str(function.__module__).partition(".")[0] not in ("torch", "torchpool")
        or hasattr(function, "__wrapped__")
    )


def is_watched(layer: nn.Module) -> bool:
    """Whether calling `layer` does anything but run the `forward` that its class came with."""
    return (
        torch_private.has_hooks_or_is_compiled(layer)
        or "forward" in vars(layer)
        or _is_patched(type(layer).forward, "forward")
    )


def is_maker(layer: nn.Module) -> bool:
    """Whether only its caller gets to see the result of `layer`."""
    return type(layer) in _MAKERS and not is_watched(layer)


def is_eager(input: Any) -> bool:
    """Tracers, compilers, transforms, modes and subclasses get the model as it was written.

    So does a checkpoint. It expects its second run to save what the first did, whatever has changed
    in between.
    """
    return (
        not torch.compiler.is_compiling()
        and type(input) in (Tensor, nn.Parameter)
        and C.is_ordinary(input)
        and not torch_private.is_function_mode_watching()
        and not torch_private.is_checkpointing()
    )


def _is_stock(step: Step) -> bool:
    """Whether it does what its name says, and nothing else."""
    if isinstance(step, nn.Module) and is_watched(step):
        return False
    kind = _kind(step)
    names = (kind, "relu_") if kind == "relu" else (kind,)
    return not any(_is_patched(scope[n], n) for n in names for scope in _SCOPES if n in scope)


def _is_ours(step: Step) -> bool:
    return isinstance(step, Layer) or (isinstance(step, tuple) and step[0].startswith("P."))


def _options(step: Step) -> Mapping[str, Any]:
    if isinstance(step, nn.Module):
        return vars(step)
    name, args, kwargs = step
    positional = dict(zip(_PARAMETERS[_kind(step)], args, strict=False))
    return {"inplace": name.endswith("_"), **positional, **kwargs}


def _run(step: Step, input: Tensor) -> Any:
    if isinstance(step, nn.Module):
        return step(input)
    name, args, kwargs = step
    if name.startswith("Tensor."):  # `input` may be a tracer's stand-in.
        return getattr(input, name.removeprefix("Tensor."))(*args, **kwargs)
    return function_named(name)(input, *args, **kwargs)


def _gives_only_inputs(input: Tensor, pool: Step) -> bool:
    """Not indices, nor the -inf of a window with no real tap, which the ReLU must not change."""
    options = _options(pool)
    if options.get("return_indices") or options.get("padding_mode"):
        return False
    if options.get("footprint") is not None:
        return False
    padding, dilation = options.get("padding", 0), options.get("dilation", 1)
    # The usual cases need no argument rules. torch's own pooling refuses padding that could do it.
    if type(padding) is type(dilation) is int and (
        padding == 0 or (dilation == 1 and not _is_ours(pool))
    ):
        return True
    try:
        plan = plan_for(input, int(_kind(pool)[-2]), None, None)
        windows = sliding(plan, options.get("kernel_size", ()), None, padding, dilation, False)
    except (WrongValue, WrongType):  # The pooling will word it.
        return False
    return windows.lacks_padding() or (set(windows.dilation) == {1} and windows.pads_within_span())


def _keeps_strides(input: Tensor, pool: Step) -> bool:
    """A ReLU gives its result and its gradient the usual strides of the input's memory format."""
    kind, format = _kind(pool), torch.contiguous_format
    # The gradient of this one is contiguous, whatever the input is.
    if not input.is_contiguous() and kind != "adaptive_max_pool3d":
        format = _CHANNELS_LAST.get((kind[-2:], input.dim()), format)
    usual = torch.empty(input.shape, device="meta", memory_format=format)
    return input.stride() == usual.stride() and not _options(pool).get("layout")


def _commutes(input: Tensor, activation: Step, pool: Step, is_private: bool) -> bool:
    return (
        is_pair(activation, pool)
        and _is_stock(activation)
        and _is_stock(pool)
        # Whoever else holds the input expects a ReLU in place to change it.
        and (is_private or not _options(activation).get("inplace"))
        and _gives_only_inputs(input, pool)
        and _keeps_strides(input, pool)
    )


def pool_first(
    input: Tensor, activation: Step, pool: Step, maker: nn.Module | bool | None = None
) -> Any:
    """`pool(activation(input))`. Pickled graphs name this function.

    `maker` is the layer that made `input` for this pair alone, or True if nobody else can hold it.
    """
    is_private = is_maker(maker) if isinstance(maker, nn.Module) else bool(maker)
    if is_eager(input) and _commutes(input, activation, pool, is_private):
        with routed(C.Route.RECTIFIED):
            pooled = _run(pool, input)
            if C.set_route(C.Route.OURS) == C.Route.OURS:  # The switch has applied the ReLU.
                return pooled
        # Unless torch has saved the input, which its owner is free to change.
        if _is_ours(pool) or not pooled.requires_grad:
            # Autograd would keep the result of a ReLU, which its user is free to change too.
            return pooled.masked_fill_(pooled <= 0, 0) if pooled.requires_grad else pooled.relu_()
    return _run(pool, _run(activation, input))


torch_private.refuse_scripting(
    pool_first,
    "torch.jit.script cannot compile a fused fx.GraphModule; call torchpool.revert on it first",
)
