"""The manual's figures, written from the saved results.

A page marks the place of each with `<!-- measured: NAME -->` and `<!-- end -->`, where NAME is that
of a function here.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise, product

from bench.results import (
    BOTH_PASSES,
    CHANNELS_FIRST,
    CHANNELS_LAST,
    FORWARD,
    LAYOUTS,
    PASSES,
    ROOT,
    Result,
    Run,
    mean_speedup,
    select,
)
from bench.suites import PUBLISHED_SUITES, cliffs, order, programs, recipes

PAGES = ROOT / "README.md", ROOT / "docs/performance.md"
BLOCK = re.compile(r"(<!-- measured: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

Runs = Mapping[str, Run]
Cell = Callable[[Result], str]
Column = tuple[str, dict[str, str], Cell]  # A heading, and the labels of the result under it.


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}x"


def _speedup(side: str, result: Result, least: float = 0) -> str:
    text = times(result.speedup(side))
    return f"**{text}**" if result.speedup(side) < least else text


def _saving(side: str, result: Result) -> str:
    return times(result.saving(side)) if side in result.saved_bytes else ""


def _milliseconds(result: Result) -> str:
    value = next(iter(result.seconds.values())) * 1e3
    return f"{value:.{2 if value < 1 else 1 if value < 10 else 0}f} ms"


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> str:
    rule = ["---"] * text_columns + ["--:"] * (len(heading) - text_columns)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *rows))


def _grid(results: Sequence[Result], row_labels: dict[str, str], columns: Sequence[Column]) -> str:
    """A row for each combination of the labels, which `row_labels` maps to their headings."""
    rows = []
    for key in dict.fromkeys(tuple(getattr(r.labels, n) for n in row_labels) for r in results):
        row = select(results, **dict(zip(row_labels, key, strict=True)))
        cells = ["".join(map(cell, select(row, **labels))) for _, labels, cell in columns]
        rows.append([*key, *cells])
    heading = [*row_labels.values(), *(heading for heading, _, _ in columns)]
    return _table(heading, rows, len(row_labels))


def _by_layout(*sides: str) -> list[Column]:
    """For each layout, torch's own time and then each side's speed-up."""
    columns: list[Column] = []
    for layout in LAYOUTS:
        labels = {"layout": layout}
        columns.append((f"torch, {layout}", labels, _milliseconds))
        columns += [(f"with `{side}`", labels, partial(_speedup, side)) for side in sides]
    return columns


def computer(run: Run) -> str:
    return "{threads} threads of {processor}".format_map(run.machine)


def _range(ratios: Sequence[float]) -> str:
    return f"{times(min(ratios))} to {times(max(ratios))}" if ratios else "not measured"


def headline(results: Sequence[Result]) -> str:
    rows = []
    for title, group, gain, side in (
        ("losses and post-processing: speed with `enable`", "losses", Result.speedup, "enable"),
        ("training steps: speed with `enable`", "networks", Result.speedup, "enable"),
        (
            "memory kept for the backward pass: saving with `fuse`",
            "networks",
            Result.saving,
            "fuse",
        ),
    ):
        columns = (select(results, group=group, layout=layout) for layout in LAYOUTS)
        rows.append([title, *(_range([gain(r, side) for r in column]) for column in columns)])
    return _table(["whole programs, against torch", *LAYOUTS], rows, 1)


def losses(results: Sequence[Result]) -> str:
    columns = _by_layout("enable")
    return _grid(select(results, group="losses"), {"name": "program", "shape": "input"}, columns)


def networks(results: Sequence[Result]) -> str:
    columns = _by_layout("enable", "fuse")
    return _grid(select(results, group="networks"), {"name": "network", "shape": "input"}, columns)


def gaussian_ssim(results: Sequence[Result]) -> str:
    columns: list[Column] = []
    for layout in LAYOUTS:
        columns.append((f"its time, {layout}", {"layout": layout}, _milliseconds))
        columns.append(("ours", {"layout": layout}, partial(_speedup, "ours")))
    return _grid(select(results, group="SSIM"), {"name": "rival", "shape": "input"}, columns)


def memory(results: Sequence[Result]) -> str:
    columns: list[Column] = [("torch", {}, lambda r: f"{r.saved_bytes['torch'] / 1e6:.0f} MB")]
    columns += [(f"with `{side}`", {}, partial(_saving, side)) for side in ("enable", "fuse")]
    trained = [r for r in select(results, layout=CHANNELS_FIRST) if r.saved_bytes]
    return _grid(trained, {"name": "program"}, columns)


SIDES_OF_LAYERS = {"ours": "our function", "enable": "with `enable`", "copy": "a plain copy"}


def layer_means(results: Sequence[Result]) -> str:
    kinds = list(product(LAYOUTS, PASSES))
    rows = []
    for group, dtype in dict.fromkeys((r.labels.group, r.labels.dtype) for r in results):
        columns = [select(results, group=group, dtype=dtype, layout=a, passes=b) for a, b in kinds]
        for side, title in SIDES_OF_LAYERS.items():
            cells = [times(mean_speedup(column, side)) if column else "" for column in columns]
            rows.append([f"{len(columns[0])} {group} layers, {dtype}", title, *cells])
    return _table(["", "", *map(", ".join, kinds)], rows, 2)


def layer_losses(results: Sequence[Result]) -> str:
    def worst(result: Result) -> float:
        return round(min(result.speedup("ours"), result.speedup("enable")), 2)

    lost = sorted((result for result in results if worst(result) < 1), key=worst)
    row_labels = {"name": "layer", "dtype": "type", "layout": "layout", "passes": "passes"}
    columns: list[Column] = [("torch", {}, _milliseconds)]
    columns += [(SIDES_OF_LAYERS[side], {}, partial(_speedup, side)) for side in ("ours", "enable")]
    count = f"In {len(lost)} of the {len(results)} cases, one of the two is slower than torch."
    return f"{count}\n\n{_grid(lost, row_labels, columns)}" if lost else count


def tiny_calls(results: Sequence[Result]) -> str:
    def added(side: str, result: Result) -> str:
        return f"{(result.seconds[side] - result.seconds['torch']) * 1e6:+.1f} µs"

    titles = {"ours": "our function", "enable": "with `enable`", "disabled": "after `disable`"}
    columns: list[Column] = [("torch", {}, lambda r: f"{r.seconds['torch'] * 1e6:.1f} µs")]
    columns += [(title, {}, partial(added, side)) for side, title in titles.items()]
    return _grid(results, {"name": "call", "passes": "passes"}, columns)


def random_calls(results: Sequence[Result]) -> str:
    speedups = [result.speedup("ours") for result in results]
    edges = 0, 0.5, 0.8, 1, 2, 4, float("inf")
    bins = ["below 0.5x", *(f"{a}x to {b}x" for a, b in pairwise(edges[1:-1])), "4x or more"]
    counts = [str(sum(a <= speedup < b for speedup in speedups)) for a, b in pairwise(edges)]
    lost = sorted((r for r in results if r.labels.name), key=lambda r: r.speedup("ours"))
    rows = [[f"`{r.labels.name}`", ", ".join(r.labels[2:]), _speedup("ours", r)] for r in lost[:3]]
    return "\n\n".join(
        [
            _table(["speed-up", *bins], [["calls", *counts]], 1),
            f"The mean of the {len(results):,} calls is {times(mean_speedup(results, 'ours'))}. "
            "These lose the most:",
            _table(["call", "input", "speed-up"], rows, 2),
        ]
    )


def cliff_counts(results: Sequence[Result]) -> str:
    limits = cliffs.STEP, cliffs.CLIFF
    rows = []
    for group, title in {
        "transpose": "its transpose",
        "taps": "the same without a gradient",
    }.items():
        heights = [cliffs.height(result) for result in select(results, group=group)]
        counts = [sum(height > limit for height in heights) for limit in limits]
        rows.append([title, f"{len(heights):,}", *map(str, counts), times(max(heights, default=1))])
    heading = ["a call beside", "pairs", *(f"over {limit}x apart" for limit in limits), "furthest"]
    return _table(heading, rows, 1)


def compiled_programs(results: Sequence[Result]) -> str:
    def misses(rival: str, result: Result) -> bool:
        most = programs.TARGETS[result.labels.group].get(rival, float("inf"))
        return result.seconds["enable"] > most * result.seconds[rival]

    def against(rival: str, result: Result) -> str:
        text = times(result.seconds[rival] / result.seconds["enable"])
        return f"**{text}**" if misses(rival, result) else text

    columns: list[Column] = []
    for layout in LAYOUTS:
        labels = {"layout": layout}
        columns += [
            (f"compiled, {layout}", labels, _milliseconds),
            ("with `enable`", labels, partial(against, "torch")),
            ("that against eager with `enable`", labels, partial(against, "eager")),
        ]
    aims = [misses(rival, r) for r in results for rival in programs.TARGETS[r.labels.group]]
    table = _grid(results, {"name": "program"}, columns)
    return f"{table}\n\nOf the {len(aims)} figures with an aim, {sum(aims) or 'none'} missed it."


def compiled_models(results: Sequence[Result]) -> str:
    row_labels = {"name": "model", "shape": "input", "passes": "passes"}
    return _grid(results, row_labels, _by_layout("convert"))


def exported_models(results: Sequence[Result]) -> str:
    columns = [("torch", {}, _milliseconds), ("with `convert`", {}, partial(_speedup, "convert"))]
    return _grid(results, {"name": "model or layer", "shape": "input"}, columns)


def replacements(results: Sequence[Result]) -> str:
    columns: list[Column] = []
    for heading, way, layout, passes in (
        ("eager", "eager", CHANNELS_FIRST, FORWARD),
        ("with backward", "eager", CHANNELS_FIRST, BOTH_PASSES),
        ("eager, channels-last", "eager", CHANNELS_LAST, FORWARD),
        ("with backward", "eager", CHANNELS_LAST, BOTH_PASSES),
        ("compiled", "torch.compile", CHANNELS_FIRST, FORWARD),
        ("with backward", "torch.compile", CHANNELS_FIRST, BOTH_PASSES),
        ("ONNX Runtime", "ONNX Runtime", CHANNELS_FIRST, FORWARD),
    ):
        cell = partial(_speedup, "ours", least=1 / recipes.TARGETS[way])
        columns.append((heading, {"group": way, "layout": layout, "passes": passes}, cell))
    aimed = [result for result in results if result.labels.group in recipes.TARGETS]
    misses = sum(r.speedup("ours") < 1 / recipes.TARGETS[r.labels.group] for r in aimed)
    table = _grid(aimed, {"name": "replacement", "shape": "input"}, columns)
    return f"{table}\n\nOf these {len(aimed)} figures, {misses or 'none'} missed the aim."


def library_filters(results: Sequence[Result]) -> str:
    columns = [("its time", {}, _milliseconds), ("ours", {}, partial(_speedup, "ours"))]
    row_labels = {"group": "library", "name": "filter", "shape": "input", "dtype": "type"}
    return _grid([r for r in results if r.labels.group not in recipes.TARGETS], row_labels, columns)


def order_libraries(results: Sequence[Result]) -> str:
    columns = [("its time", {}, _milliseconds), ("ours", {}, partial(_speedup, "ours", least=1))]
    row_labels = {"name": "filter, and the other library", "shape": "input", "dtype": "type"}
    return _grid(select(results, group=order.LIBRARIES), row_labels, columns)


def order_growth(results: Sequence[Result]) -> str:
    pairs = select(results, group=order.GROWTH)
    steps = sorted(map(order.step, pairs))
    steep, middle = sum(step > 2 for step in steps), steps[len(steps) // 2]
    return (
        f"Of {len(steps)} windows, {steep or 'none'} took more than twice as long. "
        f"The middle ratio is {times(middle)}, and the largest {times(steps[-1])}."
    )


def order_options(results: Sequence[Result]) -> str:
    cases = select(results, group=order.OPTIONS)
    plain, *options = cases[0].seconds
    columns: list[Column] = [(plain, {}, _milliseconds)]
    columns += [(name, {}, lambda r, name=name: times(1 / r.speedup(name))) for name in options]
    return _grid(cases, {"name": "window"}, columns)


TABLES_OF_SUITES = {
    "programs": (headline, losses, gaussian_ssim, networks, memory),
    "layers": (layer_means, layer_losses),
    "tiny": (tiny_calls,),
    "sweep": (random_calls,),
    "cliffs": (cliff_counts,),
    "compiled_programs": (compiled_programs,),
    "compiled": (compiled_models,),
    "onnx": (exported_models,),
    "recipes": (replacements, library_filters),
    "order": (order_libraries, order_growth, order_options),
}


def gaps(runs: Runs) -> list[str]:
    """Whatever keeps the results from being one whole run on one machine."""
    found = [f"{suite}: no results" for suite in PUBLISHED_SUITES if suite not in runs]
    found += [f"{suite}: {failure}" for suite, run in runs.items() for failure in run.failures]
    for (one, first), (other, second) in pairwise(runs.items()):
        if first.machine != second.machine:
            found.append(f"{one} and {other} ran on different machines or versions")
    return found


def machine(runs: Runs) -> str:
    lines = [f"**Incomplete.** {gap}." for gap in gaps(runs)]
    if runs:
        run, minutes = next(iter(runs.values())), sum(r.duration for r in runs.values()) / 60
        versions = "torchpool {torchpool} ({cpu_isa}), torch {torch} and Python {python}"
        lines.append(
            f"Measured on {computer(run)}, with {versions.format_map(run.machine)}. "
            f"The run took {minutes:.0f} minutes."
        )
    return "\n\n".join(lines)


def rewritten(page: str, runs: Runs) -> str:
    blocks = {"machine": machine(runs)}
    for suite, tables in TABLES_OF_SUITES.items():
        results = runs[suite].results if suite in runs else []
        blocks |= {t.__name__: t(results) if results else "**Not measured.**" for t in tables}
    return BLOCK.sub(lambda block: f"{block[1]}\n{blocks[block[2]]}\n\n{block[3]}", page)
