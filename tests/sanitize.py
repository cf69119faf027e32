"""Builds the CPU kernels with AddressSanitizer and UBSan, and runs the kernel tests on them.

It tests the instruction set in use; ATEN_CPU_CAPABILITY=default builds quicker. AddressSanitizer
serves torch's allocations too, so the byte after every tensor's storage is poisoned.
"""

import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch.utils.cpp_extension import include_paths, library_paths

import torchpool

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "sanitized"
ISA = torchpool.build_info()["cpu_isa"]
FLAGS = [
    *["-std=c++20", "-Og", "-g1", "-fPIC", "-fopenmp", "-Wno-psabi", "-fvisibility=hidden"],
    *["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    # Checks on the locals of inlined lambdas would make the build take ten times as long.
    *["-fno-sanitize-address-use-after-scope", "-fno-sanitize=null,pointer-overflow,object-size"],
    *runpy.run_path(ROOT / "build_support" / "cpu.py")["INSTRUCTION_SETS"][ISA],
    f"-DTORCH_EXTENSION_NAME=_cpu_{ISA}",
    *(f"-I{path}" for path in [ROOT / "csrc", sysconfig.get_path("include"), *include_paths()]),
]
TESTS = ["test_cpu_kernels.py", "test_properties.py", "test_operators.py", "test_hard_cases.py"]


def gcc(*arguments):
    return subprocess.check_output(["g++", *map(str, arguments)], text=True).strip()


def build():
    """Makes a copy of the package whose back end is sanitized."""
    package = shutil.copytree(
        Path(torchpool.__file__).parent, BUILD / "torchpool", dirs_exist_ok=True
    )
    # The slowest to compile go first.
    sources = sorted(
        (ROOT / "csrc" / "cpu").rglob("*.cpp"), key=lambda s: not s.name.startswith(("max", "avg"))
    )
    objects = [BUILD / f"{source.parent.name}_{source.stem}.o" for source in sources]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda source, to: gcc(*FLAGS, "-c", source, "-o", to), sources, objects))
    (module,) = package.glob(f"_cpu_{ISA}.*so")
    libraries = [f"-L{path}" for path in library_paths()] + ["-lc10", "-ltorch_cpu"]
    gcc(*FLAGS, "-shared", *objects, *libraries, "-o", module)


def main():
    build()
    runtimes = [gcc(f"-print-file-name={name}") for name in ("libasan.so", "libstdc++.so")]
    environment = dict(os.environ)
    environment |= {"LD_PRELOAD": " ".join(runtimes), "PYTHONPATH": str(BUILD)}
    environment["ASAN_OPTIONS"] = "detect_leaks=0:allocator_may_return_null=1"
    tests = [ROOT / "tests" / name for name in TESTS]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", "--capture=sys"]
    command += ["-m", "not integration and not cuda"]
    return subprocess.call([*command, *tests], cwd=BUILD, env=environment)


if __name__ == "__main__":
    sys.exit(main())
