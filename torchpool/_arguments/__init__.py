"""The argument rules: from every spelling of an argument to one, without looking at lengths.

Our checks raise `WrongValue` and `WrongType`. A public function reports those, and only those,
under its own name, as `ArgumentError` and `TypeError`.
"""

from torchpool import _torch_private as torch_private


class ArgumentError(ValueError, RuntimeError):
    """A wrong value or shape. It is a RuntimeError too, as torch's own are."""


class WrongValue(ValueError):
    pass


class WrongType(TypeError):
    pass


def raise_if_refusal(error: Exception) -> None:
    """Raises it as our own if it comes from a compiled check, which has only Python's types."""
    if type(error) in (ValueError, TypeError) and torch_private.is_from_compiled_code(error):
        raise (WrongValue if type(error) is ValueError else WrongType)(*error.args) from None
