"""Keeps torch.compile's disk cache from serving what another build of torchpool compiled.

The cache knows an operator only by its name, yet holds what was traced through it: our derivatives,
formulations and strides. So the first fake call of one, which comes before the cache is asked, adds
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

_library = torch.library.Library("torchpool", "FRAGMENT")  # type: ignore[no-untyped-call]


@functools.cache
def fingerprint() -> str:
    """Of whatever tracing can run. The kernels are called by name, so they are left out."""
    digest = hashlib.sha256(repr(build_info()).encode())
    for path in sorted(Path(__file__).parent.rglob("*")):
        is_traced = path.suffix in (".py", ".pyc") or path.name.startswith("_C.")
        if is_traced and path.parent.name != "__pycache__":
            digest.update(path.read_bytes())
    return digest.hexdigest()


def _fake_call(mode: Any, op: Any, types: Any, arguments: Any, keywords: Any) -> Any:
    torch_private.add_to_cache_keys("torch.ops.torchpool", fingerprint)
    return mode.__torch_dispatch__(op, types, arguments, keywords)


def watch_operators() -> None:
    with contextlib.suppress(torch_private.TorchChangedError):  # The import must not fail.
        fake_mode = torch_private.fake_mode_type()
        for name in torch_private.operator_names():
            if name.startswith("torchpool::"):
                torch.library.register_torch_dispatch(name, fake_mode, _fake_call, lib=_library)
