"""Markdown tables of results. Each column is a time as a multiple of the row's first."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

from bench.against_torch import Row

PEERS = ("eager", "compile", "onnxruntime", "openvino")


def load(path: Path) -> list[Row]:
    """Returns the rows of a saved run, whose first line holds its settings."""
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def settings(path: Path) -> Row:
    return json.loads(path.read_text().partition("\n")[0])


def ratios(row: Row) -> dict[str, float]:
    (_, first), *others = row["seconds"].items()
    result = {name: seconds / first for name, seconds in others if name != "floor"}
    if "compile" in result:
        result["best peer"] = min(result[name] for name in PEERS if name in result)
    if "floor" in row["seconds"]:
        result["ours / floor"] = first / row["seconds"]["floor"]
    return result


def groups(rows: list[Row]) -> dict[tuple[str, str], list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["layout"], row["pass"]].append(row)
    return grouped


def mean_ratios(rows: list[Row]) -> dict[str, float]:
    """Returns geometric means, each over the rows that have that column."""
    columns = defaultdict(list)
    for row in rows:
        for name, ratio in ratios(row).items():
            columns[name].append(ratio)
    return {name: geometric_mean(values) for name, values in columns.items()}


def _sizes(row: Row) -> dict[str, int]:
    kinds = {kind: row.get(f"{kind}_bytes", {}) for kind in ("saved", "file")}
    return {f"{name}, {kind} KiB": n for kind, sizes in kinds.items() for name, n in sizes.items()}


def _table(rows: list[Row]) -> list[str]:
    means = mean_ratios(rows)
    sized = list(dict.fromkeys(name for row in rows for name in _sizes(row)))
    header = ["", f"{next(iter(rows[0]['seconds']))}, us", *means, *sized]
    lines = [header, ["---", *["--:"] * (len(header) - 1)]]
    for row in rows:
        values, sizes = ratios(row), _sizes(row)
        cells = [row["name"], f"{next(iter(row['seconds'].values())) * 1e6:.1f}"]
        cells += [f"{values[name]:.2f}" if name in values else "" for name in means]
        lines.append(cells + [f"{sizes[n] / 1024:.0f}" if n in sizes else "" for n in sized])
    summary = ["geometric mean", "", *(f"{mean:.2f}" for mean in means.values())]
    lines.append(summary + [""] * len(sized))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["| " + " | ".join(map(str.rjust, line, widths)) + " |" for line in lines]


def tables(rows: list[Row]) -> str:
    return "\n\n".join(
        "\n".join([f"{layout}, {pass_name}", "", *_table(group)])
        for (layout, pass_name), group in groups(rows).items()
    )
