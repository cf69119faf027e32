"""Sends torch's own pooling calls to our kernels. The work is done in csrc/switch."""

import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar, ParamSpec, TypeVar

import torch

from torchpool import _torch_private as torch_private
from torchpool._adopt import compiled
from torchpool._extension import C

P = ParamSpec("P")
R = TypeVar("R")
Device = str | torch.device


def _throw(devices: int) -> int:
    before = C.set_enabled(devices)
    compiled.follow(devices)
    return before


with suppress(torch_private.TorchChangedError):  # The import must not fail.
    torch_private.never_compiled(_throw)  # A compiled function can call `enable`.


class Enabled:
    """One call of `enable`. Blocks on different threads need not end in the order they began."""

    _lock: ClassVar = threading.RLock()
    _open: ClassVar["weakref.WeakKeyDictionary[Enabled, None]"] = weakref.WeakKeyDictionary()

    def __init__(self, devices: int) -> None:
        self._devices, self._depth = devices, 0
        self._begin()

    def _begin(self) -> None:
        with self._lock:
            if self not in self._open:
                self._before, self._thread = _throw(self._devices), threading.get_ident()
                self._open[self] = None

    def _end(self) -> None:
        with self._lock:
            calls = list(self._open)
            del self._open[self]
            for later in calls[calls.index(self) + 1 :]:
                # Another thread may be just about to enter its block.
                if later._depth > 0 or later._thread != self._thread:
                    later._before = self._before
                    return
            _throw(self._before)

    def __enter__(self) -> "Enabled":
        with self._lock:
            self._begin()
            self._depth += 1
        return self

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self._end()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        with self:  # Its exit undoes the call of `enable`.
            runs_later = (
                inspect.isclass,
                inspect.isgeneratorfunction,
                inspect.iscoroutinefunction,
                inspect.isasyncgenfunction,
            )
            if not callable(function) or any(test(function) for test in runs_later):
                raise TypeError(f"enable: only a plain function can be decorated, got {function!r}")

        @functools.wraps(function)
        def enabled(*args: P.args, **kwargs: P.kwargs) -> R:
            with Enabled(self._devices):
                return function(*args, **kwargs)

        return enabled


def enable(*, devices: Device | Sequence[Device] | None = None) -> Enabled:
    """From now on torch's own pooling runs on our kernels, on every thread of this process.

    It serves max, average, adaptive, fractional and unpooling, however they are called. Results
    keep torch's shape, type and strides, and whatever we do not serve still goes to torch.
    ``torch.compile`` uses our kernels where they beat Inductor's code. Enabling twice is the same
    as once.

    Args:
        devices: ``"cpu"``, ``"cuda"`` or a sequence of them. Others stay with torch. By default it
            is both.

    Returns:
        A context manager, whose exit restores the state before this call. As a decorator it
        restores that state at once, and enables during each call of the function.
    """
    return Enabled(_bits(list(C.DEVICE_BITS) if devices is None else devices))


def disable() -> None:
    """Gives torch's pooling back to torch. Graphs recorded while enabled still run backward."""
    with Enabled._lock:
        _throw(0)


def is_enabled() -> bool:
    """Whether torch's own pooling runs on our kernels, on any device."""
    return C.is_enabled()


def _bits(devices: object) -> int:
    listed = [devices] if isinstance(devices, Device) else devices
    problem = f"enable: devices must be 'cpu', 'cuda' or a sequence of them, got {devices!r}"
    if not isinstance(listed, Sequence | set) or not all(isinstance(d, Device) for d in listed):
        raise TypeError(problem)
    names = {str(device).lower() for device in listed}
    if not names <= C.DEVICE_BITS.keys():
        raise ValueError(problem)
    return sum(C.DEVICE_BITS[name] for name in names)


@contextmanager
def routed(route: C.Route) -> Iterator[None]:
    """Chooses the kernels for this thread alone, whatever the switch says."""
    previous = C.set_route(route)
    try:
        yield
    finally:
        C.set_route(previous)
