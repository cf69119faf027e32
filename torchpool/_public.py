"""Makes a public function from a body that is written once for all ranks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from torchpool._arguments import ArgumentError

P = ParamSpec("P")
R = TypeVar("R")
Ranks = tuple[R, R, R]

_RAISED_AS: dict[type, type[Exception]] = {ValueError: ArgumentError, TypeError: TypeError}


def public(body: Callable[P, R]) -> Callable[P, R]:
    return _publish(body.__name__, body)


def for_each_rank(body: Callable[Concatenate[int, P], R]) -> Ranks[Callable[P, R]]:
    """From `avg_pool`, the functions `avg_pool1d`, `avg_pool2d` and `avg_pool3d`."""
    return named_for_each_rank(body.__name__, body)  # type: ignore[no-any-return]


def named_for_each_rank(name: str, body: Callable[..., Any], *bound: object) -> Any:
    """`bound` are the arguments of `body` before the rank."""
    return tuple(
        _publish(name.replace("pool", f"pool{rank}d"), body, *bound, rank) for rank in (1, 2, 3)
    )


def _publish(name: str, body: Callable[..., Any], *bound: object) -> Callable[..., Any]:
    """Adds what all public functions share: `__torch_function__`, and their name in errors."""
    call = functools.partial(body, *bound)

    def function(*args: Any, **kwargs: Any) -> Any:
        operands = (*args, *kwargs.values()) if kwargs else args
        if not is_dynamo_compiling() and has_torch_function(operands):
            return handle_torch_function(function, operands, *args, **kwargs)
        try:
            return call(*args, **kwargs)
        except (ValueError, TypeError) as error:
            # Dynamo runs a call that raises again, eagerly.
            if is_dynamo_compiling() or type(error) not in _RAISED_AS:
                raise
            problem = _mismatch(signature, args, kwargs) or error
            raise _RAISED_AS[type(error)](f"{name}: {problem}") from None

    signature = inspect.signature(call)
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = dict(list(body.__annotations__.items())[len(bound) :])
    function.__doc__ = body.__doc__
    function.__module__ = "torchpool.functional"
    function.__name__ = function.__qualname__ = name
    # Tracebacks, profilers and Dynamo's cache go by the code object.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _mismatch(signature: inspect.Signature, args: Any, kwargs: Any) -> str | None:
    """Python's own message would name the body, and count the arguments bound to it."""
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None
