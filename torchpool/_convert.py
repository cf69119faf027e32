"""Switches a model between torch's pooling layers and ours."""

from typing import TypeVar

import torch

from torchpool import nn
from torchpool._arguments import ArgumentError
from torchpool._layer_bases import Layer, extras_in_use

Model = TypeVar("Model", bound=torch.nn.Module)

_OURS = {
    getattr(torch.nn, name): getattr(nn, name) for name in nn.__all__ if hasattr(torch.nn, name)
}


def convert(model: Model) -> Model:
    """Switches every torch.nn pooling layer in ``model`` to torchpool's, in place.

    Each layer stays the same object, with its hooks and attributes. Subclasses of torch's layers
    are left alone, since they may pool differently.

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
    for layer in layers.values():
        layer.__class__ = _OURS[type(layer)]
    return model


def revert(model: Model) -> Model:
    """Switches every torchpool layer in ``model`` to torch.nn's, in place.

    An option that torch spells differently is rewritten: ``padding="valid"`` becomes 0.

    Returns:
        ``model``.

    Raises:
        ValueError: If torch.nn lacks a layer or an option that is in use. Nothing has changed.
    """
    _check_module("revert", model)
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, Layer)}
    for name, layer in layers.items():
        where = f"revert: {name or 'model'} is {layer}"
        if type(layer) not in _OURS.values():
            raise ArgumentError(f"{where}, and torch.nn has no such layer")
        if options := layer._beyond_torch():
            raise ArgumentError(f"{where}, and torch.nn's cannot take its {' or '.join(options)}")
    for layer in layers.values():
        vars(layer).update(layer._twin_options())
        for extra in layer._extras:
            vars(layer).pop(extra, None)
        layer.__class__ = layer._stock
    return model


def _check_module(function: str, model: object) -> None:
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"{function}: model must be a torch.nn.Module, got {type(model).__name__}")
