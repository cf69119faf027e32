"""Cleans a noisy image with a median, and shrinks its noisy label map with the mode."""

import sys

import torch
from PIL import Image, ImageDraw

import torchpool.functional as P

SIZE, SHRINK = 192, 8
COLOURS = torch.tensor([[232, 236, 241], [0, 114, 178], [230, 159, 0], [0, 158, 115]]).byte()


def scene():
    """An (H, W, C) image of a ring, a square and a hill, and its (H, W) labels."""
    y, x = torch.meshgrid(*[torch.linspace(0, 1, SIZE)] * 2, indexing="ij")
    labels = torch.zeros(SIZE, SIZE, dtype=torch.long)
    labels[y > 0.75 + 0.08 * torch.sin(7 * x)] = 3
    labels[(torch.hypot(x - 0.32, y - 0.33) - 0.18).abs() < 0.07] = 1
    labels[(x - 0.74).abs() + (y - 0.5).abs() < 0.22] = 2
    return (COLOURS[labels] * (1 - 0.35 * y[..., None])).byte(), labels


def spoiled(tensor, values):
    """With a quarter of its elements drawn anew from `values`."""
    noise = torch.tensor(values, dtype=tensor.dtype)[torch.randint(len(values), tensor.shape)]
    return torch.where(torch.rand(tensor.shape) < 0.25, noise, tensor)


def save(panels, path):
    gap, caption = 8, 22
    sheet = Image.new("RGB", (len(panels) * (SIZE + gap) + gap, SIZE + caption + gap), "white")
    for place, (title, pixels) in enumerate(panels.items()):
        left, panel = gap + place * (SIZE + gap), Image.fromarray(pixels.numpy())
        sheet.paste(panel.resize((SIZE, SIZE), Image.Resampling.NEAREST), (left, caption))
        ImageDraw.Draw(sheet).text((left, 4), title, "black", font_size=13)
    sheet.save(path, optimize=True)


def main(path="clean_image.png"):
    torch.manual_seed(0)
    image, labels = scene()
    noisy_image, noisy_labels = spoiled(image, [0, 255]), spoiled(labels, range(len(COLOURS)))

    offsets = torch.arange(-2, 3)
    disk = offsets[:, None] ** 2 + offsets**2 <= 5
    cleaned = P.median_pool2d(noisy_image, 5, 1, "same", footprint=disk, layout="HWC")
    small = P.mode_pool2d(noisy_labels, SHRINK, layout="HW")

    before, after = [(t.float() - image).abs().mean() for t in (noisy_image, cleaned)]
    print(f"Mean error of the image: {before:.1f} with noise, {after:.1f} after the median.")
    centres = (slice(SHRINK // 2, None, SHRINK),) * 2
    before, after = [(t != labels[centres]).float().mean() for t in (noisy_labels[centres], small)]
    print(f"Wrong labels: {before:.1%} by sampling, {after:.1%} by the mode.")

    panels = {"noisy image": noisy_image, "median over a disk": cleaned}
    panels |= {"noisy labels": COLOURS[noisy_labels], "mode of each 8x8": COLOURS[small]}
    save(panels, path)
    print(f"Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
