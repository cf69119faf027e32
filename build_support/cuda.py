"""Decides whether to build the CUDA back end, with which toolkit and for which GPUs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import torch
from torch.utils import cpp_extension

# With no GPU in sight the code is compiled once, which takes most of the time, to the PTX of the
# first of these. It is then assembled for each. Code for 8.0 also runs on 8.6 and 8.9, and any
# newer GPU can assemble the PTX when it first loads it.
COMMON_GPUS = [(8, 0), (9, 0), (12, 0)]
OLDEST_GPU = (7, 0)  # For __grid_constant__.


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


def known_gpus(nvcc: Path) -> list[tuple[int, int]]:
    return capabilities(run_nvcc(nvcc, "--list-gpu-code").split())


def visible_archs(nvcc: Path) -> list[str]:
    """A GPU that torch or nvcc does not know yet is left to the PTX of the newest that both do."""
    known, chosen = known_gpus(nvcc), set()
    newest = max(capabilities(torch.cuda.get_arch_list()))
    for index in range(torch.cuda.device_count()):
        limit = min(torch.cuda.get_device_capability(index), newest)
        if usable := [capability for capability in known if OLDEST_GPU <= capability <= limit]:
            chosen.add(max(usable))
    if not chosen:
        raise Unavailable(f"every visible GPU is too old for torchpool's kernels or for {nvcc}")
    archs = [f"{major}.{minor}" for major, minor in sorted(chosen)]
    return [*archs[:-1], f"{archs[-1]}+PTX"]


def choose_archs(nvcc: Path) -> list[str]:
    if not os.environ.get("TORCH_CUDA_ARCH_LIST"):
        if torch.cuda.device_count() == 0:
            common = [f"{a}{b}" for a, b in COMMON_GPUS if (a, b) in known_gpus(nvcc)]
            return [f"compute_{common[0]}", *(f"sm_{number}" for number in common)]
        os.environ["TORCH_CUDA_ARCH_LIST"] = ";".join(visible_archs(nvcc))
    try:
        return [flag.rpartition("=")[2] for flag in cpp_extension._get_cuda_arch_flags()]
    except ValueError as error:
        raise Unavailable(f"torch refuses TORCH_CUDA_ARCH_LIST ({error})") from None


def arch_flags(archs: list[str]) -> list[str]:
    """Those of the common GPUs. torch's builder writes the others."""
    if os.environ.get("TORCH_CUDA_ARCH_LIST"):
        return []
    return [f"-gencode=arch={archs[0]},code={arch}" for arch in archs]


def runtime_library() -> str:
    """By its versioned name, since pip's toolkit has no libcudart.so."""
    return f":libcudart.so.{str(torch.version.cuda).partition('.')[0]}"


def go_without(reason: str) -> tuple[list[str], str]:
    if os.environ.get("TORCHPOOL_CUDA") == "1":
        sys.exit(f"TORCHPOOL_CUDA=1, but {reason}")
    print(f"torchpool: building for the CPU only, because {reason}", file=sys.stderr)
    return [], reason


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
        return choose_archs(nvcc), ""
    except Unavailable as reason:
        return go_without(str(reason))
