"""Fast, deterministic, drop-in pooling for PyTorch.

To speed up a program as it is:
    profile(function, *args)   reports what there is to gain
    enable(), disable()        run torch's own pooling calls on our kernels, or stop
    is_enabled()               says which it is
    convert(model)             switches one model's pooling layers to ours
    fuse(model)                pools before a ReLU, where the result is the same
    revert(model)              undoes convert and fuse

To write new code:
    torchpool.nn               layers, such as MaxPool2d
    torchpool.functional       functions, such as max_pool2d

Those take torch's arguments, and add "same" and uneven padding, named layouts and more.
``python -m torchpool`` checks and times this build. Names with a leading underscore are private.
Each operation is one file in _families.
"""

from torchpool._adopt import launcher as _launcher

if not _launcher.is_launching():  # A program that is launched must be the first to import torch.
    from torchpool import _help, functional, nn
    from torchpool._adopt import stored_names as _stored_names  # noqa: F401
    from torchpool._adopt.convert import convert, revert
    from torchpool._adopt.fuse import fuse
    from torchpool._adopt.profile import profile
    from torchpool._adopt.switch import disable, enable, is_enabled
    from torchpool._extension import VERSION as __version__
    from torchpool._extension import build_info

    _help.shorten_signatures(
        build_info, convert, disable, enable, fuse, is_enabled, profile, revert
    )

__all__ = [
    "__version__",
    "build_info",
    "convert",
    "disable",
    "enable",
    "functional",
    "fuse",
    "is_enabled",
    "nn",
    "profile",
    "revert",
]
