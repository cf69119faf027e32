"""The manual's charts, drawn from the saved results."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path

from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.results import CHANNELS_FIRST, LAYOUTS, PASSES, Run, mean_speedup, select
from bench.tables import computer, times

GREY, BLUE, RED = "#b0b0b0", "#4878a8", "#c44e20"
SIDES = {
    "torch": ("torch", GREY),
    "enable": ("enable()", BLUE),
    "fuse": ("enable() and fuse()", RED),
}


def _bars(axes: Axes, y: int, values: Mapping[str, float], unit: str, scale: float) -> None:
    """Each bar is a fraction of torch's, and is labelled with its gain over that."""
    for place, (side, value) in enumerate(values.items()):
        label, color = SIDES[side]
        fraction, at = value / values["torch"], y + (place - (len(values) - 1) / 2) * 0.28
        axes.barh(at, fraction, 0.26, color=color, label=label)
        text = f"{value * scale:.0f} {unit}" if side == "torch" else times(1 / fraction)
        axes.text(fraction + 0.02, at, text, va="center", size=7)
    if not values:
        axes.text(0.01, y, "no backward pass", va="center", color="gray", size=7)


def programs(run: Run) -> Figure:
    results = [result for result in run.results if "enable" in result.seconds]
    names = list(dict.fromkeys(result.labels.name for result in results))
    figure = Figure(figsize=(9, 7), layout="constrained")
    panels = figure.subplots(1, 3, sharey=True)
    for result in results:
        y, layout = names.index(result.labels.name), result.labels.layout
        _bars(panels[LAYOUTS.index(layout)], y, result.seconds, "ms", 1e3)
        if layout == CHANNELS_FIRST:
            _bars(panels[2], y, result.saved_bytes, "MB", 1e-6)
    titles = [*(f"time, {layout}" for layout in LAYOUTS), f"memory kept, {CHANNELS_FIRST}"]
    longest = max(bar.get_width() for axes in panels for bar in axes.patches)
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(title, loc="left", size=10)
        axes.set(xlim=(0, longest + 0.3), xticks=[], ylim=(len(names) - 0.5, -0.5))
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), names)
    handles, labels = panels[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    caption = f"Shorter is better. float32 on {computer(run)}, torch {run.machine['torch']}"
    figure.supxlabel(caption, size=8)
    return figure


def layers(run: Run) -> Figure:
    kinds = list(product(LAYOUTS, PASSES))
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    axes = figure.subplots()
    for y, (layout, passes) in enumerate(kinds):
        row = select(run.results, group="pooling", dtype="float32", layout=layout, passes=passes)
        speedups = [result.speedup("ours") for result in row]
        heights = [y + (i % 5 - 2) * 0.07 for i in range(len(row))]
        axes.scatter(speedups, heights, s=14, color=BLUE, alpha=0.7, linewidths=0)
        if row:
            mean = mean_speedup(row, "ours")
            axes.vlines(mean, y - 0.25, y + 0.25, color=RED, linewidth=2.5)
            axes.text(mean, y - 0.29, times(mean), color=RED, ha="center", weight="bold")
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.set_xlabel("our function's speed-up in float32: each layer, and the mean")
    axes.set_yticks(range(len(kinds)), [", ".join(kind) for kind in kinds])
    axes.set_ylim(len(kinds) - 0.6, -0.65)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def draw(runs: Mapping[str, Run], folder: Path) -> None:
    """Writes SUITE.svg for the suites that have a chart and results."""
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10}):
        for suite, chart in {"programs": programs, "layers": layers}.items():
            if suite in runs and runs[suite].results:
                metadata = {"Date": None, "Creator": None}
                chart(runs[suite]).savefig(folder / f"{suite}.svg", metadata=metadata)
