"""Compiles and keeps the binding, the module _C, for another torch than that of the build.

setup.py runs this file for ABI, so it imports nothing of torchpool's.
"""

import hashlib
import importlib.util
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import torch

# What a binding is compiled for, and works only with.
ABI = (
    f"{torch.__version__} {torch.version.git_version} cuda={torch.version.cuda} "
    f"hip={torch.version.hip} debug={torch.version.debug}"
)
SOURCES = Path(__file__).parents[1] / "_csrc"
TORCH = Path(torch.__file__).parent
# torch's own builder would import setuptools, start CUDA, and need ninja.
FLAGS = ["-std=c++20", "-O2", "-DNDEBUG", "-fwrapv", "-fPIC", "-fvisibility=hidden", "-shared"]
FLAGS += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
NEEDS = (
    "It needs GCC or Clang, as c++ or in CXX, and Python's headers. "
    "On Debian or Ubuntu: apt install g++ python{}.{}-dev".format(*sys.version_info)
)


def kept_path() -> Path:
    """In a cache that many environments may share, and even machines."""
    # Two builds of torch from one commit have the same ABI string.
    libraries = sorted((path.name, path.stat().st_size) for path in TORCH.glob("lib/libtorch*"))
    files = sorted(filter(Path.is_file, SOURCES.rglob("*")))
    sources = [(str(path.relative_to(SOURCES)), path.read_bytes()) for path in files]
    key = repr((ABI, platform.libc_ver(), libraries, FLAGS, sources))
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or Path(home, "torch_extensions"))
    name = f"torch{torch.__version__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    return cache.absolute() / "torchpool" / name / f"_C{EXTENSION_SUFFIXES[0]}"


def failure(reason: str) -> ImportError:
    return ImportError(
        f"torchpool cannot compile its binding for torch {torch.__version__}: {reason}"
    )


def compile_command() -> list[str]:
    import shlex  # An ordinary import of torchpool loads nothing that torch has not.

    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not shutil.which(compiler[0]):
        raise failure(f"{compiler[0]} was not found. {NEEDS}")
    headers = [SOURCES, TORCH / "include", TORCH / "include/torch/csrc/api/include"]
    return [
        *compiler,
        *FLAGS,
        *(f"-I{folder}" for folder in [*headers, sysconfig.get_path("include", "posix_prefix")]),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
        *("-DTORCH_EXTENSION_NAME=_C", str(SOURCES / "python" / "module.cpp")),
        *(f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"),
        *shlex.split(os.environ.get("LDFLAGS", "")),
    ]


def compile_to(path: Path, command: list[str]) -> None:
    """The file appears whole or not at all, however the process ends."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        run = subprocess.run([*command, "-o", draft], capture_output=True, errors="replace")
        if run.returncode != 0:
            raise failure(f"the compiler failed. {NEEDS}\n{' '.join(command)}\n{run.stderr}")
        with draft.open("rb") as file:
            os.fsync(file)
        draft.replace(path)


def keep(path: Path) -> None:
    from filelock import FileLock  # torch requires it. It is slow to import.

    command = compile_command()
    path.parent.mkdir(parents=True, exist_ok=True)
    print(
        f"torchpool: compiling its binding for torch {torch.__version__}, "
        f"once, in about a minute, into {path.parent}",
        file=sys.stderr,
    )
    with FileLock(path.with_name("lock")):  # Unlike that of torch's builder, it dies with us.
        if not path.exists():
            compile_to(path, command)


def load_kept() -> None:
    """Makes it torchpool._C, in place of the one that was installed."""
    path = kept_path()
    try:
        if not path.exists():
            keep(path)
    except OSError as error:
        raise failure(f"{error}. TORCH_EXTENSIONS_DIR can name another folder for it") from None
    spec = importlib.util.spec_from_file_location("torchpool._C", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules[spec.name] = vars(sys.modules["torchpool"])["_C"] = module
