"""Whole models under torch.compile, before and after `torchpool.convert`."""

import copy
from argparse import Namespace
from collections.abc import Iterator

import torch
from torch import Tensor, nn

import torchpool
from bench.against_torch import Row
from bench.timing import Call, compare_programs
from bench.workloads import LAYOUTS, Workload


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
    "small windows": (_small_windows, [8, 3, 96, 96]),
    "large windows": (_large_windows, [8, 3, 96, 96]),
    "no convolutions": (_no_convolutions, [8, 16, 96, 96]),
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


def run(options: Namespace) -> Iterator[Row]:
    for name, (build, shape) in MODELS.items():
        for layout in LAYOUTS if options.filter.search(name) else ():
            x = Workload(name, "", shape).input(layout, torch.float32, "cpu").to(options.device)
            stock = build().to(options.device)
            if layout == "channels-last":
                stock.to(memory_format=torch.channels_last)
            ours = torchpool.convert(copy.deepcopy(stock))
            for step, trains in (("inference", False), ("training", True)):
                torch.compiler.reset()
                calls = {"ours": _call(ours, x, trains), "stock": _call(stock, x, trains)}
                torch.testing.assert_close(calls["ours"](), calls["stock"](), rtol=1e-3, atol=0)
                seconds = compare_programs(calls, options.rounds)
                yield {"name": name, "layout": layout, "pass": step, "seconds": seconds}
