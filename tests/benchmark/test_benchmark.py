"""The benchmark's arithmetic, its checks, and the manual's agreement with its results."""

import re
import sys
from pathlib import Path

import pytest

import torchpool.functional as P

ROOT = Path(__file__).parents[2]
if not (ROOT / "bench").is_dir():
    pytest.skip("an sdist has no benchmark", allow_module_level=True)
sys.path.append(str(ROOT))

from bench import results, tables, timing  # noqa: E402
from bench.__main__ import parser, run_suite  # noqa: E402

pytestmark = pytest.mark.integration


def test_a_drift_between_rounds_leaves_the_ratio_alone():
    # The first turn is the warm-up. In the last round only one side is disturbed.
    turns = {"rival": iter([9, 2, 4, 8, 16, 1]), "ours": iter([9, 1, 2, 4, 8, 50])}
    timers = {side: lambda count, times=times: next(times) for side, times in turns.items()}
    assert timing.compare(timers, timing.Budget(rounds=5, seconds=0)) == {"rival": 4, "ours": 2}


def test_each_side_starts_a_round_in_turn():
    order = []
    timers = {side: lambda count, side=side: order.append(side) or 1 for side in "abc"}
    timing.compare(timers, timing.Budget(rounds=3, seconds=0))
    assert "".join(order[3:]) == "abc" + "bca" + "cab"


@pytest.mark.parametrize("arguments", ["onnx --device cpu", "layers --seed 1", "redraw --effort 2"])
def test_an_option_that_would_be_ignored_is_refused(capsys, arguments):
    with pytest.raises(SystemExit):
        parser().parse_args(arguments.split())
    assert "unrecognized arguments" in capsys.readouterr().err


def test_a_wrong_result_is_reported_and_the_rest_is_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(P, "max_pool2d", P.min_pool2d)
    filters = [re.compile("b1_resnet"), re.compile("float32")]
    faults = run_suite("layers", tmp_path, filters=filters, effort=0)
    assert [fault.partition(",")[0] for fault in faults] == ["b1_resnet_stem"] * 4

    runs = results.load(tmp_path)
    assert [result.labels.name for result in runs["layers"].results] == ["b1_resnet_gap"] * 4
    page = tables.rewritten("<!-- measured: machine -->\n<!-- end -->", runs)
    for fault in [*faults, "sweep: no results"]:
        assert fault in page


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda page: page.name)
def test_the_published_figures_are_those_of_the_saved_results(page):
    text = page.read_text("utf-8")
    assert tables.BLOCK.search(text)
    assert tables.rewritten(text, results.load(results.PUBLISHED)) == text
