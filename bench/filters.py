"""Filters of other libraries, each with its replacement from docs/migration.md."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

import torchpool.functional as P
from bench.problem import Pool
from bench.timing import Call


class Filter(NamedTuple):
    library: str
    name: str
    input: Tensor
    # Imports the library and converts the input, so that neither is timed.
    prepare: Callable[[Tensor], Call]
    ours: Pool


def _same(pool: Pool, kernel: int, mode: str | None = None) -> Pool:
    return lambda x: pool(x, kernel, 1, "same", padding_mode=mode)


def _function(path: str, *options: object, **keywords: object) -> Callable[[Any], Call]:
    def prepare(x: Any) -> Call:
        module, _, name = path.rpartition(".")
        return partial(getattr(import_module(module), name), x, *options, **keywords)

    return prepare


def _on_array(path: str, *options: object, **keywords: object) -> Callable[[Tensor], Call]:
    return lambda x: _function(path, *options, **keywords)(x[0, 0].numpy())


def _opencv(name: str, option: object, x: Tensor) -> Call:
    import_module("cv2").setNumThreads(torch.get_num_threads())
    return _on_array(f"cv2.{name}", option)(x)


def _monai_ssim(pair: Tensor) -> Call:
    return partial(import_module("monai.losses").SSIMLoss(2, kernel_type="uniform"), *pair)


def _ssim_loss(pair: Tensor) -> Tensor:
    x, y = pair
    mx, my, xx, yy, xy = (P.avg_pool2d(t, 11, 1) for t in (x, y, x * x, y * y, x * y))
    luminance = (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
    contrast = (2 * (xy - mx * my) + 0.03**2) / (xx + yy - mx**2 - my**2 + 0.03**2)
    return 1 - (luminance * contrast).mean()


def _monai_median(x: Tensor) -> Call:
    return partial(import_module("monai.networks.layers").MedianFilter(1), x)


def _timm_median(x: Tensor) -> Call:
    return partial(import_module("timm.layers.median_pool").MedianPool2d(3, same=True), x)


def _rolling(statistic: str, x: Tensor) -> Call:
    return getattr(import_module("pandas").Series(x[0].numpy()).rolling(21), statistic)


def _over_a_disk(images: Tensor, image: Tensor) -> Iterator[Filter]:
    offsets = numpy.arange(-5, 6)
    disk = offsets[:, None] ** 2 + offsets**2 <= 25
    window = {"kernel_size": 11, "stride": 1, "padding": "same", "footprint": disk}
    dilate, erode = partial(P.max_pool2d, **window), partial(P.min_pool2d, **window)
    for name, ours in {"dilation": dilate, "opening": lambda x: dilate(erode(x))}.items():
        theirs = _function(f"kornia.morphology.{name}", torch.from_numpy(disk).float())
        yield Filter("kornia", f"{name}, 11x11 disk", images, theirs, ours)
    quantile = partial(P.quantile_pool2d, **window)
    for name, function, options, ours in (
        ("erosion", "grey_erosion", (), erode),
        ("median", "median_filter", (), partial(P.median_pool2d, **window)),
        ("90th percentile", "percentile_filter", (90,), partial(quantile, q=0.9)),
    ):
        theirs = _on_array(f"scipy.ndimage.{function}", *options, footprint=disk)
        ours = partial(ours, padding_mode="symmetric")
        yield Filter("SciPy", f"{name}, 11x11 disk", image, theirs, ours)


def filters() -> Iterator[Filter]:
    images, volume = torch.rand(4, 3, 256, 256), torch.rand(1, 1, 64, 64, 64)
    pair, mask = torch.rand(2, *images.shape), (volume < 0.98).float()
    yield Filter("MONAI", "11x11 uniform SSIM", pair, _monai_ssim, _ssim_loss)
    median = _same(P.median_pool3d, 3, "replicate")
    yield Filter("MONAI", "3x3x3 median", volume, _monai_median, median)
    erode = _function("monai.transforms.erode", 3)
    yield Filter("MONAI", "3x3x3 erosion", mask, erode, _same(P.min_pool3d, 3))

    largest, mean = _same(P.max_pool2d, 7), _same(P.avg_pool2d, 7, "reflect")
    median = _same(P.median_pool2d, 3, "reflect")
    dilation = _function("kornia.morphology.dilation", torch.ones(7, 7))
    yield Filter("kornia", "7x7 dilation", images, dilation, largest)
    yield Filter("kornia", "7x7 box blur", images, _function("kornia.filters.box_blur", 7), mean)
    yield Filter("kornia", "3x3 median", images, _function("kornia.filters.median_blur", 3), median)
    yield Filter("timm", "3x3 median", images, _timm_median, median)

    image = torch.randint(256, (1, 1, 1024, 1024)).float()
    for name, function, kernel, ours in (
        ("7x7 maximum", "maximum_filter", 7, largest),
        ("7x7 uniform filter", "uniform_filter", 7, _same(P.avg_pool2d, 7, "symmetric")),
        ("3x3 median", "median_filter", 3, _same(P.median_pool2d, 3, "symmetric")),
    ):
        theirs = _on_array(f"scipy.ndimage.{function}", kernel)
        yield Filter("SciPy", name, image, theirs, ours)

    dilate = partial(_opencv, "dilate", numpy.ones((7, 7), "uint8"))
    yield Filter("OpenCV", "7x7 dilation", image, dilate, largest)
    yield Filter("OpenCV", "7x7 blur", image, partial(_opencv, "blur", (7, 7)), mean)
    # OpenCV takes larger windows only for bytes.
    for dtype, kernels in {torch.uint8: (3, 5, 15), torch.float32: (3, 5)}.items():
        for k in kernels:
            theirs, ours = partial(_opencv, "medianBlur", k), _same(P.median_pool2d, k, "replicate")
            yield Filter("OpenCV", f"{k}x{k} median", image.to(dtype), theirs, ours)

    yield from _over_a_disk(images, image[..., :256, :256].contiguous())

    series = torch.rand(1, 200_000, dtype=torch.float64)
    for name, pool in {
        "max": P.max_pool1d,
        "mean": P.avg_pool1d,
        "median": P.median_pool1d,
    }.items():
        ours = partial(pool, kernel_size=21, stride=1)
        yield Filter("pandas", f"rolling {name} of 21", series, partial(_rolling, name), ours)
