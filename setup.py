"""Builds the operators, one CPU back end for each instruction set, and the CUDA back end."""

import os
import shlex
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import CppExtension, CUDAExtension

from build_support import OLDEST_TORCH, SUPPORTED_TORCH, backend, cpu, cuda
from build_support.parallel import ParallelBuild

TORCH = str(torch.__version__)
if tuple(map(int, TORCH.split(".")[:2])) < OLDEST_TORCH:
    sys.exit(f"torchpool needs {SUPPORTED_TORCH}, but torch {TORCH} is installed")

CUDA_ARCHS, WHY_NO_CUDA = cuda.configure()
CSRC = Path("csrc")
FLAGS = ["-g0", "-fvisibility=hidden"]
# torch's builder does not read this variable.
CXXFLAGS = shlex.split(os.environ.get("CXXFLAGS", ""))


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in CSRC.glob(pattern))


def extension(name: str, sources: list[str], flags: list[str]) -> Extension:
    return CppExtension(
        f"torchpool.{name}",
        sources,
        include_dirs=[str(CSRC.resolve())],
        extra_compile_args=FLAGS + flags + CXXFLAGS,
    )


def cuda_extension() -> Extension:
    return CUDAExtension(
        "torchpool._cuda",
        files("cuda/*.cu", "cuda/*.cpp"),
        include_dirs=[str(CSRC.resolve())],
        extra_compile_args={
            "cxx": [*FLAGS, "-O2", *CXXFLAGS],
            # -O is for the launch code; device code is always optimised.
            "nvcc": ["-O1", "-Xcompiler=-fvisibility=hidden", "-Xfatbin=-compress-all"],
        },
    )


class Build(ParallelBuild):
    def run(self) -> None:
        super().run()
        facts = Path(self.get_ext_fullpath("torchpool._C")).with_name("_build.py")
        facts.write_text(
            '"""What this build was made with. Written by setup.py."""\n\n'
            f'VERSION: str = "{self.distribution.get_version()}"\n'
            f'TORCH: str = "{TORCH}"\n'
            f"CUDA_ARCHS: list[str] = {CUDA_ARCHS}\n"
            f"WHY_NO_CUDA: str = {WHY_NO_CUDA!r}\n"
        )


def cpu_extension(isa: str) -> Extension:
    """Only the vector code has an object for each instruction set."""
    module = extension(
        f"_cpu_{isa}", [*cpu.sources(vectorized=True), *files("cpu/module.cpp")], cpu.flags(isa)
    )
    module.shared = Extension(
        "cpu", cpu.sources(vectorized=False), module.include_dirs, extra_compile_args=PLANNER_FLAGS
    )
    return module


PLANNER_FLAGS = [*FLAGS, *cpu.flags(None), *CXXFLAGS]

setup(
    # They are compiled in this order, so the one with the slowest files comes first.
    ext_modules=[
        extension("_C", files("operators.cpp"), ["-O2"]),
        *([cuda_extension()] if CUDA_ARCHS else []),
        *map(cpu_extension, cpu.INSTRUCTION_SETS),
    ],
    install_requires=backend.INSTALL_REQUIRES,
    cmdclass={"build_ext": Build},
)
