"""Builds the operators and one CPU back end for each instruction set."""

import os
import platform
import sys
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import BuildExtension, CppExtension

CSRC = Path("csrc")
FLAGS = ["-g0", "-fvisibility=hidden"]
# Without OpenMP, at::parallel_for is silently serial. Apple's compiler lacks the flag.
OPENMP = [] if sys.platform == "darwin" else ["-fopenmp"]
INSTRUCTION_SETS = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in CSRC.glob(pattern))


def extension(name: str, sources: list[str], flags: list[str]) -> Extension:
    return CppExtension(
        f"torchpool.{name}",
        sources,
        include_dirs=[str(CSRC.resolve())],
        depends=files("**/*.h"),
        extra_compile_args=FLAGS + flags,
    )


class Build(BuildExtension):
    def build_extension(self, ext: Extension) -> None:
        # The CPU back ends share their sources, so they must not share their objects.
        shared = self.build_temp
        self.build_temp = os.path.join(shared, ext.name)
        super().build_extension(ext)
        self.build_temp = shared

    def run(self) -> None:
        super().run()
        facts = Path(self.get_ext_fullpath("torchpool._C")).with_name("_build.py")
        facts.write_text(
            '"""What this build was made with. Written by setup.py."""\n\n'
            f'VERSION: str = "{self.distribution.get_version()}"\n'
            f'TORCH: str = "{torch.__version__}"\n'
            "CUDA_ARCHS: list[str] = []\n"
        )


# Fused multiply-adds would make results depend on what the compiler chose to fuse.
KERNEL_FLAGS = ["-O2", "-ftree-vectorize", "-ffp-contract=off", "-Wno-psabi", *OPENMP]

setup(
    ext_modules=[
        extension("_C", files("bindings.cpp", "ops/*.cpp"), ["-O2"]),
        *(
            extension(f"_cpu_{isa}", files("cpu/*.cpp"), KERNEL_FLAGS + flags)
            for isa, flags in INSTRUCTION_SETS.items()
        ),
    ],
    cmdclass={"build_ext": Build},
)
