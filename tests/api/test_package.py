"""The public surface, importing, typing and the command lines."""

import compileall
import dis
import inspect
import pydoc
import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest
import torch
from support import RANKS, function

import torchpool
import torchpool.functional as P

ROOT = Path(__file__).parents[2]
PACKAGE = Path(torchpool.__file__).parent
LAYOUTS = "layout=None, out_layout=None"
MASKED = f"mask=None, {LAYOUTS}"
PADDED = f"mask=None, padding_mode=None, {LAYOUTS}"
WINDOW = "kernel_size, stride=None, padding=0"
MAX = f"input, {WINDOW}, dilation=1, ceil_mode=False"
AVG = f"input, {WINDOW}, ceil_mode=False, count_include_pad=True, divisor_override=None"
SELECTING = f"{MAX}, return_indices=False, *, footprint=None, {PADDED}"
SIGNATURES = {
    "max_pool": SELECTING,
    "min_pool": SELECTING,
    "avg_pool": f"{AVG}, *, dilation=1, weights=None, {PADDED}",
    "adaptive_max_pool": f"input, output_size, return_indices=False, *, {MASKED}",
    "adaptive_avg_pool": f"input, output_size, *, {MASKED}",
    "global_max_pool": f"input, return_indices=False, *, keepdim=True, {MASKED}",
    "global_avg_pool": f"input, *, keepdim=True, {MASKED}",
    "median_pool": SELECTING,
    "quantile_pool": SELECTING.replace("input,", "input, q,"),
    "mode_pool": f"{MAX}, *, footprint=None, {PADDED}",
    "var_mean_pool": f"{MAX}, *, correction=0, {PADDED}",
    "global_var_mean_pool": f"input, *, correction=0, keepdim=True, {MASKED}",
    "global_gem_pool": f"input, p=3.0, eps=1e-06, *, keepdim=True, {MASKED}",
    "fractional_max_pool": "input, kernel_size, output_size=None, output_ratio=None, "
    "return_indices=False, _random_samples=None",
    "max_unpool": f"input, indices, {WINDOW}, output_size=None, *, dilation=1, layout=None",
    "max_pool_grad": f"grad_output, {MAX}, *, {LAYOUTS}",
    "avg_pool_grad": f"grad_output, {AVG}, *, dilation=1, {LAYOUTS}",
    "adaptive_max_pool_grad": f"grad_output, input, *, {LAYOUTS}",
    "adaptive_avg_pool_grad": f"grad_output, input, *, {LAYOUTS}",
    "dilate": "input, strides, dilation_value=0",
    "padding_pairs": "flat, order",
}


def ranks_of(family):
    return RANKS[1:] if family == "fractional_max_pool" else RANKS


def python(*arguments, folder=PACKAGE.parent):
    return subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("family", SIGNATURES)
def test_signatures(family):
    for rank in ranks_of(family):
        parameters = inspect.signature(function(family, rank)).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        assert str(bare) == f"({SIGNATURES[family]})"


def public_callables():
    members = [getattr(m, name) for m in (torchpool, P, torchpool.nn) for name in m.__all__]
    return [member for member in members if callable(member)]


@pytest.mark.parametrize("member", public_callables(), ids=lambda member: member.__name__)
def test_help_shows_short_annotations_and_type_hints_are_real(member):
    signature = inspect.signature(member)
    assert not re.search(r"Union|Optional|['~]|\w\.[A-Za-z_]", str(signature)), signature
    shown = pydoc.render_doc(member, renderer=pydoc.plaintext)
    assert all(str(parameter) in shown for parameter in signature.parameters.values())
    hints = typing.get_type_hints(member.__init__ if isinstance(member, type) else member)
    assert hints.keys() == {*signature.parameters, "return"}
    assert not any(isinstance(hint, str) for hint in hints.values())


def test_annotations_go_by_their_aliases():
    window = "kernel_size: Sizes, stride: Sizes | None = None, padding: Padding = 0, "
    assert str(inspect.signature(P.max_pool2d)).startswith(f"(input: Tensor, {window}")
    assert str(inspect.signature(P.max_pool2d)).endswith("-> Tensor | tuple[Tensor, Tensor]")
    assert str(inspect.signature(torchpool.nn.AvgPool3d)).startswith(f"({window}")
    assert "output_size: OutputSize" in str(inspect.signature(P.adaptive_avg_pool1d))
    assert typing.get_type_hints(P.max_unpool2d)["return"] is torch.Tensor


def test_the_package_docstring_says_where_to_start():
    assert all(
        name in torchpool.__doc__ for name in set(torchpool.__all__) - {"__version__", "build_info"}
    )


def test_nothing_else_is_public():
    assert set(P.__all__) == {function(f, n).__name__ for f in SIGNATURES for n in ranks_of(f)}
    layers = {n.title().replace("_", "").replace("D", "d") for n in P.__all__ if n.endswith("d")}
    layers = {name.replace("Gem", "GeM") for name in layers if "Grad" not in name}
    assert set(torchpool.nn.__all__) == layers | {"Dilate"}
    top = {"build_info", "convert", "functional", "nn", "revert"}
    top |= {"disable", "enable", "fuse", "is_enabled", "profile"}
    assert {name for name in vars(torchpool) if not name.startswith("_")} == top
    for module in (P, torchpool.nn):
        assert {name for name in vars(module) if not name.startswith("_")} == set(module.__all__)
        for name in module.__all__:
            member = getattr(module, name)
            assert (member.__module__, member.__name__) == (module.__name__, name)
            assert member.__doc__


