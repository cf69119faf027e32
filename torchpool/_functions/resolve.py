"""From the arguments of a call to those of its operator."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments.layout import LayoutPlan, check_blocks, is_channels_last, plan_layout
from torchpool._arguments.values import check_tensor
from torchpool._extension import C
from torchpool._functions.cache import remember

T = TypeVar("T")

_caches: dict[object, dict[bytes | None, tuple[LayoutPlan, Any]]] = defaultdict(dict)


def resolve(rule: Callable[..., T], rank: int, *stated: Any) -> tuple[LayoutPlan, T]:
    """`stated` is `input`, `layout`, `out_layout`, and what `rule` takes after the plan."""
    if is_dynamo_compiling():
        resolved = _apply(rule, rank, *stated)
    else:
        cache, key = _caches[rule, rank], C.call_key(stated, {})
        resolved = cache.get(key) or remember(cache, key, _apply(rule, rank, *stated))
    check_blocks(stated[0], resolved[0])
    return resolved


def _apply(
    rule: Callable[..., T], rank: int, input: Tensor, layout: Any, out_layout: Any, *options: Any
) -> tuple[LayoutPlan, T]:
    check_tensor("input", input)
    channels_last = layout is None and is_channels_last(input, rank)
    plan = plan_layout(rank, input.dim(), channels_last, layout, out_layout)
    return plan, rule(plan, *options)
