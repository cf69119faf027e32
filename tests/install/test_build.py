"""How the build finds CUDA, and what it ships."""

import importlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
from itertools import accumulate
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

ROOT = Path(__file__).parents[2]


@pytest.fixture
def cuda(monkeypatch):
    """The build's CUDA module, under a CUDA 13.0 torch and with no GPU."""
    monkeypatch.syspath_prepend(ROOT)
    ours = ("TORCHPOOL_CUDA", "TORCH_CUDA_ARCH_LIST")
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k not in ours})
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", None)
    return importlib.import_module("build_support.cuda")


def use_nvcc(folder, version="13.0", status=0):
    """A wrapper script for a toolkit that lies elsewhere."""
    nvcc = folder / "bin" / "nvcc"
    nvcc.parent.mkdir()
    nvcc.write_text(
        "#!/bin/sh\n"
        f'[ "$1" = --version ] && echo "release {version}, V{version}.1" && exit\n'
        '[ "$1" = --list-gpu-code ] && printf "sm_%s\\n" 61 75 80 86 89 90 110 && exit\n'
        f"echo '#$ _HERE_=/real/toolkit/bin' >&2; exit {status}\n"
    )
    nvcc.chmod(0o755)
    cpp_extension.CUDA_HOME = str(folder)


def test_cuda_is_built_without_a_gpu(cuda, tmp_path):
    use_nvcc(tmp_path, "13.1")
    archs, _ = cuda.configure()
    assert archs == ["compute_80", "sm_80", "sm_90"]  # This nvcc does not know sm_120.
    assert cuda.arch_flags(archs) == [f"-gencode=arch=compute_80,code={arch}" for arch in archs]
    assert cpp_extension.CUDA_HOME == "/real/toolkit"


@pytest.mark.parametrize(
    ("gpus", "torch_knows", "expected"),
    [
        ([(9, 0), (9, 0)], "sm_120", "compute_90 sm_90"),
        ([(8, 9), (7, 5)], "sm_120", "compute_89 sm_75 sm_89"),
        ([(10, 0)], "sm_120", "compute_90 sm_90"),  # Too new for nvcc,
        ([(11, 0)], "sm_90a", "compute_90 sm_90"),  # or for torch.
        ([(7, 0), (8, 6)], "sm_120", "compute_86 sm_86"),  # Too old for nvcc,
        ([(6, 1), (8, 0)], "sm_120", "compute_80 sm_80"),  # or for our kernels.
    ],
)
def test_visible_gpus_alone_get_code(cuda, tmp_path, monkeypatch, gpus, torch_knows, expected):
    use_nvcc(tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
    monkeypatch.setattr(torch.cuda, "get_device_capability", gpus.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", torch_knows])
    assert sorted(cuda.configure()[0]) == expected.split()


def test_the_arch_list_is_honoured(cuda, tmp_path):
    use_nvcc(tmp_path)
    os.environ["TORCH_CUDA_ARCH_LIST"] = "8.9"
    assert cuda.configure() == (["sm_89"], "")
    assert cuda.arch_flags(["sm_89"]) == []


def test_cuda_can_be_turned_off(cuda, tmp_path):
    use_nvcc(tmp_path)
    os.environ["TORCHPOOL_CUDA"] = "0"
    assert cuda.configure() == ([], "TORCHPOOL_CUDA was 0")
    os.environ["TORCHPOOL_CUDA"] = "off"
    with pytest.raises(SystemExit, match="must be 1, 0 or unset, got 'off'"):
        cuda.configure()


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda folder: setattr(torch.version, "cuda", None), "is not a CUDA build"),
        (lambda folder: None, "no nvcc was found"),
        (lambda folder: setattr(cpp_extension, "CUDA_HOME", str(folder)), "cannot be run"),
        (lambda folder: use_nvcc(folder, "12.4"), "12.4, but torch was built with CUDA 13.0"),
        (lambda folder: use_nvcc(folder, status=1), "does not work"),
        (lambda folder: use_nvcc(folder) or os.environ.update(TORCH_CUDA_ARCH_LIST="1"), "refuses"),
    ],
)
def test_without_a_toolkit_the_build_says_why(cuda, tmp_path, capsys, spoil, reason):
    spoil(tmp_path)
    home = cpp_extension.CUDA_HOME
    archs, why = cuda.configure()
    assert archs == []
    assert reason in why
    assert reason in capsys.readouterr().err
    os.environ["TORCHPOOL_CUDA"], cpp_extension.CUDA_HOME = "1", home
    with pytest.raises(SystemExit, match=reason):
        cuda.configure()


@pytest.fixture
def checkout(tmp_path):
    for folder in ["build_support", "csrc", "torchpool"]:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so"))
    for file in filter(Path.is_file, ROOT.iterdir()):
        shutil.copy(file, tmp_path)
    return tmp_path


