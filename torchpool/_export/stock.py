"""Whether torch's own pooling has the same windows. `x` has its pooled dimensions last."""

from torch import Tensor

from torchpool._arguments.windows import KEEP_LENGTH, are_static, torch_takes_padding
from torchpool._export.geometry import Geometry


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


def bins(g: Geometry) -> list[int]:
    stated = zip(g.lengths, g.size, strict=True)
    return [n if type(m) is int and m == KEEP_LENGTH else m for n, m in stated]
