"""Finds out what `enable` and `fuse` would do for a call or a whole program.

It runs once, and the time spent in pooling is taken out of its own. One of each group of similar
pooling calls is then repeated alone, on the tensor that it was given, on torch's kernels and ours.
"""

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, MutableMapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.utils.hooks import RemovableHandle

from torchpool import _torch_private as torch_private
from torchpool._adopt.report import Calls, Report
from torchpool._adopt.switch import routed
from torchpool._arguments.layout import is_channels_last
from torchpool._extension import C
from torchpool._timing import Seconds, now, time_pool

_SECONDS_FOR_EACH_CALL = 0.01

# The process has one observer.
_one_at_a_time = threading.RLock()


def profile(function: Callable[..., object], /, *args: object, **kwargs: object) -> Report:
    """Runs ``function(*args, **kwargs)`` once, and reports what ``enable`` would do for it.

    To count the backward pass, profile a function that runs it. A first call is often slower than
    later ones, which hides part of the gain, so profile one that has run before.

    Returns:
        A report to print. It has a row for each line of your source that reaches torch's pooling,
        with torch's time and ours or the reason why torch keeps it. It ends with pooling's share
        of the whole call, the memory that ``fuse`` would save, and the expected speed-up.
    """
    if not callable(function):
        raise TypeError(f"profile: function must be callable, got {type(function).__name__}")
    with _one_at_a_time:
        observer = _Observer()
        try:
            function(*args, **kwargs)
        finally:
            observer.end()
    return observer.report(is_program=False)


def profile_until_exit() -> None:
    """For a whole program, whose threads and exit handlers may outlast its main module."""
    # At exit, an import would make Python forget a Ctrl-C's status.
    torch_private.import_for_gradients()
    observer = _Observer()

    @atexit.register
    def print_report() -> None:
        if os.getpid() == observer.process:
            observer.end()
            print(f"\n{observer.report(is_program=True)}", file=sys.stderr)


class _Observer:
    """Counts and times the calls that csrc/switch/switch.cpp tells it of, from now until `end`."""

    def __init__(self) -> None:
        self.process, self._folder = os.getpid(), os.getcwd() + os.sep
        self._groups: dict[Hashable, Calls] = {}
        self._repeats: dict[Hashable, Callable[[], list[Seconds]]] = {}
        self._handles: MutableMapping[object, list[RemovableHandle]] = weakref.WeakKeyDictionary()
        self._fusable = self._most_fusable = 0  # Bytes, in the graphs that await a backward pass.
        self._spent = self._start_up = 0.0
        torch_private.never_compiled(_Observer.__call__)
        self._has_compiled_code_run = torch_private.watch_compiled_code()
        self._previous, self._began = C.set_observer(self), now()

    def end(self) -> None:
        C.set_observer(self._previous)
        self._seconds, self._is_compiled = now() - self._began, self._has_compiled_code_run()
        for handles in list(self._handles.values()):
            for handle in handles:
                handle.remove()

    def report(self, *, is_program: bool) -> Report:
        for key, repeat in self._repeats.items():
            calls = self._groups[key]
            try:
                calls.times = repeat()
            except RuntimeError as error:  # As from torch's unpooling in deterministic mode.
                calls.refusal = f"it could not be repeated ({str(error).partition(',')[0]})"
        groups, start_up = list(self._groups.values()), self._start_up if is_program else None
        return Report(groups, self._seconds, start_up, self._most_fusable, self._is_compiled)

    def __call__(
        self, name: str, arguments: list[Any], refusal: str | None
    ) -> Callable[[Tensor], None]:
        if os.getpid() != self.process:  # A forked worker, in which `profile` never returns.
            C.set_observer(None)
            self._repeats.clear()
            return lambda output: None
        self._start_up = self._start_up or now() - self._began
        with torch_private.torch_function_disabled():
            stop = self._start(arguments[0].device)

        @torch_private.never_compiled
        def finish(output: Tensor) -> None:
            """A call that raises does not come here, and gets no row."""
            with torch_private.torch_function_disabled():
                calls = self._count(name.removeprefix("aten::"), arguments, refusal)
                self._watch_backward(calls, name, arguments[0], output)
            stop(calls)

        return finish

    def _count(self, name: str, arguments: list[Any], refusal: str | None) -> Calls:
        input, place = (
            arguments[0],
            torch_private.place_in_users_source().removeprefix(self._folder),
        )
        with_grad = input.requires_grad and torch.is_grad_enabled()
        function, shape, kind = _labels(name, arguments)
        key = place, name, kind, input.device, with_grad, refusal, *map(_roughly, arguments)
        calls = self._groups.setdefault(key, Calls(place, kind, refusal, input.numel()))
        if not refusal and key not in self._repeats:
            kept = [a.detach() if isinstance(a, Tensor) else a for a in arguments]
            self._repeats[key] = partial(_repeat, name, kept, with_grad)
        calls.functions[function] = calls.shapes[shape] = None
        calls.count(0, input.numel())
        return calls

    def _start(self, device: torch.device) -> Callable[[Calls], None]:
        """A checkpoint can pool again inside a backward pass, which must not count twice."""
        start, spent = now(device), self._spent

        def stop(calls: Calls) -> None:
            seconds = max(now(device) - start - (self._spent - spent), 0.0)
            calls.observed += seconds
            self._spent += seconds

        return stop

    def _watch_backward(self, calls: Calls, name: str, input: Tensor, output: Tensor) -> None:
        """One call can record several nodes. If `output` is a view that is changed in place, the
        first of them never runs, so each is timed alone and the last counts the pass.
        """
        nodes: list[Node] = []
        node = output.grad_fn
        while node is not None and node is not input.grad_fn and node.next_functions:
            nodes.append(node)
            node = node.next_functions[0][0]
        if not nodes:
            return
        device, elements = input.device, input.numel()
        stops: list[Callable[[Calls], None]] = []

        @torch_private.never_compiled
        def before(*_: object) -> None:
            stops.append(self._start(device))

        @torch_private.never_compiled
        def after(is_last: bool, *_: object) -> None:
            if is_last:
                calls.count(1, elements)
                release()
            stops.pop()(calls)

        # `before` lives as long as the graph does, and so does what is tied to it here.
        handles = self._handles[before] = [node.register_prehook(before) for node in nodes]
        handles += [node.register_hook(partial(after, node is nodes[-1])) for node in nodes]
        saving = 0 if calls.refusal else _saving_of_fuse(name, input, output)
        release = weakref.finalize(before, self._hold, -saving)
        self._hold(saving)

    def _hold(self, saving: int) -> None:
        self._fusable += saving
        self._most_fusable = max(self._most_fusable, self._fusable)


