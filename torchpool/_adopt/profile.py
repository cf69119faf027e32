"""Finds out what `enable` would do for a call.

The call runs once, and the time spent in pooling is taken out of its own. Each distinct pooling
call is then repeated alone, on the tensor that it was given, on torch's kernels and on ours.
"""

import os
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from torchpool import _torch_private as torch_private
from torchpool._adopt.switch import routed
from torchpool._arguments.layout import is_channels_last
from torchpool._extension import C
from torchpool._timing import Seconds, now, table, time_pool

_SECONDS_FOR_EACH_CALL = 0.01
# A smaller gain is lost in the noise of most machines.
_NOTICEABLE = 1.05

# The process has one observer.
_one_at_a_time = threading.RLock()


@dataclass
class _Row:
    """A distinct call of one of torch's operators."""

    labels: tuple[str, ...]
    refusal: str | None
    forwards: int = 0
    backwards: int = 0
    observed: float = 0.0  # Seconds, in all.
    times: list[Seconds] = field(default_factory=list)  # Of one call: torch's, then ours.

    def total(self, contestant: int) -> float:
        if not self.times:
            return self.observed
        forward, backward = self.times[contestant]
        return self.forwards * forward + self.backwards * backward

    def cells(self) -> list[str]:
        start = [*self.labels, str(self.forwards)]
        if not self.times:
            each = f"{self.observed / self.forwards * 1e3:.3f}"
            return [*start, each, "", "", f"torch keeps it: {self.refusal}"]
        stock, ours = map(sum, self.times)
        return [*start, f"{stock * 1e3:.3f}", f"{ours * 1e3:.3f}", f"{stock / ours:.1f}x"]


class Report:
    """What `profile` found. Print it."""

    def __init__(self, rows: list[_Row], seconds: float) -> None:
        self._rows = sorted(rows, key=lambda row: -row.total(0))
        rest = max(seconds - sum(row.observed for row in rows), 0.0)
        stock, ours = (sum(row.total(contestant) for row in rows) for contestant in (0, 1))
        self._seconds = rest + stock
        self._share = stock / self._seconds if rows else 0.0
        self._speedup = self._seconds / (rest + ours) if rows else 1.0

    def __repr__(self) -> str:
        heading = ["function", "shape", "type", "layout", "passes", "count"]
        heading += ["torch, ms", "ours, ms", "speed-up"]
        calls = table([heading, *(row.cells() for row in self._rows)], text_columns=5)
        verdict = "" if self._speedup >= _NOTICEABLE else " It will not be noticeably faster."
        return (
            f"{calls if self._rows else 'No call reached the pooling of torch.'}\n\n"
            f"Pooling is {self._share:.1%} of the call's {self._seconds * 1e3:.1f} ms.{verdict}\n"
            f"Expected speed-up with torchpool.enable(): {self._speedup:.2f}x"
        )


def profile(function: Callable[..., object], /, *args: object, **kwargs: object) -> Report:
    """Runs ``function(*args, **kwargs)`` once, and reports what ``enable`` would do for it.

    To count the backward pass, profile a function that runs it. A first call is often slower than
    later ones, which hides part of the gain, so profile one that has run before.

    Returns:
        A report to print. It has a row for each distinct call of torch's pooling, with torch's
        time and ours or the reason why torch keeps it. It ends with pooling's share of the whole
        call and the expected speed-up.
    """
    if not callable(function):
        raise TypeError(f"profile: function must be callable, got {type(function).__name__}")
    with _one_at_a_time, ExitStack() as cleanup:
        observer = _Observer(cleanup)
        cleanup.callback(C.set_observer, C.set_observer(observer))
        start = now()
        function(*args, **kwargs)
        seconds = now() - start
    for key, repeat in observer.repeats.items():
        row = observer.rows[key]
        try:
            row.times = repeat()
        except RuntimeError as error:  # As from torch's unpooling in deterministic mode.
            row.refusal = f"it could not be repeated ({str(error).partition(',')[0]})"
    return Report(list(observer.rows.values()), seconds)


