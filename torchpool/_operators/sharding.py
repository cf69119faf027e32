"""Tells DTensor that the operators work shard by shard along the dimensions they do not pool."""

import functools
import sys
from typing import Any

import torch

from torchpool import _torch_private as torch_private
from torchpool._export.reroute import AnyOperator

# DTensor is slow to import, and can only turn up once the program has imported it.
_DTENSOR = "torch.distributed.tensor"

OPERATORS: list[AnyOperator] = []


def register_if_needed(input: torch.Tensor) -> None:
    if isinstance(input, getattr(sys.modules.get(_DTENSOR), "DTensor", ())):
        _register()


@functools.cache
def _register() -> None:
    for operator in OPERATORS:
        torch_private.register_sharding(operator.op, functools.partial(_strategies, operator))


def _strategies(operator: AnyOperator, *flat: Any) -> list[object]:
    from torch.distributed.tensor import Placement, Replicate, Shard

    input, pooled = flat[0], operator.pooled_dims(dict(zip(operator.parameters, flat, strict=True)))
    free = [dim for dim in range(input.ndim) if dim not in pooled]

    def placed(place: int, placement: Placement) -> Placement | None:
        if place >= operator.tensors or flat[place] is None:
            return None
        dim = placement.dim if isinstance(placement, Shard) else 0
        # A mask is shared along the dimensions that it broadcasts in.
        is_shared = place > 0 and flat[place].shape[dim] != input.shape[dim]
        return Replicate() if is_shared else placement

    return [
        ([placement] * operator.results, [placed(place, placement) for place in range(len(flat))])
        for placement in (Replicate(), *map(Shard, free))
    ]
