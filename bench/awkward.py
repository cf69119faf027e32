"""One call from each family that suits vector code badly, on one thread."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import torch

import torchpool.functional as P
from bench.against_torch import Row
from bench.sweep import Problem
from bench.timing import Call, compare
from bench.workloads import LAYOUTS, PASSES


def _sliding(kernel: object, stride: int | None = None, **more: object) -> dict[str, object]:
    return {"kernel_size": kernel, "stride": stride, **more}


def _bins(size: object) -> dict[str, object]:
    return {"output_size": size}


LAST, BOTH = {"is_channels_last": True}, {"has_backward": True}
AGAINST_TORCH = {
    "integer max with indices": Problem(
        "max_pool2d", (50, 64, 11, 11), _sliding(3, 2, return_indices=True), "uint8", **LAST
    ),
    "long, strided and dilated": Problem("max_pool1d", (8, 16, 4000), _sliding(100, 3, dilation=2)),
    "integer average": Problem("avg_pool2d", (4, 2048, 16, 16), _sliding(16), "int64", **LAST),
    "tall bins": Problem("adaptive_avg_pool2d", (1, 1, 300_001, 3), _bins((7, 2))),
    "few channels": Problem("max_pool2d", (64, 2, 84, 7), _sliding(4), "float16", **LAST, **BOTH),
    **{
        f"global average of {c} channels": Problem(
            "adaptive_avg_pool2d", (8, c, 128, 128), _bins(1), **LAST
        )
        for c in (2, 3, 8)
    },
    "large stride": Problem("max_pool2d", (1, 1, 3000, 3000), _sliding(1, 8)),
    "large dilation": Problem("max_pool2d", (1, 1, 1000, 1000), _sliding(2, 1, dilation=900)),
    "index taps": Problem("adaptive_max_pool2d", (1, 2048, 14, 14), _bins(6), **LAST, **BOTH),
    "short uneven bins": Problem("adaptive_avg_pool1d", (1, 1, 1_000_001), _bins(600_000), **BOTH),
    "tiny planes": Problem("avg_pool2d", (64, 512, 2, 2), _sliding((2, 1), 1)),
    "16-bit uneven bins": Problem(
        "adaptive_avg_pool2d", (16, 32, 32, 32), _bins(7), "bfloat16", **LAST
    ),
}


def _others() -> Iterator[tuple[str, dict[str, Call]]]:
    import cv2

    crop = Problem("adaptive_avg_pool2d", (16, 64, 100, 100), _bins(1))
    yield "a crop", crop.calls(crop.input()[..., 1:-1, 1:-1])

    signal = torch.randn(1, 1, 1_000_000)
    for kind, pool in (("average", P.avg_pool1d), ("max", P.max_pool1d)):
        for kernel in (65, 50_000):
            calls = {"ours": partial(pool, signal, kernel, 2)}
            yield (
                f"{kind} of {kernel} at stride 2",
                calls | {"stride 1": partial(pool, signal, kernel, 1)},
            )

    image = torch.randint(256, (1, 1, 1080, 1920), dtype=torch.uint8)
    box = partial(P.avg_pool2d, kernel_size=15, stride=1, padding=7)
    yield "15x15 box on uint8", {"ours": partial(box, image), "floats": lambda: box(image.float())}

    cv2.setNumThreads(1)
    frame = torch.randint(256, (1080, 1920, 3), dtype=torch.uint8)
    resize = partial(cv2.resize, frame.numpy(), (960, 540), interpolation=cv2.INTER_AREA)
    yield (
        "halving a frame",
        {"ours": partial(P.avg_pool2d, frame, 2, layout="HWC"), "opencv": resize},
    )


def run(options: Namespace) -> Iterator[Row]:
    torch.set_num_threads(1)
    for name, problem in AGAINST_TORCH.items():
        if options.filter.search(name):
            yield problem.row(compare(problem.calls(problem.input()), options.rounds)) | {
                "name": name
            }
    for name, calls in _others():
        if options.filter.search(name):
            seconds = compare(calls, options.rounds)
            yield {
                "name": name,
                "layout": LAYOUTS["frame" in name],
                "pass": PASSES[0],
                "seconds": seconds,
            }
