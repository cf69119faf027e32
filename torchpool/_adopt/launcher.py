"""Lets `python -m torchpool run` and `profile` start a program before torch has been imported.

torch reads variables such as OMP_NUM_THREADS as it loads, and programs set them just before that.
"""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def is_launching() -> bool:
    """Whether Python imports the package only on its way to starting a program."""
    if "torch" in sys.modules or sys.argv[:2] not in (["-m", "run"], ["-m", "profile"]):
        return False
    return sys.orig_argv[-len(sys.argv)] in ("torchpool", "-mtorchpool")


def with_torch(action: Callable[[], object]) -> None:
    """Calls `action` as soon as torch and the whole package are there."""
    if "torch" in sys.modules:
        action()
    else:
        # The package is still empty, so it is imported again, from the same place.
        sys.meta_path.insert(0, _Finder(sys.modules.pop("torchpool").__spec__, action))


class _Finder:
    """Waits for the end of the import of torch or of torchpool, whichever begins first."""

    def __init__(self, package: ModuleSpec | None, action: Callable[[], object]) -> None:
        self._package, self._action = package, action
        self._has_begun = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = self._package if name == "torchpool" else None
        if name == "torch":
            later = sys.meta_path[sys.meta_path.index(self) + 1 :]
            spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec is not None:  # Which may only be looked at, and never loaded.
            spec.loader.exec_module = partial(self._load, spec.loader)
        return spec  # type: ignore[no-any-return]

    def _load(self, loader: Any, module: ModuleType) -> None:
        del loader.exec_module
        is_first, self._has_begun = not self._has_begun, True
        loader.exec_module(module)
        if not is_first:
            return
        try:
            importlib.import_module("torchpool")
        except ImportError as error:  # The program would take it to mean that torch is missing.
            sys.exit(f"python -m torchpool: {error}")
        sys.meta_path.remove(self)
        self._action()