class _Observer:
    """Counts and times the calls that csrc/switch/switch.cpp tells it of."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.rows: dict[Hashable, _Row] = {}
        self.repeats: dict[Hashable, Callable[[], list[Seconds]]] = {}
        self._cleanup = cleanup
        self._spent = 0.0
        self._process = os.getpid()

    def __call__(
        self, name: str, arguments: list[Any], refusal: str | None
    ) -> Callable[[Tensor], None]:
        if os.getpid() != self._process:  # A forked worker, in which `profile` never returns.
            C.set_observer(None)
            self.repeats.clear()
            return lambda output: None
        with torch_private.torch_function_disabled():
            stop = self._start(arguments[0].device)

        def finish(output: Tensor) -> None:
            """A call that raises does not come here, and gets no row."""
            with torch_private.torch_function_disabled():
                row = self._row(name.removeprefix("aten::"), arguments, refusal)
                self._watch_backward(row, arguments[0], output)
            row.forwards += 1
            stop(row)

        return finish

    def _row(self, name: str, arguments: list[Any], refusal: str | None) -> _Row:
        input = arguments[0]
        with_grad = input.requires_grad and torch.is_grad_enabled()
        labels = _labels(name, arguments, with_grad)
        key = labels, input.device, refusal, () if refusal else input.stride()
        if not refusal and key not in self.repeats:
            kept = [a.detach() if isinstance(a, Tensor) else a for a in arguments]
            self.repeats[key] = partial(_repeat, name, kept, with_grad)
        return self.rows.setdefault(key, _Row(labels, refusal))

    def _start(self, device: torch.device) -> Callable[[_Row], None]:
        """A checkpoint can pool again inside a backward pass, which must not count twice."""
        start, spent = now(device), self._spent

        def stop(row: _Row) -> None:
            seconds = max(now(device) - start - (self._spent - spent), 0.0)
            row.observed += seconds
            self._spent += seconds

        return stop

    def _watch_backward(self, row: _Row, input: Tensor, output: Tensor) -> None:
        """One call can record several nodes. If `output` is a view that is changed in place, the
        first of them never runs, so each is timed alone and the last counts the pass.
        """
        nodes: list[Node] = []
        node = output.grad_fn
        while node is not None and node is not input.grad_fn and node.next_functions:
            nodes.append(node)
            node = node.next_functions[0][0]
        device = input.device
        stops: list[Callable[[_Row], None]] = []

        def before(*_: object) -> None:
            stops.append(self._start(device))

        def after(is_last: bool, *_: object) -> None:
            row.backwards += is_last
            stops.pop()(row)

        for node in nodes:
            self._cleanup.callback(node.register_prehook(before).remove)
            self._cleanup.callback(node.register_hook(partial(after, node is nodes[-1])).remove)


def _labels(name: str, arguments: list[Any], with_grad: bool) -> tuple[str, ...]:
    input = arguments[0]
    parameters = torch_private.schema_of(getattr(torch.ops.aten, name).default).arguments
    options = [
        f"{parameter.name}={_brief(value)}" if parameter.has_default_value() else _brief(value)
        for parameter, value in zip(parameters, arguments, strict=True)
        if not isinstance(value, Tensor) and _brief(value) != _brief(parameter.default_value)
    ]
    if input.is_nested or input.layout != torch.strided:
        shape, layout = "", "nested" if input.is_nested else str(input.layout)
    else:
        shape, rank = "x".join(map(str, input.shape)), int(name[name.index("pool") + 4])
        other = "channels-last" if is_channels_last(input, rank) else "strided"
        layout = "channels-first" if input.is_contiguous() else other
    dtype = str(input.dtype).removeprefix("torch.")
    passes = "forward+backward" if with_grad else "forward"
    return f"{name.lstrip('_')}({', '.join(options)})", shape, dtype, layout, passes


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
