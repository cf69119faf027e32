"""Whole training steps of real architectures, before and after `torchpool.convert`."""

import copy
from argparse import Namespace
from collections.abc import Iterator

import torch
from torch import Tensor, nn

import torchpool
from bench.against_torch import Row
from bench.timing import Call, compare
from bench.workloads import LAYOUTS, Workload


def _step(model: nn.Module, x: Tensor) -> Call:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def run(options: Namespace) -> Iterator[Row]:
    import timm
    import torchvision

    models = {
        "resnet18": (torchvision.models.resnet18, [8, 3, 224, 224]),
        "poolformer_s12": (lambda: timm.create_model("poolformer_s12"), [8, 3, 224, 224]),
        "s3d": (lambda: torchvision.models.video.s3d(dropout=0), [1, 3, 16, 224, 224]),
    }
    for name, (build, shape) in models.items():
        for layout in LAYOUTS if options.filter.search(name) else ():
            x = Workload(name, "", shape).input(layout, torch.float32, "cpu").to(options.device)
            stock = build().to(options.device)
            if layout == "channels-last":
                stock.to(
                    memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d
                )
            ours = torchpool.convert(copy.deepcopy(stock))
            calls = {"ours": _step(ours, x), "eager": _step(stock, x)}
            torch.testing.assert_close(calls["ours"](), calls["eager"](), rtol=1e-3, atol=0)
            seconds = compare(calls, options.rounds)
            yield {"name": name, "layout": layout, "pass": "training step", "seconds": seconds}
