"""Says a layer's options in the terms of its twin in torch.nn, which reads fewer spellings."""

from typing import Any

from torchpool._arguments.values import is_sequence

# The value of an option that the twin cannot take in any spelling.
LACKING: Any = object()


def spelling(stated: Any, lengths: tuple[int | None, ...], one_serves_all: bool) -> Any:
    """`stated` if torch reads it as `lengths`, and otherwise something that it does.

    `one_serves_all` says whether the twin repeats a sequence of one for every axis.
    """
    is_uniform = lengths[0] is not None and all(length == lengths[0] for length in lengths)
    is_plain = isinstance(stated, (tuple, list)) and all(
        n is None or type(n) is int for n in stated
    )
    if is_plain and tuple(stated) in (lengths, lengths[:1] if one_serves_all else lengths):
        return stated
    return lengths[0] if is_uniform and not is_sequence(stated) else lengths
