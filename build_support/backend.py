"""setuptools' build back end, made to build against the torch that is already installed.

pip hides the target environment from a build. Were torch an ordinary build requirement, the
extension would be compiled against a fresh download and need not load under the user's own.
"""

import site
import sys
from importlib.util import find_spec
from pathlib import Path

from setuptools.build_meta import *  # noqa: F403

OLDEST_TORCH = (2, 11)
TOO_NEW_TORCH = (2, 15)
SUPPORTED_TORCH = "torch>={}.{},<{}.{}".format(*OLDEST_TORCH, *TOO_NEW_TORCH)


def target_site_folders() -> list[str]:
    """The folders that the interpreter searches when pip is not hiding them, in order."""
    own = site.getsitepackages([sys.prefix]) if sys.prefix != sys.base_prefix else []
    user = [site.getusersitepackages()] if sys.base_prefix in site.PREFIXES else []
    return own + user + site.getsitepackages()


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return [] if find_spec("torch") else [SUPPORTED_TORCH]


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel

# They go last, so that the build's own setuptools wins.
if any(Path(folder, "torch").is_dir() for folder in target_site_folders()):
    sys.path += target_site_folders()
