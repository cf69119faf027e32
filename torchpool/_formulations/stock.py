"""torch's own pooling, where it has the same windows. Each function gives None elsewhere.

`x` has its pooled dimensions last.
"""

from typing import Any

import torch.nn.functional as F
from torch import Tensor

from torchpool._arguments.windows import KEEP_LENGTH, torch_takes_padding
from torchpool._formulations.geometry import Geometry, are_static


def takes(x: Tensor, g: Geometry) -> bool:
    return x.is_floating_point() and has_windows(x, g)


def has_windows(x: Tensor, g: Geometry) -> bool:
    if x.dim() - g.rank not in (1, 2):
        return False
    channels = x.shape[-g.rank - 1]
    if type(channels) is int and channels == 0:
        return False
    if g.mode == "adaptive":
        return not (are_static(g.size) and 0 in g.size) and not x.is_mps  # It lacks uneven bins.
    if not g.slides() or not g.has_static_padding() or g.may_skip_input():
        return False
    return torch_takes_padding(g.size, g.before, g.after)


def is_mean(x: Tensor, g: Geometry, override: int | None) -> bool:
    return bool(g.reduced) and x.is_floating_point() and override is None


def takes_average(x: Tensor, g: Geometry, override: int | None) -> bool:
    if not takes(x, g) or override == 0:
        return False
    if g.mode == "adaptive":
        return override is None
    # In 3d torch refuses an input that is shorter than the kernel before padding.
    if g.rank == 3 and any(
        type(n) is int and n < k for n, k in zip(g.lengths, g.size, strict=True)
    ):
        return False
    return set(g.dilation) == {1} and (override is None or g.rank > 1)


def _bins(g: Geometry) -> list[int]:
    stated = zip(g.lengths, g.size, strict=True)
    return [n if type(m) is int and m == KEEP_LENGTH else m for n, m in stated]


def max_pool(x: Tensor, g: Geometry, minimum: bool, with_indices: bool) -> Any:
    if not takes(x, g):
        return None
    if minimum:
        result = maxima(-x, g, with_indices)
        return (-result[0], result[1]) if with_indices else -result
    return maxima(x, g, with_indices)


def maxima(x: Tensor, g: Geometry, with_indices: bool) -> Any:
    if g.mode == "adaptive":
        return getattr(F, f"adaptive_max_pool{g.rank}d")(x, _bins(g), with_indices)
    window = g.size, g.stride, g.before, g.dilation, g.mode == "ceil"
    return getattr(F, f"max_pool{g.rank}d")(x, *window, with_indices)


def adaptive_avg_pool(x: Tensor, g: Geometry) -> Any:
    return getattr(F, f"adaptive_avg_pool{g.rank}d")(x, _bins(g))


def avg_pool(x: Tensor, g: Geometry, include_pad: bool, override: int | None) -> Any:
    if is_mean(x, g, override):
        return x.mean(g.reduced, keepdim=True)
    if not takes_average(x, g, override):
        return None
    if g.mode == "adaptive":
        return adaptive_avg_pool(x, g)
    window = g.size, g.stride, g.before, g.mode == "ceil", include_pad
    return getattr(F, f"avg_pool{g.rank}d")(x, *window, *([override] if override else []))
