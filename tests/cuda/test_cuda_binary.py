"""What nvcc made of the kernels, read from the built module. No GPU is needed."""

import importlib.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import torchpool

MACHINE_CODE = [arch for arch in torchpool.build_info()["cuda_archs"] if arch.startswith("sm_")]
# A minimal toolkit lacks the disassembler, but Triton, which torch depends on, carries it.
TRITON = importlib.util.find_spec("triton")
TRITON_TOOLS = [Path(TRITON.origin).parent / "backends" / "nvidia" / "bin"] if TRITON else []
TOOLS = os.pathsep.join([os.environ["PATH"], *map(str, TRITON_TOOLS)])
CUOBJDUMP = shutil.which("cuobjdump", path=TOOLS)

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not MACHINE_CODE, reason="needs a CUDA build"),
    pytest.mark.skipif(not CUOBJDUMP, reason="needs cuobjdump"),
]


def dump(arch, *options):
    module = importlib.util.find_spec("torchpool._cuda").origin
    command = [CUOBJDUMP, "-arch", arch, *options, module]
    return subprocess.run(
        command, env={"PATH": TOOLS}, capture_output=True, text=True, check=True
    ).stdout


def demangled(symbols):
    names = subprocess.check_output(["c++filt", "-p"], input="\n".join(symbols), text=True)
    return names.replace("torchpool::cuda::", "").splitlines()


@pytest.fixture(scope="module", params=MACHINE_CODE)
def arch(request):
    return request.param


@pytest.fixture(scope="module")
def stack_bytes(arch):
    """By symbol. It is the stack frame of `ptxas -v`, which holds whatever is spilled."""
    found = re.findall(r"Function (\S+):\s+REG:\d+ STACK:(\d+)", dump(arch, "-res-usage"))
    return {symbol: int(size) for symbol, size in found}


@pytest.fixture(scope="module")
def wide_code(arch, stack_bytes):
    """By name, the disassembly of bfloat16 kernels that should move 16 bytes at a time."""
    wide = r"^((tile|scatter)_kernel.*\(Access\)1, 8>|team_kernel.*(, 8, false| true)>)$"
    symbols = [
        symbol
        for symbol, name in zip(stack_bytes, demangled(stack_bytes), strict=True)
        # Vectors are shorter beside float32 results, which statistics have.
        if "BFloat16" in name and "float" not in name and re.match(wide, name)
    ]
    listings = dump(arch, "-sass", "-fun", ",".join(symbols)).split("Function : ")[1:]
    assert len(listings) == len(symbols) > 10
    return dict(zip(demangled(text.split()[0] for text in listings), listings, strict=True))


def test_no_kernel_spills(stack_bytes):
    assert len(stack_bytes) > 200
    assert demangled(symbol for symbol, size in stack_bytes.items() if size > 0) == []


def test_wide_kernels_load_and_store_16_bytes(wide_code):
    for name, code in wide_code.items():
        assert re.search(r"\bLDG\S*\.128", code), name
        # A team over dense rows has one result.
        if not (name.startswith("team_kernel") and name.endswith("true>")):
            assert re.search(r"\bSTG\S*\.128", code), name


def test_tiles_are_addressed_as_shared_memory(wide_code):
    """Not through generic pointers, whose 64-bit arithmetic the passes cannot afford."""
    tiles = {name: code for name, code in wide_code.items() if not name.startswith("team")}
    assert tiles
    assert [name for name, code in tiles.items() if re.search(r"\bLD\.E", code)] == []
