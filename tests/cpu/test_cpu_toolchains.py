"""The CPU kernels under sanitizers and on Arm, each in a plain program of its own."""

import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import cpu_host
import pytest
from kernel_cases import LISTS, as_text

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host"),
]

INSTRUCTION_SETS = cpu_host.BUILD_SUPPORT["INSTRUCTION_SETS"]
ADDRESS = [
    *["-O1", "-fsanitize=address", "-fno-sanitize-recover=all"],
    # Inline checks, and those of each inlined lambda, would make the build many times as long.
    *[
        "--param=asan-instrumentation-with-call-threshold=0",
        "-fno-sanitize-address-use-after-scope",
    ],
]
BOTH = [*ADDRESS, "-Og", "-fsanitize=undefined", "-fno-sanitize=null,pointer-overflow,object-size"]


def check_every_kernel(name, drawn, compiler, flags, launcher=()):
    sources = cpu_host.VECTOR_SOURCES + cpu_host.SCALAR_SOURCES
    program = cpu_host.build(name, "kernels.cpp", sources, compiler, flags)
    lines = [as_text(case, kind) for kind, cases in enumerate(LISTS) for case in cases]

    def run(half):
        command = [*launcher, program, str(drawn // 2), str(half * drawn)]
        return cpu_host.variants_of(command, "\n".join(lines[half::2]))

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(run, range(2))
    assert len(first) > 100
    assert [name for name in first if not (first[name] or second[name] or "Streamed" in name)] == []


@pytest.mark.parametrize(
    ("isa", "checks"),
    [
        ("avx2", "address"),
        ("baseline", "both"),
        pytest.param("avx2", "both", marks=pytest.mark.slow),
    ],
)
def test_under_sanitizers(isa, checks):
    flags = INSTRUCTION_SETS[isa] + (BOTH if checks == "both" else ADDRESS)
    check_every_kernel(f"{isa}_{checks}", 600, "g++", flags)


def test_on_arm():
    compiler, emulator = "aarch64-linux-gnu-g++", "qemu-aarch64"
    assert shutil.which(compiler) and shutil.which(emulator), f"needs {compiler} and {emulator}"
    check_every_kernel("arm", 600, compiler, ["-static"], [emulator])
