"""torch.compile's disk cache serves the build that filled it, and no other."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch._inductor.config

import torchpool
import torchpool.functional as P
from torchpool._export import compile_cache

PROGRAM = """
import torch, torchpool.functional as P
from torch._dynamo.utils import counters

x = torch.ones(1, 1, 64, requires_grad=True)
torch.compile(lambda x: P.avg_pool1d(x, 32, 1))(x).backward(torch.ones(1, 1, 33))
print(x.grad.sum().item(), counters["aot_autograd"]["autograd_cache_hit"])
"""

ANOTHER_DERIVATIVE = """
from torchpool._families.average import avg_pool
avg_pool.linear(lambda grad, shape, *options: grad[..., :1].expand(shape))
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(torchpool.__file__).parent, tmp_path / "torchpool", ignore=ignored)


def test_a_warm_cache_does_not_outlive_a_derivative(package, tmp_path):
    def run():
        environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert [run(), run()] == ["33.0 0\n", "33.0 1\n"]
    with (package / "__init__.py").open("a") as source:
        source.write(ANOTHER_DERIVATIVE)
    assert run() == "64.0 0\n"


def test_what_the_fingerprint_covers(package, monkeypatch):
    fingerprint = compile_cache.fingerprint.__wrapped__
    original = fingerprint()
    monkeypatch.setattr(compile_cache, "__file__", str(package / "_export/compile_cache.py"))
    seen = [fingerprint()]
    assert seen == [original]  # Not where it is installed, nor whether it has been imported.
    for path in (package / "_build.py", next(package.glob("_C.*.so"))):
        path.write_bytes(path.read_bytes() + b"\n")
        seen.append(fingerprint())
    assert len(set(seen)) == 3


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_the_keys_change_only_for_our_operators_and_keep_the_users(mode):
    def keys_when_compiling(function):
        def backend(graph, inputs):
            seen.append(dict(torch._inductor.config.unsafe_marked_cacheable_functions))
            return graph

        seen = []
        with mode(), torch._inductor.config.patch(unsafe_marked_cacheable_functions=users):
            torch.compile(function, backend=backend, fullgraph=True)(torch.ones(1, 4))
        return seen

    users = {"mine": "1"}
    ours = {**users, "torch.ops.torchpool": compile_cache.fingerprint()}
    with ThreadPoolExecutor(1) as thread:  # Inductor's settings are those of one thread.
        calls = [lambda x: torch.max_pool1d(x, 2), lambda x: P.max_pool1d(x, 2)]
        calls.append(lambda x: P.global_gem_pool1d(x))  # It has an operator of another kind.
        assert list(thread.map(keys_when_compiling, calls)) == [[users], [ours], [ours]]
