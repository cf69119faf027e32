"""Runs a suite of benchmarks and prints its tables, or prints those of a saved run."""

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import torchpool
from bench import (
    against_build,
    against_torch,
    awkward,
    cliffs,
    compiled,
    enabled_layers,
    models,
    onnx_models,
    other_ops,
    programs,
    recipes,
    report,
    scaling,
    sweep,
    switch_cost,
    workloads,
)

# Page faults on fresh tensors make timings bimodal. These remove them for every contestant.
NO_PAGE_FAULTS = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 34),
}


def _listed(name: str, options: argparse.Namespace) -> Iterator[against_torch.Row]:
    wrong = []
    for workload in workloads.load(name):
        if options.filter.search(workload.name):
            try:
                yield from against_torch.run(workload, options)
            except AssertionError as mismatch:  # The others can still be timed.
                print(f"{workload.name} differs from torch: {mismatch}", file=sys.stderr)
                wrong.append(workload.name)
    if wrong:
        sys.exit(f"results differ from torch's for {', '.join(wrong)}")


SUITES = {
    "workloads": partial(_listed, "workloads"),
    "shapes": partial(_listed, "shapes"),
    "sweep": sweep.run,
    "awkward": awkward.run,
    "cliffs": cliffs.run,
    "builds": against_build.run,
    "windows": scaling.windows,
    "threads": scaling.threads,
    "sizes": scaling.sizes,
    "tiny": scaling.tiny_calls,
    "others": other_ops.run,
    "recipes": recipes.run,
    "models": partial(models.run, programs.networks),
    "losses": partial(models.run, programs.losses),
    "enabled": enabled_layers.run,
    "switch": switch_cost.run,
    "compiled": compiled.run,
    "onnx": onnx_models.run,
}

SUMMARIES = {"sweep": sweep.summary, "cliffs": cliffs.summary}

# The options that a suite has no use for.
UNSUPPORTED = {
    **dict.fromkeys(["windows", "threads", "sizes", "tiny", "enabled", "switch"], ("peers",)),
    "builds": ("peers", "device"),
    **dict.fromkeys(["others", "sweep", "awkward", "cliffs"], ("peers", "dtype", "device")),
    **dict.fromkeys(["models", "losses", "compiled"], ("peers", "dtype")),
    "recipes": ("peers",),
    "onnx": ("peers", "dtype", "device"),
}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("suite", nargs="?", choices=SUITES, default="workloads")
    add("--filter", type=re.compile, default="", metavar="REGEX", help="run only matching names")
    add("--dtype", choices=("float32", "bfloat16", "float16", "float64"), default="float32")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--peers", action="store_true", help="add torch.compile, ONNX Runtime and OpenVINO")
    add("--rounds", type=int, default=5, help="turns that each contestant gets")
    add("--seed", type=int, default=0, help="of the calls of sweep and cliffs")
    add("--against", type=Path, metavar="FOLDER", help="the other checkout, for builds")
    add("--page-faults", action="store_true", help="keep the default allocator settings")
    add("--save", type=Path, metavar="FILE", help="write the results as JSON lines")
    add("--show", type=Path, metavar="FILE", help="print saved results instead of running")
    return parser


def _processor() -> str:
    """A virtual machine may give the brand alone, so the numbers say which generation it is."""
    cpuinfo = Path("/proc/cpuinfo")
    fields = r"cpu family\s*: (.*)\nmodel\s*: (.*)\nmodel name\s*: (.*)"
    found = re.search(fields, cpuinfo.read_text()) if cpuinfo.exists() else None
    return f"{found[3]} (family {found[1]}, model {found[2]})" if found else platform.processor()


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    summarize = SUMMARIES.get(options.suite, report.tables)
    if options.show:
        print(summarize(report.load(options.show)))
        return
    for name in UNSUPPORTED.get(options.suite, ()):
        value = getattr(options, name)
        if value != parser.get_default(name):
            given = f"--{name}" if value is True else f"--{name} {value}"
            parser.error(f"the {options.suite} suite does not support {given}")
    if (options.suite == "builds") != (options.against is not None):
        parser.error("the builds suite needs --against, and no other takes it")
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {options.rounds}")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda needs a GPU, and torch sees none")
    if not options.page_faults and not NO_PAGE_FAULTS.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | NO_PAGE_FAULTS)

    setting = {"arguments": sys.argv[1:], "threads": torch.get_num_threads()}
    setting |= {"processor": _processor(), **torchpool.build_info()}
    if options.device == "cuda":
        setting["gpu"] = torch.cuda.get_device_name()
    rows = []
    for row in SUITES[options.suite](options):
        rows.append(row)
        print(f"[{len(rows)}] {row['name']}, {row['layout']}, {row['pass']}", file=sys.stderr)
        if options.save:
            options.save.write_text("".join(json.dumps(line) + "\n" for line in (setting, *rows)))
    if not rows:
        parser.error(f"no benchmark of {options.suite} matches {options.filter.pattern!r}")
    print(summarize(rows))


if __name__ == "__main__":
    main()
