"""Masks, statistics and padding modes, each against the recipe that users write in torch."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import torchpool.functional as P
from bench.against_torch import Row
from bench.timing import compare
from bench.workloads import LAYOUTS, PASSES, Workload, bind

Pool = Callable[[Tensor], Tensor]
# A name, an input, our call and the recipe.
Pair = tuple[str, Tensor, Pool, Pool]


def _padded_batch(batch: int, length: int, device: str) -> Tensor:
    lengths = torch.randint(length // 2, length + 1, (batch, 1), device=device)
    return torch.arange(length, device=device) < lengths


def _sequences(dtype: torch.dtype, device: str) -> Iterator[Pair]:
    tokens = torch.randn(32, 128, 768, dtype=dtype, device=device)
    mask = _padded_batch(32, 128, device)[:, :, None]
    masked = {"mask": mask, "layout": "NLC", "keepdim": False}
    yield (
        "masked mean of tokens",
        tokens,
        partial(P.global_avg_pool1d, **masked),
        lambda x: (x * mask).sum(1) / mask.sum(1),
    )
    yield (
        "masked max of tokens",
        tokens,
        partial(P.global_max_pool1d, **masked),
        lambda x: x.masked_fill(~mask, -torch.inf).max(1).values,
    )

    frames = torch.randn(16, 1536, 200, dtype=dtype, device=device)
    is_speech = _padded_batch(16, 200, device)[:, None]

    def two_passes(x: Tensor) -> Tensor:
        count = is_speech.sum(2, keepdim=True)
        mean = (x * is_speech).sum(2, keepdim=True) / count
        return torch.cat([((x - mean) ** 2 * is_speech).sum(2, keepdim=True) / count, mean], 1)

    def statistics(x: Tensor) -> Tensor:
        return torch.cat(P.global_var_mean_pool1d(x, mask=is_speech), 1)

    yield "masked variance of frames", frames, statistics, two_passes
    signal = torch.randn(8, 16, 8000, dtype=dtype, device=device)
    ours = partial(P.median_pool1d, kernel_size=7, stride=1)
    yield "median of 7", signal, ours, lambda x: x.unfold(2, 7, 1).median(-1).values


def _local_variance(x: Tensor) -> Tensor:
    return F.avg_pool2d(x * x, 7, 1) - F.avg_pool2d(x, 7, 1) ** 2


def _gem(p: float | Tensor, x: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(x.clamp(min=1e-6) ** p, 1) ** (1 / p)


def _median(kernel: int, stride: int, x: Tensor) -> Tensor:
    return x.unfold(2, kernel, stride).unfold(3, kernel, stride).flatten(-2).median(-1).values


def _images(layout: str, dtype: torch.dtype, device: str) -> Iterator[Pair]:
    def sample(*shape: int) -> Tensor:
        return Workload("", "", list(shape)).input(layout, dtype, device).normal_()

    images, features = sample(4, 3, 256, 256), sample(16, 2048, 14, 14).relu_()
    yield "7x7 variance", images, lambda x: P.var_mean_pool2d(x, 7, 1)[0], _local_variance
    learned = torch.full((1,), 2.6, dtype=dtype, device=device, requires_grad=True)
    for name, p in (("GeM, p = 3", 3.0), ("GeM, learned p", learned)):
        yield name, features, partial(P.global_gem_pool2d, p=p), partial(_gem, p)
    for k, stride in ((3, 1), (5, 1), (9, 1), (4, 4)):
        ours = partial(P.median_pool2d, kernel_size=k, stride=stride)
        yield f"median {k}x{k}, stride {stride}", images, ours, partial(_median, k, stride)
    yield (
        "reflected 3x3 average",
        images,
        partial(P.avg_pool2d, kernel_size=3, stride=1, padding=1, padding_mode="reflect"),
        lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "reflect"), 3, 1),
    )


def _median_filters(options: Namespace) -> Iterator[Row]:
    import cv2
    from scipy import ndimage

    cv2.setNumThreads(torch.get_num_threads())
    for dtype in (torch.uint8, torch.float32):
        image = torch.randint(256, (1, 1, 1024, 1024)).to(dtype)
        for k in (3, 5):
            name = f"median filter {k}x{k} {str(dtype).removeprefix('torch.')}"
            if not options.filter.search(name):
                continue
            calls = {
                "ours": partial(P.median_pool2d, image, k, 1, k // 2, padding_mode="replicate"),
                "opencv": partial(cv2.medianBlur, image[0, 0].numpy(), k),
                "scipy": partial(ndimage.median_filter, image[0, 0].numpy(), k, mode="nearest"),
            }
            torch.testing.assert_close(calls["ours"]()[0, 0].numpy(), calls["opencv"]())
            seconds = compare(calls, options.rounds)
            yield {"name": name, "layout": "one image", "pass": PASSES[0], "seconds": seconds}


def run(options: Namespace) -> Iterator[Row]:
    torch.manual_seed(0)
    where = getattr(torch, options.dtype), options.device
    tolerance = max(1e-4, 16 * torch.finfo(where[0]).eps)
    groups = {"sequences": _sequences(*where)} | {name: _images(name, *where) for name in LAYOUTS}
    for layout, pairs in groups.items():
        for name, x, ours, recipe in pairs:
            if not options.filter.search(name):
                continue
            torch.testing.assert_close(ours(x), recipe(x), rtol=tolerance, atol=tolerance)
            for pass_name, grad in zip(PASSES, (None, torch.randn_like(ours(x))), strict=True):
                calls = {"ours": bind(ours, x, grad), "eager": bind(recipe, x, grad)}
                seconds = compare(calls, options.rounds)
                yield {"name": name, "layout": layout, "pass": pass_name, "seconds": seconds}
    if options.device == "cpu":
        yield from _median_filters(options)
