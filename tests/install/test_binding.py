"""One build serves any torch: the binding alone is compiled again, and is kept."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchpool
from torchpool import _C
from torchpool._extension import binding

PACKAGE = Path(torchpool.__file__).parent
FORK = multiprocessing.get_context("fork")

# It gives the binding in use, in two halves. If there is a pipe, it waits there between them.
COMPILER = f"""#!/bin/sh
cd "$(dirname "$0")"
echo run >> runs
while [ "$1" != -o ]; do shift; done
echo half > "$2"
if [ -p pipe ]; then cat pipe; fi
cp "{_C.__file__}" "$2"
"""

PROGRAM = """
import torch, torchpool
x = torch.arange(4.0).view(1, 4).requires_grad_()
with torchpool.enable():
    (torch.max_pool1d(x, 2) + torchpool.functional.avg_pool1d(x, 2)).sum().backward()
print(x.grad.tolist(), torchpool._C.__file__)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    path = tmp_path / "compiler"
    path.write_text(COMPILER)
    path.chmod(0o755)
    monkeypatch.setenv("CXX", str(path))
    return path


@pytest.fixture
def package(tmp_path):
    """As if it had been built for another torch, whose binding does not load."""
    ignored = shutil.ignore_patterns("__pycache__", "_cuda.*")
    copy = shutil.copytree(PACKAGE, tmp_path / "site" / "torchpool", ignore=ignored)
    with (copy / "_build.py").open("a") as facts:
        facts.write("ABI = 'another'\n")
    next(copy.glob("_C.*.so")).write_text("")
    return copy


def run_program(package, cache):
    """Checks it, and returns what it said."""
    files = set(package.rglob("*"))
    command = [sys.executable, "-B", "-c", PROGRAM]
    run = subprocess.run(command, cwd=package.parent, capture_output=True, text=True)
    assert run.stdout.startswith(f"[[0.5, 1.5, 0.5, 1.5]] {cache}"), run.stderr
    assert set(package.rglob("*")) == files  # site-packages may be read-only.
    return [line for line in run.stderr.splitlines() if "torchpool" in line]


def test_the_import_says_that_it_compiles_and_does_so_once(package, cache, compiler):
    [line] = run_program(package, cache)
    assert f"compiling its binding for torch {torch.__version__}" in line
    compiler.unlink()
    assert run_program(package, cache) == []


@pytest.mark.slow
def test_the_shipped_sources_compile(package, cache, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O0")
    assert len(run_program(package, cache)) == 1


def test_the_shipped_sources_lack_no_header():
    text = "".join(path.read_text() for path in binding.SOURCES.rglob("*.*"))
    included = {"python/module.cpp", *re.findall(r'#include "(.*)"', text)}
    assert [name for name in included if not (binding.SOURCES / name).exists()] == []


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_only_the_binding_names_torchs_cpp():
    def names_it(module):
        symbols = subprocess.check_output(["nm", "-DCu", module], text=True)
        return re.search(r"\b(at|c10|torch)::", symbols)

    modules = filter(names_it, PACKAGE.glob("*.so"))
    assert [module.name.partition(".")[0] for module in modules] == ["_C"]


def test_a_binding_is_kept_for_one_torch_and_one_set_of_sources(tmp_path, monkeypatch):
    original = binding.kept_path()
    sources = shutil.copytree(binding.SOURCES, tmp_path / "sources")
    monkeypatch.setattr(binding, "SOURCES", sources)
    assert binding.kept_path() == original  # Environments share it.
    library = tmp_path / "lib" / "libtorch_cpu.so"
    library.parent.mkdir()
    changes = [
        lambda: (sources / "core" / "kernels.h").write_text(""),
        lambda: (sources / "ops" / "new.h").touch(),
        lambda: monkeypatch.setattr(binding, "ABI", "another"),
        lambda: (library.touch(), monkeypatch.setattr(binding, "TORCH", tmp_path)),
        lambda: library.write_text("built again from the same commit"),
    ]
    seen = {original}
    for change in changes:
        change()
        seen.add(binding.kept_path())
    assert len(seen) == 1 + len(changes)


def start_keeping(path):
    process = FORK.Process(target=binding.keep, args=[path], daemon=True)
    process.start()
    return process


def test_many_processes_compile_once(compiler, tmp_path):
    compiler.write_text(f"{COMPILER}sleep 1\n")
    path = binding.kept_path()
    for process in [start_keeping(path) for _ in range(6)]:
        process.join(60)
        assert process.exitcode == 0
    assert (tmp_path / "runs").read_text() == "run\n"
    assert path.read_bytes() == Path(_C.__file__).read_bytes()


def test_a_killed_build_leaves_no_binding_and_no_lock(compiler, tmp_path):
    path, pipe = binding.kept_path(), tmp_path / "pipe"
    os.mkfifo(pipe)
    killed = start_keeping(path)
    with pipe.open("w"):  # The compiler lives on, half way, until this is closed.
        killed.kill()
        killed.join()
        assert not path.exists()
        pipe.unlink()
        start_keeping(path).join(60)
        assert path.read_bytes() == Path(_C.__file__).read_bytes()


@pytest.mark.parametrize(
    ("spoil", "advice"),
    [
        (lambda compiler, cache: compiler.unlink(), r"not found.*apt install g\+\+ python3"),
        (
            lambda compiler, cache: compiler.write_text(f"{COMPILER}echo no Python.h >&2; exit 1"),
            r"(?s)failed.*apt install.*no Python\.h",
        ),
        (lambda compiler, cache: cache.touch(), "TORCH_EXTENSIONS_DIR can name another folder"),
    ],
    ids=["no_compiler", "failure", "no_folder"],
)
def test_a_failure_says_what_would_help(compiler, cache, spoil, advice):
    spoil(compiler, cache)
    with pytest.raises(ImportError, match=advice):
        binding.load_kept()
    assert not binding.kept_path().exists()
