"""Tells DTensor that the operators work shard by shard along the dimensions they do not pool."""

import functools
import sys
from typing import Any

import torch

from torchpool import _torch_private as torch_private
from torchpool._operators.axes import Axes

# DTensor is slow to import, and can only turn up once the program has imported it.
_DTENSOR = "torch.distributed.tensor"

_strategies_of: dict[Any, Any] = {}


def add(op: Any, axes: Axes, tensors: int, results: int) -> None:
    _strategies_of[op] = functools.partial(_strategies, axes, tensors, results)


def register_if_needed(input: torch.Tensor) -> None:
    if isinstance(input, getattr(sys.modules.get(_DTENSOR), "DTensor", ())):
        _register()


@functools.cache
def _register() -> None:
    for op, strategies in _strategies_of.items():
        torch_private.register_sharding(op, strategies)


def _strategies(axes: Axes, tensors: int, results: int, *arguments: Any) -> list[Any]:
    from torch.distributed.tensor import Replicate, Shard

    pooled = axes.dims(*arguments[tensors:])
    free = [dim for dim in range(arguments[0].ndim) if dim not in pooled]

    def placed(place: int, placement: Any) -> Any:
        if place >= tensors or arguments[place] is None:
            return None
        dim = placement.dim if isinstance(placement, Shard) else 0
        # A mask is shared along the dimensions that it broadcasts in.
        is_shared = place > 0 and arguments[place].shape[dim] != arguments[0].shape[dim]
        return Replicate() if is_shared else placement

    return [
        ([placement] * results, [placed(place, placement) for place in range(len(arguments))])
        for placement in (Replicate(), *map(Shard, free))
    ]
