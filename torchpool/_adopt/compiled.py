"""Under `enable`, turns torch's pooling into ours as torch.compile traces it for Inductor.

Compilers call torch's operators through the Python dispatcher, and eager code does not. So a kernel
there sees every spelling of a call, on any thread, and costs an eager program nothing. It sees each
call twice. Under Dynamo it ties the frame to the state of the switch. Under Inductor it calls our
function, whose forms then choose between our kernel and generated code.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from torchpool import _torch_private as torch_private
from torchpool import functional
from torchpool._arguments import ArgumentError
from torchpool._export import compile_cache, inductor, reroute
from torchpool._extension import C

Result = Tensor | tuple[Tensor, ...]

# The rest of torch's pooling, such as 1d averages and Lp pooling, is written in these.
_OPERATORS = (
    *("max_pool1d", "max_pool2d", "max_pool3d"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d"),
    *("adaptive_max_pool2d", "adaptive_max_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
)


class _Switch:
    devices = 0  # A copy of its state, which a guard can read without a call.


class _Trace(threading.local):
    devices = 0  # Those whose pooling is being replaced on this thread.


_switch, _trace = _Switch(), _Trace()


def follow(devices: int) -> None:
    """To be told whenever the switch is thrown."""
    _switch.devices = devices
    if devices:
        _install()


@functools.cache
def _install() -> None:
    with contextlib.suppress(torch_private.TorchChangedError):  # Eager code must not fail.
        were_traced = [
            torch_private.intercept_tracing(name, functools.partial(_kernel, name))
            for name in _OPERATORS
        ]
        if any(were_traced):  # That code has no guard, and would be served for ever.
            torch_private.forget_compiled_code()


def _kernel(name: str, stock: Callable[..., Result], /, *args: Any, **kwargs: object) -> Result:
    if not _trace.devices or kwargs:  # The dispatcher itself passes no keywords.
        torch_private.guard_frame(_switch, "devices", _compiling)
        return stock(*args, **kwargs)
    is_served = _is_served(args[0])
    with _replacing(0):  # Both torch's operator and our forms can come here again.
        expected = stock(*args)  # For its checks and strides. Inductor drops what is unused.
        return _in_place_of(expected, name, *args) if is_served else expected


def _in_place_of(expected: Result, name: str, x: Tensor, size: list[int], *rest: object) -> Result:
    name = name.removeprefix("_").removesuffix("_with_indices")
    if not inductor.takes_from_torch(x, int(name[-2]), "adaptive" in name, size):
        return expected
    pool = functools.partial(getattr(functional, name), x, size, *rest)
    try:
        if isinstance(expected, Tensor):
            return _with_strides_of(expected, pool())
        return tuple(map(_with_strides_of, expected, pool(return_indices=True)))
    except (ArgumentError, TypeError):  # Beyond our limits or types.
        return expected


def _is_served(x: Tensor) -> bool:
    """A subclass or a transform's wrapper is not."""
    if not reroute.is_being_compiled(x) or torch_private.is_packaging():
        return False
    is_enabled = _trace.devices & C.DEVICE_BITS.get(x.device.type, 0)
    is_plain = x.layout is torch.strided and x.is_floating_point()
    return bool(is_enabled) and is_plain and not reroute.lacks_kernels(x)


def _with_strides_of(expected: Tensor, result: Tensor) -> Tensor:
    """Inductor drops the copy if they are the same."""
    return result.new_empty_strided(expected.shape, expected.stride()).copy_(result)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """The disk caches are asked before anything is replaced, so their keys get the state."""
    devices = _switch.devices
    with (
        _replacing(devices),
        compile_cache.tagged(devices) if devices else contextlib.nullcontext(),
    ):
        yield


@contextlib.contextmanager
def _replacing(devices: int) -> Iterator[None]:
    previous, _trace.devices = _trace.devices, devices
    try:
        yield
    finally:
        _trace.devices = previous
