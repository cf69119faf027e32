"""Runs an activation and the max pooling after it in the other order, where that is the same.

If f never decreases, max(f(x)) = f(max(x)). Layers are edited and hooked after a model is fused, so
all of that is judged at each call.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import has_torch_function

import torchpool.functional
import torchpool.nn
from torchpool import _torch_private as torch_private
from torchpool._arguments.values import is_sequence
from torchpool._extension import C
from torchpool._switch import routed

# A function's name in `FUNCTIONS`, and its arguments after the input. Unlike the function itself,
# this can be written in the code of a graph.
Call = tuple[str, tuple[Any, ...], Mapping[str, Any]]

# Each with its positional parameters after the input.
_ACTIVATIONS = {
    "relu": ("inplace",),
    "relu6": ("inplace",),
    "leaky_relu": ("negative_slope", "inplace"),
    "elu": ("alpha", "other"),  # `inplace` or a scale, by which function it is.
    "hardtanh": ("min_val", "max_val", "inplace"),
    "tanh": (),
    "sigmoid": (),
}
_POOLS = {
    f"{family}{rank}d": parameters
    for family, parameters in {
        "max_pool": ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"),
        "adaptive_max_pool": ("output_size", "return_indices"),
        "global_max_pool": ("return_indices",),
    }.items()
    for rank in (1, 2, 3)
}
_PARAMETERS = _ACTIVATIONS | _POOLS

# By exact type, since a subclass may do something else.
_LAYERS = {
    layer: kind
    for library in (nn, torchpool.nn)
    for name, layer in vars(library).items()
    for kind in _PARAMETERS
    if name.lower() == kind.replace("_", "") and isinstance(layer, type)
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

# Every spelling of the activations and poolings as a function. Stored graphs hold these names.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    f"{prefix}.{name}": getattr(function, "default", function)
    for prefix, library in _LIBRARIES.items()
    for name in (*_PARAMETERS, *(f"{name}_" for name in _ACTIVATIONS))
    if (function := getattr(library, name, None))
    # Outside the functional modules, adaptive max always returns indices.
    and (prefix in ("F", "P") or "adaptive" not in name)
}


def _kind(step: object) -> str | None:
    if isinstance(step, str):
        return step.partition(".")[2].rstrip("_")
    return _LAYERS.get(type(step))


def is_pair(first: object, second: object) -> bool:
    """Whether these layers, or names in `FUNCTIONS`, are an activation and a max pooling."""
    return _kind(first) in _ACTIVATIONS and _kind(second) in _POOLS


def is_watched(layer: nn.Module) -> bool:
    """Whether calling `layer` does anything but run its class's `forward`."""
    return torch_private.has_hooks_or_is_compiled(layer) or "forward" in vars(layer)


def is_eager(input: object) -> bool:
    """Tracers, compilers and transforms get the model as it was written."""
    return not torch.compiler.is_compiling() and isinstance(input, Tensor) and C.is_ordinary(input)


class _Step(NamedTuple):
    kind: str
    options: Mapping[str, Any]
    is_ours: bool
    is_watched: bool


def _run(step: nn.Module | Call, input: Tensor) -> Any:
    if isinstance(step, nn.Module):
        return step(input)
    name, args, kwargs = step
    if name.startswith("Tensor."):  # `input` may be a tracer's stand-in.
        return getattr(input, name.removeprefix("Tensor."))(*args, **kwargs)
    return FUNCTIONS[name](input, *args, **kwargs)


def _describe(step: nn.Module | Call) -> _Step:
    if isinstance(step, nn.Module):
        is_ours = type(step).__module__ == torchpool.nn.__name__
        return _Step(_kind(step) or "", vars(step), is_ours, is_watched(step))
    name, args, kwargs = step
    kind = _kind(name) or ""
    options = {"inplace": name.endswith("_"), **dict(zip(_PARAMETERS[kind], args, strict=False))}
    return _Step(kind, {**options, **kwargs}, name.startswith("P."), False)


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, str) or not is_sequence(value):
        return [value]
    return [number for item in value for number in _numbers(item)]


def _fills_every_window(pool: _Step, input: Tensor) -> bool:
    """A window with no real tap gives -inf, which an activation must not then change."""
    padding = _numbers(pool.options.get("padding", 0))
    if not any(padding):
        return True
    lengths = input.shape if pool.is_ours else input.shape[-int(pool.kind[-2]) :]
    if max(_numbers(pool.options.get("dilation", 1))) > min(lengths, default=0):
        return False
    if not pool.is_ours or isinstance(padding[0], str):
        return True
    return bool(max(padding) < min(_numbers(pool.options["kernel_size"])))


def _commutes(activation: _Step, pool: _Step, input: Tensor) -> bool:
    options = activation.options
    return (
        activation.kind in _ACTIVATIONS
        and pool.kind in _POOLS
        and not (activation.is_watched or pool.is_watched)
        and input.is_floating_point()
        and options.get("negative_slope", options.get("alpha", 0)) >= 0
        and not options.keys() & {"out", "other", "scale", "input_scale"}
        and not pool.options.get("return_indices")
        and _fills_every_window(pool, input)
    )


def pool_first(
    input: Tensor,
    activation: nn.Module | Call,
    pool: nn.Module | Call,
    maker: nn.Module | None = None,
) -> Any:
    """`pool(activation(input))`. `maker` is the layer that made `input` for this pair alone.

    Pickled graphs name this function.
    """
    if not is_eager(input):
        return _run(pool, _run(activation, input))
    first, second = _describe(activation), _describe(pool)
    if not _commutes(first, second, input):
        return _run(pool, _run(activation, input))

    is_relu = first.kind == "relu"
    # Inside the pooling, a subclass or a mode that records calls would not see the ReLU.
    rectifies = is_relu and not has_torch_function((input,))
    with routed(C.Route.RECTIFIED if rectifies else C.Route.ONCE):
        pooled = _run(pool, input)
        was_served = C.set_route(C.Route.OURS) == C.Route.OURS

    is_private = maker is not None and type(maker) in _MAKERS and not is_watched(maker)
    if first.options.get("inplace") and not is_private:
        # Whoever else holds the input expects it to change. It is kept only if they do hold it.
        activated = _run(activation, input)
        if pooled.requires_grad and not was_served:  # The pooling may have saved what has changed.
            return _run(pool, activated)
    if rectifies and was_served:
        return pooled
    # The result of a pooling may be changed in place, so autograd must not keep this one.
    if is_relu and pooled.requires_grad:
        return torch.where(pooled <= 0, 0, pooled)
    output = _run(activation, pooled)
    keeps_output = output is pooled or first.kind in ("tanh", "sigmoid")
    return output.clone() if keeps_output and output.requires_grad else output


def _refuse_scripting() -> None:
    raise NotImplementedError(
        "torch.jit.script cannot compile a fused fx.GraphModule; call torchpool.revert on it first"
    )


pool_first.__prepare_scriptable__ = _refuse_scripting  # type: ignore[attr-defined]
