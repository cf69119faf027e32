"""Makes a public function from a body that is written once for all ranks.

The argument rules take longer than pooling a small tensor does. So a body applies them and returns
a step, which does the rest with the call's two tensors: the input and the mask, or the two leading
parameters. Later calls with the same arguments reuse the step. So a body never reads its mask, and
only the step may look at a tensor's lengths, type or device.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar, get_args

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function, has_torch_function

from torchpool import _help
from torchpool._arguments import ArgumentError, WrongType, WrongValue
from torchpool._arguments.tables import Table, listed
from torchpool._extension import C

P = ParamSpec("P")
R = TypeVar("R")
Ranks = tuple[R, R, R]
Step = Callable[..., R]

_MOST_STEPS = 256


def without_step(body: Callable[P, R]) -> Callable[P, R]:
    """From a body that has no rank, and returns its result itself."""
    return _publish(body.__name__, functools.partial(body), has_step=False)


def for_each_rank(body: Callable[Concatenate[int, P], Step[R]]) -> Ranks[Callable[P, R]]:
    """From `avg_poolNd`, the functions `avg_pool1d`, `avg_pool2d` and `avg_pool3d`."""
    return named_for_each_rank(body.__name__, body)


def named_for_each_rank(
    name: str, body: Callable[..., Step[R]], *bound: object
) -> Ranks[Callable[..., R]]:
    """`bound` are the arguments of `body` before the rank."""
    first, second, third = [of_rank(name, body, rank, *bound, has_step=True) for rank in (1, 2, 3)]
    return first, second, third


def of_rank(
    name: str, body: Callable[..., object], rank: int, *bound: object, has_step: bool
) -> Callable[..., Any]:
    call = functools.partial(body, *bound, rank)
    function = _publish(name.replace("Nd", f"{rank}d"), call, has_step)
    parameters = inspect.signature(function).parameters
    function.__doc__ = _help.for_function(body.__doc__, name, rank, parameters)
    return function


def _publish(name: str, call: "functools.partial[Any]", has_step: bool) -> Callable[..., Any]:
    """Adds `__torch_function__`, the cache of steps, and the function's name in errors."""
    signature = inspect.signature(call)
    if has_step:
        signature = signature.replace(return_annotation=get_args(signature.return_annotation)[-1])
    annotations = {p.name: p.annotation for p in signature.parameters.values()}
    leading = tuple([name for name, kind in annotations.items() if kind is Tensor])
    count, takes_mask = len(leading), "mask" in annotations
    table = next((name for name, kind in annotations.items() if kind == Table | None), None)
    steps: dict[bytes | None, Step[object]] = {}

    def finish(
        step: Any, args: tuple[object, ...], kwargs: dict[str, object], mask: object
    ) -> object:
        if not has_step:
            return step
        tensors = [*args[:count], *[kwargs[name] for name in leading[len(args) :]]]
        return step(*tensors, mask) if takes_mask else step(*tensors)

    def function(*args: object, **kwargs: object) -> object:
        mask = kwargs.pop("mask", None) if kwargs and takes_mask else None
        if is_dynamo_compiling():  # It runs a call that raises again, eagerly.
            return finish(call(*args, **kwargs), args, kwargs, mask)
        key = C.call_key(args, kwargs, leading) if has_step else None
        # With a key, the step's are the only tensors.
        if is_usual := key is not None and len(args) >= count:
            operands: tuple[object, ...] = args[0], mask if takes_mask else args[1]
        else:
            operands = *args, *kwargs.values(), mask
        if has_torch_function(operands):
            kwargs |= {} if mask is None else {"mask": mask}
            return handle_torch_function(function, operands, *args, **kwargs)
        try:
            if key is None and table in kwargs:  # An array's key is that of its elements.
                kwargs[table] = listed(table, kwargs[table])
                key = C.call_key(args, kwargs, leading)
            step = steps.get(key) or _remember(steps, key, call(*args, **kwargs))
            return step(operands[0], operands[1]) if is_usual else finish(step, args, kwargs, mask)
        except WrongValue as error:
            raise ArgumentError(f"{name}: {error}") from None
        except WrongType as error:
            raise TypeError(f"{name}: {error}") from None
        except TypeError:
            try:  # Python's own message would name the body, and count the arguments bound to it.
                signature.bind(*args, **kwargs)
            except TypeError as mismatch:
                raise TypeError(f"{name}: {mismatch}") from None
            raise

    vars(function)["__signature__"] = signature
    function.__annotations__ = {**annotations, "return": signature.return_annotation}
    _help.shorten_signatures(function)
    function.__doc__ = call.func.__doc__
    function.__module__ = "torchpool.functional"
    function.__name__ = function.__qualname__ = name
    # Tracebacks, profilers and Dynamo's cache go by the code object.
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _remember(steps: dict[bytes | None, Step[R]], key: bytes | None, step: Step[R]) -> Step[R]:
    # A compiler reads the memory format a little differently.
    if key is not None and not torch.compiler.is_compiling():
        if len(steps) >= _MOST_STEPS:
            steps.clear()
        steps[key] = step
    return step
