"""Every Python snippet in the manual runs, and so do the examples."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import torchpool

pytestmark = pytest.mark.integration

ROOT = Path(__file__).parents[2]
SNIPPETS = {
    page.name: snippets
    for page in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
    if (snippets := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", SNIPPETS)
def test_snippets(page, tmp_path, monkeypatch):
    """Those of one page share their variables, and check their own claims."""
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    try:
        for number, snippet in enumerate(SNIPPETS[page], 1):
            exec(compile(snippet, f"snippet {number} of {page}", "exec"), names)
    finally:
        torchpool.disable()


@pytest.fixture
def example(monkeypatch, capsys):
    def output_of(name, *arguments):
        pytest.importorskip("sklearn")
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def test_train_digits(example):
    output = example("train_digits.py", "--epochs", "3")
    stock, ours = map(float, re.search(r"epoch 1 +(\S+) +(\S+)", output).groups())
    assert ours == pytest.approx(stock, rel=1e-2)
    assert float(re.search(r"accuracy +\S+ +(\S+)%", output)[1]) > 80


def test_convert_resnet(example):
    pytest.importorskip("timm")
    stock, ours = map(int, re.findall(r"(\d+) MB saved", example("convert_resnet.py")))
    assert ours < stock


def test_clean_image(example, tmp_path):
    output = example("clean_image.py", str(tmp_path / "result.png"))
    noisy, cleaned, sampled, voted = map(float, re.findall(r"\d+\.\d", output)[:4])
    assert cleaned < noisy / 10 and voted < sampled / 5
    assert (tmp_path / "result.png").is_file()


def test_ssim_loss(example):
    """The example compares its value and gradient with MONAI's."""
    pytest.importorskip("monai")
    assert 0.01 < float(re.search(r"The same loss, (\S+),", example("ssim_loss.py"))[1]) < 0.2


def test_keypoint_nms(example):
    output = example("keypoint_nms.py")
    assert "max_pool2d(9, stride=1, padding=4)" in output
    assert int(re.search(r"The same (\d+) keypoints", output)[1]) > 1000
