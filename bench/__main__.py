"""Measures torchpool. `publish` takes every figure of the manual, and a suite also runs alone."""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

from bench import results, runner, tables
from bench.suites import PUBLISHED_SUITES, SUITES

# Page faults on fresh tensors make timings bimodal. These remove them for every side.
NO_PAGE_FAULTS = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
}


def _effort(text: str) -> float:
    if not 0 <= float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"must be 0 or more, got {text}")
    return float(text)


def _checkout(text: str) -> Path:
    if not any(Path(text).glob("torchpool/_C.*.so")):
        raise argparse.ArgumentTypeError(f"{text} is not a checkout that is built in place")
    return Path(text).resolve()


def _device(text: str) -> str:
    if text == "cuda" and not torch.cuda.is_available():
        raise argparse.ArgumentTypeError("cuda needs a GPU, and torch sees none")
    return text


OPTIONS = {
    "effort": {"type": _effort, "default": 1, "help": "scales the rounds; 0 gives a single one"},
    "device": {"type": _device, "choices": ("cpu", "cuda"), "default": runner.Options.device},
    "seed": {"type": int, "default": runner.Options.seed, "help": "draws other calls"},
    "against": {"type": _checkout, "required": True, "metavar": "CHECKOUT"},
}


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add = commands.add_parser("publish", help="run the published suites, then redraw").add_argument
    add("--only", nargs="+", choices=PUBLISHED_SUITES, default=PUBLISHED_SUITES, dest="suites")
    add("--effort", **OPTIONS["effort"])
    commands.add_parser("redraw", help="rewrite the tables and charts from bench/results")
    for name, suite in SUITES.items():
        add = commands.add_parser(name, help=suite.summary).add_argument
        add(
            "--filter",
            type=re.compile,
            action="append",
            default=[],
            dest="filters",
            metavar="REGEX",
            help="run only cases whose labels, as printed, match; may be repeated",
        )
        add("--save", type=Path, metavar="FOLDER", help=f"write {name}.csv and {name}.json there")
        for option in ("effort", *suite.options):
            add(f"--{option}", **OPTIONS[option])
    return top


def run_suite(command: str, save: Path | None, **given: object) -> list[str]:
    """Returns what went wrong, as do the other commands."""
    options = runner.Options(**given)
    run = results.Run(runner.machine(options.device))
    try:
        runner.measure(SUITES[command], options, run)
    except BaseException as error:
        run.failures.append(f"stopped early by {error!r}")
        raise
    finally:
        print(runner.means(run.results))
        if save:
            results.save(run, save, command)
    return run.failures if run.results or run.failures else ["no case matches the filters"]


def redraw() -> list[str]:
    from bench import charts  # A suite alone does without matplotlib.

    runs = results.load(results.PUBLISHED)
    for page in tables.PAGES:
        page.write_text(tables.rewritten(page.read_text("utf-8"), runs), "utf-8")
    charts.draw(runs, results.ROOT / "docs")
    return tables.gaps(runs)


def publish(suites: list[str], effort: float) -> list[str]:
    """Each suite has a process of its own, so that none can crash or slow another."""
    report = []
    for name in suites:
        print(f"\n== {name}", flush=True)
        for stale in results.PUBLISHED.glob(f"{name}.*"):
            stale.unlink()
        start = time.perf_counter()
        arguments = name, "--effort", str(effort), "--save", str(results.PUBLISHED)
        status = subprocess.call([sys.executable, "-m", "bench", *arguments], cwd=results.ROOT)
        outcome = f"FAILED with status {status}" if status else "ok"
        report.append(f"{name}: {outcome}, {time.perf_counter() - start:.0f} s")
    print("", *report, sep="\n", flush=True)
    return redraw()


def main() -> None:
    arguments = parser().parse_args()
    # Threads wait as they do for a user, although the tests' environment makes them sleep.
    environment = {k: v for k, v in os.environ.items() if k != "OMP_WAIT_POLICY"} | NO_PAGE_FAULTS
    if environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
    # So that a run that `timeout` ends still saves what it has.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    if arguments.command == "publish":
        faults = publish(arguments.suites, arguments.effort)
    elif arguments.command == "redraw":
        faults = redraw()
    else:
        faults = run_suite(**vars(arguments))
    if faults:
        sys.exit("\n".join(f"FAILED: {fault}" for fault in faults))


if __name__ == "__main__":
    main()
