"""What a suite is, and how one is run."""

import platform
import re
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

import torchpool
from bench.results import Labels, Result, Run, mean_speedup
from bench.timing import Budget, Timer, compare


@dataclass
class Options:
    filters: Sequence[re.Pattern[str]] = ()
    effort: float = 1
    device: str = "cpu"
    seed: int = 7
    against: Path | None = None


class Sides(NamedTuple):
    """Calls that do the same work. The first is the one to beat."""

    timers: Mapping[str, Timer]
    saved_bytes: Mapping[str, float] = {}


class Case(NamedTuple):
    labels: Labels
    prepare: Callable[[], Sides]  # Builds the sides, and raises if their results differ.


class Suite(NamedTuple):
    summary: str
    cases: Callable[[Options], Iterator[Case]]
    budget: Budget  # For each case.
    options: tuple[str, ...] = ("device",)  # Those that it obeys, besides filters and effort.
    # A search has very many cases. Only those that stand out are printed, and saved by name.
    stands_out: Callable[[Result], bool] = lambda result: True


def _processor() -> str:
    """A virtual machine may give the brand alone, so the numbers say which generation it is."""
    cpuinfo = Path("/proc/cpuinfo")
    fields = r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(fields, cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.processor()


def machine(device: str) -> dict[str, object]:
    return {
        "processor": torch.cuda.get_device_name() if device == "cuda" else _processor(),
        "threads": torch.get_num_threads(),
        "cpu_isa": torchpool.build_info()["cpu_isa"],
        "torchpool": torchpool.build_info()["version"],
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }


def _line(result: Result) -> str:
    (first, seconds), *others = result.seconds.items()
    speedups = ", ".join(f"{side} {result.speedup(side):.2f}x" for side, _ in others)
    return f"{result.labels}: {first} {seconds * 1e6:,.1f} us, {speedups}"


def measure(suite: Suite, options: Options, run: Run) -> None:
    """Adds to `run` as it goes, so that an interruption or a failed case loses nothing else."""
    start = time.perf_counter()
    for labels, prepare in suite.cases(options):
        if not all(pattern.search(str(labels)) for pattern in options.filters):
            continue
        try:
            torch.manual_seed(0)
            timers, saved_bytes = prepare()
            seconds = compare(timers, suite.budget.scaled(options.effort))
        except Exception:
            print(f"FAILED: {labels}\n{traceback.format_exc()}", flush=True)
            run.failures.append(str(labels))
            continue
        result = Result(labels, seconds, dict(saved_bytes))
        if suite.stands_out(result):
            print(_line(result), flush=True)
        else:
            result = replace(result, labels=Labels(group=labels.group))
        run.results.append(result)
        run.duration = time.perf_counter() - start


def means(results: Sequence[Result]) -> str:
    """A line of mean speed-ups for the results that differ only in name and shape."""
    kinds = defaultdict(list)
    is_search = any(not result.labels.name for result in results)
    for result in results:
        kept = Labels(group=result.labels.group) if is_search else result.labels
        kinds[kept._replace(name="", shape="")].append(result)
    lines = []
    for labels, alike in kinds.items():
        sides = dict.fromkeys(side for result in alike for side in list(result.seconds)[1:])
        speedups = ", ".join(f"{side} {mean_speedup(alike, side):.3f}x" for side in sides)
        lines.append(f"geometric mean of {len(alike)}, {labels}: {speedups}")
    return "\n".join(lines)
