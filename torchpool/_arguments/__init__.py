"""The argument rules: from every spelling of an argument to one, without looking at lengths."""


class ArgumentError(ValueError, RuntimeError):
    """A wrong value or shape. It is a RuntimeError too, as torch's own are."""
