"""`python -m torchpool`, alone and in front of a program."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import torchpool
import torchpool.functional as P
from torchpool import __main__, _self_check

pytestmark = pytest.mark.integration

PROGRAM = """
import atexit, pickle, sys

class Mine: ...

atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Mine())))))
print(sys.argv, sys.path, __name__, __file__, __package__, __spec__ and __spec__.name)
print(sorted(globals()), type(__loader__), type(__builtins__))
print("torch" in sys.modules)
sys.exit(7)
"""

ONE_THREAD = """
import importlib.util, multiprocessing, os, sys

def pools_on_our_kernels(_=None):
    import torch
    with torch.autograd.profiler.profile(use_kineto=False) as profiler:
        torch.max_pool2d(torch.ones(1, 2, 2), 2)
    return any(event.name.startswith("torchpool::") for event in profiler.function_events)

if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    assert importlib.util.find_spec("torch")  # As libraries do before they import it.
    importlib.import_module(sys.argv[1])
    import torch
    print(torch.get_num_threads(), pools_on_our_kernels())
    with multiprocessing.get_context(sys.argv[2]).Pool(1) as workers:
        print(workers.map(pools_on_our_kernels, [0]))
"""

PROFILED = """\
import os, signal, sys, threading
signal.signal(2, signal.default_int_handler)  # A shell's background job ignores Ctrl-C.
os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = "1"
import torch, torchpool
print(torch.get_num_threads(), torchpool.is_enabled())
torch.max_pool1d(torch.ones(1, 4, requires_grad=True), 2).sum().backward()
after_main = lambda: threading.main_thread().join() or torch.max_pool1d(torch.ones(1, 4), 2)
threading.Thread(target=after_main).start()
"""

TRAINING = """
import copy, torch, torch.distributed as dist, torchpool
from torch import nn

dist.init_process_group("gloo")
torch.manual_seed(0)
stock = nn.Sequential(nn.Conv2d(2, 4, 3), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 1))
model, images = nn.parallel.DistributedDataParallel(copy.deepcopy(stock)), torch.randn(4, 2, 9, 9)
output = model(images.chunk(2)[dist.get_rank()])
assert "torchpool" in output.grad_fn.name()
output.mean().backward()
torchpool.disable()
stock(images).mean().backward()
torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, stock)))
dist.destroy_process_group()
"""


def python(*arguments, folder):
    paths = [str(Path(torchpool.__file__).parents[1]), *filter(None, [os.getenv("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, *arguments]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return run.returncode, run.stdout, run.stderr


@pytest.mark.parametrize(
    "start",
    [
        "app/tool.py",
        "-m app.tool",
        pytest.param("-m app", marks=pytest.mark.slow),
        pytest.param("app", marks=pytest.mark.slow),
    ],
)
def test_a_program_starts_as_under_python(start, tmp_path):
    (tmp_path / "app").mkdir()
    for name in ("tool.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(PROGRAM)
    arguments = [*start.split(), "--help", "-m", "two words"]
    expected = python(*arguments, folder=tmp_path)
    assert python("-m", "torchpool", "run", *arguments, folder=tmp_path) == expected
    *outcome, report = python("-m", "torchpool", "profile", *arguments, folder=tmp_path)
    assert outcome == [7, expected[1]] and report.startswith("No call reached")
    assert expected[0] == 7


@pytest.mark.parametrize(
    ("ending", "status"), [("sys.exit(3)", 3), ("signal.raise_signal(2)", -signal.SIGINT)]
)
def test_profile_reports_however_the_program_ends(ending, status, tmp_path):
    (tmp_path / "train.py").write_text(PROFILED + ending)
    *outcome, errors = python("-m", "torchpool", "profile", "train.py", folder=tmp_path)
    assert outcome == [status, "1 False\n"], errors
    found = re.findall(r"^(train\.py:\d) +(\d) +(\d) .* \S+x  (\w+)", errors, re.M)
    assert sorted(found) == [
        ("train.py:6", "1", "1", "max_pool1d"),
        ("train.py:7", "1", "0", "max_pool1d"),
    ]
    assert "No call" not in errors and errors.splitlines()[-1].startswith("Expected speed-up")


def test_profile_places_an_installed_tool_and_starts_no_backward_pass(tmp_path):
    """Autograd's engine would start a GPU's driver before the program has chosen its devices."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "tool.py").write_text(
        "import torch\n"
        "torch.max_pool1d(torch.ones(1, 2), 2)\n"
        "print(torch.ones(1, requires_grad=True).neg().grad_fn._sequence_nr())\n"
    )
    status, nodes, errors = python("-m", "torchpool", "profile", "-m", "tool", folder=folder)
    assert (status, nodes) == (0, "0\n"), errors
    assert "\ntool.py:2 " in errors


@pytest.mark.parametrize(
    ("first", "start", "inherits"), [("torch.nn", "fork", True), ("torchpool.nn", "spawn", False)]
)
def test_run_lets_the_program_set_up_torch(first, start, inherits, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    (tmp_path / "script.py").write_text(ONE_THREAD)
    run = python("-m", "torchpool", "run", "script.py", first, start, folder=tmp_path)
    assert run[:2] == (0, f"1 True\n[{inherits}]\n"), run[2]


def test_run_does_not_let_a_program_swallow_an_unusable_build(tmp_path):
    """The copy is found in the working folder, which `run` takes off the import path."""
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    copy = shutil.copytree(Path(torchpool.__file__).parent, tmp_path / "torchpool", ignore=ignored)
    (copy / "_build.py").write_text("VERSION, ABI, OLDEST_TORCH = '0', '', (9, 0)")
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "script.py").write_text("try: import torch\nexcept ImportError: pass")
    status, _, errors = python("-m", "torchpool", "run", "app/script.py", folder=tmp_path)
    assert status == 1 and "needs torch 9.0 or later" in errors


def test_another_module_that_is_given_run_gets_the_whole_package(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__init__.py").write_text("from torchpool import enable")
    (tmp_path / "app" / "__main__.py").touch()
    assert python("-m", "app", "run", folder=tmp_path) == (0, "", "")


def test_ddp_under_torchrun(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    (tmp_path / "train.py").write_text(TRAINING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-port {port}".split()
    status, _, errors = python(*torchrun, "-m", "torchpool", "run", "train.py", folder=tmp_path)
    assert status == 0, errors


@pytest.mark.parametrize("arguments", ["run", "run -m", "run -x script.py", "profile", "walk"])
def test_a_wrong_command_gets_the_usage(arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torchpool", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        __main__.main()
    assert capsys.readouterr().err.startswith("usage: python -m torchpool")


def test_a_missing_script(capsys):
    with pytest.raises(SystemExit, match="2"):
        __main__.run_script("absent.py", None)
    assert "can't open file" in capsys.readouterr().err


def test_the_self_check(tmp_path):
    status, output, errors = python("-m", "torchpool", folder=tmp_path)
    assert (status, errors) == (0, ""), output
    assert torchpool.__version__ in output and "kernel 3, stride 2, padding 1" in output
    assert sum(" ok " in line and line.endswith("x") for line in output.splitlines()) >= 8


def test_the_self_check_notices_a_wrong_result(monkeypatch):
    monkeypatch.setattr(P, "max_pool2d", P.min_pool2d)
    monkeypatch.setattr(_self_check, "SHAPE", (2, 3, 8, 8))
    assert "WRONG" in _self_check.check("max_pool2d", "channels-last", "cpu", 0)
