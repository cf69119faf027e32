"""The two private names that pickles of fused models hold. They are permanent."""

import sys

from torchpool._adopt.fuse import new_fused
from torchpool._adopt.pool_first import pool_first

for module, function in {"torchpool._fuse": new_fused, "torchpool._pool_first": pool_first}.items():
    sys.modules[module] = sys.modules[function.__module__]
    function.__module__ = module  # So that new pickles add no further name.
