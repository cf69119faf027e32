"""Makes a public function from a body that is written once for all ranks."""

import functools
import inspect
import traceback
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args, get_origin

from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from torchpool import _help
from torchpool._arguments import ArgumentError
from torchpool._extension import C
from torchpool._functions.cache import remember

P = ParamSpec("P")
R = TypeVar("R")
Ranks = tuple[R, R, R]
# A body may return this instead of its result, and is then skipped when a call is repeated.
Step = Callable[[Tensor], R]

_RAISED_AS: dict[type, type[Exception]] = {ValueError: ArgumentError, TypeError: TypeError}


def public(body: Callable[P, R]) -> Callable[P, R]:
    return _publish(body.__name__, body)


def for_each_rank(body: Callable[Concatenate[int, P], R]) -> Ranks[Callable[P, R]]:
    """From `avg_pool`, the functions `avg_pool1d`, `avg_pool2d` and `avg_pool3d`."""
    return named_for_each_rank(body.__name__, body)  # type: ignore[no-any-return]


def prepared_for_each_rank(body: Callable[Concatenate[int, P], Step[R]]) -> Ranks[Callable[P, R]]:
    """The same, from a body that returns a step."""
    return named_for_each_rank(body.__name__, body)  # type: ignore[no-any-return]


def named_for_each_rank(name: str, body: Callable[..., Any], *bound: object) -> Any:
    """`bound` are the arguments of `body` before the rank."""
    functions = []
    for rank in (1, 2, 3):
        function = _publish(name.replace("pool", f"pool{rank}d"), body, *bound, rank)
        parameters = inspect.signature(function).parameters
        function.__doc__ = _help.for_function(body.__doc__, name, rank, parameters)
        functions.append(function)
    return tuple(functions)


def _publish(name: str, body: Callable[..., Any], *bound: object) -> Callable[..., Any]:
    """Adds what all public functions share: `__torch_function__`, and their name in errors."""
    call = functools.partial(body, *bound)
    signature = inspect.signature(call)
    prepares = get_origin(signature.return_annotation) is Callable
    if prepares:
        signature = signature.replace(return_annotation=get_args(signature.return_annotation)[-1])
    steps: dict[bytes | None, Step[Any]] = {}

    def function(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():  # It runs a call that raises again, eagerly.
            result = call(*args, **kwargs)
            return result(args[0] if args else kwargs["input"]) if prepares else result
        key = C.call_key(args, kwargs) if prepares else None
        # With a key, only the first argument is a tensor.
        operands = args if key or not kwargs else (*args, *kwargs.values())
        if has_torch_function(operands):
            return handle_torch_function(function, operands, *args, **kwargs)
        try:
            if not prepares:
                return call(*args, **kwargs)
            step = steps.get(key) or remember(steps, key, call(*args, **kwargs))
            return step(args[0] if args else kwargs["input"])
        except (ValueError, TypeError) as error:
            if type(error) not in _RAISED_AS or not _is_ours(error):
                raise
            problem = _mismatch(signature, args, kwargs) or error
            raise _RAISED_AS[type(error)](f"{name}: {problem}") from None

    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__annotations__ = dict(list(body.__annotations__.items())[len(bound) :])
    function.__annotations__["return"] = signature.return_annotation
    function.__doc__ = body.__doc__
    function.__module__ = "torchpool.functional"
    function.__name__ = function.__qualname__ = name
    # Tracebacks, profilers and Dynamo's cache go by the code object.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _is_ours(error: Exception) -> bool:
    """Hooks and modes also run during a call, and what they raise passes through untouched."""
    *_, (innermost, _line) = traceback.walk_tb(error.__traceback__)
    module = str(innermost.f_globals.get("__name__"))
    return module.startswith("torchpool.") or module == "torch._ops"


def _mismatch(signature: inspect.Signature, args: Any, kwargs: Any) -> str | None:
    """Python's own message would name the body, and count the arguments bound to it."""
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        return str(error)
    return None
