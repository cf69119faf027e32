"""Whole models under torch.compile, before and after `torchpool.convert`."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import torch
from torch import Tensor, nn

import torchpool
from bench.problem import activations, in_layout
from bench.results import BOTH_PASSES, CHANNELS_LAST, LAYOUTS, PASSES, Labels, shape_label
from bench.runner import Case, Options, Sides, Suite
from bench.timing import Budget, Call, timer


def _stage(inputs: int, outputs: int, pool: nn.Module) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), pool]


def _small_windows() -> nn.Module:
    return nn.Sequential(
        *_stage(3, 32, nn.MaxPool2d(3, 2, 1)),
        *_stage(32, 64, nn.AvgPool2d(2)),
        nn.Conv2d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
    )


def _large_windows() -> nn.Module:
    return nn.Sequential(
        *_stage(3, 32, nn.MaxPool2d(2)),
        *_stage(32, 32, nn.MaxPool2d(9, 1, 4)),
        *_stage(32, 32, nn.AdaptiveAvgPool2d(7)),
        *_stage(32, 32, nn.AdaptiveMaxPool2d(1)),
    )


def _no_convolutions() -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm2d(16), nn.MaxPool2d(3, 1, 1), nn.ReLU(), nn.AvgPool2d(3, 1, 1)
    )


MODELS = {
    "small windows": (_small_windows, (8, 3, 96, 96)),
    "large windows": (_large_windows, (8, 3, 96, 96)),
    "no convolutions": (_no_convolutions, (8, 16, 96, 96)),
}


def _call(model: nn.Module, x: Tensor, trains: bool) -> Call:
    compiled = torch.compile(model.train(trains), fullgraph=True)

    def call() -> Tensor:
        with torch.set_grad_enabled(trains):
            loss = compiled(x).square().mean()
        if trains:
            model.zero_grad()
            loss.backward()
        return loss

    return call


def _sides(
    build: Callable[[], nn.Module], shape: tuple[int, ...], labels: Labels, device: str
) -> Sides:
    torch.compiler.reset()
    stock, x = build().to(device), in_layout(activations(shape, device), labels.layout)
    if labels.layout == CHANNELS_LAST:
        stock.to(memory_format=torch.channels_last)
    models = {"torch": stock, "convert": torchpool.convert(copy.deepcopy(stock))}
    calls = {side: _call(model, x, labels.passes == BOTH_PASSES) for side, model in models.items()}
    torch.testing.assert_close(calls["convert"](), calls["torch"](), rtol=1e-3, atol=0)
    return Sides({side: timer(call) for side, call in calls.items()})


def _cases(options: Options) -> Iterator[Case]:
    for (name, (build, shape)), passes, layout in product(MODELS.items(), PASSES, LAYOUTS):
        labels = Labels(name, "torch.compile", shape_label(shape), "float32", layout, passes)
        yield Case(labels, partial(_sides, build, shape, labels, options.device))


SUITE = Suite(
    "small models under torch.compile, before and after convert",
    _cases,
    Budget(rounds=15, seconds=1),
)
