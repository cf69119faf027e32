"""Prints the build, then checks and times pooling on each device present."""

from functools import partial
from types import ModuleType

import torch
from torch import Tensor

import torchpool
from torchpool._timing import Pool, table, time_pool

SHAPE = (16, 64, 56, 56)
FORMATS = {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}
CASES: dict[str, dict[str, int]] = {
    "max_pool2d": {"kernel_size": 3, "stride": 2, "padding": 1},
    "avg_pool2d": {"kernel_size": 3, "stride": 1, "padding": 1},
    "adaptive_max_pool2d": {"output_size": 5},
    "adaptive_avg_pool2d": {"output_size": 1},
}
HEADING = ["function", "window", "layout", "result", "torch, ms", "ours, ms", "speed-up"]
WARM_UP_SECONDS = 0.5
SECONDS_FOR_EACH_CASE = 0.1


def pool_from(module: ModuleType, name: str) -> Pool:
    return partial(getattr(module, name), **CASES[name])


def step(pool: Pool, input: Tensor) -> tuple[Tensor, Tensor]:
    """The output, and the gradient for the input of half the output's squared norm."""
    input = input.detach().requires_grad_()
    output = pool(input)
    return output.detach(), torch.autograd.grad(output, input, output.detach())[0]


def check(name: str, format_name: str, device: str, duration: float) -> list[str]:
    """A row of the table. The CPU must agree with torch, and a GPU with the CPU."""
    ours, stock = pool_from(torchpool.functional, name), pool_from(torch.nn.functional, name)
    on_cpu = torch.randn(SHAPE).contiguous(memory_format=FORMATS[format_name])
    input = on_cpu.to(device).requires_grad_()
    pairs = zip(step(ours, input), step(stock if device == "cpu" else ours, on_cpu), strict=True)
    agrees = all(torch.allclose(a.cpu(), b, rtol=1e-4, atol=1e-6) for a, b in pairs)
    before, after = (sum(time_pool(pool, input, duration)) * 1e3 for pool in (stock, ours))
    window = ", ".join(f"{option.split('_size')[0]} {n}" for option, n in CASES[name].items())
    figures = f"{before:.2f}", f"{after:.2f}", f"{before / after:.1f}x"
    return [name, window, format_name, "ok" if agrees else "WRONG", *figures]


def self_check() -> bool:
    info = torchpool.build_info()
    for key, value in info.items():
        print(f"{key}: {value}")
    devices = {"cpu": f"{torch.get_num_threads()} threads"}
    if info["cuda_archs"]:
        for index in range(torch.cuda.device_count()):
            devices[f"cuda:{index}"] = torch.cuda.get_device_name(index)
    elif torch.cuda.is_available():
        print("A GPU is present, but this torchpool was not built for this torch's CUDA.")

    is_right = True
    cases = [(name, form) for name in CASES for form in FORMATS]
    for device, description in devices.items():
        print(f"\n{device} ({description}), forward and backward on {SHAPE}:", flush=True)
        # Threads, clocks and the allocator all start slowly.
        check(*cases[0], device, WARM_UP_SECONDS)
        rows = [check(*case, device, SECONDS_FOR_EACH_CASE) for case in cases]
        print(table([HEADING, *rows], text_columns=4))
        is_right &= not any("WRONG" in row for row in rows)
    return is_right
