"""Exports to ONNX, run by ONNX Runtime, before and after `torchpool.convert`."""

import copy
from argparse import Namespace
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

import torchpool
from bench.against_torch import Row
from bench.compiled import MODELS
from bench.timing import Call, compare_programs

IMAGES = [4, 32, 56, 56]
LAYERS = [
    nn.MaxPool2d(3, 2, 1),
    nn.MaxPool2d(3, 1, 1, dilation=2),
    nn.MaxPool2d(3, 2, ceil_mode=True),
    nn.MaxPool2d(2, return_indices=True),
    nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    nn.AvgPool2d(3, 1, 1, count_include_pad=False),
    nn.AdaptiveMaxPool2d(1),
    nn.AdaptiveAvgPool2d(1),
    nn.AdaptiveAvgPool2d(7),
    nn.AdaptiveAvgPool2d(6),
]


class _PoolAndUnpool(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.unpool(*self.pool(x))


def _resnet18() -> nn.Module:
    import torchvision

    return torchvision.models.resnet18()


class Exported(NamedTuple):
    run: Call
    file_bytes: int


def exported(model: nn.Module, *inputs: Tensor) -> Exported:
    import onnxruntime

    proto = torch.onnx.export(model.eval(), inputs, verbose=False).model_proto
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # An idle session's threads would take the cores from the other's.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
    feeds = {place.name: t.numpy() for place, t in zip(proto.graph.input, inputs, strict=True)}
    return Exported(lambda: session.run(None, feeds), proto.ByteSize())


def run(options: Namespace) -> Iterator[Row]:
    cases = {str(layer): (lambda layer=layer: layer, IMAGES) for layer in LAYERS} | MODELS
    cases["pool and unpool"] = _PoolAndUnpool, IMAGES
    cases["resnet18"] = _resnet18, [1, 3, 224, 224]
    for name, (build, shape) in cases.items():
        if options.filter.search(name):
            stock, x = build(), torch.randn(shape)
            calls = {"ours": exported(torchpool.convert(copy.deepcopy(stock)), x).run}
            calls["stock"] = exported(stock, x).run
            torch.testing.assert_close(calls["ours"](), calls["stock"]())
            seconds = compare_programs(calls, options.rounds)
            yield {"name": name, "layout": "ONNX Runtime", "pass": "inference", "seconds": seconds}
