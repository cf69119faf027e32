"""Installing leaves the user's torch alone, and the import says if that is too old or too new."""

import importlib
import runpy
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import torch

from torchpool import _extension

ROOT = Path(__file__).parents[2]

# As installers do, it hides the target's packages from the build.
INSTALLER = """
import os, subprocess, sys
hook = '''
import sys
sys.path += sys.argv[1:]
from build_support import backend
print(backend.get_requires_for_build_wheel(), backend.INSTALL_REQUIRES)
'''
subprocess.run([sys.executable, "-IS", "-c", hook, *sys.argv[1:]], env={}, check=True)
"""


@pytest.mark.parametrize("way", ["site-packages", "pth", "PYTHONPATH", None])
def test_an_isolated_build_asks_for_torch_only_if_there_is_none(tmp_path, way):
    tools, elsewhere, target = tmp_path / "tools", tmp_path / "elsewhere", tmp_path / "venv"
    tools.mkdir()
    for module in ["setuptools", "_distutils_hack", "psutil"]:
        (tools / module).symlink_to(Path(importlib.util.find_spec(module).origin).parent)
    venv.create(target, symlinks=True)
    site = Path(sysconfig.get_path("platlib", vars={"platbase": target}))
    package = (site if way == "site-packages" else elsewhere) / "torch"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    if way == "pth":
        (site / "torch.pth").write_text(str(elsewhere))
    printed = subprocess.check_output(
        [target / "bin" / "python", "-c", INSTALLER, tools, ROOT],
        cwd=tmp_path,
        env={"PYTHONPATH": str(elsewhere)} if way == "PYTHONPATH" else {},
        text=True,
    )
    assert printed.strip() == f"{[] if way else ['torch>=2.11']} ['torch>=2.11']"


def test_a_newer_torch_gets_a_notice(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.99.0")
    with pytest.warns(UserWarning, match=r"tested up to torch .* this is torch 2\.99\.0"):
        runpy.run_path(_extension.__file__)
