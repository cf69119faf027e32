"""Prints the build, then checks and times pooling on each device present."""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
from torch import Tensor
from torch.utils.benchmark import Timer

import torchpool

Pool = Callable[[Tensor], Tensor]

SHAPE = (16, 64, 56, 56)
FORMATS = {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}
CASES: dict[str, dict[str, int]] = {
    "max_pool2d": {"kernel_size": 3, "stride": 2, "padding": 1},
    "avg_pool2d": {"kernel_size": 3, "stride": 1, "padding": 1},
    "adaptive_max_pool2d": {"output_size": 5},
    "adaptive_avg_pool2d": {"output_size": 1},
}


def pool_from(module: ModuleType, name: str) -> Pool:
    return partial(getattr(module, name), **CASES[name])


def step(pool: Pool, input: Tensor) -> tuple[Tensor, Tensor]:
    """The output, and the gradient for the input of half the output's squared norm."""
    input = input.detach().requires_grad_()
    output = pool(input)
    return output.detach(), torch.autograd.grad(output, input, output.detach())[0]


def milliseconds(pool: Pool, input: Tensor) -> float:
    call = partial(step, pool, input)
    timer = Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads())
    return timer.blocked_autorange(min_run_time=0.1).median * 1e3


def check(name: str, format_name: str, device: str) -> bool:
    """The CPU must agree with torch, and a GPU with the CPU."""
    ours, stock = pool_from(torchpool.functional, name), pool_from(torch.nn.functional, name)
    on_cpu = torch.randn(SHAPE).contiguous(memory_format=FORMATS[format_name])
    input = on_cpu.to(device)
    pairs = zip(step(ours, input), step(stock if device == "cpu" else ours, on_cpu), strict=True)
    agrees = all(torch.allclose(a.cpu(), b, rtol=1e-4, atol=1e-6) for a, b in pairs)
    print(
        f"  {name:20} {format_name:15} {'ok' if agrees else 'WRONG':6}"
        f"{milliseconds(ours, input):9.2f} ms   torch {milliseconds(stock, input):7.2f} ms"
    )
    return agrees


def main() -> int:
    info = torchpool.build_info()
    for key, value in info.items():
        print(f"{key}: {value}")
    devices = {"cpu": f"{torch.get_num_threads()} threads"}
    if info["cuda_archs"]:
        for index in range(torch.cuda.device_count()):
            devices[f"cuda:{index}"] = torch.cuda.get_device_name(index)
    elif torch.cuda.is_available():
        print("A GPU is present, but this torchpool was built without CUDA.")

    results = []
    for device, description in devices.items():
        print(f"\n{device} ({description}), forward and backward on {SHAPE}:")
        # The timer waits for the current GPU only.
        with torch.cuda.device(-1 if device == "cpu" else device):
            results += [check(name, form, device) for name in CASES for form in FORMATS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
