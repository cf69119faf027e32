"""Inputs and comparisons that the tests share."""

import torch

import torchpool.functional

RANKS = [1, 2, 3]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
ALL_TYPES = [*FLOATS, *INTEGERS, torch.bool]


def function(family, rank, module=torchpool.functional):
    """`max_pool_grad` of rank 2 is `max_pool2d_grad`."""
    return getattr(module, family.replace("pool", f"pool{rank}d"))


def sample(shape, dtype=torch.float32, device="cpu"):
    """Few distinct values, so that windows hold ties. Integers include their extremes."""
    if dtype == torch.bool:
        return torch.rand(shape, device=device) < 0.5
    if dtype.is_floating_point:
        return (torch.randint(-12, 13, shape, device=device) / 4).to(dtype)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    values = torch.tensor([low, low + 1, low // 2, 0, 1, 2, high - 1, high], dtype=dtype)
    return values[torch.randint(len(values), shape)].to(device)


def distinct(*shape, dtype=torch.float64, device="cpu"):
    """No ties, so that max pooling is differentiable."""
    count = torch.Size(shape).numel()
    return (torch.randperm(count, device=device).to(dtype) / count - 0.5).reshape(shape)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def is_channels_last(tensor):
    return tensor.movedim(1, -1).is_contiguous()


def assert_equal(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def assert_rounded(actual, exact):
    """`actual` is the reference's result, but for the rounding that its type allows."""
    if not exact.is_floating_point():
        return assert_equal(actual, exact)
    sums = 1e-12 if actual.dtype == torch.float64 else 1e-5
    rtol = sums + torch.finfo(actual.dtype).eps / 2
    torch.testing.assert_close(actual.cpu().double(), exact, rtol=rtol, atol=sums, equal_nan=True)


def with_gradient(pool, input, grad_output=None):
    """The result of `pool`, and the gradient for `input`. The default `grad_output` is fixed."""
    input = input.detach().requires_grad_()
    result = pool(input)
    values = result[0] if isinstance(result, tuple) else result
    if grad_output is None:
        grad_output = weights_like(values)
    return result, torch.autograd.grad(values, input, grad_output)[0]


def weights_like(tensor):
    steps = torch.arange(tensor.numel(), device=tensor.device).reshape(tensor.shape)
    return ((steps * 7 % 11 - 4) / 4).to(tensor.dtype)
