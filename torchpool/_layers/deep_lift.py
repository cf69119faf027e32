"""Captum's DeepLift has a rule for each exact type of layer, and takes any other to be linear.

It visits the layers with `apply` before it looks them up, which is when ours add their rules.
"""

import sys
from functools import partial
from typing import Any

from torchpool import _torch_private as torch_private

_MODULE = "captum.attr._core.deep_lift"


def add_rule(kind: Any) -> None:
    """A layer with a twin is treated as the twin is. A user's own rule stays."""
    rules = getattr(sys.modules.get(_MODULE), "SUPPORTED_NON_LINEAR", None)
    if rules is None or not kind._is_published:
        return
    if kind._stock in rules or not (kind._stock or kind._is_linear):
        rules.setdefault(kind, partial(_rule, rules))


def _rule(rules: dict[type, Any], layer: Any, *args: object, **kwargs: object) -> object:
    if layer._stock is None or layer._beyond_torch():
        raise NotImplementedError(f"DeepLift has no rule for {layer}, which torch.nn cannot state")
    return rules[layer._stock](layer._as_twin(), *args, **kwargs)


def refuse_mask(layer: Any) -> None:
    """A rule does not get to see it."""
    deep_lift = getattr(sys.modules.get(_MODULE), "DeepLift", ())
    for hook in torch_private.forward_hooks(layer):
        if isinstance(getattr(hook, "__self__", None), deep_lift):
            raise NotImplementedError(f"DeepLift has no rule for {layer} with a mask")
