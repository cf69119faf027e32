"""Tells DTensor that the operators work shard by shard along the dimensions they do not pool."""

import functools
import sys
from typing import Any

import torch

# DTensor is slow to import, and can only turn up once the program has imported it.
_DTENSOR = "torch.distributed.tensor"


def register_if_needed(input: torch.Tensor) -> None:
    if isinstance(input, getattr(sys.modules.get(_DTENSOR), "DTensor", ())):
        _register()


@functools.cache
def _register() -> None:
    from torch.distributed.tensor import DTensor
    from torch.distributed.tensor._op_schema import RuntimeSchemaInfo
    from torch.distributed.tensor.experimental import register_sharding

    # By default DTensor caches result shapes without regard to the arguments before the first int.
    every_argument = RuntimeSchemaInfo(static_argnum=1, needs_pytree=True)
    for name in torch.ops.torchpool:
        op = getattr(torch.ops.torchpool, name).default
        register_sharding(op)(functools.partial(_strategies, op))
        DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[op] = every_argument


def _strategies(op: Any, *arguments: Any) -> list[tuple[list[Any], list[Any]]]:
    from torch.distributed.tensor import Replicate, Shard

    parameters = op._schema.arguments
    named = {parameter.name: value for parameter, value in zip(parameters, arguments, strict=True)}
    if "strides" in named:
        free = [dim for dim, stride in enumerate(named["strides"]) if stride == 1]
    else:
        rank = named["rank"] if "rank" in named else len(named.get("size") or named["output_size"])
        free = [dim for dim in range(arguments[0].ndim) if not 0 <= dim - named["dim"] < rank]
    is_tensor = [isinstance(parameter.type, torch.TensorType) for parameter in parameters]
    return [
        ([placement] * len(op._schema.returns), [placement if t else None for t in is_tensor])
        for placement in (Replicate(), *map(Shard, free))
    ]
