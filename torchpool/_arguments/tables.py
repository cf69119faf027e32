"""The one reading of an option that is a table of numbers, such as a footprint.

It is a constant, like the kernel's size, even where it is given as an array or a tensor.
"""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool import _torch_private as torch_private
from torchpool._arguments import WrongType, WrongValue
from torchpool._arguments.values import check_tensor, is_sequence, readable


class Array(Protocol):
    def tolist(self) -> Any: ...


Table: TypeAlias = Sequence[Any] | Array


def listed(name: str, table: Any) -> Any:
    """An array's or a tensor's elements, in nested lists. Anything else stays as it is."""
    if isinstance(table, (int, float, tuple, list)) or not hasattr(table, "ndim"):
        return table
    if isinstance(table, Tensor):
        check_tensor(name, table)
        if table.requires_grad:
            raise WrongType(f"{name} is an option and has no gradient. Pass {name}.detach()")
    if is_dynamo_compiling():
        return torch_private.elements_as_constants(table)
    if not isinstance(table, Tensor):
        return table.tolist()
    if table.is_meta or not torch_private.holds_values(table):
        raise WrongValue(
            f"{name} is a constant, but this tensor's values are not known here. Pass a list"
        )
    return readable(name, table).tolist()


def as_tuples(name: str, table: object) -> Any:
    """The same numbers, as Python's, in nested tuples."""
    if is_dynamo_compiling() and isinstance(table, (int, float)):  # It may be a symbol.
        return torch_private.number_as_constant(table)
    table = listed(name, table)
    return tuple([as_tuples(name, item) for item in table]) if is_sequence(table) else table
