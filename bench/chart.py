"""Draws the README's chart from the saved float32 results: python -m bench.chart"""

from pathlib import Path

from matplotlib import pyplot, ticker

from bench import report

ROOT = Path(__file__).parents[1]


def main() -> None:
    groups = report.groups(report.load(ROOT / "bench/results/float32.jsonl"))
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 10}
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
    figure.savefig(ROOT / "docs/speedup.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
