"""Makes a public function from a body that is written once for all ranks."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

import torch
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from torchpool import _help
from torchpool._arguments import ArgumentError, WrongType, WrongValue
from torchpool._extension import C
from torchpool._functions import Step

P = ParamSpec("P")
R = TypeVar("R")
Ranks = tuple[R, R, R]
Names = tuple[str, ...]

_MOST_STEPS = 256


def without_step(body: Callable[P, R]) -> Callable[P, R]:
    """From a body that has no rank, and returns its result itself."""
    return _publish(body.__name__, body, (), step_takes=None)


def for_each_rank(
    body: Callable[Concatenate[int, P], Step[R]], step_takes: Names = ("input",)
) -> Ranks[Callable[P, R]]:
    """From `avg_pool`, the functions `avg_pool1d`, `avg_pool2d` and `avg_pool3d`.

    `step_takes` names their leading parameters, which are the tensors.
    """
    return named_for_each_rank(body.__name__, body, step_takes=step_takes)  # type: ignore[no-any-return]


def named_for_each_rank(
    name: str, body: Callable[..., Any], *bound: object, step_takes: Names = ("input",)
) -> Any:
    """`bound` are the arguments of `body` before the rank."""
    functions = []
    for rank in (1, 2, 3):
        function = _publish(name.replace("pool", f"pool{rank}d"), body, (*bound, rank), step_takes)
        parameters = inspect.signature(function).parameters
        function.__doc__ = _help.for_function(body.__doc__, name, rank, parameters)
        functions.append(function)
    return tuple(functions)


def _publish(
    name: str, body: Callable[..., Any], bound: tuple[object, ...], step_takes: Names | None
) -> Callable[..., Any]:
    """Adds `__torch_function__`, the cache of steps, and the function's name in errors."""
    call = functools.partial(body, *bound)
    signature = inspect.signature(call)
    if step_takes:
        signature = signature.replace(return_annotation=get_args(signature.return_annotation)[-1])
    steps: dict[bytes | None, Step[Any]] = {}
    count = len(step_takes or ())

    def function(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():  # It runs a call that raises again, eagerly.
            result = call(*args, **kwargs)
            return result(*_tensors(step_takes, args, kwargs)) if step_takes else result
        key = C.call_key(args, kwargs, step_takes) if step_takes else None
        is_positional = len(args) >= count
        # With a key, the step's are the only tensors.
        operands = args if not kwargs or (key and is_positional) else (*args, *kwargs.values())
        if has_torch_function(operands):
            return handle_torch_function(function, operands, *args, **kwargs)
        try:
            if not step_takes:
                return call(*args, **kwargs)
            step = steps.get(key) or _remember(steps, key, call(*args, **kwargs))
            if count == 1 and is_positional:  # Unpacking would show in the time of a tiny call.
                return step(args[0])
            return step(*_tensors(step_takes, args, kwargs))
        except WrongValue as error:
            raise ArgumentError(f"{name}: {error}") from None
        except WrongType as error:
            raise TypeError(f"{name}: {error}") from None
        except TypeError:
            if problem := _mismatch(signature, args, kwargs):
                raise TypeError(f"{name}: {problem}") from None
            raise

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = dict(list(body.__annotations__.items())[len(bound) :])
    function.__annotations__["return"] = signature.return_annotation
    _help.shorten_signatures(function)
    function.__doc__ = body.__doc__
    function.__module__ = "torchpool.functional"
    function.__name__ = function.__qualname__ = name
    # Tracebacks, profilers and Dynamo's cache go by the code object.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _tensors(names: Names, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    if len(args) >= len(names):
        return args[: len(names)]
    return *args, *[kwargs[name] for name in names[len(args) :]]


def _remember(steps: dict[bytes | None, Step[R]], key: bytes | None, step: Step[R]) -> Step[R]:
    # A compiler reads the memory format a little differently.
    if key is not None and not torch.compiler.is_compiling():
        if len(steps) >= _MOST_STEPS:
            steps.clear()
        steps[key] = step
    return step


def _mismatch(signature: inspect.Signature, args: Any, kwargs: Any) -> str | None:
    """Python's own message would name the body, and count the arguments bound to it."""
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None
