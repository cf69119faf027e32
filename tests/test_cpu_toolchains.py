"""The CPU kernels under sanitizers and on Arm, each in a plain program of its own."""

import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import cpu_host
import pytest
from kernel_cases import CASES, as_text

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host"),
]

INSTRUCTION_SETS = cpu_host.BUILD_SUPPORT["INSTRUCTION_SETS"]
SANITIZERS = [
    *["-Og", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    # These checks on inlined lambdas would make the build take many times as long.
    *["-fno-sanitize-address-use-after-scope", "-fno-sanitize=null,pointer-overflow,object-size"],
    "--param=asan-instrumentation-with-call-threshold=0",
]


def check_every_kernel(name, drawn, compiler, flags, launcher=()):
    sources = cpu_host.VECTOR_SOURCES + cpu_host.SCALAR_SOURCES
    program = cpu_host.build(name, "kernels.cpp", sources, compiler, flags)

    def run(half):
        command = [*launcher, program, str(drawn // 2), str(half * drawn)]
        return cpu_host.variants_of(command, "\n".join(map(as_text, CASES[half::2])))

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(run, range(2))
    assert len(first) > 100
    assert [name for name in first if not (first[name] or second[name] or "Streamed" in name)] == []


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
def test_under_sanitizers(isa):
    check_every_kernel(f"sanitized_{isa}", 1500, "g++", INSTRUCTION_SETS[isa] + SANITIZERS)


def test_on_arm():
    compiler, emulator = "aarch64-linux-gnu-g++", "qemu-aarch64"
    assert shutil.which(compiler) and shutil.which(emulator), f"needs {compiler} and {emulator}"
    check_every_kernel("arm", 1500, compiler, ["-static"], [emulator])
