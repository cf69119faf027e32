import platform
import shutil
import subprocess
import sys

import pytest

SMOKE_TEST = """
import sys
# torch imports NumPy if it can, whose BLAS may be pinned to kernels for the real CPU.
sys.modules["numpy"] = None
import torch, torchpool, torchpool.functional as P
x = torch.randn(2, 5, 19, 21, requires_grad=True)
for name in ("max_pool2d", "avg_pool2d"):
    ours, stock = (getattr(m, name)(x, 3, 2, 1) for m in (P, torch.nn.functional))
    # Passing grad_outputs would import sympy, which is slow to emulate.
    grads = [torch.autograd.grad((y * stock.detach()).sum(), x) for y in (ours, stock)]
    assert torch.allclose(ours, stock, atol=1e-6)
    assert torch.allclose(*grads[0], *grads[1], atol=1e-6)
print(torchpool.build_info()["cpu_isa"])
"""


@pytest.mark.toolchain
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user"
)
def test_a_cpu_without_avx_gets_the_baseline_kernels():
    command = ["qemu-x86_64", "-cpu", "Nehalem", sys.executable, "-c", SMOKE_TEST]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (result.returncode, result.stdout.strip()) == (0, "baseline"), result.stderr
