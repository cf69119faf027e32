"""Builds the binding, one CPU back end for each instruction set, and the CUDA back end.

The back ends serve any torch. The binding serves only this one, so its sources ship too.
"""

import os
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from setuptools.errors import CCompilerError
from torch.utils.cpp_extension import CppExtension, CUDAExtension

from build_support import OLDEST_TORCH, SUPPORTED_TORCH, backend, cpu, cuda
from build_support.parallel import ParallelBuild

TORCH = str(torch.__version__)
if tuple(map(int, TORCH.split(".")[:2])) < OLDEST_TORCH:
    sys.exit(f"torchpool needs {SUPPORTED_TORCH}, but torch {TORCH} is installed")

ABI = runpy.run_path("torchpool/_extension/binding.py")["ABI"]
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
    module = CUDAExtension(
        "torchpool._cuda",
        files("cuda/**/*.cu", "cuda/**/*.cpp"),
        include_dirs=[str(CSRC.resolve())],
        extra_compile_args={
            "cxx": [*FLAGS, "-O2", *CXXFLAGS],
            # -O is for the launch code; device code is always optimised.
            "nvcc": [
                *("-O1", "-Xcompiler=-fvisibility=hidden", "-Xfatbin=-compress-all"),
                *cuda.arch_flags(CUDA_ARCHS),
            ],
        },
    )
    module.libraries = [cuda.runtime_library()]
    return module


class Build(ParallelBuild):
    cuda_archs, why_no_cuda = CUDA_ARCHS, WHY_NO_CUDA

    def build_extensions(self) -> None:
        """Only the real code can show whether a toolkit compiles and links it."""
        try:
            super().build_extensions()
        except (CCompilerError, RuntimeError) as error:
            if not self.cuda_archs:
                raise
            reason = f"the CUDA build for {', '.join(self.cuda_archs)} failed ({error})"
            self.cuda_archs, self.why_no_cuda = cuda.go_without(reason)
            self.extensions[:] = [e for e in self.extensions if e.name != "torchpool._cuda"]
            super().build_extensions()

    def run(self) -> None:
        super().run()
        modules = {Path(self.get_ext_fullpath(module.name)) for module in self.extensions}
        package = Path(self.get_ext_fullpath("torchpool._C")).parent
        for earlier in set(package.glob("*.so")) - modules:  # It would be shipped, or even loaded.
            earlier.unlink()
        # A copy even in place, since a binding must match the kernels as they were compiled.
        shutil.rmtree(package / "_csrc", ignore_errors=True)
        shutil.copytree(CSRC, package / "_csrc", ignore=shutil.ignore_patterns("cpu", "cuda"))
        (package / "_build.py").write_text(
            '"""What this build was made with. Written by setup.py."""\n\n'
            f'VERSION: str = "{self.distribution.get_version()}"\n'
            f"OLDEST_TORCH: tuple[int, int] = {OLDEST_TORCH}\n"
            f"ABI: str = {ABI!r}\n"
            f"CUDA: str | None = {torch.version.cuda!r}\n"
            f"CUDA_ARCHS: list[str] = {self.cuda_archs}\n"
            f"WHY_NO_CUDA: str = {self.why_no_cuda!r}\n"
        )


def cpu_extension(isa: str) -> Extension:
    """Only the vector code has an object for each instruction set."""
    module = extension(
        f"_cpu_{isa}", [*cpu.sources(vectorized=True), *files("cpu/module.cpp")], cpu.flags(isa)
    )
    module.libraries = ["torch_cpu"]
    module.shared = Extension(
        "cpu", cpu.sources(vectorized=False), module.include_dirs, extra_compile_args=PLANNER_FLAGS
    )
    return module


PLANNER_FLAGS = [*FLAGS, *cpu.flags(None), *CXXFLAGS]

setup(
    # They are compiled in this order, so the one with the slowest files comes first.
    ext_modules=[
        extension("_C", files("python/module.cpp"), ["-O2"]),
        *([cuda_extension()] if CUDA_ARCHS else []),
        *map(cpu_extension, cpu.INSTRUCTION_SETS),
    ],
    license="Apache-2.0",  # No spelling in pyproject.toml suits both old and new setuptools.
    install_requires=backend.INSTALL_REQUIRES,
    cmdclass={"build_ext": Build},
)
