"""Fast, deterministic, drop-in pooling for PyTorch."""

from torchpool import functional, nn
from torchpool._convert import convert, revert
from torchpool._extension import VERSION as __version__
from torchpool._extension import build_info

__all__ = ["__version__", "build_info", "convert", "functional", "nn", "revert"]
