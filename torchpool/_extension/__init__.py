"""Loads the compiled operators and gives them this machine's kernels."""

import importlib
import importlib.util
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import torch

__all__ = ["CUDA_ARCHS", "VERSION", "C", "build_info"]

# An editable install of another folder would answer the import too. A bundle has no such file.
if not (_facts := importlib.util.find_spec("torchpool._build")) or (
    Path(str(_facts.origin)).parent != Path(__file__).parents[1]
):
    raise ImportError(
        f"torchpool was imported from a source folder that has not been built ({__file__}). "
        "To build it in place, run in the folder of setup.py: pip install -e .\n"
        "To use an installed torchpool instead, start Python in another folder."
    )

from torchpool._build import ABI, OLDEST_TORCH, VERSION
from torchpool._extension import binding

if TYPE_CHECKING:  # A bundler, such as PyInstaller, takes only what an import statement names.
    from torchpool import _cpu_avx2, _cpu_baseline, _cuda  # type: ignore[attr-defined] # noqa: F401

if (_release := tuple(map(int, torch.__version__.split(".")[:2]))) < OLDEST_TORCH:
    raise ImportError(
        "torchpool needs torch {}.{} or later, ".format(*OLDEST_TORCH)
        + f"and this is torch {torch.__version__}"
    )
if binding.ABI != ABI:  # The one that was installed could crash, instead of failing to load.
    binding.load_kept()

from torchpool import _C as C
from torchpool._extension import gpus

TORCH = str(torch.__version__)
NEWEST_TESTED_TORCH = (2, 14)
if _release > NEWEST_TESTED_TORCH:
    warnings.warn(
        "torchpool has been tested up to torch {}.{}, and this is torch {}. "
        "To check it, run: python -m torchpool".format(*NEWEST_TESTED_TORCH, TORCH),
        stacklevel=1,
    )

CUDA_ARCHS = gpus.usable_archs()
CPU_ISA = "avx2" if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512") else "baseline"
C.use_kernels("cpu", importlib.import_module(f"torchpool._cpu_{CPU_ISA}").kernels)
C.on_new_gpu(gpus.settle)


class BuildInfo(TypedDict):
    version: str
    torch: str
    cpu_isa: str
    cuda_archs: list[str]


def build_info() -> BuildInfo:
    """Describes this build.

    Returns:
        A dict of torchpool's ``version``, the ``torch`` it is bound to, the ``cpu_isa`` in use
        and the ``cuda_archs`` compiled, which is empty if there are none for this torch's CUDA.
    """
    return {"version": VERSION, "torch": TORCH, "cpu_isa": CPU_ISA, "cuda_archs": list(CUDA_ARCHS)}
