"""Medians, modes and footprints on one thread: against the libraries that are quickest at each,
against smaller windows, and with each option against without."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from itertools import product

import numpy
import torch
from torch import Tensor

import torchpool.functional as P
from bench.results import Labels, Result
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget, Call, timer

LIBRARIES, GROWTH, OPTIONS = "libraries", "growth", "options"
GROWTH_TYPES = torch.float32, torch.float64, torch.bfloat16, torch.uint8
SIGNAL, IMAGE = (1, 1, 200_000), (1, 1, 720, 1280)


def _noise(shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    return (
        torch.randn(shape).to(dtype)
        if dtype.is_floating_point
        else torch.randint(256, shape).to(dtype)
    )


def _name(value: object) -> str:
    return (
        "x".join(map(str, value)) if isinstance(value, tuple) else str(value).removeprefix("torch.")
    )


def _sides(theirs: Call, ours: Callable[[], Tensor]) -> Sides:
    numpy.testing.assert_array_equal(ours().squeeze().numpy(), numpy.squeeze(theirs()))
    return Sides({"library": timer(theirs), "ours": timer(ours)})


def _bottleneck(x: Tensor, kernel: int) -> Sides:
    move, array = import_module("bottleneck").move_median, x[0, 0].numpy()
    return _sides(lambda: move(array, kernel)[kernel - 1 :], partial(P.median_pool1d, x, kernel, 1))


def _scipy(x: Tensor, kernel: tuple[int, int]) -> Sides:
    theirs = partial(import_module("scipy.ndimage").median_filter, x[0, 0].numpy(), kernel)
    return _sides(theirs, partial(P.median_pool2d, x, kernel, 1, "same", padding_mode="symmetric"))


def _median_blur(x: Tensor, side: int) -> Sides:
    theirs = partial(import_module("cv2").medianBlur, x[0, 0].numpy(), side)
    return _sides(theirs, partial(P.median_pool2d, x, side, 1, "same", padding_mode="replicate"))


def _dilate(x: Tensor, side: int) -> Sides:
    cv2 = import_module("cv2")
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side))
    ours = partial(P.max_pool2d, x, side, 1, "same", footprint=disk)
    return _sides(partial(cv2.dilate, x[0, 0].numpy(), disk), ours)


def _mode(x: Tensor, side: int) -> Sides:
    labels = x % 8
    windows = labels.unfold(2, side, side).unfold(3, side, side).unfold(4, side, side)
    return _sides(lambda: windows.flatten(-3).mode().values, partial(P.mode_pool3d, labels, side))


def _against_libraries() -> Iterator[Case]:
    def case(
        name: str,
        prepare: Callable[..., Sides],
        shape: tuple[int, ...],
        dtype: torch.dtype,
        kernel: object,
    ) -> Case:
        labels = Labels(name, LIBRARIES, _name(shape[2:]), _name(dtype))
        return Case(labels, lambda: prepare(_noise(shape, dtype), kernel))

    for k in (3, 31, 301, 3001, 20001):
        yield case(f"median of {k}, bottleneck", _bottleneck, SIGNAL, torch.float32, k)
    for kernel in ((7, 7), (5, 13), (11, 11), (15, 15), (31, 31)):
        yield case(
            f"{_name(kernel)} median, SciPy", _scipy, (1, 1, 256, 256), torch.float32, kernel
        )
    for dtype, sides in {torch.float32: (3, 5), torch.uint8: (3, 5, 7, 15, 31, 101)}.items():
        for k in sides:
            yield case(f"{k}x{k} median, OpenCV", _median_blur, IMAGE, dtype, k)
    for dtype, k in product((torch.float32, torch.uint8), (11, 31)):
        yield case(f"max over a {k}x{k} disk, OpenCV", _dilate, IMAGE, dtype, k)
    yield case("2x2x2 mode, `unfold` and `mode`", _mode, (1, 1, 96, 96, 96), torch.int64, 2)


def _per_result(x: Tensor, kernel: tuple[int, ...]) -> Call:
    """Every window gets an input that gives as many results as `x` has elements."""
    grown = _noise((1, 1, *(n + k - 1 for n, k in zip(x.shape[2:], kernel, strict=True))), x.dtype)
    return partial(getattr(P, f"median_pool{len(kernel)}d"), grown, kernel, 1)


def _beside_smaller(shape: tuple[int, ...], dtype: torch.dtype, kernel: tuple[int, ...]) -> Sides:
    x, smaller = _noise(shape, dtype), (*kernel[:-1], math.ceil(0.8 * kernel[-1]))
    return Sides({"smaller": timer(_per_result(x, smaller)), "call": timer(_per_result(x, kernel))})


def _growth() -> Iterator[Case]:
    kernels = [(round(5 * 1.25**i),) for i in range(38)]
    kernels += [(k, k) for k in (6, 7, 8, 10, 12, 14, 16, 18, 20, 22, 25, 28, 31, 35, 45, 60, 101)]
    for dtype, kernel in product(GROWTH_TYPES, kernels):
        shape = (1, 1, 100_000) if len(kernel) == 1 else (1, 1, 192, 256)
        labels = Labels(_name(kernel), GROWTH, dtype=_name(dtype))
        yield Case(labels, partial(_beside_smaller, shape, dtype, kernel))


def _with_options(side: int) -> Sides:
    x = _noise((1, 3, 256, 256))
    median = partial(P.median_pool2d, kernel_size=side, stride=1)
    leaf, grad = x.clone().requires_grad_(), torch.ones_like(median(x))
    calls = {
        "median": partial(median, x),
        "quantile": partial(P.quantile_pool2d, x, 0.7, side, 1),
        "mask": partial(median, x, mask=torch.rand_like(x) < 0.8),
        "indices": partial(median, x, return_indices=True),
        "gradient": lambda: torch.autograd.grad(median(leaf), leaf, grad),
        "channels-last": partial(median, x.contiguous(memory_format=torch.channels_last)),
    }
    return Sides({name: timer(call) for name, call in calls.items()})


def _cases(options: Options) -> Iterator[Case]:
    torch.set_num_threads(1)
    import_module("cv2").setNumThreads(1)
    yield from _against_libraries()
    yield from _growth()
    for side in (3, 5, 7, 15, 31):
        yield Case(Labels(f"{side}x{side}", OPTIONS), partial(_with_options, side))


def step(result: Result) -> float:
    """How many times as long a window takes as one with a fifth fewer taps."""
    return 1 / result.speedup("call")


SUITE = Suite(
    "medians, modes and footprints against other libraries, and as windows grow",
    _cases,
    Budget(rounds=5, seconds=0.05),
    options=(),
    stands_out=lambda result: result.labels.group != GROWTH or step(result) > 1.6,
)
