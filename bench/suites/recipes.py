"""Each replacement of docs/migration.md against its recipe: eager, compiled and exported."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torchpool.functional as P
from bench.filters import Filter, filters
from bench.problem import Pool, bind, in_layout
from bench.programs import SeparableAverage
from bench.results import CHANNELS_FIRST, FORWARD, LAYOUTS, PASSES, Labels, shape_label
from bench.runner import Case, Options, Sides, Suite
from bench.suites.onnx import exported_sides
from bench.timing import Budget, timer
from examples.ssim_loss import GAUSSIAN

# The most that a replacement should take, as a multiple of its recipe's time.
TARGETS = {"eager": 1.1, "torch.compile": 1.1, "ONNX Runtime": 1.25}


class Pair(NamedTuple):
    """Masks and exponents are among the inputs, or a compiler would take them for constants."""

    name: str
    inputs: tuple[Tensor, ...]
    ours: Pool
    recipe: Pool


def _workarounds() -> Iterator[Pair]:
    maps = torch.randn(8, 64, 56, 56)
    yield Pair("3x3 min", (maps,), lambda x: P.min_pool2d(x, 3), lambda x: -F.max_pool2d(-x, 3))
    yield Pair(
        "3x3 max of bools",
        (torch.rand(8, 1, 512, 512) < 0.1,),
        lambda mask: P.max_pool2d(mask, 3),
        lambda mask: F.max_pool2d(mask.float(), 3).bool(),
    )
    yield Pair(
        "2x2 max, same",
        (torch.randn(8, 512, 13, 13),),
        lambda x: P.max_pool2d(x, 2, 1, "same"),
        lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1),
    )
    yield Pair(
        "average of 2 tokens",
        (torch.randn(32, 128, 384),),
        lambda x: P.avg_pool1d(x, 2, layout="NLC"),
        lambda x: F.avg_pool1d(x.transpose(1, 2), 2).transpose(1, 2),
    )
    yield Pair(
        "global average",
        (torch.randn(32, 2048, 7, 7),),
        lambda x: P.global_avg_pool2d(x, keepdim=False),
        lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1),
    )


def _padded_batch(batch: int, length: int) -> Tensor:
    return torch.arange(length) < torch.randint(length // 2, length + 1, (batch, 1))


def _statistics(frames: Tensor, mask: Tensor) -> Tensor:
    return torch.cat(P.global_var_mean_pool1d(frames, correction=1, mask=mask), 1)


def _two_passes(frames: Tensor, mask: Tensor) -> Tensor:
    count = mask.sum(2, keepdim=True)
    mean = (frames * mask).sum(2, keepdim=True) / count
    return torch.cat([((frames - mean) ** 2 * mask).sum(2, keepdim=True) / (count - 1), mean], 1)


def _masks() -> Iterator[Pair]:
    tokens = torch.randn(32, 128, 384), _padded_batch(32, 128)[:, :, None]
    yield Pair(
        "masked mean of tokens",
        tokens,
        lambda x, mask: P.global_avg_pool1d(x, mask=mask, layout="NLC", keepdim=False),
        lambda x, mask: (x * mask).sum(1) / mask.sum(1),
    )
    yield Pair(
        "masked max of tokens",
        tokens,
        lambda x, mask: P.global_max_pool1d(x, mask=mask, layout="NLC", keepdim=False),
        lambda x, mask: x.masked_fill(~mask, -torch.inf).max(1).values,
    )
    is_valid = torch.rand(8, 1, 56, 56) < 0.75
    is_valid[..., ::2, ::2] = True  # The recipe gives NaN for an empty window.
    yield Pair(
        "masked 2x2 average",
        (torch.randn(8, 64, 56, 56), is_valid),
        lambda x, mask: P.avg_pool2d(x, 2, mask=mask),
        lambda x, mask: F.avg_pool2d(x * mask, 2) / F.avg_pool2d(mask.to(x.dtype), 2),
    )
    frames = torch.randn(8, 1500, 200), _padded_batch(8, 200)[:, None]
    yield Pair("masked variance and mean of frames", frames, _statistics, _two_passes)


def _gem(x: Tensor, p: float | Tensor = 3.0) -> Tensor:
    return F.adaptive_avg_pool2d(x.clamp(min=1e-6) ** p, 1) ** (1 / p)


def _median(x: Tensor) -> Tensor:
    taps = x.unfold(2, 3, 1).unfold(3, 3, 1).flatten(-2)
    if torch.compiler.is_exporting():  # The ONNX exporter has no median.
        return taps.sort().values[..., 4]
    return taps.median(-1).values


def _filters() -> Iterator[Pair]:
    images, features = (torch.randn(4, 3, 256, 256),), torch.randn(8, 2048, 7, 7).relu()
    for name, inputs in {"images": images, "feature maps": (torch.randn(8, 64, 56, 56),)}.items():
        yield Pair(
            f"7x7 variance of {name}",
            inputs,
            lambda x: P.var_mean_pool2d(x, 7, 1)[0],
            lambda x: F.avg_pool2d(x * x, 7, 1) - F.avg_pool2d(x, 7, 1) ** 2,
        )
    yield Pair("GeM, p = 3", (features,), P.global_gem_pool2d, _gem)
    yield Pair("GeM, learned p", (features, torch.tensor([2.6])), P.global_gem_pool2d, _gem)
    yield Pair("3x3 median", images, lambda x: P.median_pool2d(x, 3, 1), _median)
    yield Pair(
        "reflected 3x3 average",
        images,
        lambda x: P.avg_pool2d(x, 3, 1, 1, padding_mode="reflect"),
        lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "reflect"), 3, 1),
    )


def _weighted() -> Iterator[Pair]:
    for name, shape, pool, line in (
        ("11x11 Gaussian", (4, 3, 256, 256), P.avg_pool2d, GAUSSIAN),
        ("7x7x7 Gaussian", (2, 2, 64, 64, 64), P.avg_pool3d, GAUSSIAN[2:-2]),
    ):
        ours = partial(pool, kernel_size=len(line), stride=1, weights=line)
        yield Pair(name, (torch.randn(shape),), ours, SeparableAverage(line, shape[1]))
    blur = partial(P.avg_pool2d, stride=2, padding=1, weights=(1, 2, 1), padding_mode="reflect")
    yield Pair("blur pooling", (torch.randn(8, 64, 56, 56),), lambda x: blur(x, 3), _blur_pool(64))


def _blur_pool(channels: int) -> nn.Module:
    """The two steps of timm's BlurPool2d."""
    line = torch.tensor([0.25, 0.5, 0.25])
    convolution = nn.Conv2d(channels, channels, 3, 2, groups=channels, bias=False)
    convolution.requires_grad_(False).weight.copy_(line.outer(line))
    return nn.Sequential(nn.ReflectionPad2d(1), convolution)


