"""Sends torch's own pooling calls to our kernels. The work is done in csrc/aten."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from torchpool._extension import C


def enable() -> AbstractContextManager[object]:
    """From now on torch's own pooling runs on our kernels, on every thread of this process.

    It serves max, average, adaptive and unpooling in 1-3d, however they are called. Results keep
    torch's shape, type and strides, and whatever we do not serve still goes to torch. Enabling
    twice is the same as once.

    Returns:
        A context manager, whose exit restores the state before this call.
    """
    restore = ExitStack()
    restore.callback(C.set_enabled, C.set_enabled(True))
    return restore


def disable() -> None:
    """Gives torch's pooling back to torch. Graphs recorded while enabled still run backward."""
    C.set_enabled(False)


@contextmanager
def routed(route: C.Route) -> Iterator[None]:
    """Chooses the kernels for this thread alone, whatever the switch says."""
    previous = C.set_route(route)
    try:
        yield
    finally:
        C.set_route(previous)
