"""Builds and drives the host harness, which runs the CUDA kernels' source on an emulated GPU."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
BUILD = ROOT / "build" / "cuda_host"
ACCESSES = ["Scalar", "Channels", "Volumes", "Row"]

RULES = f"""
cxx = {os.environ.get("CXX", "g++")}
sanitize = -fsanitize=address,undefined -fno-sanitize-recover=all
wraps = {" ".join(f"-Wl,--wrap=__asan_store{size}" for size in (1, 2, 4, 8, 16, "N"))}
rule compile
  command = $cxx -std=c++17 -fno-pie -fno-strict-aliasing -ffp-contract=off $flags $
      -I{HERE}/include -I$csrc -MD -MF $out.d -x c++ -c $in -o $out
  depfile = $out.d
  deps = gcc
rule link
  command = $cxx -no-pie $sanitize $wraps $in -o $out
"""
# Optimising the kernels would take far longer than it saves. Calls build faster than inline checks.
KERNEL_FLAGS = "-O0 $sanitize --param asan-instrumentation-with-call-threshold=0 -fno-exceptions"


def sliding(length, kernel, stride=1, before=0, after=None, dilation=1, ceil=False):
    after = before if after is None else after
    steps, remainder = divmod(length + before + after - dilation * (kernel - 1) - 1, stride)
    extra = ceil and remainder > 0 and (steps + 1) * stride < length + before
    return length, steps + 1 + extra, kernel, stride, dilation, before, after


def adaptive(length, bins):
    return length, bins


def case(operation, dtype, *axes, **options):
    """A line for main.cpp. Taps are bytes where those suffice, unless `index_taps` is set."""
    if operation in ("max_taps", "masked_max", "quantile", "scatter", "gather"):
        taps = 1
        for axis in axes:
            taps *= axis[2] if len(axis) > 2 else 256
        options["index_taps"] = taps > 255 or options.get("index_taps", False)
    options.update(zip("whd", reversed(axes), strict=False))
    words = [operation, dtype]
    for key, value in options.items():
        values = value if isinstance(value, tuple) else (int(value),)
        words += [key, len(values), *values]
    return " ".join(map(str, words))


class Launch(NamedTuple):
    kernel: str
    blocks: int
    shared_bytes: int


class Failure(Exception):
    pass


@dataclass
class Harness:
    program: Path

    def __post_init__(self):
        symbols = subprocess.check_output(["nm", "-C", self.program], text=True)
        symbols = re.sub(r"torchpool::(cuda::)?(\(anonymous namespace\)::)?", "", symbols)
        symbols = re.sub(r"\(Access\)(\d)", lambda m: f"Access {ACCESSES[int(m[1])]}", symbols)
        found = re.findall(r"^(\w+) [tTW] void (\w+_kernel<[^(]*)\(.*\)$", symbols, re.MULTILINE)
        self.kernels = {int(address, 16): name for address, name in found}

    def run(self, cases):
        """The launches of each case. Raises if any result is wrong or a sanitizer objects."""
        process = subprocess.run(
            self.program,
            input="".join(f"{line}\n" for line in cases),
            capture_output=True,
            text=True,
            # Both need to know the stacks, and the harness has its own.
            env={"ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0"},
        )
        answers = [line.split("\t") for line in process.stdout.splitlines()]
        wrong = [f"{c}: {a[0]}" for c, a in zip(cases, answers, strict=False) if a[0] != "ok"]
        if process.returncode != 0:
            wrong.insert(0, f"{cases[len(answers)]}: {process.stderr[:3000]}")
        if wrong:
            raise Failure("\n".join([f"{len(wrong)} of {len(cases)} cases failed", *wrong[:20]]))
        return [[self._launch(*word.split(":")) for word in a[1].split()] for a in answers]

    def _launch(self, address, blocks, shared_bytes):
        return Launch(self.kernels[int(address, 16)], int(blocks), int(shared_bytes))


def _object(source, folder):
    return folder / f"{source.stem}.o"


def _link(folder, csrc, compiled, reused=()):
    lines = [RULES, f"csrc = {csrc}"]
    for source in compiled:
        flags = "-O1" if source.parent == HERE else KERNEL_FLAGS
        lines += [f"build {_object(source, folder)}: compile {source}", f"  flags = {flags}"]
    objects = [_object(s, folder) for s in compiled] + [_object(s, BUILD) for s in reused]
    lines += [f"build harness: link {' '.join(map(str, objects))}", ""]
    (folder / "build.ninja").write_text("\n".join(lines))
    jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
    subprocess.run(["ninja", "-C", folder, "-j", jobs], check=True)
    return Harness(folder / "harness")


def _sources():
    cuda = ROOT / "csrc" / "cuda"
    return sorted([*cuda.glob("ops/*.cu"), *cuda.glob("plan/*.cpp"), *HERE.glob("*.cpp")])


def build():
    """Incremental, and safe to call from several processes."""
    BUILD.mkdir(parents=True, exist_ok=True)
    with FileLock(BUILD / "lock"):
        return _link(BUILD, ROOT / "csrc", _sources())


def build_variant(csrc, file):
    """The harness as built, but with one file compiled from an edited copy of csrc."""
    reused = [source for source in _sources() if source.name != file]
    return _link(csrc, csrc, [csrc / "cuda" / "ops" / file], reused)
