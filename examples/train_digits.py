"""Trains a small CNN on handwritten digits twice: with torch.nn's pooling and with torchpool's.

Needs scikit-learn, which carries the data.
"""

import argparse
import statistics
import time

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import torchpool

BATCH = 64
TRAINING_IMAGES = 23 * BATCH


def network(pooling):
    """`pooling` is torch.nn or torchpool.nn. Nothing else differs."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, padding=2),
        nn.ReLU(),
        pooling.MaxPool2d(3, stride=2, padding=1),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.ReLU(),
        pooling.AvgPool2d(3, stride=2, padding=1),
        pooling.AdaptiveMaxPool2d(4),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


class Run:
    def __init__(self, pooling, device):
        torch.manual_seed(0)
        self.model = network(pooling).to(device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.03, momentum=0.9)
        self.losses, self.seconds = [], []

    def step(self, images, labels):
        start = time.perf_counter()
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(images), labels)
        loss.backward()
        self.optimizer.step()
        self.losses.append(loss.item())
        self.seconds.append(time.perf_counter() - start)

    @torch.no_grad()
    def accuracy(self, images, labels):
        return (self.model(images).argmax(1) == labels).float().mean().item()


def digits(device):
    """The 8x8 scans, shuffled and enlarged to 32x32."""
    pixels, labels = map(torch.from_numpy, load_digits(return_X_y=True))
    images = F.interpolate(pixels.float().view(-1, 1, 8, 8) / 8 - 1, size=32, mode="bilinear")
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    return images[order].to(device), labels[order].to(device)


def show(label, values, style):
    print(f"{label:16}", *(f"{value:12{style}}" for value in values))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    images, labels = digits(options.device)
    runs = [Run(nn, options.device), Run(torchpool.nn, options.device)]
    print(f"{'':16} {'torch.nn':>12} {'torchpool.nn':>12}")
    for epoch in range(1, options.epochs + 1):
        batches = torch.randperm(TRAINING_IMAGES).split(BATCH)
        for batch in batches:
            for run in runs:
                run.step(images[batch], labels[batch])
        losses = [statistics.mean(run.losses[-len(batches) :]) for run in runs]
        show(f"loss, epoch {epoch}", losses, ".4f")
    held_out = images[TRAINING_IMAGES:], labels[TRAINING_IMAGES:]
    show("test accuracy", [run.accuracy(*held_out) for run in runs], ".1%")
    show("ms per step", [1e3 * statistics.median(run.seconds) for run in runs], ".1f")


if __name__ == "__main__":
    main()
