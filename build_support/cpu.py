"""How the CPU back end is compiled: its instruction sets, sources and flags."""

import platform
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

# Fused multiply-adds would make results depend on what the compiler chose to fuse.
COMMON_FLAGS = ["-O2", "-std=c++17", "-ffp-contract=off", "-Wno-psabi"]

INSTRUCTION_SETS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    # The baseline serves almost nobody here, so it is compiled in a hurry.
    INSTRUCTION_SETS = {"avx2": ["-mavx2", "-mfma", "-mf16c"], "baseline": ["-O1"]}

# Planners and the loops around the kernels. They hold no vector code.
_SCALAR = ["select.cpp", "problem.cpp", "expand_mask.cpp", "engines/*/*.cpp", "order/*.cpp"]


def sources(*, vectorized: bool) -> list[str]:
    """Relative to the project's root. module.cpp, which alone knows torch, is in neither list."""
    folder = ROOT / "csrc" / "cpu"
    scalar = {path for pattern in _SCALAR for path in folder.glob(pattern)}
    paths = set(folder.rglob("*.cpp")) - scalar - {folder / "module.cpp"} if vectorized else scalar
    # The slowest to compile go first.
    ordered = sorted(paths, key=lambda path: (not path.stem.endswith("_pool"), path))
    return [str(path.relative_to(ROOT)) for path in ordered]


def flags(isa: str | None) -> list[str]:
    """For the vector code of an instruction set or, with None, for the rest."""
    # The planners' small structs are slower to copy as vectors.
    return COMMON_FLAGS + (INSTRUCTION_SETS[isa] if isa else ["-fno-tree-vectorize"])
