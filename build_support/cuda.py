"""Decides whether to build the CUDA back end, with which toolkit and for which GPUs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils import cpp_extension

# Code for 8.0 also runs on 8.6 and 8.9, and newer GPUs compile the PTX when they first load it.
COMMON_ARCHS = ["7.5", "8.0", "9.0+PTX"]


class Unavailable(Exception):
    pass


def run_nvcc(nvcc: Path, *arguments: str) -> str:
    try:
        process = subprocess.run([nvcc, *arguments], capture_output=True, text=True)
    except OSError as error:
        raise Unavailable(f"{nvcc} cannot be run ({error.strerror}); set CUDA_HOME") from None
    output = process.stdout + process.stderr
    if process.returncode != 0:
        raise Unavailable(f"{nvcc} does not work:\n{output}")
    return output


def find_nvcc() -> Path:
    if torch.version.cuda is None:
        raise Unavailable(f"torch {torch.__version__} is not a CUDA build")
    if cpp_extension.CUDA_HOME is None:
        raise Unavailable(f"no nvcc was found; install CUDA {torch.version.cuda} or set CUDA_HOME")
    nvcc = Path(cpp_extension.CUDA_HOME, "bin", "nvcc")
    [version] = re.findall(r"release (\d+\.\d+)", run_nvcc(nvcc, "--version"))
    if version.split(".")[0] != torch.version.cuda.split(".")[0]:
        raise Unavailable(
            f"{nvcc} is CUDA {version}, but torch was built with CUDA {torch.version.cuda}; "
            "set CUDA_HOME to a toolkit of that major version"
        )
    return nvcc


def toolkit_of(nvcc: Path) -> Path:
    # torch infers the toolkit from where nvcc lies, which is wrong for a wrapper script, so ask
    # nvcc. Preprocessing also shows whether it has its headers and accepts the host compiler.
    host = ["-ccbin", os.environ["CC"]] if "CC" in os.environ else []
    steps = run_nvcc(nvcc, *host, "--verbose", "-E", "-x", "cu", os.devnull, "-o", os.devnull)
    return Path(re.findall(r"^#\$ _HERE_=(.*)$", steps, re.MULTILINE)[0]).parent


def capabilities(names: list[str]) -> list[tuple[int, int]]:
    """(8, 6) for sm_86."""
    return [divmod(int(number), 10) for number in re.findall(r"sm_(\d+)", " ".join(names))]


def default_archs(nvcc: Path) -> list[str]:
    """Those of the visible GPUs, or else the common ones.

    A GPU that torch or nvcc does not know yet is left to the PTX of the newest that both do.
    """
    known = capabilities(run_nvcc(nvcc, "--list-gpu-code").split())
    chosen = set()
    for index in range(torch.cuda.device_count()):
        newest = max(capabilities(torch.cuda.get_arch_list()))
        limit = min(torch.cuda.get_device_capability(index), newest)
        if usable := [capability for capability in known if capability <= limit]:
            chosen.add(max(usable))
    archs = [f"{major}.{minor}" for major, minor in sorted(chosen)]
    return [*archs[:-1], f"{archs[-1]}+PTX"] if archs else COMMON_ARCHS


def configure() -> tuple[list[str], str]:
    """Sets torch's builder up for CUDA. Returns the architectures, and why if there are none."""
    setting = os.environ.get("TORCHPOOL_CUDA", "")
    if setting not in ("", "0", "1"):
        sys.exit(f"TORCHPOOL_CUDA must be 1, 0 or unset, got {setting!r}")
    if setting == "0":
        return [], "TORCHPOOL_CUDA was 0"
    try:
        nvcc = find_nvcc()
        cpp_extension.CUDA_HOME = str(toolkit_of(nvcc))
        if not os.environ.get("TORCH_CUDA_ARCH_LIST"):
            os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(default_archs(nvcc))
    except Unavailable as reason:
        if setting == "1":
            sys.exit(f"TORCHPOOL_CUDA=1, but {reason}")
        print(f"torchpool: building for the CPU only, because {reason}", file=sys.stderr)
        return [], str(reason)
    return [flag.rpartition("=")[2] for flag in cpp_extension._get_cuda_arch_flags()], ""
