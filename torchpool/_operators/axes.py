"""How an operator's options, its arguments after the tensors, say which dimensions it works on."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple


class Axes(NamedTuple):
    """Both functions take the options."""

    # The dimensions that it works along. DTensor may shard the others.
    dims: Callable[..., Container[int]]
    # The options for tensors with one more dimension in front, for vmap.
    behind_batch: Callable[..., tuple[Any, ...]]


WINDOWS = Axes(
    lambda dim, mode, size, *rest: range(dim, dim + len(size)),
    lambda dim, *rest: (dim + 1, *rest),
)
SIZE_THEN_DIM = Axes(
    lambda size, dim, *rest: range(dim, dim + len(size)),
    lambda size, dim, *rest: (size, dim + 1, *rest),
)
RANK_THEN_DIM = Axes(
    lambda rank, dim, *rest: range(dim, dim + rank),
    lambda rank, dim, *rest: (rank, dim + 1, *rest),
)
STRIDES = Axes(
    lambda strides, *rest: [dim for dim, stride in enumerate(strides) if stride != 1],
    lambda strides, value, inner: ((1, *strides), value, None if inner is None else inner + 1),
)
