"""The Gaussian SSIM loss from five weighted averages, beside MONAI's. Needs `pip install monai`."""

import math
import timeit

import torch

import torchpool.functional as P

GAUSSIAN = [math.exp(-((tap - 5) ** 2) / (2 * 1.5**2)) for tap in range(11)]


def local_mean(images):
    return P.avg_pool2d(images, 11, stride=1, weights=GAUSSIAN)


def ssim_loss(x, y, mean=local_mean):
    """For images with values from 0 to 1."""
    mx, my, xx, yy, xy = (mean(t) for t in (x, y, x * x, y * y, x * y))
    product, squares = mx * my, mx * mx + my * my
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    contrast = (2 * (xy - product) + 0.03**2) / (xx + yy - squares + 0.03**2)
    return 1 - (luminance * contrast).mean()


def measured(loss, x, y):
    """The loss and its gradient for `x`, and the milliseconds that they take."""

    def step():
        value = loss(x, y)
        return value, *torch.autograd.grad(value, x)

    return step(), 1e3 * min(timeit.repeat(step, number=1, repeat=3))


def main():
    from monai.losses import SSIMLoss

    target = torch.rand(4, 3, 256, 256)
    noisy = (target + 0.1 * torch.randn_like(target)).clamp(0, 1).requires_grad_()
    (expected, expected_gradient), before = measured(SSIMLoss(2), noisy, target)
    (value, gradient), after = measured(ssim_loss, noisy, target)

    torch.testing.assert_close(value, expected)
    torch.testing.assert_close(gradient, expected_gradient, rtol=1e-3, atol=1e-9)
    print(f"The same loss, {value.item():.5f}, and gradient", end=" ")
    print(f"in {after:.1f} ms instead of MONAI's {before:.1f} ms.")


if __name__ == "__main__":
    main()
