"""Gives our kernels to each GPU that can run them, and tells the user of one that cannot."""

# mypy: allow-untyped-calls
import functools
import re
import warnings

import torch

from torchpool import _build
from torchpool import _torch_private as torch_private


def can_run(arch: str, capability: tuple[int, int]) -> bool:
    """Whether code for `arch`, such as sm_86 or compute_90, runs on a GPU of this capability."""
    [(kind, number, suffix)] = re.findall(r"(sm|compute)_(\d+)(\w?)", arch)
    built = divmod(int(number), 10)
    if suffix == "a":
        return built == capability
    is_portable = kind == "compute" and not suffix
    return built <= capability and (is_portable or built[0] == capability[0])


def supported() -> list[str]:
    return [
        f"cuda:{index}"
        for index in range(torch.cuda.device_count())
        if any(can_run(arch, torch.cuda.get_device_capability(index)) for arch in _build.CUDA_ARCHS)
    ]


@functools.cache
def warn_once(device: torch.device) -> None:
    from torchpool._extension import rebuild

    if torch.version.hip:
        reason = "it has none of its own for ROCm. There is nothing to rebuild"
    elif _build.CUDA_ARCHS:
        torch_private.on_cuda_start()  # Raises if that is why no GPU has our kernels.
        major, minor = torch.cuda.get_device_capability(device)
        reason = (
            f"it was built for {', '.join(_build.CUDA_ARCHS)}, and this GPU is sm_{major}{minor}. "
            f"To rebuild: TORCH_CUDA_ARCH_LIST={major}.{minor} {rebuild.command()}"
        )
    else:
        reason = (
            f"it was built for the CPU only ({_build.WHY_NO_CUDA}). To rebuild with the toolkit "
            f"for CUDA {torch.version.cuda}: TORCHPOOL_CUDA=1 {rebuild.command()}"
        )
    _warn(reason)


@functools.cache  # Several GPUs can share a reason.
def _warn(reason: str) -> None:
    warnings.warn(f"torchpool is using torch's GPU kernels, because {reason}", stacklevel=1)