def _saving_of_fuse(name: str, input: Tensor, output: Tensor) -> int:
    """In bytes, if nothing else keeps the ReLU's result."""
    maker = input.grad_fn
    if maker and maker.name() == "UnsqueezeBackward0":  # As torch's 1d pooling calls the 2d one.
        maker = maker.next_functions[0][0]
    is_pair = maker and maker.name() == "ReluBackward0" and "max_pool" in name
    gives_indices = "with_indices" in name or "fractional" in name
    if not is_pair or gives_indices or torch_private.is_checkpointing():
        return 0
    # A sliding window's int64 index also becomes one byte.
    return input.nbytes + (0 if "adaptive" in name else 7 * output.numel())


def _roughly(argument: object) -> Hashable:
    """Large sizes count only to a factor of two, since options may follow the input's shape."""
    if isinstance(argument, list):
        return tuple(n if n < 16 else 1 << n.bit_length() for n in argument)
    return argument.numel().bit_length() if isinstance(argument, Tensor) else argument


def _labels(name: str, arguments: list[Any]) -> tuple[str, str, str]:
    input = arguments[0]
    parameters = torch_private.schema_of(getattr(torch.ops.aten, name).default).arguments
    options = [
        f"{parameter.name}={_brief(value)}" if parameter.has_default_value() else _brief(value)
        for parameter, value in zip(parameters, arguments, strict=True)
        if not isinstance(value, Tensor) and _brief(value) != _brief(parameter.default_value)
    ]
    shape = "several shapes" if input.is_nested else "x".join(map(str, input.shape))
    if input.is_nested or input.layout != torch.strided:
        layout = "nested" if input.is_nested else str(input.layout)
    else:
        rank = int(name[name.index("pool") + 4])
        other = "channels-last" if is_channels_last(input, rank) else "strided"
        layout = "channels-first" if input.is_contiguous() else other
    dtype = str(input.dtype).removeprefix("torch.")
    return f"{name.lstrip('_')}({', '.join(options)})", shape, f"{dtype} {layout}"


def _brief(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    return str(value[0]) if len(set(value)) == 1 else "x".join(map(str, value))


def _repeat(name: str, arguments: list[Any], with_grad: bool) -> list[Seconds]:
    input, *options = arguments
    operator = getattr(torch.ops.aten, name).default

    def pool(input: Tensor) -> Any:
        result = operator(input, *options)
        return result if isinstance(result, Tensor) else result[0]

    def run(route: C.Route) -> Seconds:
        with routed(route):
            return time_pool(pool, input, _SECONDS_FOR_EACH_CALL)

    with (
        torch.inference_mode(False),  # Which also turns grad mode on.
        torch.autocast(input.device.type, enabled=False),  # The input has been cast already.
        torch.autograd.set_multithreading_enabled(False),  # A route holds for one thread.
    ):
        if with_grad:
            input.requires_grad_()
        return [run(C.Route.TORCH), run(C.Route.OURS)]
