"""If torch renames a private name, one feature says so and the rest keep working."""

import ast
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchpool

PACKAGE = Path(torchpool.__file__).parent

# torch's own code would follow a rename, so the name is hidden from torchpool alone.
PROGRAM = """
import importlib, sys, torch

def hide(owner, name):
    def lookup(self, wanted, inherited=type(owner).__getattribute__):
        if wanted == name and sys._getframe(1).f_globals["__name__"].startswith("torchpool"):
            raise AttributeError(name)
        return inherited(self, wanted)

    owner.__class__ = type("Renamed", (type(owner),), {{"__getattribute__": lookup}})

hide(importlib.import_module({module!r}), {name!r})
import torchpool

x = torch.arange(4.0).view(1, 1, 4).requires_grad_()
pool = torchpool.nn.MaxPool1d(2)
pool(x).sum().backward()
print(x.grad.tolist(), torch.vmap(pool)(x.detach()).tolist())
{use}
"""
DTENSOR = """
from torch.distributed import HashStore, init_process_group, tensor
from torch.testing._internal.distributed import fake_pg
init_process_group("fake", store=HashStore(), rank=0, world_size=1)
pool(tensor.DTensor.from_local(x, tensor.init_device_mesh("cpu", (1,))))
"""
# For each feature, a name that it needs and a use of it.
FEATURES = {
    "torch.func": (
        "torch._functorch.utils.enable_single_level_autograd_function",
        "torch.func.grad(lambda x: pool(x).sum())(x)",
    ),
    "forward-mode differentiation": (
        "torch.autograd.forward_ad._set_fwd_grad_enabled",
        "torch.func.jvp(pool, (x,), (x,))",
    ),
    "profile": ("torch._C.DisableTorchFunction", "torchpool.profile(torch.nn.MaxPool1d(2), x)"),
    "fuse": (
        "torch.nn.modules.module._global_forward_hooks",
        "torchpool.fuse(torch.nn.Sequential(torch.nn.ReLU(), pool))(x)",
    ),
    "DTensor": ("torch.distributed.tensor._op_schema.RuntimeSchemaInfo", DTENSOR),
    "Inductor and ONNX export": (
        "torch._subclasses.functional_tensor.FunctionalTensorMode",
        "torch.compile(pool)(x)",
    ),
}


@pytest.mark.parametrize("feature", FEATURES)
def test_a_rename_breaks_only_its_feature(feature):
    path, use = FEATURES[feature]
    module, _, name = path.rpartition(".")
    program = PROGRAM.format(module=module, name=name, use=use)
    environment = {**os.environ, "TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
    run = subprocess.run(
        [sys.executable, "-c", program],
        cwd=PACKAGE.parent,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.stdout == "[[[0.0, 1.0, 0.0, 1.0]]] [[[1.0, 3.0]]]\n", run.stderr
    assert re.search(f"torchpool cannot support {feature} on torch .*{name}", run.stderr), (
        run.stderr
    )


@pytest.mark.filterwarnings("ignore")
def test_an_exporter_that_has_moved_is_reported(monkeypatch):
    pytest.importorskip("onnxscript")
    monkeypatch.setattr(torchpool._torch_private, "_ONNX_EXPORTER", "torch.onnx.elsewhere")
    model, x = torchpool.nn.MaxPool1d(2), torch.ones(1, 1, 4)
    with pytest.raises(RuntimeError, match="torchpool cannot support ONNX export on torch"):
        torch.onnx.export(model, (x,), io.BytesIO())


def names_in(path):
    """Each attribute, import and definition, and each string that could be one."""
    for node in ast.walk(ast.parse(path.read_text())):
        for field in ("attr", "id", "name", "module", "value"):
            value = getattr(node, field, None)
            if isinstance(value, str) and re.fullmatch(r"[\w.]+", value):
                yield from value.split(".")


@pytest.mark.parametrize(
    "owner",
    [torch.nn.Module(), torch.Tensor, torch.autograd.Function, torch.fx.Graph(), torch.fx.Node],
)
def test_no_other_module_uses_a_private_member_of_torch(owner):
    members = {name for name in dir(owner) if re.match("_[a-z]", name)}
    # torch looks for these, but none of its classes has them.
    members |= {"is_wrapped", "__prepare_scriptable__", "__jit_unused_properties__"}
    found = {path.name: members.intersection(names_in(path)) for path in PACKAGE.rglob("*.py")}
    assert found.pop("_torch_private.py")
    assert not {name: names for name, names in found.items() if names}


def test_no_other_module_names_a_private_part_of_torch():
    private = re.compile(
        r"\btorch(?!\.ops\.torchpool)(\.\w+)*(\.| import )(_[A-Za-z]|experimental)|\._schema"
    )
    sources = [path for path in PACKAGE.rglob("*.py") if private.search(path.read_text())]
    assert sources == [PACKAGE / "_torch_private.py"]


def test_no_other_module_reads_the_call_stack():
    readers = {"_getframe", "currentframe", "traceback", "__traceback__", "f_globals", "f_locals"}
    sources = [path for path in PACKAGE.rglob("*.py") if readers.intersection(names_in(path))]
    assert sources == [PACKAGE / "_torch_private.py"]
