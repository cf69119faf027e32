"""Pooling functions. Their positional arguments are those of torch.nn.functional.

In the signatures here and in torchpool.nn:
    Sizes        an int for all axes, or a sequence with one for each
    OutputSize   the same, where None keeps a length
    Padding      the same, where an int may be a (before, after) pair; or a name, such as "same"
    Table        numbers in a nested sequence, a NumPy array or a tensor
"""

import typing as _typing

from torchpool._arguments import padding as _padding
from torchpool._families import average as _average
from torchpool._families import dilate as _dilate
from torchpool._families import fractional as _fractional
from torchpool._families import gem as _gem
from torchpool._families import max as _max
from torchpool._families import mode as _mode
from torchpool._families import quantile as _quantile
from torchpool._families import unpool as _unpool
from torchpool._families import variance as _variance
from torchpool._functions import without_step as _without_step

if _typing.TYPE_CHECKING:
    from torchpool._functions.overloads import (
        AdaptivePools,
        FractionalPool,
        GlobalPools,
        QuantilePools,
        SlidingPools,
    )

max_pool1d, max_pool2d, max_pool3d = _typing.cast("SlidingPools", _max.max_poolNd)
min_pool1d, min_pool2d, min_pool3d = _typing.cast("SlidingPools", _max.min_poolNd)
avg_pool1d, avg_pool2d, avg_pool3d = _average.avg_poolNd
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _typing.cast(
    "AdaptivePools", _max.adaptive_max_poolNd
)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _average.adaptive_avg_poolNd
global_max_pool1d, global_max_pool2d, global_max_pool3d = _typing.cast(
    "GlobalPools", _max.global_max_poolNd
)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = _average.global_avg_poolNd
median_pool1d, median_pool2d, median_pool3d = _typing.cast("SlidingPools", _quantile.median_poolNd)
quantile_pool1d, quantile_pool2d, quantile_pool3d = _typing.cast(
    "QuantilePools", _quantile.quantile_poolNd
)
mode_pool1d, mode_pool2d, mode_pool3d = _mode.mode_poolNd
var_mean_pool1d, var_mean_pool2d, var_mean_pool3d = _variance.var_mean_poolNd
global_var_mean_pool1d, global_var_mean_pool2d, global_var_mean_pool3d = (
    _variance.global_var_mean_poolNd
)
global_gem_pool1d, global_gem_pool2d, global_gem_pool3d = _gem.global_gem_poolNd
fractional_max_pool2d, fractional_max_pool3d = _typing.cast(
    "list[FractionalPool]", _fractional.fractional_max_poolNd
)
max_unpool1d, max_unpool2d, max_unpool3d = _unpool.max_unpoolNd
max_pool1d_grad, max_pool2d_grad, max_pool3d_grad = _max.max_poolNd_grad
avg_pool1d_grad, avg_pool2d_grad, avg_pool3d_grad = _average.avg_poolNd_grad
adaptive_max_pool1d_grad, adaptive_max_pool2d_grad, adaptive_max_pool3d_grad = (
    _max.adaptive_max_poolNd_grad
)
adaptive_avg_pool1d_grad, adaptive_avg_pool2d_grad, adaptive_avg_pool3d_grad = (
    _average.adaptive_avg_poolNd_grad
)
dilate = _dilate.dilate
padding_pairs = _without_step(_padding.padding_pairs)

# Type checkers take every public name to be exported, unless they see a list that they cannot read.
globals()["__all__"] = [name for name in dir() if not name.startswith("_")]
