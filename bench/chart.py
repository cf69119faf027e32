"""Draws the manual's charts from the saved results: python -m bench.chart"""

from pathlib import Path

from matplotlib import pyplot, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import report

ROOT = Path(__file__).parents[1]
CONTESTANTS = {
    "eager": ("stock torch", "#b0b0b0"),
    "enable": ("enable()", "#4878a8"),
    "fuse": ("enable() and fuse()", "#c44e20"),
}


def _bars(axes: Axes, rows: list[dict[str, float]], unit: str, scale: float) -> None:
    """Each row's bars are fractions of its first, and are labelled with their gain over it."""
    for y, values in enumerate(rows):
        if not values["eager"]:
            axes.text(0.01, y, "no backward pass", va="center", color="gray", size=7)
            continue
        names = [name for name in CONTESTANTS if name in values]
        for place, name in enumerate(names):
            label, color = CONTESTANTS[name]
            fraction, at = values[name] / values["eager"], y + (place - (len(names) - 1) / 2) * 0.28
            axes.barh(at, fraction, 0.26, color=color, label=label)
            gain = f"{1 / fraction:.{2 if fraction > 0.1 else 0}f}x"
            text = f"{values[name] * scale:.0f} {unit}" if name == "eager" else gain
            axes.text(fraction + 0.02, at, text, va="center", size=7)
    axes.set(xlim=(0, 1.3), xticks=[], ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def programs() -> Figure:
    paths = [ROOT / f"bench/results/{suite}.jsonl" for suite in ("losses", "models")]
    groups = report.groups([row for path in paths for row in report.load(path)])
    setting = report.settings(paths[0])
    figure, panels = pyplot.subplots(1, 3, figsize=(9, 7), sharey=True, layout="constrained")
    for axes, ((layout, _), rows) in zip(panels, groups.items(), strict=False):
        _bars(axes, [row["seconds"] for row in rows], "ms", 1e3)
        axes.set_title(f"time, {layout}", loc="left", size=10)
    rows = next(iter(groups.values()))
    _bars(panels[2], [row["saved_bytes"] for row in rows], "MB", 1e-6)
    panels[2].set_title("saved for the backward pass", loc="left", size=10)
    panels[0].set_yticks(range(len(rows)), [row["name"] for row in rows])
    handles, labels = panels[0].get_legend_handles_labels()
    legend = dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3, frameon=False)
    machine = f"{setting['threads']} threads of {setting['processor']}, torch {setting['torch']}"
    figure.supxlabel(f"Shorter is better. float32 on {machine}", size=8)
    return figure


def layers() -> Figure:
    groups = report.groups(report.load(ROOT / "bench/results/float32.jsonl"))
    figure, axes = pyplot.subplots(figsize=(8, 2.8), layout="constrained")
    for y, rows in enumerate(groups.values()):
        speedups = [report.ratios(row)["eager"] for row in rows]
        heights = [y + (i % 5 - 2) * 0.07 for i in range(len(rows))]
        axes.scatter(speedups, heights, s=14, color="#4878a8", alpha=0.7, linewidths=0)
        mean = report.mean_ratios(rows)["eager"]
        axes.vlines(mean, y - 0.25, y + 0.25, color="#c44e20", linewidth=2.5)
        axes.text(mean, y - 0.29, f"{mean:.1f}x", color="#c44e20", ha="center", weight="bold")
    axes.axvline(1, color="gray", linewidth=0.8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:g}x"))
    axes.set_xlabel("speed-up over eager torch: each workload, and the geometric mean")
    axes.set_yticks(range(len(groups)), [", ".join(key) for key in groups])
    axes.set_ylim(len(groups) - 0.6, -0.65)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def main() -> None:
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10}
    for name, draw in {"programs": programs, "speedup": layers}.items():
        draw().savefig(ROOT / f"docs/{name}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
