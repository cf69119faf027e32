"""Loads the compiled operators and gives them this machine's kernels."""

import importlib
from pathlib import Path
from typing import TypedDict

import torch

__all__ = ["VERSION", "C", "build_info"]

# Not by trying the import: an editable install of another folder would answer it.
if not Path(__file__).with_name("_build.py").exists():
    raise ImportError(
        f"torchpool was imported from a source folder that has not been built ({__file__}). "
        "To build it in place, run in the folder of setup.py: pip install -e .\n"
        "To use an installed torchpool instead, start Python in another folder."
    )

from torchpool._build import CUDA_ARCHS, TORCH, VERSION

# torch has no stable C++ ABI: loading under another build can crash instead of failing.
if str(torch.__version__) != TORCH:
    raise ImportError(
        f"torchpool was built for torch {TORCH}, but this is torch {torch.__version__}. "
        "To rebuild it, run in torchpool's source folder: "
        "pip install --force-reinstall --no-deps --no-cache-dir ."
    )

from torchpool import _C as C

CPU_ISA = "avx2" if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else "baseline"
C.use_kernels("cpu", importlib.import_module(f"torchpool._cpu_{CPU_ISA}").kernels)
if CUDA_ARCHS:
    C.use_kernels("cuda", importlib.import_module("torchpool._cuda").kernels)


class BuildInfo(TypedDict):
    version: str
    torch: str
    cpu_isa: str
    cuda_archs: list[str]


def build_info() -> BuildInfo:
    """Describes this build.

    Returns:
        A dict of torchpool's ``version``, the ``torch`` it was built against, the ``cpu_isa`` in
        use and the ``cuda_archs`` compiled, which is empty without CUDA.
    """
    return {"version": VERSION, "torch": TORCH, "cpu_isa": CPU_ISA, "cuda_archs": list(CUDA_ARCHS)}