# Makes empty files, and logs each start and end. _C waits for another extension.
COMPILER = """#!/bin/sh
[ "$1" = -MMD ] && echo "x: " > "$3" && echo "start $*" >> "$LOG"
case "$*" in -MMD*csrc/python*) for _ in $(seq 60); do grep -q _cpu_ "$LOG" || sleep 1; done;; esac
[ "$1" = -MMD ] && echo "end $*" >> "$LOG"
case "$*" in *" -o "*) ;; *) exec g++ "$@";; esac
while [ "$1" != -o ]; do shift; done
touch "$2"
"""


@pytest.mark.skipif(not cpp_extension.is_ninja_available(), reason="needs ninja")
def test_extensions_share_the_jobs_and_get_the_flags(checkout):
    compiler, log = checkout / "g++", checkout / "log"
    compiler.write_text(COMPILER)
    compiler.chmod(0o755)
    settings = {"TORCHPOOL_CUDA": "0", "MAX_JOBS": "2", "CXXFLAGS": "-DONE -DTWO", "LOG": str(log)}
    settings |= {"CXX": str(compiler), "TORCH_NO_COMPILER_WRAPPER": "1"}

    def build():
        log.write_text("")
        command = [sys.executable, "setup.py", "build_ext", "--inplace"]
        subprocess.run(command, cwd=checkout, env=os.environ | settings, check=True)
        return log.read_text().splitlines()

    earlier = [checkout / "torchpool" / name for name in ("_cuda.so", "_csrc/removed.h")]
    for path in earlier:
        path.touch()
    lines = build()
    assert not any(map(Path.exists, earlier))
    assert (checkout / "torchpool" / "_csrc" / "python" / "module.cpp").exists()
    assert all(" -DONE -DTWO " in f"{line} " for line in lines)
    assert max(accumulate(1 if line.startswith("start") else -1 for line in lines)) == 2
    _, end = [place for place, line in enumerate(lines) if "csrc/python/module.cpp" in line]
    assert any("_cpu_" in line for line in lines[:end])
    # The instruction sets share the planners' objects.
    (checkout / "csrc" / "cpu" / "select.cpp").touch()
    [start, _end] = build()
    assert "cpu/select.cpp" in start


FAILING_NVCC = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release {version}, V{version}.1" && exit
case "$*" in *--verbose*) echo "#$ _HERE_=$(dirname "$0")"; exit;; esac
case "$*" in *{source}*) echo "x.cu(9): error: no __grid_constant__ here"; exit 1;; esac
while [ "$1" != -o ]; do shift; done
touch "$2"
"""


@pytest.mark.skipif(not cpp_extension.is_ninja_available(), reason="needs ninja")
@pytest.mark.skipif(torch.version.cuda is None, reason="needs a CUDA build of torch")
@pytest.mark.parametrize(
    ("source", "reason"),
    [("dilate.cu", "dilate.cu did not compile: no __grid_constant__ here"), ("nothing", "g++")],
    ids=["compile", "link"],
)
def test_a_toolkit_that_fails_on_the_real_code_leaves_a_cpu_build(checkout, source, reason):
    compiler, nvcc = checkout / "g++", checkout / "toolkit" / "bin" / "nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(FAILING_NVCC.format(version=torch.version.cuda, source=source))
    no_runtime = '#!/bin/sh\ncase "$*" in *libcudart*) exit 1;; esac\n'
    compiler.write_text(no_runtime + COMPILER)
    for program in (compiler, nvcc):
        program.chmod(0o755)
    settings = {"CUDA_HOME": str(nvcc.parents[1]), "TORCH_CUDA_ARCH_LIST": "9.0", "MAX_JOBS": "2"}
    settings |= {
        "CXX": str(compiler),
        "TORCH_NO_COMPILER_WRAPPER": "1",
        "LOG": str(checkout / "log"),
    }

    def build(setting):
        command = [sys.executable, "setup.py", "build_ext", "--inplace"]
        environment = os.environ | settings | {"TORCHPOOL_CUDA": setting}
        return subprocess.run(
            command, cwd=checkout, env=environment, capture_output=True, text=True
        )

    run = build("")
    assert run.returncode == 0, run.stderr
    facts = runpy.run_path(checkout / "torchpool" / "_build.py")
    assert facts["CUDA_ARCHS"] == []
    assert reason in facts["WHY_NO_CUDA"]
    assert facts["WHY_NO_CUDA"] in run.stderr
    assert build("1").returncode != 0


def test_the_sdist_holds_every_source_and_nothing_built(checkout, tmp_path):
    code = "from build_support import backend; backend.build_sdist('dist')"
    environment = os.environ | {"TORCHPOOL_CUDA": "0"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    [sdist] = (tmp_path / "dist").iterdir()
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    patterns = ["csrc/**/*.*", "build_support/*.py", "torchpool/**/*.pyi", "torchpool/py.typed"]
    assert {str(f.relative_to(ROOT)) for p in patterns for f in ROOT.glob(p)} <= shipped
    assert not any(name.startswith(("torchpool/_build.py", "torchpool/_csrc")) for name in shipped)
    metadata = (tmp_path / "torchpool.egg-info" / "PKG-INFO").read_text().splitlines()
    assert [line for line in metadata if re.match(r"Requires-Dist: torch\b", line)] == [
        "Requires-Dist: torch>=2.11"
    ]
