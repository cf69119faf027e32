"""Inputs and comparisons that the tests share."""

import random
from functools import partial
from pathlib import Path

import torch

import torchpool.functional as P

DATA = Path(__file__).parent / "data"
RANKS = [1, 2, 3]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.int64]
ALL_TYPES = [*FLOATS, *INTEGERS, torch.bool]
PADDING_MODES = ["reflect", "symmetric", "replicate", "circular", "zeros"]


def function(family, rank, module=P):
    """`max_pool_grad` of rank 2 is `max_pool2d_grad`."""
    return getattr(module, family.replace("pool", f"pool{rank}d"))


def sample(shape, dtype=torch.float32, device="cpu"):
    """Few distinct values, so that windows hold ties. Integers include their extremes."""
    if dtype == torch.bool:
        return torch.rand(shape, device=device) < 0.5
    if dtype.is_floating_point:
        return (torch.randint(-12, 13, shape, device=device) / 4).to(dtype)
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    values = torch.tensor([low, low + 1, low // 2, 0, 1, 2, high - 1, high])
    return values[torch.randint(len(values), shape)].to(device, dtype)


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
    values = values_of(result)
    if grad_output is None:
        grad_output = weights_like(values)
    return result, torch.autograd.grad(values, input, grad_output)[0]


def weights_like(tensor):
    steps = torch.arange(tensor.numel(), device=tensor.device).reshape(tensor.shape)
    return ((steps * 7 % 11 - 4) / 4).to(tensor.dtype)


def _pool_and_unpool(x, stride, output_size):
    values, indices = P.max_pool2d(x, 3, stride, 1, return_indices=True)
    return P.max_unpool2d(values, indices, 3, stride, 1, output_size)


# These masks are made of the input, so that they have its size, device and kind in every test.
def _mask(x):
    return (x.detach() * 997).cos() > -0.6


def _shared_mask(x):
    return x.new_ones((1, 1, x.shape[2], x.shape[3])).cumsum(2).cumsum(3) % 4 > 0.5


def _fractional(x):
    # Eighths, so that the few windows are the same in any type.
    samples = (x.detach()[..., 0, :2] * 8).floor().remainder(8) / 8
    return P.fractional_max_pool2d(x, (3, 2), (3, 3), None, True, samples)


def _joined(results):
    return results[0] + results[1] / 4


def _modes(x):
    labels = _mask(x).int() + (x.detach() > 0.123)
    return P.mode_pool2d(labels, (2, 3), 2, "same", footprint=CORNER)


CORNER = [[1, 1, 0], [0, 0, 1]]

# A call of each operation, on an (N, 4, H, W) tensor whose H and W are at least 5.
OPERATIONS = {
    "max": lambda x: P.max_pool2d(x, 3, 2, 1),
    "max_ceil_indices": lambda x: P.max_pool2d(x, 2, 2, [(1, 0), 0], 2, True, True),
    "min_same": lambda x: P.min_pool2d(x, 3, 2, "same"),
    "max_3d_layout": lambda x: P.max_pool3d(x, 2, 1, layout="NWDH", out_layout="DHWN"),
    "avg": lambda x: P.avg_pool2d(x, 3, 2, 1, True, False),
    "avg_same": lambda x: P.avg_pool2d(x, (2, 3), 2, "same_lower", dilation=2),
    "avg_1d_blocked": lambda x: P.avg_pool1d(
        x, 3, 1, (2, 0), divisor_override=5, layout="N4cWC", out_layout="NCW4c"
    ),
    "blur": lambda x: P.avg_pool2d(x, 3, 2, 1, weights=(1, 2, 1), padding_mode="reflect"),
    "masked_weighted": lambda x: P.avg_pool2d(
        x, (2, 3), 2, 1, True, weights=[(0.5, 1.5), (1, 0, 3)], mask=_shared_mask(x)
    ),
    "adaptive_max": lambda x: P.adaptive_max_pool2d(x, (3, None), True),
    "adaptive_avg": lambda x: P.adaptive_avg_pool2d(x, (7, 2)),
    "global_max": lambda x: P.global_max_pool2d(x, keepdim=False),
    "global_avg": lambda x: P.global_avg_pool2d(x),
    "masked_max": lambda x: P.max_pool2d(
        x, 3, 2, 1, return_indices=True, mask=_mask(x), padding_mode="reflect"
    ),
    "masked_avg": lambda x: P.avg_pool2d(x, 3, 2, 1, mask=_shared_mask(x)),
    "masked_global_avg": lambda x: P.global_avg_pool2d(x, mask=_shared_mask(x).long()),
    "median": lambda x: P.median_pool2d(x, (2, 3), 2, "same", padding_mode="circular"),
    "zeros": lambda x: P.min_pool2d(
        x, 3, 2, "same", return_indices=True, mask=_mask(x), padding_mode="zeros"
    ),
    "symmetric": lambda x: P.avg_pool2d(x, 3, 3, [(7, 1), 0], True, padding_mode="symmetric"),
    "masked_median": lambda x: P.median_pool2d(x, 2, 2, 1, return_indices=True, mask=_mask(x)),
    "quantile": lambda x: P.quantile_pool2d(x, 0.7, (2, 3), 2, 1, footprint=CORNER, mask=_mask(x)),
    "min_footprint": lambda x: P.min_pool2d(x, (2, 3), 2, 0, 2, footprint=CORNER),
    "mode": lambda x: P.avg_pool2d(x, 1, 2) * _modes(x),  # Which has a gradient.
    "var_mean": lambda x: _joined(P.var_mean_pool2d(x, 3, 2, 1, correction=1, mask=_mask(x))),
    "global_var_mean": lambda x: _joined(P.global_var_mean_pool2d(x, keepdim=False)),
    "gem": lambda x: P.global_gem_pool2d(x, 2.5, mask=_shared_mask(x)),
    "fractional": _fractional,
    "unpool": lambda x: _pool_and_unpool(x, 2, x.shape[2:]),
    "unpool_default_size": lambda x: _pool_and_unpool(x, 1, None),
    "dilate": lambda x: P.dilate(x, (1, 1, 2, 3), 0.5),
    "max_grad": lambda x: P.max_pool2d_grad(x[..., 1:, 1:], x, 2, 1),
    "avg_grad": lambda x: P.avg_pool2d_grad(x[..., 2:, 2:], x, 3, 1),
    "adaptive_max_grad": lambda x: P.adaptive_max_pool2d_grad(x[..., :3, :2], x),
    "adaptive_avg_grad": lambda x: P.adaptive_avg_pool2d_grad(x[..., :3, :2], x),
}


def long_paddings(x):
    """In every mode, on both axes and longer than small inputs."""
    options = {"kernel_size": 1, "padding": [(9, 1), (0, 7)]}
    return [P.max_pool2d(x, **options, padding_mode=mode) for mode in PADDING_MODES]


def integer_operations(x):
    """Each operation that takes integers, by each of its operators, on an (N, C, H, W) tensor."""
    mask = x.long() % 3 > 0
    values, indices = P.min_pool2d(x, 3, 2, 1, return_indices=True)
    return [
        values,
        P.max_unpool2d(values, indices, 3, 2, 1, x.shape[2:]),
        P.max_pool2d(x, 2, 1, 2),
        P.max_pool2d(x, 3, 1, "same", padding_mode="zeros"),
        P.min_pool2d(x, 2, mask=mask, padding=1, padding_mode="symmetric"),
        P.global_max_pool2d(x),
        P.avg_pool2d(x, 3, 2, 1),
        P.avg_pool2d(x, 2, mask=mask, divisor_override=1),
        P.median_pool2d(x, 3, 1, 1),
        P.median_pool2d(x, 2, mask=mask, return_indices=True)[0],
        P.max_pool2d(x, 2, 1, 1, footprint=[[0, 1], [1, 1]]),
        P.mode_pool2d(x, 3, 2, 1),
        P.dilate(x, (1, 1, 2, 2), torch.iinfo(x.dtype).max),
    ]


def ordinary_calls(rank, count):
    """Seeded calls, for lengths of at least 4, on both sides of what torch and ONNX can state."""
    choose = random.Random(rank).choice

    def each(*values):
        return [choose(values) for _ in range(rank)]

    def draw():
        kind = choose(["max", "max", "min", "avg", "avg", "avg", "adaptive_max", "adaptive_avg"])
        options = {} if "avg" in kind else {"return_indices": choose([False, True])}
        if "adaptive" in kind:
            options["output_size"] = choose([1, each(1, None), each(1, 2, 3, 5, None)])
        else:
            kernel, dilation = each(1, 2, 2, 3, 3, 4), choose([1, 1, 1, 2])
            kernel = kernel if dilation == 1 else [min(k, 2) for k in kernel]
            half, pairs = [k // 2 for k in kernel], each((0, 1), (1, 0), (2, 2), (0, 0), (1, 1))
            options |= {
                "kernel_size": kernel,
                "stride": choose([kernel, 1, each(1, 2, 3)]),
                "padding": choose([0, half, half, half, pairs, "same", "same_lower"]),
                "dilation": dilation,
                "ceil_mode": choose([False, True]),
            }
        if kind == "avg":
            options |= choose([{}, {}, {"count_include_pad": False}, {"divisor_override": 3}])
        return partial(function(f"{kind}_pool", rank), **options)

    return [draw() for _ in range(count)]


def values_of(result):
    return result[0] if isinstance(result, tuple) else result


class Call(torch.nn.Module):
    def __init__(self, operation):
        super().__init__()
        self.operation = operation

    def forward(self, x):
        return self.operation(x)


def all_operations(x):
    """One graph with every operation costs a compiler far less than a graph for each."""
    return {name: operation(x) for name, operation in OPERATIONS.items()}


def with_gradients(run_all, input):
    """The results of a function like `all_operations`, and a gradient through them all."""
    input = input.detach().requires_grad_()
    results = run_all(input)
    values = [values_of(result) for result in results.values()]
    return results, torch.autograd.grad(values, input, [weights_like(v) for v in values])
