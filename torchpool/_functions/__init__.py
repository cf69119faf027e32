"""The functions of torchpool.functional, each written once for all ranks.

The argument rules take longer than pooling a small tensor does. So a body applies them and returns
a step, which takes the call's tensors and does the rest. Later calls with the same arguments reuse
the step, so only the step may look at a tensor's lengths, type or device.
"""

from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")
Step = Callable[..., R]
