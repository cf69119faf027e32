"""Turns what `profile` has measured into a table and advice."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from torchpool._timing import Seconds, table

# A smaller gain is lost in the noise of most machines.
_NOTICEABLE = 1.05
_MOST_LISTED = 2
_COMPILED = """\
Code from torch.compile ran. Any pooling that it generated is hidden from this report, but
enable() reaches it too, and can make it many times faster. Time the program with and without that.
To list those calls, with their gain in eager code, profile again with TORCH_COMPILE_DISABLE=1."""


@dataclass
class Calls:
    """Calls from one place that are so alike that the first can be timed for them all."""

    place: str
    kind: str  # The input's type and layout.
    refusal: str | None
    elements: int  # Of the first's input.
    functions: dict[str, None] = field(default_factory=dict)
    shapes: dict[str, None] = field(default_factory=dict)
    counts: list[int] = field(default_factory=lambda: [0, 0])  # Forward, then backward.
    sizes: list[int] = field(default_factory=lambda: [0, 0])  # Elements, in all of those.
    observed: float = 0.0  # Seconds, in all.
    times: list[Seconds] = field(default_factory=list)  # Of the first: torch's, then ours.

    def count(self, direction: int, elements: int) -> None:
        self.counts[direction] += 1
        self.sizes[direction] += elements

    def total(self, contestant: int) -> float:
        if not self.times:
            return self.observed
        forward, backward = self.times[contestant]
        return (self.sizes[0] * forward + self.sizes[1] * backward) / self.elements


def _totals(group: list[Calls]) -> list[float]:
    return [sum(calls.total(contestant) for calls in group) for contestant in (0, 1)]


def _listed(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - _MOST_LISTED
    return ", ".join(distinct[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _row(group: list[Calls]) -> list[str]:
    stock, ours = _totals(group)
    counts = [str(sum(calls.counts[direction] for calls in group)) for direction in (0, 1)]
    gain = [f"{ours * 1e3:.3f}", f"{stock / ours:.1f}x"] if any(c.times for c in group) else []
    functions = _listed(function for calls in group for function in calls.functions)
    shapes = _listed(shape for calls in group for shape in calls.shapes)
    remark = f"{functions} of {shapes} ({_listed(calls.kind for calls in group)})"
    if refusals := _listed(calls.refusal for calls in group if calls.refusal):
        remark += f"; torch keeps {'some' if gain else 'it'}: {refusals}"
    return [group[0].place, *counts, f"{stock * 1e3:.3f}", *(gain or ["", ""]), remark]


@dataclass(repr=False)
class Report:
    """What `profile` found. Print it."""

    _calls: list[Calls]
    _seconds: float
    _start_up: float | None  # For a whole program, the seconds before its first pooling.
    _fusable_bytes: int
    _has_compiled_code: bool

    def __repr__(self) -> str:
        if self._has_compiled_code and not self._calls:
            return _COMPILED
        return "\n".join([self._table(), "", *self._advice()])

    def _table(self) -> str:
        places: dict[str, list[Calls]] = {}
        for calls in sorted(self._calls, key=lambda calls: -calls.total(0)):
            places.setdefault(calls.place, []).append(calls)
        rows = map(_row, sorted(places.values(), key=_totals, reverse=True))
        heading = [
            "place",
            "calls",
            "with backward",
            "torch, total ms",
            "ours, total ms",
            "speed-up",
        ]
        return table([heading, *rows], 1) if places else "No call reached the pooling of torch."

    def _advice(self) -> Iterable[str]:
        stock, ours = _totals(self._calls)
        rest = max(self._seconds - sum(calls.observed for calls in self._calls), 0.0)
        share, speedup = (
            (stock / (rest + stock), (rest + stock) / (rest + ours)) if ours else (0, 1)
        )
        whole = "call" if self._start_up is None else "program"
        yield f"Pooling is {share:.1%} of the {whole}'s {(rest + stock) * 1e3:.1f} ms."
        best = speedup
        if self._start_up and ours:
            later = max(rest - self._start_up, 0.0)
            best = (later + stock) / (later + ours)
            yield f"Without {self._start_up * 1e3:.0f} ms of start-up, it would gain {best:.2f}x."
        if self._fusable_bytes:
            yield (
                f"torchpool.fuse(model) would save up to {self._fusable_bytes / 1e6:.3g} MB of "
                "what is kept for the backward pass, by pooling before the ReLU."
            )
        if self._has_compiled_code:
            yield _COMPILED
        elif best < _NOTICEABLE:
            yield "It will not be noticeably faster."
        elif self._start_up:
            yield "To get the gain, replace `profile` with `run` in this command."
        seen = ", for the calls above alone" if self._has_compiled_code else ""
        yield f"Expected speed-up with torchpool.enable(){seen}: {speedup:.2f}x"
