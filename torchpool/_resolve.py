"""From the arguments of a call to those of its operator."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments import check_tensor
from torchpool._extension import C
from torchpool._layout import Layout, is_channels_last, plan_layout

Rule = Callable[..., tuple[Any, ...]]


def resolve(rule: Rule, rank: int, input: Tensor, *stated: Any) -> tuple[Layout, tuple[Any, ...]]:
    """`stated` is `layout`, `out_layout`, and what `rule`, from _windows, takes after the plan."""
    check_tensor("input", input)
    channels_last = stated[0] is None and is_channels_last(input, rank)
    # The rules take longer than pooling a small tensor does, and do not depend on its size.
    apply = _cached if not is_dynamo_compiling() and C.is_cacheable(stated) else _apply
    resolved = apply(rule, rank, input.dim(), channels_last, *stated)
    for dim, length in resolved[0].blocks:
        if input.shape[dim] != length:
            raise ValueError(
                f"layout {stated[0]!r} needs length {length} in dimension {dim} of input, "
                f"got shape {tuple(input.shape)}"
            )
    return resolved


def _apply(
    rule: Rule, rank: int, ndim: int, channels_last: bool, *stated: Any
) -> tuple[Layout, tuple[Any, ...]]:
    layout, out_layout, *options = stated
    plan = plan_layout(rank, ndim, channels_last, layout, out_layout)
    return plan, rule(plan, *options)


_cached = functools.lru_cache(maxsize=256, typed=True)(_apply)
