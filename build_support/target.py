"""Finds the environment that is being installed into, by way of the installer's process."""

import json
import subprocess
import sys
from argparse import ArgumentParser
from pathlib import Path

import psutil

# Prints nothing unless there is a torch that a Python of the given version can load.
QUERY = """
import importlib.util, json, os, sys, sysconfig
torch = sys.argv[1] == sys.implementation.cache_tag and importlib.util.find_spec("torch")
if torch and torch.origin:
    folders = [os.path.dirname(os.path.dirname(torch.origin)), *filter(None, sys.path)]
    print(json.dumps([sysconfig.get_path("platlib"), *map(os.path.abspath, folders)]))
"""


def last_line(installer: psutil.Process, *command: str) -> str:
    """Runs where the installer does, with its variables: it changes PYTHONPATH for the build."""
    run = subprocess.run(
        command, cwd=installer.cwd(), env=installer.environ(), capture_output=True, text=True
    )
    return run.stdout.strip().rpartition("\n")[2]


def interpreter(installer: psutil.Process) -> str:
    program, *arguments = installer.cmdline()
    if Path(program).name.startswith("python"):
        return program
    if installer.name() != "uv":
        return sys.executable
    parser = ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-p", "--python", nargs=1, default=[])
    parser.add_argument("--system", action="store_const", const=["--system"], default=[])
    options, _ = parser.parse_known_args(arguments)
    request = [*options.python, *options.system]
    return last_line(installer, installer.exe(), "python", "find", *request) or sys.executable


def find_torch() -> tuple[list[str], bool]:
    """The target's import path if it leads to a torch, and whether the installer overlooks that.

    uv looks only in the target's own site-packages, and not along .pth files or PYTHONPATH.
    """
    try:
        installer = psutil.Process(psutil.Process().ppid())
        query = interpreter(installer), "-c", QUERY, sys.implementation.cache_tag
        site, *path = json.loads(last_line(installer, *query))
        return path, installer.name() == "uv" and not any(Path(site).glob("torch-*-info"))
    except (psutil.Error, OSError, ValueError):
        return [], False
