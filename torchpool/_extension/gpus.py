"""Gives our kernels to each GPU that can run them, and tells the user of one that cannot."""

import functools
import importlib
import re
import warnings

import torch

from torchpool import _C, _build


def usable_archs() -> list[str]:
    """Kernels must share torch's CUDA runtime, of which each major version has its own."""
    ours, torchs = (str(version).partition(".")[0] for version in (_build.CUDA, torch.version.cuda))
    return _build.CUDA_ARCHS if ours == torchs else []


def can_run(arch: str, capability: tuple[int, int]) -> bool:
    """Whether code for `arch`, such as sm_86 or compute_90, runs on a GPU of this capability."""
    [(kind, number, suffix)] = re.findall(r"(sm|compute)_(\d+)(\w?)", arch)
    built = divmod(int(number), 10)
    if suffix == "a":
        return built == capability
    is_portable = kind == "compute" and not suffix
    return built <= capability and (is_portable or built[0] == capability[0])


def settle(index: int) -> None:
    """Runs at the first call on a GPU. Asking it anything sooner would start CUDA, which a process
    that is going to fork must not do."""
    reason = obstacle(index)
    kernels = None if reason else importlib.import_module("torchpool._cuda").kernels
    _C.use_kernels(f"cuda:{index}", kernels)
    if reason:
        _warn(reason)


def obstacle(index: int) -> str | None:
    """Why this GPU cannot run our kernels, and what would help."""
    if torch.version.hip:
        return "it has none of its own for ROCm. There is nothing to rebuild"
    if not _build.CUDA_ARCHS:
        return (
            f"it was built for the CPU only ({_build.WHY_NO_CUDA}). {_rebuild('TORCHPOOL_CUDA=1')}"
        )
    if not usable_archs():
        return (
            f"it was built for CUDA {_build.CUDA}, and this is torch {torch.__version__}. "
            f"{_rebuild('TORCHPOOL_CUDA=1')}"
        )
    if index >= torch.cuda.device_count():  # A fake tensor can name any.
        return f"there is no GPU {index}"
    major, minor = torch.cuda.get_device_capability(index)
    if not any(can_run(arch, (major, minor)) for arch in _build.CUDA_ARCHS):
        problem = (
            f"it was built for {', '.join(_build.CUDA_ARCHS)}, and this GPU is sm_{major}{minor}"
        )
    elif error := _load_error(index):
        problem = f"the driver cannot load its code ({error})"
    else:
        return None
    return f"{problem}. {_rebuild(f'TORCH_CUDA_ARCH_LIST={major}.{minor}')}"


def _load_error(index: int) -> str | None:
    try:
        backend = importlib.import_module("torchpool._cuda")
    except ImportError as error:
        return str(error)
    with torch.cuda.device(index):
        return backend.load_error()  # type: ignore[no-any-return]


def _rebuild(setting: str) -> str:
    return (
        f"To rebuild with the toolkit for CUDA {torch.version.cuda}, run in torchpool's source "
        f"folder: {setting} pip install --force-reinstall --no-cache-dir --no-deps ."
    )


@functools.cache  # Several GPUs can share a reason.
def _warn(reason: str) -> None:
    warnings.warn(f"torchpool is using torch's GPU kernels, because {reason}", stacklevel=1)
