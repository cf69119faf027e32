"""Each row of the migration guide's tables of filters, as printed, against its library."""

import re
from pathlib import Path

import numpy
import pytest
import torch

import torchpool.functional as P

PAGE = (Path(__file__).parents[2] / "docs/migration.md").read_text("utf-8")
SECTION = PAGE.partition("\n## From the filters of other libraries\n")[2].partition("\n## ")[0]
ROWS = re.findall(r"^\| `(.+?)` \| `(.+?)` \|(.*)\|$", SECTION, re.M)

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


def names_for(library):
    """What the page says that its rows may use."""
    names = {"numpy": numpy, "torch": torch, "P": P}
    for snippet in re.findall(r"^```python\n(.*?)^```", SECTION, re.M | re.S):
        exec(snippet, names)
    if library == "series":
        x = torch.rand(1, 40, dtype=torch.float64)
        x[0, [7, 20, 21]] = torch.nan
        return names | {"x": x, "series": pytest.importorskip("pandas").Series(x[0].numpy())}
    names[library] = pytest.importorskip(library)
    if library == "timm":
        pytest.importorskip("timm.layers.median_pool")
    if library in ("scipy", "cv2"):
        x = torch.randn(1, 11, 14)
        return names | {"x": x, "image": x[0].numpy()}
    x, y = torch.rand(2, 2, 3, 11, 14)
    mask = torch.zeros(2, 1, 9, 10, 11)
    mask[..., :6, 3:, 2:8] = 1
    return names | {"x": x, "y": y, "volume": torch.randn(2, 2, 6, 7, 8), "mask": mask}


def test_no_row_is_missed():
    assert len(ROWS) == SECTION.count("\n| `") > 0


@pytest.mark.parametrize(("theirs", "ours", "limit"), ROWS, ids=[row[0] for row in ROWS])
def test_a_replacement_gives_the_librarys_result(theirs, ours, limit):
    names = names_for(theirs.partition(".")[0])
    for k in (3, 5) if "odd `k`" in limit else (3, 4, 5):
        kernel = torch.ones(k, k).triu()
        kernel[0, 1] = 0
        window = {"k": k, "kernel": kernel, "footprint": kernel.numpy() > 0, "n": int(kernel.sum())}
        expected, actual = (eval(code, names | window) for code in (theirs, ours))
        if not isinstance(expected, torch.Tensor):
            expected = torch.tensor(numpy.asarray(expected))[None]
        torch.testing.assert_close(actual, expected, equal_nan=True)


def test_the_traps_are_real():
    ndimage, x = pytest.importorskip("scipy.ndimage"), torch.tensor([[0.0, 3.0, 6.0, 9.0]])
    assert P.avg_pool1d(x, 3, padding="same").shape == (1, 2)
    assert P.avg_pool1d(x, 3, 1, "same", padding_mode="reflect")[0, 0] == 2
    assert ndimage.uniform_filter(x[0].numpy(), 3, mode="reflect")[0] == 1
    assert P.median_pool1d(x, 2, 1, "same_lower")[0, 1] == 0
    assert ndimage.median_filter(x[0].numpy(), 2)[1] == 3
    assert pytest.importorskip("pandas").Series(x[0].numpy()).rolling(2).median()[1] == 1.5


def test_opencvs_colour_images_and_integers():
    cv2, x = pytest.importorskip("cv2"), torch.randint(256, (9, 8, 3), dtype=torch.uint8)
    ours = P.avg_pool2d(x, 3, 1, "same", padding_mode="reflect", layout="HWC")
    assert (torch.from_numpy(cv2.blur(x.numpy(), (3, 3))) - ours).unique().tolist() == [0, 1]
