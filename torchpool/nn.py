"""Pooling layers. Where torch.nn has a layer of the same name, this one is its subclass.

Each docstring is completed from its function's, with the arguments of the constructor.
"""

import torch.nn as _stock

from torchpool import _layers
from torchpool._layers import statistics as _statistics

__all__ = [  # noqa: RUF022
    "MaxPool1d", "MaxPool2d", "MaxPool3d",
    "MinPool1d", "MinPool2d", "MinPool3d",
    "AvgPool1d", "AvgPool2d", "AvgPool3d",
    "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdaptiveMaxPool3d",
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d",
    "GlobalMaxPool1d", "GlobalMaxPool2d", "GlobalMaxPool3d",
    "GlobalAvgPool1d", "GlobalAvgPool2d", "GlobalAvgPool3d",
    "MedianPool1d", "MedianPool2d", "MedianPool3d",
    "VarMeanPool1d", "VarMeanPool2d", "VarMeanPool3d",
    "GlobalVarMeanPool1d", "GlobalVarMeanPool2d", "GlobalVarMeanPool3d",
    "GlobalGeMPool1d", "GlobalGeMPool2d", "GlobalGeMPool3d",
    "MaxUnpool1d", "MaxUnpool2d", "MaxUnpool3d",
    "Dilate",
]  # fmt: skip


class MaxPool1d(_layers.MaxPool, _stock.MaxPool1d, rank=1):
    """The maximum of each sliding window over W; see ``max_pool1d``."""


class MaxPool2d(_layers.MaxPool, _stock.MaxPool2d, rank=2):
    """The maximum of each sliding window over H and W; see ``max_pool2d``."""


class MaxPool3d(_layers.MaxPool, _stock.MaxPool3d, rank=3):
    """The maximum of each sliding window over D, H and W; see ``max_pool3d``."""


class MinPool1d(_layers.MinPool, rank=1):
    """The minimum of each sliding window over W; see ``min_pool1d``."""


class MinPool2d(_layers.MinPool, rank=2):
    """The minimum of each sliding window over H and W; see ``min_pool2d``."""


class MinPool3d(_layers.MinPool, rank=3):
    """The minimum of each sliding window over D, H and W; see ``min_pool3d``."""


class AvgPool1d(_layers.AvgPool, _stock.AvgPool1d, rank=1):
    """The average of each sliding window over W; see ``avg_pool1d``."""

    _extras = {"divisor_override": None, **_layers.AvgPool._extras}  # noqa: RUF012


class AvgPool2d(_layers.AvgPool, _stock.AvgPool2d, rank=2):
    """The average of each sliding window over H and W; see ``avg_pool2d``."""


class AvgPool3d(_layers.AvgPool, _stock.AvgPool3d, rank=3):
    """The average of each sliding window over D, H and W; see ``avg_pool3d``."""


class AdaptiveMaxPool1d(_layers.AdaptiveMaxPool, _stock.AdaptiveMaxPool1d, rank=1):
    """The maximum of each bin over W; see ``adaptive_max_pool1d``."""


class AdaptiveMaxPool2d(_layers.AdaptiveMaxPool, _stock.AdaptiveMaxPool2d, rank=2):
    """The maximum of each bin over H and W; see ``adaptive_max_pool2d``."""


class AdaptiveMaxPool3d(_layers.AdaptiveMaxPool, _stock.AdaptiveMaxPool3d, rank=3):
    """The maximum of each bin over D, H and W; see ``adaptive_max_pool3d``."""


class AdaptiveAvgPool1d(_layers.AdaptiveAvgPool, _stock.AdaptiveAvgPool1d, rank=1):
    """The average of each bin over W; see ``adaptive_avg_pool1d``."""


class AdaptiveAvgPool2d(_layers.AdaptiveAvgPool, _stock.AdaptiveAvgPool2d, rank=2):
    """The average of each bin over H and W; see ``adaptive_avg_pool2d``."""


