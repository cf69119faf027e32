"""What a suite measures, and the two files that hold one run of it."""

import csv
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PUBLISHED = ROOT / "bench/results"

LAYOUTS = CHANNELS_FIRST, CHANNELS_LAST = "channels-first", "channels-last"
PASSES = FORWARD, BOTH_PASSES = "forward", "forward+backward"


class Labels(NamedTuple):
    name: str = ""
    group: str = ""
    shape: str = ""
    dtype: str = ""
    layout: str = ""
    passes: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, self))


@dataclass
class Result:
    """The figures of each side of one case. The first side is the one to beat."""

    labels: Labels
    seconds: dict[str, float]
    saved_bytes: dict[str, float] = field(default_factory=dict)

    def speedup(self, side: str) -> float:
        return next(iter(self.seconds.values())) / self.seconds[side]

    def saving(self, side: str) -> float:
        return next(iter(self.saved_bytes.values())) / self.saved_bytes[side]


@dataclass
class Run:
    machine: dict[str, object]
    duration: float = 0
    failures: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)


def shape_label(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape))


def select(results: Iterable[Result], **labels: str) -> list[Result]:
    return [result for result in results if labels.items() <= result.labels._asdict().items()]


def mean_speedup(results: Iterable[Result], side: str) -> float:
    return geometric_mean(result.speedup(side) for result in results if side in result.seconds)


def save(run: Run, folder: Path, suite: str) -> None:
    """Writes a row for each result in SUITE.csv, and the rest in SUITE.json."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [
        result.labels._asdict()
        | {f"seconds:{side}": f"{value:.4g}" for side, value in result.seconds.items()}
        | {f"bytes:{side}": str(value) for side, value in result.saved_bytes.items()}
        for result in run.results
    ]
    columns = dict.fromkeys(column for row in rows for column in row)
    with (folder / f"{suite}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    rest = {"machine": run.machine, "duration": round(run.duration), "failures": run.failures}
    (folder / f"{suite}.json").write_text(json.dumps(rest, indent=2) + "\n")


def _figures(row: dict[str, str], unit: str) -> dict[str, float]:
    cells = {column: cell for column, cell in row.items() if column.startswith(unit) and cell}
    return {column.removeprefix(unit): float(cell) for column, cell in cells.items()}


def load(folder: Path) -> dict[str, Run]:
    """Returns the run of each suite that was saved in `folder`."""
    runs = {}
    for path in sorted(folder.glob("*.json")):
        run = runs[path.stem] = Run(**json.loads(path.read_text()))
        for row in csv.DictReader(path.with_suffix(".csv").read_text("utf-8").splitlines()):
            labels = Labels(*(row[name] for name in Labels._fields))
            run.results.append(Result(labels, _figures(row, "seconds:"), _figures(row, "bytes:")))
    return runs
