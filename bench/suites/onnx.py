"""Exports to ONNX, run by ONNX Runtime, before and after `torchpool.convert`."""

import copy
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor, nn

import torchpool
from bench.programs import resnet18
from bench.results import CHANNELS_FIRST, FORWARD, Labels, shape_label
from bench.runner import Case, Options, Sides, Suite
from bench.suites.compiled import MODELS
from bench.timing import Budget, Call, timer


class _PoolAndUnpool(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)

    def forward(self, x: Tensor) -> Tensor:
        return self.unpool(*self.pool(x))


IMAGES = 4, 32, 56, 56
LAYERS = {
    "3x3 max, stride 2": partial(nn.MaxPool2d, 3, 2, 1),
    "3x3 max, dilated": partial(nn.MaxPool2d, 3, 1, 1, dilation=2),
    "3x3 max, ceil mode": partial(nn.MaxPool2d, 3, 2, ceil_mode=True),
    "2x2 max with indices": partial(nn.MaxPool2d, 2, return_indices=True),
    "2x2 max and its unpooling": _PoolAndUnpool,
    "3x3 average, ceil mode": partial(nn.AvgPool2d, 3, 2, 1, ceil_mode=True),
    "3x3 average, padding not counted": partial(nn.AvgPool2d, 3, 1, 1, count_include_pad=False),
    "global max": partial(nn.AdaptiveMaxPool2d, 1),
    "global average": partial(nn.AdaptiveAvgPool2d, 1),
    "adaptive average, even bins": partial(nn.AdaptiveAvgPool2d, 7),
    "adaptive average, uneven bins": partial(nn.AdaptiveAvgPool2d, 6),
}


def _exported(model: nn.Module, inputs: tuple[Tensor, ...]) -> Call:
    import onnxruntime

    proto = torch.onnx.export(model.eval(), inputs, verbose=False).model_proto
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    # An idle session's threads would take the cores from the other's.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
    feeds = {place.name: t.numpy() for place, t in zip(proto.graph.input, inputs, strict=True)}
    return lambda: session.run(None, feeds)


def exported_sides(models: Mapping[str, nn.Module], inputs: tuple[Tensor, ...]) -> Sides:
    calls = {side: _exported(model, inputs) for side, model in models.items()}
    expected, found = (call() for call in calls.values())
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    return Sides({side: timer(call) for side, call in calls.items()})


def _sides(build: Callable[[], nn.Module], shape: tuple[int, ...]) -> Sides:
    stock = build()
    models = {"torch": stock, "convert": torchpool.convert(copy.deepcopy(stock))}
    return exported_sides(models, (torch.randn(shape),))


def _cases(options: Options) -> Iterator[Case]:
    layers = {name: (build, IMAGES) for name, build in LAYERS.items()}
    models = MODELS | {"ResNet-18": (resnet18, (1, 3, 224, 224))}
    for name, (build, shape) in (models | layers).items():
        labels = Labels(
            name, "ONNX Runtime", shape_label(shape), "float32", CHANNELS_FIRST, FORWARD
        )
        yield Case(labels, partial(_sides, build, shape))


SUITE = Suite(
    "models and layers in ONNX Runtime, before and after convert",
    _cases,
    Budget(rounds=15, seconds=0.5),
    options=(),
)
