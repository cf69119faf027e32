"""Says a layer's options in the terms of its twin in torch.nn, which reads fewer spellings."""

from collections.abc import Mapping

from torchpool._arguments.values import is_sequence

# The value of an option that the twin cannot take in any spelling.
LACKING = object()


def spelling(stated: object, lengths: tuple[int | None, ...], one_serves_all: bool) -> object:
    """`stated` if torch reads it as `lengths`, and otherwise something that it does.

    `one_serves_all` says whether the twin repeats a sequence of one for every axis.
    """
    is_uniform = lengths[0] is not None and all(length == lengths[0] for length in lengths)
    listed = tuple(stated) if isinstance(stated, (tuple, list)) else ()
    is_plain = all(n is None or type(n) is int for n in listed)
    if is_plain and listed in (lengths, lengths[:1] if one_serves_all else lengths):
        return stated
    return lengths[0] if is_uniform and not is_sequence(stated) else lengths


def extras_in_use(layer: object, extras: Mapping[str, object]) -> list[str]:
    """The attributes of `layer` that differ from the values in `extras`."""

    def is_used(name: str) -> bool:
        value = getattr(layer, name, extras[name])
        if extras[name] is None:
            return value is not None
        return not all(item == extras[name] for item in (value if is_sequence(value) else [value]))

    return [name for name in extras if is_used(name)]
