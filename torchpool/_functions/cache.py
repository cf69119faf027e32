"""Keeps what the argument rules work out, which takes longer than pooling a small tensor."""

from typing import TypeVar

import torch

T = TypeVar("T")

_CAPACITY = 256


def remember(cache: dict[bytes | None, T], key: bytes | None, value: T) -> T:
    """`key` is from `C.call_key`. Returns `value`."""
    # A compiler reads the memory format a little differently.
    if key is not None and not torch.compiler.is_compiling():
        if len(cache) >= _CAPACITY:
            cache.clear()
        cache[key] = value
    return value