class AdaptiveAvgPool3d(_layers.AdaptiveAvgPool, _stock.AdaptiveAvgPool3d, rank=3):
    """The average of each bin over D, H and W; see ``adaptive_avg_pool3d``."""


class GlobalMaxPool1d(_layers.GlobalMaxPool, rank=1):
    """The maximum over W; see ``global_max_pool1d``."""


class GlobalMaxPool2d(_layers.GlobalMaxPool, rank=2):
    """The maximum over H and W; see ``global_max_pool2d``."""


class GlobalMaxPool3d(_layers.GlobalMaxPool, rank=3):
    """The maximum over D, H and W; see ``global_max_pool3d``."""


class GlobalAvgPool1d(_layers.GlobalAvgPool, rank=1):
    """The average over W; see ``global_avg_pool1d``."""


class GlobalAvgPool2d(_layers.GlobalAvgPool, rank=2):
    """The average over H and W; see ``global_avg_pool2d``."""


class GlobalAvgPool3d(_layers.GlobalAvgPool, rank=3):
    """The average over D, H and W; see ``global_avg_pool3d``."""


class MedianPool1d(_layers.MedianPool, rank=1):
    """The median of each sliding window over W; see ``median_pool1d``."""


class MedianPool2d(_layers.MedianPool, rank=2):
    """The median of each sliding window over H and W; see ``median_pool2d``."""


class MedianPool3d(_layers.MedianPool, rank=3):
    """The median of each sliding window over D, H and W; see ``median_pool3d``."""


class VarMeanPool1d(_statistics.VarMeanPool, rank=1):
    """The variance and the mean of each sliding window over W; see ``var_mean_pool1d``."""


class VarMeanPool2d(_statistics.VarMeanPool, rank=2):
    """The variance and the mean of each sliding window over H and W; see ``var_mean_pool2d``."""


class VarMeanPool3d(_statistics.VarMeanPool, rank=3):
    """The variance and the mean of each sliding window over D, H and W; see ``var_mean_pool3d``."""


class GlobalVarMeanPool1d(_statistics.GlobalVarMeanPool, rank=1):
    """The variance and the mean over W; see ``global_var_mean_pool1d``."""


class GlobalVarMeanPool2d(_statistics.GlobalVarMeanPool, rank=2):
    """The variance and the mean over H and W; see ``global_var_mean_pool2d``."""


class GlobalVarMeanPool3d(_statistics.GlobalVarMeanPool, rank=3):
    """The variance and the mean over D, H and W; see ``global_var_mean_pool3d``."""


class GlobalGeMPool1d(_statistics.GlobalGeMPool, rank=1):
    """The generalised mean (GeM) over W; see ``global_gem_pool1d``."""


class GlobalGeMPool2d(_statistics.GlobalGeMPool, rank=2):
    """The generalised mean (GeM) over H and W; see ``global_gem_pool2d``."""


class GlobalGeMPool3d(_statistics.GlobalGeMPool, rank=3):
    """The generalised mean (GeM) over D, H and W; see ``global_gem_pool3d``."""


class MaxUnpool1d(_layers.MaxUnpool, _stock.MaxUnpool1d, rank=1):
    """Puts values back at their indices in W; see ``max_unpool1d``."""


class MaxUnpool2d(_layers.MaxUnpool, _stock.MaxUnpool2d, rank=2):
    """Puts values back at their indices in H and W; see ``max_unpool2d``."""


class MaxUnpool3d(_layers.MaxUnpool, _stock.MaxUnpool3d, rank=3):
    """Puts values back at their indices in D, H and W; see ``max_unpool3d``."""


class Dilate(_layers.Dilate):
    """Inserts ``dilation_value`` between neighbours along each axis; see ``dilate``.

    Args:
        strides: One for each dimension of the input.
        dilation_value: Must fit the type of the input.

    Shape:
        The input has any rank, and each length ``n`` becomes ``(n - 1) * stride + 1``.
    """
