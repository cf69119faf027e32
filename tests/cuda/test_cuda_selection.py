"""Which CUDA kernels a problem launches, on what grid. The host harness records and checks the
launches without running them, so the problems can be of any size."""

import sys

import cuda_host
import pytest
from cuda_host import adaptive, case, sliding

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux and g++"),
]

OPERATIONS = ["max", "max_taps", "avg", "avg_transpose", "scatter"]
MULTIPROCESSORS = 132


@pytest.fixture(scope="module")
def launches():
    harness = cuda_host.build()

    def of(operation, *axes, dtype="float32", **options):
        return harness.run([case(operation, dtype, *axes, dry=True, **options)])[0]

    return of


def is_wide(kernel):
    """Whether its threads take vectors. The count of lanes is its last number."""
    return not kernel.endswith((", 1>", ", 1, false>"))


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize("layout", [{"outer": 2**16}, {"outer": 1024, "inner": 64}])
@pytest.mark.parametrize("length", [7, 17, 56, 147])
def test_any_small_window_gets_vectors(launches, operation, layout, length):
    for axes in [
        [sliding(length, 2, 2)] * 2,
        [sliding(length, 3, 2, 1)] * 2,
        [sliding(length, 5, 1, 2)] * 2,
        [sliding(length, 4, 3, 1)] * 2,
        [sliding(length, 3, 1, 2, dilation=2)] * 2,
        [sliding(length, 2, 1), sliding(length, 3, 2)],
        [sliding(8, 3, 2, 1), *[sliding(length, 3, 2, 1)] * 2],
        [adaptive(length, length // 3)] * 2,
    ]:
        assert all(is_wide(launch.kernel) for launch in launches(operation, *axes, **layout)), axes


@pytest.mark.parametrize(
    "options", [{"inner": 66}, {"inner": 64, "misaligned": 1}, {"inner": 64, "misaligned": 2}]
)
def test_odd_channels_and_misaligned_tensors_take_lanes_across_volumes(launches, options):
    [launch] = launches("avg", *[sliding(56, 2, 2)] * 2, outer=8, **options)
    assert "Access Volumes" in launch.kernel


@pytest.mark.parametrize("operation", ["max", "avg", "avg_transpose"])
@pytest.mark.parametrize(("kernel", "count"), [(7, 1), (127, 2)])
def test_only_large_windows_take_a_launch_per_axis(launches, operation, kernel, count):
    passes = launches(operation, *[sliding(256, kernel, 1, kernel // 2)] * 2, outer=64)
    assert [launch.kernel.partition("<")[0] for launch in passes] == ["tile_kernel"] * count


@pytest.mark.parametrize("kernel", [4, 50])
@pytest.mark.parametrize("dilation", [1, 2, 100, 10_000])
def test_a_scatter_has_a_tile_unless_dilation_would_leave_it_sparse(launches, kernel, dilation):
    [launch] = launches("scatter", sliding(10**6, kernel, dilation=dilation), outer=8)
    assert launch.kernel.startswith("scatter_kernel") == (kernel * dilation < 1000)


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("length", "layout"),
    [
        (7, {"outer": 16384}),
        (4096, {}),
        (7, {"outer": 64, "inner": 2048}),
        (512, {"inner": 32}),
    ],
)
def test_global_pooling_fills_the_gpu(launches, operation, length, layout):
    first = launches(operation, *[adaptive(length, 1)] * 2, **layout)[0]
    assert first.blocks >= MULTIPROCESSORS
    # A tile's lanes are channels or volumes, and a lone plane has neither.
    assert is_wide(first.kernel) == (bool(layout) or operation not in ("avg_transpose", "scatter"))


def test_a_plan_does_not_depend_on_earlier_calls():
    harness = cuda_host.build()
    operations = [*OPERATIONS, "masked_max", "masked_avg", "var_mean", "gem"]
    cases = [
        case(operation, "float32", adaptive(length, 1), outer=outer, inner=inner, dry=True)
        for operation in operations
        for length in range(1, 150)
        for outer in [64, 4096, 2**17]
        for inner in [1, 4, 64]
    ]
    assert harness.run(cases) == harness.run(cases[::-1])[::-1]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_many_volumes_past_2_to_the_31_keep_32_bit_offsets(launches, operation):
    axes = [sliding(1024, 3, 2, 1)] * 2
    [few] = launches(operation, *axes, outer=8)
    many = launches(operation, *axes, outer=5000)
    assert len(many) == 5
    assert {launch.kernel for launch in many} == {few.kernel}


@pytest.mark.parametrize("operation", [*OPERATIONS, "gather"])
@pytest.mark.parametrize(
    "axes",
    [
        [sliding(2**31 + 5, 2, 2)],
        [sliding(70_000, 3, 1, 1)] * 2,
        [adaptive(2**40, 1)],
        [adaptive(100_001, 50_000)],
        [sliding(5, 2**31 - 1, 2**31 - 1, 2**31 - 1)] * 2,
    ],
)
def test_huge_volumes_and_axes_take_64_bit_offsets(launches, operation, axes):
    kernels = [launch.kernel for launch in launches(operation, *axes)]
    assert kernels
    assert all(", long, 1, false>" in k or k.startswith("gather_kernel<long") for k in kernels)


@pytest.mark.parametrize(
    ("operation", "axes", "options"),
    [
        ("avg", [sliding(2**21, 2, 2)] * 2, {}),
        ("indices", [sliding(2**22, 2, 2)] * 2, {}),
        ("unpool", [], {"pooled": 2**42, "unpooled": 2**44}),
        ("dilate", [], {"lengths": (2**21, 2**21), "steps": (2, 2)}),
    ],
)
def test_work_past_the_grid_limit_loops(launches, operation, axes, options):
    assert {launch.blocks for launch in launches(operation, *axes, **options)} == {2**31 - 1}


@pytest.mark.parametrize("layout", [{"outer": 64}, {"inner": 64}])
@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize(("kernel", "rank"), [(3, 2), (5, 2), (3, 3), (9, 1), (25, 1)])
def test_small_quantiles_are_taken_in_pairs(launches, kernel, rank, dilation, layout):
    axis = sliding(64, kernel, 1, kernel // 2 * dilation, dilation=dilation)
    [launch] = launches("quantile", *[axis] * rank, **layout)
    assert launch.kernel.startswith("network_kernel")
    assert launch.blocks * 256 * 2 == 64 * 64**rank


@pytest.mark.parametrize("operation", ["quantile", "mode"])
@pytest.mark.parametrize("dilation", [1, 9])
@pytest.mark.parametrize("kernel", [7, 15, 51])
def test_overlapping_windows_share_a_sort_in_tensors_of_any_size(
    launches, operation, kernel, dilation
):
    axis = sliding(1024, kernel, 1, kernel // 2 * dilation, dilation=dilation)
    parts = launches(operation, axis, axis, dtype="int16", outer=4096)
    assert [launch.kernel.split("<")[0] for launch in parts] == ["ranked_kernel"] * 4
