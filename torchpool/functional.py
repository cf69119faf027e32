"""Pooling functions. Their positional arguments are those of torch.nn.functional.

In the signatures here and in torchpool.nn:
    Sizes        an int for all axes, or a sequence with one for each
    OutputSize   the same, where None keeps a length
    Padding      the same, where an int may be a (before, after) pair; or a name, such as "same"
"""

import typing as _typing

from torchpool._arguments import padding as _padding
from torchpool._functions import gradients as _gradients
from torchpool._functions import pooling as _pooling
from torchpool._functions import publish as _publish
from torchpool._functions import statistics as _statistics
from torchpool._functions import upsampling as _upsampling

__all__ = [  # noqa: RUF022
    "max_pool1d", "max_pool2d", "max_pool3d",
    "min_pool1d", "min_pool2d", "min_pool3d",
    "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d",
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d",
    "global_max_pool1d", "global_max_pool2d", "global_max_pool3d",
    "global_avg_pool1d", "global_avg_pool2d", "global_avg_pool3d",
    "median_pool1d", "median_pool2d", "median_pool3d",
    "var_mean_pool1d", "var_mean_pool2d", "var_mean_pool3d",
    "global_var_mean_pool1d", "global_var_mean_pool2d", "global_var_mean_pool3d",
    "global_gem_pool1d", "global_gem_pool2d", "global_gem_pool3d",
    "max_unpool1d", "max_unpool2d", "max_unpool3d",
    "max_pool1d_grad", "max_pool2d_grad", "max_pool3d_grad",
    "avg_pool1d_grad", "avg_pool2d_grad", "avg_pool3d_grad",
    "adaptive_max_pool1d_grad", "adaptive_max_pool2d_grad", "adaptive_max_pool3d_grad",
    "adaptive_avg_pool1d_grad", "adaptive_avg_pool2d_grad", "adaptive_avg_pool3d_grad",
    "dilate", "padding_pairs",
]  # fmt: skip

if _typing.TYPE_CHECKING:
    from torchpool._functions import overloads as _overloads

max_pool1d, max_pool2d, max_pool3d = _typing.cast(
    "_publish.Ranks[_overloads.SlidingPool]",
    _publish.named_for_each_rank("max_pool", _pooling.extreme_pool, False),
)
min_pool1d, min_pool2d, min_pool3d = _typing.cast(
    "_publish.Ranks[_overloads.SlidingPool]",
    _publish.named_for_each_rank("min_pool", _pooling.extreme_pool, True),
)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _typing.cast(
    "_publish.Ranks[_overloads.AdaptiveMaxPool]",
    _publish.for_each_rank(_pooling.adaptive_max_pool),
)
global_max_pool1d, global_max_pool2d, global_max_pool3d = _typing.cast(
    "_publish.Ranks[_overloads.GlobalMaxPool]",
    _publish.for_each_rank(_pooling.global_max_pool),
)
avg_pool1d, avg_pool2d, avg_pool3d = _publish.for_each_rank(_pooling.avg_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _publish.for_each_rank(
    _pooling.adaptive_avg_pool
)
global_avg_pool1d, global_avg_pool2d, global_avg_pool3d = _publish.for_each_rank(
    _pooling.global_avg_pool
)
median_pool1d, median_pool2d, median_pool3d = _typing.cast(
    "_publish.Ranks[_overloads.SlidingPool]", _publish.for_each_rank(_statistics.median_pool)
)
var_mean_pool1d, var_mean_pool2d, var_mean_pool3d = _publish.for_each_rank(
    _statistics.var_mean_pool
)
global_var_mean_pool1d, global_var_mean_pool2d, global_var_mean_pool3d = _publish.for_each_rank(
    _statistics.global_var_mean_pool
)
global_gem_pool1d, global_gem_pool2d, global_gem_pool3d = _publish.for_each_rank(
    _statistics.global_gem_pool
)
max_unpool1d, max_unpool2d, max_unpool3d = _publish.for_each_rank(
    _upsampling.max_unpool, step_takes=("input", "indices")
)
max_pool1d_grad, max_pool2d_grad, max_pool3d_grad = _publish.for_each_rank(
    _gradients.max_pool_grad, step_takes=("grad_output", "input")
)
avg_pool1d_grad, avg_pool2d_grad, avg_pool3d_grad = _publish.for_each_rank(
    _gradients.avg_pool_grad, step_takes=("grad_output", "input")
)
adaptive_max_pool1d_grad, adaptive_max_pool2d_grad, adaptive_max_pool3d_grad = (
    _publish.for_each_rank(_gradients.adaptive_max_pool_grad, step_takes=("grad_output", "input"))
)
adaptive_avg_pool1d_grad, adaptive_avg_pool2d_grad, adaptive_avg_pool3d_grad = (
    _publish.for_each_rank(_gradients.adaptive_avg_pool_grad, step_takes=("grad_output", "input"))
)
dilate = _publish.without_step(_upsampling.dilate)
padding_pairs = _publish.without_step(_padding.padding_pairs)
