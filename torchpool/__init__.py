"""Fast, deterministic, drop-in pooling for PyTorch."""

from torchpool import functional, nn
from torchpool._convert import convert, revert
from torchpool._extension import VERSION as __version__
from torchpool._extension import build_info
from torchpool._fuse import fuse
from torchpool._profile import profile
from torchpool._switch import disable, enable

__all__ = [
    "__version__",
    "build_info",
    "convert",
    "disable",
    "enable",
    "functional",
    "fuse",
    "nn",
    "profile",
    "revert",
]
