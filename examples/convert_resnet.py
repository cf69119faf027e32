"""Converts a pretrained ResNet-18, and compares it with the original on real photographs.

Needs timm, which downloads the weights, and scikit-learn, which carries the photographs:
pip install ".[examples,models]"
"""

import copy
import statistics
import time

import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import torchpool

PHOTOGRAPHS = ["china.jpg", "flower.jpg"]


def saved_megabytes(model, images):
    """What autograd keeps for the backward pass."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(images)
    return sum(storages.values()) / 1e6


def step_milliseconds(model, images):
    start = time.perf_counter()
    model.zero_grad()
    model(images).sum().backward()
    return 1e3 * (time.perf_counter() - start)


def main():
    stock = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    converted = torchpool.convert(copy.deepcopy(stock))

    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(stock))
    images = torch.stack([prepare(Image.fromarray(load_sample_image(p))) for p in PHOTOGRAPHS])
    with torch.no_grad():
        before, after = stock(images), converted(images)
    torch.testing.assert_close(after, before, rtol=0, atol=1e-4)
    classes = timm.data.ImageNetInfo()
    for name, logits in zip(PHOTOGRAPHS, after, strict=True):
        print(f"{name}: {classes.index_to_description(logits.argmax().item())}")
    print(f"largest difference in the logits: {(after - before).abs().max():.1e}\n")

    models, batch = {"torch.nn": stock, "torchpool": converted}, images.repeat(4, 1, 1, 1)
    rounds = [{name: step_milliseconds(m, batch) for name, m in models.items()} for _ in range(7)]
    for name, model in models.items():
        milliseconds = statistics.median(times[name] for times in rounds)
        print(
            f"{name:10} forward and backward on {len(batch)} images: {milliseconds:.0f} ms, "
            f"{saved_megabytes(model, batch):.0f} MB saved"
        )


if __name__ == "__main__":
    main()
