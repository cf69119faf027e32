"""The argument rules: from every spelling of an argument to one, without looking at lengths.

Our checks raise `WrongValue` and `WrongType`. A public function reports those, and only those,
under its own name, as `ArgumentError` and `TypeError`.
"""


class ArgumentError(ValueError, RuntimeError):
    """A wrong value or shape. It is a RuntimeError too, as torch's own are."""


class WrongValue(ValueError):
    pass


class WrongType(TypeError):
    pass
