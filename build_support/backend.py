"""setuptools' build back end, made to build against the torch that is already installed.

Installers hide the target environment from a build. Were torch an ordinary build requirement, the
extension would be compiled against a fresh download and need not load under the user's own.
"""

import sys
from importlib.util import find_spec

from setuptools.build_meta import *  # noqa: F403

from build_support import SUPPORTED_TORCH


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    return [] if find_spec("torch") else [SUPPORTED_TORCH]


get_requires_for_build_editable = get_requires_for_build_sdist = get_requires_for_build_wheel

INSTALL_REQUIRES = [SUPPORTED_TORCH]

# Only a build that is not isolated can lack psutil, and it sees the user's torch already.
if find_spec("psutil"):
    from build_support import target

    path, is_overlooked = target.find_torch()
    sys.path += path  # Last, so that the build's own setuptools wins.
    if is_overlooked:  # The installer would put another torch in front of it.
        INSTALL_REQUIRES = []
