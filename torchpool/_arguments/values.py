"""Reduces the many spellings of an argument to one. Limits on sizes are the operators' business."""

import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeGuard

import torch
from torch import SymInt, Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments import WrongType, WrongValue
from torchpool._extension import C

Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
OutputSize: TypeAlias = SupportsIndex | Sequence[SupportsIndex | None] | None
Ratios: TypeAlias = float | Sequence[float]


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise WrongType(f"{name} must be a Tensor, got {type(value).__name__}")
    if value.layout is not torch.strided or value.is_nested:
        kind = "a nested one" if value.is_nested else value.layout
        raise WrongType(f"{name} must be a dense, strided Tensor, got {kind}")
    if value.is_quantized:
        raise WrongType(f"{name} must not be quantized, got {value.dtype}")


def readable(name: str, tensor: Tensor) -> Tensor:
    """For a tensor that torch reads before our operators do. It would crash on freed storage."""
    if not is_dynamo_compiling() and C.is_ordinary(tensor):
        C.check_storage(name, tensor)
    return tensor


def flag(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    if not is_sequence(value) and value in (0, 1):
        return bool(value)
    raise WrongType(f"{name} must be a bool, got {value!r}")


def integer(name: str, value: Any) -> int:
    """`value` as an int, or as it is if it is a symbolic or traced size."""
    if type(value) is not int:
        if isinstance(value, SymInt):
            return value  # type: ignore[return-value]
        if isinstance(value, bool) or (isinstance(value, Tensor) and value.dtype is torch.bool):
            raise WrongType(f"{name} takes integers, got {value!r}")
        if is_dynamo_compiling() and _is_integer_array(value):
            return int(value)  # Dynamo in torch 2.11 cannot trace operator.index of these.
        try:
            number = operator.index(value)
        except TypeError:
            raise WrongType(f"{name} takes integers, got {value!r}") from None
        if isinstance(value, Tensor) and torch.jit.is_tracing():
            return value  # type: ignore[return-value]
        value = number
    # To Dynamo a symbolic size is an int too, and comparing it would add a guard.
    if not is_dynamo_compiling() and not -(2**63) <= value < 2**63:
        raise WrongValue(f"{name} takes integers that fit in 64 bits, got {value}")
    return value  # type: ignore[no-any-return]


def _is_integer_array(value: object) -> bool:
    """To Dynamo a NumPy integer is an array without dimensions."""
    if getattr(value, "ndim", None) != 0:
        return False
    dtype = torch.as_tensor(value).dtype
    return not (dtype.is_floating_point or dtype.is_complex or dtype is torch.bool)


def is_sequence(value: object) -> TypeGuard[Sequence[object]]:
    if isinstance(value, (tuple, list, range)):
        return True
    if type(value) is int or isinstance(value, (str, bytes, bytearray)):
        return False
    return getattr(value, "ndim", 0) > 0 or isinstance(value, Sequence)


def per_axis(name: str, value: object, rank: int) -> tuple[object, ...]:
    """One element for each pooled axis. A single one stands for all."""
    if not is_sequence(value):
        return (value,) * rank
    if len(value) == rank:
        return tuple(value)
    if len(value) == 1:
        return (value[0],) * rank
    raise WrongValue(f"{name} must be one int or a sequence of {rank}, got {value!r}")


def sizes(name: str, value: object, rank: int) -> tuple[int, ...]:
    if type(value) is int:
        return (integer(name, value),) * rank
    return tuple([integer(name, size) for size in per_axis(name, value, rank)])


def _unwrapped(value: Any) -> object:
    """The number in a NumPy scalar, or in a tensor without dimensions."""
    is_plain = isinstance(value, (int, float))
    if not is_plain and getattr(value, "ndim", 1) == 0 and not getattr(value, "requires_grad", 0):
        return value.item()
    return value


def real(name: str, value: object, least: float = -math.inf) -> float:
    number = _unwrapped(value)
    if not isinstance(number, (int, float)):
        raise WrongType(f"{name} must be a real number that needs no gradient, got {value!r}")
    largest = 1.7976931348623157e308  # Dynamo would make a symbol of sys.float_info.max.
    if not -largest <= number <= largest:
        raise WrongValue(f"{name} must be finite, got {value!r}")
    if number < least:
        raise WrongValue(f"{name} must be at least {least}, got {value!r}")
    return float(number)


def exponent(name: str, value: object) -> float | Tensor:
    """A positive number. A tensor's is checked only if it can be read without waiting for it."""
    if not isinstance(value, Tensor):
        if real(name, value) <= 0:
            raise WrongValue(f"{name} must be positive, got {value!r}")
        return real(name, value)
    check_tensor(name, value)
    if readable(name, value).is_complex():
        raise WrongType(f"{name} must be real, got {value.dtype}")
    if not is_dynamo_compiling() and value.is_cpu and C.is_ordinary(value) and value.numel() == 1:
        exponent(name, value.item())
    elif any(length != 1 for length in value.shape):
        raise WrongValue(f"{name} must have one element, got shape {tuple(value.shape)}")
    return value


def fill_value(name: str, value: object, is_floating: bool) -> int | float:
    value = _unwrapped(value)
    if isinstance(value, (float, torch.SymFloat)):
        return value  # type: ignore[return-value]
    if is_floating and type(value) is int and 2**63 <= abs(value) <= sys.float_info.max:
        return float(value)
    if isinstance(value, (int, SymInt)):
        return integer(name, int(value) if isinstance(value, bool) else value)
    raise WrongType(f"{name} must be a real number that needs no gradient, got {value!r}")