def test_build_info():
    info = torchpool.build_info()
    assert list(info) == ["version", "torch", "cpu_isa", "cuda_archs"]
    assert (info["version"], info["torch"]) == (torchpool.__version__, torch.__version__)
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    assert info["cpu_isa"] == ("avx2" if has_avx2 else "baseline")
    assert f"torchpool._cpu_{'baseline' if has_avx2 else 'avx2'}" not in sys.modules


@pytest.mark.integration
def test_importing_and_training_load_nothing_heavy():
    code = (
        "import sys, torch; before = set(sys.modules); import torchpool\n"
        "torchpool.nn.MaxPool1d(2)(torch.ones(1, 2, requires_grad=True)).sum().backward()\n"
        "print(*[name for name in set(sys.modules) - before if 'torchpool' not in name])"
    )
    run = python("-c", code)
    assert (run.returncode, run.stdout.strip(), run.stderr) == (0, "", "")


# One of a built folder, which answers for any module of the package that is not found.
EDITABLE_INSTALL = f"""
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(name, path, target=None):
        return PathFinder.find_spec(name, [{str(PACKAGE)!r}]) if "torchpool." in name else None

sys.meta_path.append(Finder)
"""


@pytest.mark.integration
@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (None, ["has not been built", "pip install"]),
        ("VERSION, ABI, OLDEST_TORCH = '0', '', (9, 0)", ["needs torch 9.0 or later"]),
    ],
    ids=["unbuilt", "old_torch"],
)
def test_an_unusable_build_says_what_to_run(build, advice, tmp_path):
    ignored = shutil.ignore_patterns("*.so", "_build.py", "__pycache__")
    copy = shutil.copytree(PACKAGE, tmp_path / "torchpool", ignore=ignored)
    if build:
        (copy / "_build.py").write_text(build)
    errors = python("-c", f"{EDITABLE_INSTALL}\nimport torchpool", folder=tmp_path).stderr
    assert all(part in errors.partition("ImportError: ")[2] for part in advice), errors


@pytest.mark.integration
def test_an_install_with_only_bytecode(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(PACKAGE, tmp_path / "torchpool", ignore=ignored)
    compileall.compile_dir(copy, quiet=1, legacy=True)
    for source in list(copy.rglob("*.py")):
        source.unlink()
    code = "import torch, torchpool as t; print(t.__file__, t.nn.MaxPool1d(2)(torch.eye(2)).sum())"
    run = python("-c", code, folder=tmp_path)
    assert run.stdout == f"{copy / '__init__.pyc'} tensor(2.)\n", run.stderr


def test_a_bundler_finds_every_compiled_module():
    """PyInstaller, for one, follows the import statements in the bytecode."""
    loader = compile((PACKAGE / "_extension" / "__init__.py").read_text(), "", "exec")
    imported = {op.argval for op in dis.get_instructions(loader) if op.opname == "IMPORT_FROM"}
    assert {path.name.partition(".")[0] for path in PACKAGE.glob("*.so")} <= imported


TYPED_USE = """
from torch import Tensor
from typing_extensions import assert_type
import torchpool
import torchpool.functional as P

def use(x: Tensor, either: bool) -> None:
    assert_type(P.max_pool2d(x, 2, padding=[(0, 1), 1], layout="NHWC"), Tensor)
    assert_type(P.min_pool1d(x, 2, return_indices=True), tuple[Tensor, Tensor])
    assert_type(P.adaptive_max_pool3d(x, (1, None, 2), True), tuple[Tensor, Tensor])
    assert_type(P.global_max_pool2d(x, either, keepdim=False), Tensor | tuple[Tensor, Tensor])
    assert_type(P.avg_pool2d(x, kernel_size=x.shape[2:], dilation=2), Tensor)
    assert_type(P.median_pool2d(x, 3, mask=x, padding_mode="reflect"), Tensor)
    assert_type(P.quantile_pool2d(x, 0.9, 3, footprint=x), Tensor)
    assert_type(P.quantile_pool1d(x, 1, 3, return_indices=True), tuple[Tensor, Tensor])
    assert_type(P.mode_pool1d(x, 3, footprint=[1, 0, 1]), Tensor)
    assert_type(P.global_var_mean_pool1d(x, mask=x), tuple[Tensor, Tensor])
    assert_type(P.fractional_max_pool2d(x, 2, output_ratio=0.7), Tensor)
    torchpool.nn.AvgPool1d(3, padding="same", dilation=2)
    P.avg_pool2d(x, 2.5)  # type: ignore[arg-type]
"""


@pytest.mark.integration
def test_type_checkers_see_the_signatures(tmp_path):
    pytest.importorskip("mypy")
    use = tmp_path / "typed_use.py"
    use.write_text(TYPED_USE)
    # With the lint step's options its cache serves, and torch is not checked again.
    run = python("-m", "mypy", "--config-file", ROOT / "pyproject.toml", use)
    assert run.returncode == 0, run.stdout
