"""Each replacement of docs/migration.md against its recipe: eager, compiled and exported."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torchpool.functional as P
from bench.against_torch import Row
from bench.onnx_models import exported
from bench.timing import Call, compare, compare_programs
from bench.workloads import PASSES

Pool = Callable[..., Tensor]

ROW_SECONDS = 1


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


def _median(kernel: int, stride: int, x: Tensor) -> Tensor:
    taps = x.unfold(2, kernel, stride).unfold(3, kernel, stride).flatten(-2)
    if torch.compiler.is_exporting():  # The ONNX exporter has no median.
        return taps.sort().values[..., (kernel * kernel - 1) // 2]
    return taps.median(-1).values


def _filters() -> Iterator[Pair]:
    images, features = (torch.randn(4, 3, 256, 256),), torch.randn(8, 2048, 7, 7).relu()
    yield Pair(
        "7x7 variance",
        images,
        lambda x: P.var_mean_pool2d(x, 7, 1)[0],
        lambda x: F.avg_pool2d(x * x, 7, 1) - F.avg_pool2d(x, 7, 1) ** 2,
    )
    yield Pair("GeM, p = 3", (features,), P.global_gem_pool2d, _gem)
    yield Pair("GeM, learned p", (features, torch.tensor([2.6])), P.global_gem_pool2d, _gem)
    yield Pair("3x3 median", images, lambda x: P.median_pool2d(x, 3, 1), partial(_median, 3, 1))
    yield Pair(
        "reflected 3x3 average",
        images,
        lambda x: P.avg_pool2d(x, 3, 1, 1, padding_mode="reflect"),
        lambda x: F.avg_pool2d(F.pad(x, (1, 1, 1, 1), "reflect"), 3, 1),
    )


def _other_medians() -> Iterator[Pair]:
    yield Pair(
        "median of 7",
        (torch.randn(8, 16, 8000),),
        lambda x: P.median_pool1d(x, 7, 1),
        lambda x: x.unfold(2, 7, 1).median(-1).values,
    )
    images = (torch.randn(4, 3, 256, 256),)
    for k, stride in ((5, 1), (9, 1), (4, 4)):
        ours = partial(P.median_pool2d, kernel_size=k, stride=stride)
        yield Pair(f"{k}x{k} median, stride {stride}", images, ours, partial(_median, k, stride))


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


def _placed(pair: Pair, options: Namespace) -> Pair:
    dtype = getattr(torch, options.dtype)
    inputs = [t.to(options.device, dtype if t.is_floating_point() else None) for t in pair.inputs]
    return pair._replace(inputs=tuple(inputs))


def _seconds(calls: dict[str, Call], least_rounds: int) -> dict[str, float]:
    """Near ties need many rounds, which the slowest recipes cannot afford."""
    compare_programs(calls, 1)  # The first call may compile.
    one_round = sum(compare_programs(calls, 1).values())
    return compare_programs(calls, max(least_rounds, round(ROW_SECONDS / one_round)))


def _both_passes(pool: Pool, inputs: tuple[Tensor, ...], grad: Tensor) -> Call:
    inputs = tuple(t.detach().requires_grad_(t.is_floating_point()) for t in inputs)
    leaves = [t for t in inputs if t.requires_grad]
    return lambda: torch.autograd.grad(pool(*inputs), leaves, grad)


def _in_torch(pair: Pair, way: str, options: Namespace) -> Iterator[Row]:
    name, inputs, ours, recipe = pair
    result = ours(*inputs)
    tolerance = max(1e-4, 16 * torch.finfo(getattr(torch, options.dtype)).eps)
    torch.testing.assert_close(result, recipe(*inputs), rtol=tolerance, atol=tolerance)
    pools = {"ours": ours, "recipe": recipe}
    passes = [{side: partial(pool, *inputs) for side, pool in pools.items()}]
    if result.is_floating_point():
        grad = torch.randn_like(result)
        passes.append({side: _both_passes(pool, inputs, grad) for side, pool in pools.items()})
    for pass_name, calls in zip(PASSES, passes, strict=False):
        seconds = _seconds(calls, options.rounds)
        yield {"name": name, "layout": way, "pass": pass_name, "seconds": seconds}


def _eager(pair: Pair, options: Namespace) -> Iterator[Row]:
    yield from _in_torch(pair, "eager", options)
    x, *others = pair.inputs
    if x.dim() == 4 and x.shape[1] > 1:
        inputs = x.contiguous(memory_format=torch.channels_last), *others
        yield from _in_torch(pair._replace(inputs=inputs), "eager, channels-last", options)


def _compiled(pair: Pair, options: Namespace) -> Iterator[Row]:
    torch.compiler.reset()
    compiled = partial(torch.compile, fullgraph=True, dynamic=False)
    pair = pair._replace(ours=compiled(pair.ours), recipe=compiled(pair.recipe))
    yield from _in_torch(pair, "torch.compile", options)


def _exported(pair: Pair, options: Namespace) -> Iterator[Row]:
    pools = {"ours": pair.ours, "recipe": pair.recipe}
    models = {side: exported(_Layer(pool), *pair.inputs) for side, pool in pools.items()}
    calls = {side: model.run for side, model in models.items()}
    torch.testing.assert_close(calls["ours"](), calls["recipe"](), rtol=1e-4, atol=1e-4)
    row = {"name": pair.name, "layout": "ONNX Runtime", "pass": PASSES[0]}
    sizes = {side: model.file_bytes for side, model in models.items()}
    yield row | {"seconds": _seconds(calls, options.rounds), "file_bytes": sizes}


def _median_filters(options: Namespace) -> Iterator[Row]:
    for dtype in (torch.uint8, torch.float32):
        for k in (3, 5):
            name = f"median filter {k}x{k} {str(dtype).removeprefix('torch.')}"
            if options.filter.search(name):
                seconds = compare(_median_filter_calls(k, dtype), options.rounds)
                yield {"name": name, "layout": "one image", "pass": PASSES[0], "seconds": seconds}


def _median_filter_calls(k: int, dtype: torch.dtype) -> dict[str, Call]:
    import cv2
    from scipy import ndimage

    cv2.setNumThreads(torch.get_num_threads())
    image = torch.randint(256, (1, 1, 1024, 1024)).to(dtype)
    calls = {
        "ours": partial(P.median_pool2d, image, k, 1, k // 2, padding_mode="replicate"),
        "opencv": partial(cv2.medianBlur, image[0, 0].numpy(), k),
        "scipy": partial(ndimage.median_filter, image[0, 0].numpy(), k, mode="nearest"),
    }
    torch.testing.assert_close(calls["ours"]()[0, 0].numpy(), calls["opencv"]())
    return calls


def run(options: Namespace) -> Iterator[Row]:
    torch.manual_seed(0)
    replacements = [*_workarounds(), *_masks(), *_filters()]
    ways = [(_eager, [*replacements, *_other_medians()]), (_compiled, replacements)]
    if options.device == "cpu" and options.dtype == "float32":
        speech = torch.randn(8, 24, 200), _padded_batch(8, 200)[:, None]
        network = Pair("x-vector network", speech, _XVector(_statistics), _XVector(_two_passes))
        ways.append((_exported, [*replacements, network]))
    for measure, pairs in ways:
        for pair in pairs:
            if options.filter.search(pair.name):
                yield from measure(_placed(pair, options), options)
    if options.device == "cpu":
        yield from _median_filters(options)