class _Layer(nn.Module):
    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.pool(*inputs)


class _XVector(nn.Module):
    """The speaker embedding of Snyder et al. (2018)."""

    def __init__(self, statistics: Pool) -> None:
        super().__init__()
        torch.manual_seed(0)
        shapes = (24, 512, 5, 1), (512, 512, 3, 2), (512, 512, 3, 3), (512, 512, 1, 1)
        self.frames = nn.Sequential()
        for inputs, outputs, kernel, dilation in (*shapes, (512, 1500, 1, 1)):
            convolution = nn.Conv1d(inputs, outputs, kernel, padding="same", dilation=dilation)
            self.frames.extend([convolution, nn.ReLU(), nn.BatchNorm1d(outputs)])
        self.statistics, self.embedding = statistics, nn.Linear(3000, 512)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        return self.embedding(self.statistics(self.frames(features), mask).flatten(1))


def _in_torch(pair: Pair, labels: Labels, device: str) -> Sides:
    x, *others = (t.to(device) for t in pair.inputs)
    inputs = in_layout(x, labels.layout), *others
    if isinstance(pair.recipe, nn.Module):
        pair.recipe.to(device)
    expected = pair.recipe(*inputs)
    pools = {"recipe": pair.recipe, "ours": pair.ours}
    if labels.group == "torch.compile":
        torch.compiler.reset()
        pools = {side: torch.compile(f, fullgraph=True, dynamic=False) for side, f in pools.items()}
    if labels.passes == FORWARD:
        # Gradients are not compared: a recipe's may go to another of several equal elements.
        torch.testing.assert_close(pools["ours"](*inputs), expected, rtol=1e-4, atol=1e-4)
    grad = None if labels.passes == FORWARD else torch.randn_like(expected)
    return Sides({side: timer(bind(pool, inputs, grad)) for side, pool in pools.items()})


def _exported(pair: Pair) -> Sides:
    return exported_sides({"recipe": _Layer(pair.recipe), "ours": _Layer(pair.ours)}, pair.inputs)


def _beside_a_library(row: Filter) -> Sides:
    theirs, ours = row.prepare(row.input), partial(row.ours, row.input)
    result = ours().flatten()
    expected = torch.tensor(numpy.asarray(theirs())).flatten()[-len(result) :]  # pandas pads.
    torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    return Sides({"recipe": timer(theirs), "ours": timer(ours)})


def _labels(name: str, way: str, x: Tensor, layout: str, passes: str) -> Labels:
    dtype = str(x.dtype).removeprefix("torch.")
    return Labels(name, way, shape_label(x.shape), dtype, layout, passes)


def _cases_on_the_cpu(pairs: list[Pair]) -> Iterator[Case]:
    speech = torch.randn(8, 24, 200), _padded_batch(8, 200)[:, None]
    network = Pair("x-vector network", speech, _XVector(_statistics), _XVector(_two_passes))
    for pair in (*pairs, network):
        labels = _labels(pair.name, "ONNX Runtime", pair.inputs[0], CHANNELS_FIRST, FORWARD)
        yield Case(labels, partial(_exported, pair))
    for row in filters():
        labels = _labels(row.name, row.library, row.input, CHANNELS_FIRST, FORWARD)
        yield Case(labels, partial(_beside_a_library, row))


def _cases(options: Options) -> Iterator[Case]:
    torch.manual_seed(0)
    pairs = [*_workarounds(), *_masks(), *_filters(), *_weighted()]
    for way, pair in product(("eager", "torch.compile"), pairs):
        x = pair.inputs[0]
        has_layouts = way == "eager" and x.dim() == 4 and x.shape[1] > 1
        for layout in LAYOUTS if has_layouts else [CHANNELS_FIRST]:
            for passes in PASSES if x.is_floating_point() else [FORWARD]:
                labels = _labels(pair.name, way, x, layout, passes)
                yield Case(labels, partial(_in_torch, pair, labels, options.device))
    if options.device == "cpu":
        yield from _cases_on_the_cpu(pairs)


SUITE = Suite(
    "each replacement of the migration guide against its recipe: eager, compiled and exported",
    _cases,
    Budget(rounds=5, seconds=0.4),
)
