"""Which engine and passes a problem gets. Nothing runs, so the problems can be of any size."""

import shutil
from typing import NamedTuple

import cpu_host
import pytest
from kernel_cases import SQUARES, adaptive, as_text, sliding

import torchpool

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"),
]

OPERATIONS = ["max", "argmax", "average", "average_gradient", "max_gradient"]
PLANES, PIXELS = {"batch": 8, "channels": 64}, {"channels": 64, "memory": "channels_last"}


class Plan(NamedTuple):
    engine: str
    candidate: int
    tiles: int
    shares_windows: int
    streams: int
    passes: list


@pytest.fixture(scope="module")
def select():
    program = cpu_host.build("selection", "selection.cpp", cpu_host.SCALAR_SOURCES, flags=["-O0"])

    def plan_of(operation, case):
        [line] = cpu_host.output_of([program], f"{operation} {as_text(case)}")
        engine, *words = line.split()
        return Plan(engine, *map(int, words[:4]), words[4:])

    return plan_of


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("square", SQUARES, ids=str)
def test_common_windows(select, operation, square):
    assert select(operation, sliding([56, 56], *square, **PLANES)).engine == "fixed"
    plan = select(operation, sliding([56, 56], *square, **PIXELS))
    assert plan.engine == "general" and set(plan.passes) == {"window"}


@pytest.mark.parametrize("operation", OPERATIONS[:4])
@pytest.mark.parametrize("overlap", [31, 301])
@pytest.mark.parametrize("stride", [1, 2, 3, 7])
def test_no_overlapping_window_is_read_tap_by_tap(select, operation, overlap, stride):
    for layout in ({}, PLANES, PIXELS):
        plan = select(operation, sliding([3000, 3000], overlap * stride, stride, **layout))
        assert plan.engine == "stencil" or "scan" in plan.passes, (layout, plan)


@pytest.mark.parametrize(
    "case",
    [
        sliding([20_000, 4], [12_001, 3], 1, [6000, 1]),
        sliding([8864, 36], [8864, 3], 2, [4431, 0], [1, 7]),
        sliding([89_209, 2, 1], [84_802, 2, 1], [3, 2, 1], [42_400, 0, 0]),
        sliding([3, 50_000, 4], [2, 30_001, 3], 1, [0, 15_000, 1]),
        sliding([1500, 6, 1], [1500, 2, 1], [2, 1, 1], [749, 1, 0], **PIXELS),
        sliding([4, 3_000_000], [3, 1_000_001]),  # No tile of this fits the scratch.
    ],
    ids=lambda case: str(case.lengths),
)
@pytest.mark.parametrize("operation", OPERATIONS[:4])
def test_nor_is_one_on_a_narrow_input(select, operation, case):
    plan = select(operation, case)
    assert plan.engine == "stencil" or "scan" in plan.passes, plan


@pytest.mark.parametrize(
    "case",
    [
        sliding([19_499, 6], [12_110, 2], [72, 3], [6054, 0]),
        sliding([17_521, 1], [14_187, 1], [473, 2], [7093, 0]),
        adaptive([100, 120], 1, channels=2, memory="channels_last"),
    ],
    ids=lambda case: str(case.lengths),
)
def test_taps_do_not_put_a_narrow_axis_first(select, case):
    assert select("argmax", case).passes == select("max", case).passes


def test_gradients_that_are_not_reductions(select):
    for layout in (PLANES, PIXELS):
        assert select("average_gradient", adaptive([7, 7], 1, **layout)).engine == "broadcast"
        assert select("max_gradient", adaptive([7, 7], 1, **layout)).engine == "broadcast"
        assert select("average_gradient", adaptive([64, 64], 6, **layout)).engine == "spread"
        assert select("max_gradient", adaptive([64, 64], 6, **layout)).engine == "scatter"
        assert select("max_gradient", sliding([20, 20], 13, 1, 6, **layout)).engine == "scatter"


def test_lanes_run_along_rows_or_across_planes(select):
    assert select("max", adaptive([56, 56], 1, **PLANES)).passes == ["rows"]
    assert select("max", adaptive([5, 5], 3, batch=64, channels=512)).passes.count("transpose") == 2


def test_what_no_window_reads_is_not_staged(select):
    assert select("max", sliding([3000, 3000], 1, 8)).engine == "general"
    assert select("max", sliding([1000, 1000], 2, 1, dilation=900)).engine == "general"


def test_narrow_lanes_serve_only_while_they_hold_every_index(select):
    assert select("argmax", adaptive([100, 100], 3, **PIXELS)).candidate == 0
    assert select("argmax", adaptive([200, 200], 3, **PIXELS)).candidate == 1


def test_large_problems_have_work_for_many_threads(select):
    for layout in ({}, PIXELS):
        assert select("max", sliding([2000, 2000], 5, 1, **layout)).tiles >= 16
        assert select("max", adaptive([2000, 2000], 999, **layout)).tiles >= 16
        assert select("average", adaptive([2000, 2000], 1, **layout)).shares_windows


def test_large_windows_of_pixels_are_tiles_of_their_own(select):
    assert select("average", adaptive([64, 64], 6, **PIXELS | {"channels": 2048})).tiles == 6 * 6


def test_only_large_results_of_whole_lines_bypass_the_caches(select):
    assert select("max", sliding([1000, 1000], 2, 2, **PIXELS)).streams
    assert not select("max", sliding([100, 100], 2, 2, **PIXELS)).streams
    assert not select("max", sliding([1000, 1000], 2, 2, **PIXELS | {"channels": 63})).streams


@pytest.mark.toolchain
def test_a_new_statistic_or_reduction_needs_no_change_to_any_engine():
    isa = torchpool.build_info()["cpu_isa"]
    # `reduce` refers to the kernels of gradients/, which decode taps.
    needed = [s for s in cpu_host.VECTOR_SOURCES if "gradients/" in s or "tap_decoder" in s]
    flags = [*cpu_host.BUILD_SUPPORT["INSTRUCTION_SETS"][isa], "-O1"]
    sources = needed + cpu_host.SCALAR_SOURCES
    program = cpu_host.build(f"new_reduction_{isa}", "new_reduction.cpp", sources, flags=flags)
    ran = " ".join(name for name, has_run in cpu_host.variants_of([program]).items() if has_run)
    tuned = ["reduce_strips", "StencilWorker"] if isa == "avx2" else []
    assert all(
        kernel in ran
        for kernel in ["reduce_windows", "scan_windows", "reduce_rows", "GlobalEngine", *tuned]
    )
