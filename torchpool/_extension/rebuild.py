"""The command that builds torchpool again, for the torch of this process."""

import json
import shlex
import sys
from importlib import metadata
from pathlib import Path


def command() -> str:
    """It repeats the install that was made, without the installer's cached wheel."""
    root = Path(__file__).parents[2]
    source, installer = ["-e", str(root)] if (root / "build_support").is_dir() else [], ""
    for installed in metadata.distributions(name="torchpool"):
        installer = installer or installed.read_text("INSTALLER") or ""
        source = source or _source(json.loads(installed.read_text("direct_url.json") or "{}"))
    if installer.strip() == "uv":
        install = ["uv", "pip", "install", "--python", sys.executable, "--reinstall", "--no-cache"]
    else:
        install = [sys.executable, "-m", "pip", "install", "--force-reinstall", "--no-cache-dir"]
    where = "" if source else "  # in torchpool's source folder"
    return shlex.join([*install, "--no-deps", *(source or ["."])]) + where


def _source(origin: dict[str, dict[str, str]]) -> list[str]:
    url = str(origin.get("url", ""))
    if repository := origin.get("vcs_info"):
        return [f"{repository['vcs']}+{url}@{repository['commit_id']}"]
    return [url] if url and not url.endswith(".whl") else []
