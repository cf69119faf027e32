"""Switches a model between torch's pooling layers and ours."""

import inspect
import re
import warnings
from typing import Any

import torch
from torch import fx

from torchpool import _torch_private as torch_private
from torchpool import functional, nn
from torchpool._adopt.fuse import Model, as_written, can_unfuse, graphs_of, has_mask, unfuse
from torchpool._arguments import ArgumentError
from torchpool._layers import Layer
from torchpool._layers.twins import extras_in_use

_LAYERS = {name: layer for name, layer in vars(nn).items() if not name.startswith("_")}
_OURS = {layer._stock: layer for layer in _LAYERS.values() if layer._stock}
_LAYER_OF = {layer._function: layer for layer in _OURS.values()}

# As TorchScript and as torch.fx print them.
_TORCH_POOLING = re.compile(r"aten(::|\.)_?(adaptive_|fractional_)?(max|avg)_(un)?pool\dd")
_OUR_OPERATORS = re.compile(r"torchpool(::|\.)_[a-z_]+")


def convert(model: Model) -> Model:
    """Switches every torch.nn pooling layer in ``model`` to torchpool's, in place.

    Each layer stays the same object, with its hooks and attributes. Subclasses of torch's layers
    are left alone, since they may pool differently. A scripted, traced or exported model has no
    layers left to switch, and gets a warning: run it under ``enable``.

    Returns:
        ``model``.

    Raises:
        ValueError: If a layer has an attribute that torch ignores and that would become an option,
            such as ``dilation`` on an average. Nothing has changed.
    """
    _check_module("convert", model)
    layers = {name: layer for name, layer in model.named_modules() if type(layer) in _OURS}
    for name, layer in layers.items():
        if strays := extras_in_use(layer, _OURS[type(layer)]._extras):
            raise ArgumentError(
                f"convert: {name or 'model'} is {layer} with {strays[0]}="
                f"{getattr(layer, strays[0])!r}, which torch ignores and torchpool would obey. "
                "Delete the attribute first"
            )
    if found := _find_operator(model, _TORCH_POOLING):
        warnings.warn(
            f"convert: {found}, which has no layer to switch and stays with torch. "
            "Use torchpool.enable(), or convert the model before it is recorded",
            stacklevel=2,
        )
    for layer in layers.values():
        layer.__class__ = _OURS[type(layer)]
    return model


def revert(model: Model) -> Model:
    """Switches every torchpool layer in ``model`` to torch.nn's, and undoes ``fuse``, in place.

    In an ``fx.GraphModule``, calls of our functions become calls of torch's. An option that torch
    spells differently is rewritten: ``padding="valid"`` becomes 0.

    Returns:
        ``model``.

    Raises:
        ValueError: If torch lacks a layer, a function or an option that is in use, or if the
            model was scripted, traced or exported with our operators. Nothing has changed.
    """
    _check_module("revert", model)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Layer)}
    for name, layer in layers.items():
        where = f"revert: {name or 'model'} is {layer}"
        if type(layer) not in _OURS.values():
            raise ArgumentError(f"{where}, and torch.nn has no such layer")
        if options := layer._beyond_torch():
            raise ArgumentError(f"{where}, and torch.nn's cannot take its {' or '.join(options)}")
    if found := _find_operator(model, _OUR_OPERATORS):
        raise ArgumentError(f"revert: {found}. Revert the model before it is recorded")
    for name, module in model.named_modules():
        if not can_unfuse(module):
            raise ArgumentError(
                f"revert: {name or 'model'} became a {type(module).__name__} after it was fused. "
                "Revert the model before it is wrapped"
            )
        for graph in graphs_of(module):
            for node in as_written(graph).nodes:
                _torch_call(node, module, name)

    for name, module in model.named_modules():
        unfuse(module)
        if isinstance(module, fx.GraphModule):
            _revert_calls(module, name)
    for layer in layers.values():
        vars(layer).update(layer._twin_options())
        for extra in layer._extras:
            vars(layer).pop(extra, None)
        layer.__class__ = layer._stock
    return model


def _revert_calls(root: fx.GraphModule, name: str) -> None:
    nodes = [node for graph in graphs_of(root) for node in graph.nodes]
    calls = {node: call for node in nodes if (call := _torch_call(node, root, name))}
    for node, (function, arguments) in calls.items():
        node.target, node.args, node.kwargs = function, (arguments.pop("input"),), arguments
    for node in nodes:
        if _is_own_mask(node, root) and not node.users:
            node.graph.erase_node(node)
    if calls:
        root.recompile()


def _find_operator(model: torch.nn.Module, pattern: re.Pattern[str]) -> str | None:
    """Says where a recorded part of `model` calls an operator with such a name."""
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            methods = torch_private.script_methods(module)
            code = "".join(str(method.inlined_graph) for method in methods)
        else:
            nodes = [node for graph in graphs_of(module) for node in graph.nodes]
            code = " ".join(str(node.target) for node in nodes if node.op == "call_function")
        if found := pattern.search(code):
            return f"{name or 'model'} is a recorded program that calls {found[0]}"
    return None


def _is_own_mask(value: Any, root: torch.nn.Module) -> bool:
    """Whether it is the parameter of a layer that was traced alone. That goes with the layer."""
    return type(root).__name__ in _LAYERS and getattr(value, "target", None) == "mask"


def _torch_call(
    node: fx.Node, root: torch.nn.Module, module_name: str
) -> tuple[Any, dict[str, Any]] | None:
    """If `node` calls a function of ours, torch's and the keywords that make it do the same."""
    function: Any = node.target
    if node.op == "call_module" and has_mask(node):
        layer = root.get_submodule(function)
        if type(layer).forward is Layer.forward:
            raise ArgumentError(f"revert: {function} is {layer}, and torch's cannot take its mask")
    if not any(function is ours for ours in vars(functional).values()):
        return None
    where = f"revert: {module_name or 'model'} calls {function.__name__}"
    if function not in _LAYER_OF:
        raise ArgumentError(f"{where}, and torch has no such function")
    given = inspect.signature(function).bind(*node.args, **node.kwargs).arguments
    mask = given.pop("mask", None)
    if mask is not None and not _is_own_mask(mask, root):
        raise ArgumentError(f"{where}, and torch's cannot take its mask")
    # The layer knows torch's spellings. For a size that the graph computes, any length will do.
    constants: Any = fx.map_arg(given, lambda _: 1 << 20)
    constants = {name: value for name, value in constants.items() if name != "_random_samples"}
    parameters = inspect.signature(_LAYER_OF[function]).parameters
    layer = _LAYER_OF[function](**{n: v for n, v in constants.items() if n in parameters})
    if options := layer._beyond_torch():
        raise ArgumentError(f"{where}, and torch's cannot take its {' or '.join(options)}")
    spelled = layer._twin_options()
    return getattr(torch.nn.functional, function.__name__), {
        name: spelled.get(name, value) if _is_constant(value) else value
        for name, value in given.items()
        if name not in layer._extras and not (name == "stride" and value in (None, (), []))
    }


def _is_constant(value: Any) -> bool:
    nodes: list[fx.Node] = []
    fx.map_arg(value, nodes.append)
    return not nodes


def _check_module(function: str, model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{function}: model must be a torch.nn.Module, got {type(model).__name__}")
