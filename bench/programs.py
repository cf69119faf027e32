"""Whole programs, written for torch alone: networks, losses and post-processing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

Forward = Callable[[Tensor], Tensor]


@dataclass
class Program:
    name: str
    build: Callable[[], Forward]
    shape: list[int]
    has_backward: bool = True


def conv4() -> nn.Module:
    """The four blocks that few-shot learning uses."""
    return nn.Sequential(
        *(
            nn.Sequential(nn.Conv2d(c, 64, 3, 1, 1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
            for c in (3, 64, 64, 64)
        )
    )


def pointnet() -> nn.Module:
    """The encoder, without its alignment networks."""
    layers: list[nn.Module] = []
    for narrow, wide in pairwise((3, 64, 128, 1024)):
        layers += nn.Conv1d(narrow, wide, 1), nn.BatchNorm1d(wide), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveMaxPool1d(1))


def superpoint_nms(scores: Tensor, radius: int = 4) -> Tensor:
    """Keeps local maxima, then twice those that only a suppressed neighbour had hidden."""

    def spread(x: Tensor) -> Tensor:
        return F.max_pool2d(x, 2 * radius + 1, 1, radius)

    kept = scores == spread(scores)
    for _ in range(2):
        is_near = spread(kept.float()) > 0
        rest = scores.masked_fill(is_near, 0)
        kept = kept | ((rest == spread(rest)) & ~is_near)
    return scores * kept


def centernet_peaks(heat: Tensor) -> Tensor:
    """The scores of the 100 best local maxima."""
    peaks = heat * (heat == F.max_pool2d(heat, 3, 1, 1))
    return peaks.flatten(1).topk(100).values


def box_ssim(image: Tensor) -> Tensor:
    """The photometric loss of monocular depth estimation, here against the mirror image."""
    x, y = (F.pad(view, (1, 1, 1, 1), "reflect") for view in (image, image.detach().flip(-1)))
    mean_x, mean_y, xx, yy, xy = (F.avg_pool2d(t, 3, 1) for t in (x, y, x * x, y * y, x * y))
    product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
    similarity = (2 * product + 1e-4) * (2 * (xy - product) + 9e-4)
    return 1 - similarity / ((squares + 1e-4) * (xx + yy - squares + 9e-4))


class SeparableAverage(nn.Module):
    """A weighted average as a grouped convolution along each axis."""

    def __init__(self, weights: Sequence[float], channels: int) -> None:
        super().__init__()
        self.register_buffer("lines", torch.tensor([[weights]] * channels) / sum(weights))

    def forward(self, x: Tensor) -> Tensor:
        rank, channels = x.dim() - 2, x.shape[1]
        for axis in range(rank):
            kernel = self.lines.view(channels, 1, *(-1 if a == axis else 1 for a in range(rank)))
            x = getattr(F, f"conv{rank}d")(x, kernel, groups=channels)
        return x


def soft_skeleton(image: Tensor, steps: int = 5) -> Tensor:
    """Of the clDice loss: what an opening removes, gathered over repeated erosions."""

    def eroded(x: Tensor) -> Tensor:
        down, across = (-F.max_pool2d(-x, (1 + 2 * h, 3 - 2 * h), 1, (h, 1 - h)) for h in (1, 0))
        return down.minimum(across)

    def ridges(x: Tensor) -> Tensor:
        return (x - F.max_pool2d(eroded(x), 3, 1, 1)).relu()

    skeleton = ridges(image)
    for _ in range(steps):
        image = eroded(image)
        found = ridges(image)
        skeleton = skeleton + (found - skeleton * found).relu()
    return skeleton


def open_and_close(image: Tensor) -> Tensor:
    """Grey-scale morphology with a 7x7 square."""
    for sign in (-1, 1, 1, -1):
        image = sign * F.max_pool2d(sign * image, 7, 1, 3)
    return image


def _torchvision(name: str, **options: object) -> nn.Module:
    import torchvision

    return torchvision.models.get_model(name, **options)


def _timm(name: str) -> nn.Module:
    import timm

    return timm.create_model(name)


def inception() -> nn.Module:
    return _torchvision("inception_v3", aux_logits=False, init_weights=False, dropout=0)


def resnet18() -> nn.Module:
    return _torchvision("resnet18")


# And post-processing, which has no backward pass.
LOSSES = [
    Program("soft skeleton", lambda: soft_skeleton, [2, 2, 256, 256]),
    Program("box SSIM", lambda: box_ssim, [4, 3, 192, 640]),
    Program("SuperPoint NMS", lambda: superpoint_nms, [2, 1, 480, 640], has_backward=False),
    Program("CenterNet peaks", lambda: centernet_peaks, [2, 80, 128, 128], has_backward=False),
    Program("morphology", lambda: open_and_close, [1, 3, 512, 512], has_backward=False),
]

NETWORKS = [
    Program("Conv-4", conv4, [16, 3, 84, 84]),
    Program("VGG-11 features", lambda: _torchvision("vgg11").features, [4, 3, 96, 96]),
    Program("PointNet", pointnet, [8, 3, 1024]),
    Program("SqueezeNet 1.1", lambda: _torchvision("squeezenet1_1", dropout=0), [4, 3, 224, 224]),
    Program("S3D features", lambda: _torchvision("s3d").features, [1, 3, 16, 112, 112]),
    Program("Inception v3", inception, [2, 3, 171, 171]),
    Program("PoolFormer-S12", lambda: _timm("poolformer_s12"), [2, 3, 224, 224]),
    # Its ReLU and its pooling are in no Sequential, so `fuse` needs the graph.
    Program("ResNet-18", lambda: fx.symbolic_trace(resnet18()), [2, 3, 224, 224]),
    Program("MobileNetV3", lambda: _timm("mobilenetv3_small_100"), [8, 3, 224, 224]),
]
