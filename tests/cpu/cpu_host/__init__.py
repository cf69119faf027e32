"""Builds the CPU back end into plain programs, without torch, with any compiler."""

import runpy
import subprocess
from pathlib import Path

from filelock import FileLock

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
BUILD_SUPPORT = runpy.run_path(ROOT / "build_support" / "cpu.py")
SCALAR_SOURCES = BUILD_SUPPORT["sources"](vectorized=False)
VECTOR_SOURCES = BUILD_SUPPORT["sources"](vectorized=True)

RULES = """
rule compile
  command = $cxx $flags -Wall -Werror -I$csrc -MD -MF $out.d -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = $cxx $flags -pthread $in -o $out
"""


def build(name, main, sources, compiler="g++", flags=()):
    """The program in `main`, with the back end's `sources`. `name` is its build folder."""
    folder = ROOT / "build" / "cpu_host" / name
    folder.mkdir(parents=True, exist_ok=True)
    paths = [*(ROOT / source for source in sources), HERE / main, HERE / "host.cpp"]
    objects = [f"{path.parent.name}_{path.stem}.o" for path in paths]
    lines = [f"cxx = {compiler}", f"csrc = {ROOT / 'csrc'}"]
    lines += [f"flags = {' '.join([*BUILD_SUPPORT['COMMON_FLAGS'], *flags])}", RULES]
    for to, path in zip(objects, paths, strict=True):
        lines.append(f"build {to}: compile {path}")
        if path.name == main:  # Under sanitizers, the naive reference would take most of the time.
            lines.append("  flags = $flags -O2 -fno-sanitize=all")
    lines += [f"build program: link {' '.join(objects)}", ""]
    with FileLock(folder / "lock"):
        (folder / "build.ninja").write_text("\n".join(lines))
        subprocess.run(["ninja", "--quiet"], cwd=folder, check=True)
    return folder / "program"


def output_of(command, text=""):
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[:4000]
    return result.stdout.splitlines()


def variants_of(command, text=""):
    """Runs a program that checks results. Returns whether each compiled kernel ran."""
    return {line.split()[1]: line.startswith("ran") for line in output_of(command, text)}
