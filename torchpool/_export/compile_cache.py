"""Keeps torch.compile's disk cache from serving what another build of torchpool compiled.

The cache knows an operator only by its name, yet holds what was traced through it: our derivatives,
forms and strides. So the first fake call of one, which comes before the cache is asked, adds
this build to the keys. A program that compiles none of our operators keeps the keys that it had.
"""

import contextlib
import functools
import hashlib
from pathlib import Path
from typing import Any

import torch

from torchpool import _torch_private as torch_private
from torchpool._extension import build_info


@functools.cache
def fingerprint() -> str:
    """Of whatever tracing can run. The kernels are called by name, so they are left out."""
    digest = hashlib.sha256(repr(build_info()).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*")):
        is_traced = path.suffix in (".py", ".pyc") or path.name.startswith("_C.")
        if is_traced and path.parent.name != "__pycache__":
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _add_build() -> None:
    torch_private.add_to_cache_keys("torch.ops.torchpool", fingerprint)


def tagged(state: object) -> Any:
    """A context for compiling a graph that gets our operators only after the cache is asked."""
    _add_build()  # Now, or later graphs would have other keys after a hit than after a miss.
    config: Any = torch.compiler.config
    return config.patch(cache_key_tag=f"{config.cache_key_tag} torchpool {state}")


def _fake_call(mode: Any, *call: object) -> object:
    _add_build()
    return mode.__torch_dispatch__(*call)


def watch(op: Any) -> None:
    with contextlib.suppress(torch_private.TorchChangedError):  # The import must not fail.
        torch.library.register_torch_dispatch(op, torch_private.fake_mode_type(), _fake_call)
