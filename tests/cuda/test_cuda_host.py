"""The CUDA kernels and their selection, on the emulated GPU of cuda_host."""

import itertools
import random
import shutil
import sys

import cuda_host
import pytest
from cuda_host import Failure, adaptive, case, sliding

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(sys.platform != "linux", reason="the harness needs Linux and g++"),
]

FLOATS = ["float32", "float64", "float16", "bfloat16"]
INTEGERS = ["uint8", "int8", "uint16", "int16", "int32", "int64"]
TYPES = {
    "max": [*FLOATS, *INTEGERS, "bool"],
    "max_taps": [*FLOATS, *INTEGERS, "bool"],
    "avg": [*FLOATS, *INTEGERS],
    "avg_transpose": FLOATS,
    "scatter": FLOATS,
    "gather": FLOATS,
    "masked_max": [*FLOATS, *INTEGERS, "bool"],
    "masked_avg": [*FLOATS, *INTEGERS],
    "var_mean": FLOATS,
}
ORDER_TYPES = {"quantile": TYPES["max"], "mode": [*INTEGERS, "bool"]}
ONE_PER_WIDTH = ["uint8", "bfloat16", "float32", "int64"]
NO_32_BIT_OFFSETS = {"max_offset": 8}
# With these, small problems are planned as large ones are.
AS_IF_LARGE = {"busy_threads": 1, "shared_bytes": 16384}


@pytest.fixture(scope="module")
def harness():
    return cuda_host.build()


def any_options(rng, operation):
    return {
        "minimum": rng.random() < 0.5,
        "count_padding": rng.random() < 0.5,
        "mask": rng.random() < 0.5 and operation == "var_mean",
        "divisor": rng.choice([0, 0, 0, 0, 3, -1]),
    }


def layouts(dtype):
    """Planar at any alignment, whole vectors of channels, and an odd count of them."""
    return [
        {"outer": 15, "misaligned": 7},
        {"outer": 2, "inner": 16 if dtype == "uint8" else 8},
        {"outer": 2, "inner": 3},
    ]


def pooling_cases():
    rng = random.Random(0)
    general = [
        [sliding(70, 17, 1, 4, 3)],
        [sliding(9, 2, 3, 2, dilation=2), sliding(11, 3, 2, 1, ceil=True)],
        [sliding(13, 7, 1, 3), sliding(12, 6, 1, 2, 3)],
        [adaptive(9, 4), adaptive(5, 7)],
        [adaptive(17, 1), adaptive(19, 1)],
        [sliding(4, 3, 1, 1), sliding(5, 3, 1, 1), sliding(8, 2, 2)],
    ]
    for operation, dtypes in TYPES.items():
        for dtype in dtypes:
            for axes, layout in itertools.product(general, layouts(dtype)):
                yield case(
                    operation, dtype, *axes, **layout, **AS_IF_LARGE, **any_options(rng, operation)
                )
            for axes in general[1:3]:
                yield case(operation, dtype, *axes, inner=2, **NO_32_BIT_OFFSETS)
            yield case(operation, dtype, *general[0], outer=13)
            dilated = [sliding(20, 3, 1, 1, dilation=7), sliding(19, 2, 1, 1, dilation=9)]
            yield case(operation, dtype, *dilated, inner=8, busy_threads=1, shared_bytes=2048)
            # One window too many for a thread to add up.
            yield case(operation, dtype, adaptive(1, 129), outer=2)
            yield case(operation, dtype, adaptive(129, 1), outer=2, inner=3)


def separated_cases():
    """The first and last passes of a 16-bit average convert, so they have kernels of their own."""
    line, short = sliding(24, 21, 1, 10), sliding(5, 3, 1, 1)
    dilated, huge = sliding(20, 12, 1, 11, dilation=2), sliding(3, 300, 1, 299)
    problems = [
        ([short, dilated], {"shared_bytes": 2048}),
        ([dilated, line], {"shared_bytes": 2048}),
        ([short, short, line], {"shared_bytes": 2048}),
        ([line, huge], {"shared_bytes": 0}),
        ([huge, adaptive(40, 1)], {"shared_bytes": 4096}),
        ([line, line], NO_32_BIT_OFFSETS),
    ]
    averages = itertools.product(["avg", "avg_transpose"], ["float16", "bfloat16"])
    for operation, dtype in [*averages, ("max_taps", "float32")]:
        for axes, limits in problems:
            for layout in [{}, {"outer": 4}, {"inner": 3}, {"inner": 4}]:
                yield case(operation, dtype, *axes, **layout, **AS_IF_LARGE | limits)


def weighted_cases():
    line, short = sliding(24, 21, 1, 10), sliding(5, 3, 1, 1)
    tiled = [
        [sliding(70, 17, 1, 4, 3)],
        [sliding(9, 2, 3, 2, dilation=2), sliding(11, 3, 2, 1, ceil=True)],
        [sliding(13, 7, 1, 3), sliding(12, 6, 1, 2, 3)],
        [sliding(4, 3, 1, 1), sliding(5, 1), sliding(8, 2, 2)],
        [sliding(9, 4, 1, 5), sliding(6, 1)],
    ]
    for operation, dtype in itertools.product(["weighted", "weighted_transpose"], FLOATS):
        for axes, layout in itertools.product(tiled, layouts(dtype)):
            yield case(operation, dtype, *axes, **layout, **AS_IF_LARGE)
        # Teams, in one pass and in one for each axis.
        for axes in ([sliding(40, 300, 7, 150)], tiled[1], [short, short, line]):
            for limits in ({"shared_bytes": 0}, NO_32_BIT_OFFSETS):
                yield case(operation, dtype, *axes, inner=2, **AS_IF_LARGE | limits)


def elementwise_cases():
    for limits in [{}, NO_32_BIT_OFFSETS | {"max_blocks": 1}]:
        axes = sliding(4, 2, 1, 2, dilation=3), sliding(9, 3, 2, 1, ceil=True), sliding(9, 2, 2)
        yield case("indices", "int64", *axes, outer=3, inner=3, **limits)
        yield case("own_windows", "int64", *axes, outer=3, inner=3, **limits)
        yield case("own_windows", "int64", adaptive(9, 4), adaptive(5, 7), **limits)
        padded = sliding(4, 1, 1, 3, 0), sliding(2, 1, 1, 5, 1), sliding(5, 1, 1, 2, 11)
        for mode, inner in itertools.product(range(5), [1, 3, 8]):
            layout = {"outer": 2, "inner": inner, "mode": mode, **limits}
            yield from (case("pad", dtype, *padded, **layout) for dtype in ONE_PER_WIDTH)
            yield from (case("pad_transpose", dtype, *padded, **layout) for dtype in FLOATS)
        for dtype in ONE_PER_WIDTH:
            for operation in ["unpool", "unpool_transpose"]:
                yield case(operation, dtype, outer=3, pooled=150, unpooled=201, inner=3, **limits)
            for lengths, steps in [((2,), (9,)), ((3, 40, 5), (2, 1, 3)), ((9, 2, 37), (4, 3, 1))]:
                for misaligned in [0, 3]:
                    shape = {"lengths": lengths, "steps": steps, "misaligned": misaligned}
                    yield case("dilate", dtype, **shape, **limits)


def order_case(rng, operation, dtype, *axes, **options):
    percent = rng.choice([0, 100, 50, 50, rng.randrange(100)])
    drawn = {
        "percent": percent,
        "extremum": percent in (0, 100) and rng.random() < 0.7,
        "no_taps": rng.random() < 0.3,
        "mask": rng.random() < 0.3,
        "footprint": rng.random() < 0.4,
        "outer": rng.choice([1, 3]),
        "inner": rng.choice([1, 1, 3]),
    }
    return case(operation, dtype, *axes, **drawn | options)


def order_cases():
    rng = random.Random(0)
    windows = [
        [sliding(9, 3, 1, 1)] * 2,
        [sliding(9, 5, 1, 2)] * 2,
        [sliding(5, 3, 1, 1)] * 3,
        [sliding(30, 7, 2, 8, dilation=2, ceil=True)],
        [sliding(9, 5, 1, 2, 4), sliding(7, 4, 2, 1)],
        [sliding(1, 3, 1, 1), sliding(5, 1), sliding(6, 2, 3)],
        [sliding(12, 7, 1, 3)] * 2,
        [sliding(9, 17, 3, 8)] * 2,
    ]
    for operation, dtypes in ORDER_TYPES.items():
        for dtype, axes, limits in itertools.product(dtypes, windows, [{}, NO_32_BIT_OFFSETS]):
            yield order_case(rng, operation, dtype, *axes, **limits)
        for dtype in dtypes:
            # A tile, and a footprint that takes two launches to upload.
            yield case(operation, dtype, *[sliding(12, 7, 1, 3)] * 2)
            huge = [sliding(9, 70, 5, 65, 20)] * 2
            yield order_case(rng, operation, dtype, *huge, footprint=True)


def global_cases():
    shapes = [[adaptive(1, 1)], [adaptive(7, 1)] * 2, [adaptive(64, 1)], [adaptive(1030, 1)]]
    for dtype, axes, mask in itertools.product(FLOATS, shapes, [False, True]):
        for layout in [*layouts(dtype), {"outer": 6}, {"inner": 2, **NO_32_BIT_OFFSETS}]:
            for operation in ["gem", "var_mean", "masked_avg", "masked_max"]:
                yield case(operation, dtype, *axes, **layout, mask=mask)
                yield case(operation, dtype, *axes, **layout, **AS_IF_LARGE, mask=mask)
            for formula in range(3):
                yield case("statistic_gradient", dtype, *axes, **layout, mask=mask, formula=formula)


def fractional_cases():
    rng = random.Random(0)
    limits = [{}, NO_32_BIT_OFFSETS | {"max_blocks": 1}]
    for dtype, limit, rank, _ in itertools.product(FLOATS, limits, [2, 3], range(12)):
        lengths = [rng.randint(1, rng.choice([4, 30 if rank == 2 else 9])) for _ in range(rank)]
        kernel = [min(n, rng.choice([1, 2, 2, 3, 6])) for n in lengths]
        most = [n - k + 1 for n, k in zip(lengths, kernel, strict=True)]
        output = [rng.choice([m, rng.randint(1, m), rng.randint(m // 2 + 1, m)]) for m in most]
        sizes = {"input": tuple(lengths), "output": tuple(output), "kernel": tuple(kernel)}
        yield case("fractional", dtype, **sizes, outer=2, inner=rng.choice([1, 3]), **limit)


def test_every_compiled_kernel_matches_the_reference(harness):
    kinds = pooling_cases, separated_cases, elementwise_cases, order_cases, global_cases
    kinds += fractional_cases, weighted_cases
    launches = harness.run([line for cases in kinds for line in cases()])
    reached = {launch.kernel for launches_of_case in launches for launch in launches_of_case}
    assert sorted(set(harness.kernels.values()) - reached) == []


def random_axis(rng, longest, window):
    length = rng.randint(1, longest)
    kind = rng.random()
    if kind < 0.15 and not window:
        return adaptive(length, rng.choice([1, 1, rng.randint(1, longest)]))
    if kind < 0.25 and not window:
        return sliding(length, 1)
    kernel, stride = window or (rng.randint(1, longest), rng.choice([1, 1, 1, 2, 3, 7]))
    dilation = 1 if window else rng.choice([1, 1, 1, 2, 3])
    span = dilation * (kernel - 1) + 1
    before = rng.choice([0, span // 2, rng.randint(0, span + 2)])
    after = max(rng.choice([0, span // 2, rng.randint(0, span + 2)]), span - length - before)
    return sliding(length, kernel, stride, before, after, dilation, ceil=rng.random() < 0.5)


def random_case(rng, longest=(300, 22, 7), **options):
    rank = rng.randint(1, 3)
    window = rng.choice([None, None, None, (2, 2), (3, 1), (3, 2), (3, 3), (5, 1)])
    axes = [random_axis(rng, longest[rank - 1], window) for _ in range(rank)]
    operation = rng.choice(list(TYPES))
    dtype = rng.choice(rng.choice([TYPES[operation], ["float32", "bfloat16"]]))
    defaults = {
        "outer": rng.choice([1, 2, 5]),
        "inner": rng.choice([1, 1, 1, 1, 1, 2, 2, 8, 8, 72]),
        "misaligned": rng.choice([0, 0, rng.randrange(8)]),
        "max_offset": rng.choice([2**30, 2**30, 2**30, 2000, 200]),
        "max_blocks": rng.choice([2**31 - 1, 2]),
        "busy_threads": rng.choice([1, 1, 1024]),
        "shared_bytes": rng.choice([2048, 8192, 49152]),
        "index_taps": rng.random() < 0.2,
    }
    return case(operation, dtype, *axes, **defaults | any_options(rng, operation) | options)


def test_random_problems_match_the_reference(harness):
    rng = random.Random(0)
    harness.run([random_case(rng) for _ in range(1500)])


def random_order_case(rng):
    rank = rng.randint(1, 3)
    largest = rng.choice([(9, 27, 300), (3, 5, 12), (2, 3, 5)][rank - 1])
    axes = []
    for _ in range(rank):
        kernel = rng.choice([largest, rng.randint(1, largest)])
        stride, dilation = (rng.choice([1, 1, 1, 1, 2, 3]) for _ in range(2))
        span, length = dilation * (kernel - 1) + 1, rng.randint(1, (500, 40, 12)[rank - 1])
        before = rng.choice([0, span // 2, span + 1])
        after = max(rng.choice([0, span // 2]), span - length - before)
        axes.append(sliding(length, kernel, stride, before, after, dilation, rng.random() < 0.5))
    operation = rng.choice(["quantile", "quantile", "mode"])
    limits = {
        "max_offset": rng.choice([2**30, 2**30, 1500]),
        "max_blocks": rng.choice([2**31 - 1, 2]),
        "shared_bytes": rng.choice([8192, 49152]),
        "index_taps": rng.random() < 0.1,
    }
    return order_case(rng, operation, rng.choice(ORDER_TYPES[operation]), *axes, **limits)


def test_random_order_statistics_match_the_reference(harness):
    rng = random.Random(0)
    harness.run([random_order_case(rng) for _ in range(400)])


@pytest.mark.parametrize(("dtype", "kernel"), [("float32", 3500), ("int64", 1700)])
def test_the_longest_windows_of_a_tile_match_the_reference(harness, dtype, kernel):
    [[launch]] = harness.run([case("quantile", dtype, sliding(kernel + 90, kernel, 1, 5))])
    assert launch.kernel.startswith("ranked_kernel")


@pytest.mark.parametrize("kernel", [26, 51, 101])
def test_a_quantile_is_rounded_in_float64(harness, kernel):
    # 0.58 * 50 is just below 29, and 0.28 * 25 just above 7.
    axes = [sliding(kernel + 40, kernel), sliding(9 * kernel, kernel, kernel)]
    problems = itertools.product(axes, [28, 29, 56, 57, 58])
    harness.run([case("quantile", "int16", axis, percent=percent) for axis, percent in problems])


@pytest.mark.parametrize(
    ("operation", "axis"),
    [
        # The first window lies wholly in the padding.
        ("scatter", sliding(56, 3, 2, 3)),
        ("avg_transpose", sliding(56, 3, 2, 3)),
        # The last sources have no result, or the last results no source.
        ("max_taps", sliding(27, 2, 2)),
        ("scatter", sliding(20, 3, 1, 1, 6)),
    ],
)
def test_tiles_reach_the_ends_of_an_axis(harness, operation, axis):
    [[launch]] = harness.run([case(operation, "float32", axis, axis, outer=128)])
    assert not launch.kernel.startswith("team_kernel")


@pytest.mark.parametrize("dilation", [2, 100])
def test_dilated_scatters_match_the_reference(harness, dilation):
    axis = sliding(700, 4, 1, 3, dilation=dilation)
    harness.run([case("scatter", "float32", axis, **layout) for layout in layouts("float32")])


def test_random_large_problems_launch_within_a_gpus_limits(harness):
    rng = random.Random(0)
    usual = {"max_offset": 2**30, "busy_threads": 2**17, "shared_bytes": 49152, "dry": True}
    sizes = itertools.product([(90, 20, 9), (9000, 300, 60), (2**29, 2**15, 2**9)], [1, 999])
    harness.run([random_case(rng, n, outer=o, **usual) for n, o in sizes for _ in range(400)])


@pytest.mark.parametrize(
    ("operation", "axes", "inner"),
    [
        ("avg", [adaptive(700, 1), adaptive(700, 1)], 1),
        ("avg", [adaptive(300_000, 1)], 3),
        ("avg", [sliding(257, 128, 128), sliding(129, 128, 128)], 4),
        ("avg", [sliding(16_006, 16_000)], 1),
        ("avg_transpose", [adaptive(1, 100_000)], 1),
    ],
)
def test_long_float32_sums_stay_accurate(harness, operation, axes, inner):
    harness.run([case(operation, "float32", *axes, inner=inner, constant=True, busy_threads=1)])


@pytest.mark.parametrize("operation", ["max_taps", "avg"])
def test_teams_of_many_blocks_merge_in_several_rounds(harness, operation):
    # A block holds 8 members of a team over 32 channels, and a member merges at most 128 parts.
    limits = {"busy_threads": 2**20, "max_blocks": 3}
    line = case(operation, "float32", adaptive(263_000, 1), inner=32, misaligned=1, **limits)
    [launches] = harness.run([line])
    assert len(launches) == 3


@pytest.mark.parametrize("operation", [*TYPES, "quantile"])
@pytest.mark.parametrize("kernel", [2**20, 2**30])
def test_windows_that_are_nearly_all_padding_are_quick(harness, operation, kernel):
    axis = sliding(9, kernel, 1, kernel // 2)
    harness.run([case(operation, "float32", axis, axis, count_padding=True)])


@pytest.mark.parametrize("operation", ["unpool", "unpool_transpose"])
@pytest.mark.parametrize("index", [-2, 6, 2**32])
def test_unpool_asserts_on_a_bad_index(harness, operation, index):
    with pytest.raises(Failure, match="indices must be -1 or within the output"):
        harness.run([case(operation, "float32", pooled=3, unpooled=6, index=index)])


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"sample": -1}, "between 0 and 1"),
        ({"sample": 65}, "between"),
        ({"index": 0}, "own window"),
    ],
)
def test_fractional_pooling_asserts_on_a_bad_sample_or_index(harness, wrong, message):
    sizes = {"input": (9, 9), "output": (6, 6), "kernel": (2, 2)}
    with pytest.raises(Failure, match=message):
        harness.run([case("fractional", "float32", **sizes, **wrong)])


@pytest.mark.parametrize("stray", [0, 7, 9])
def test_an_index_outside_its_own_window_asserts(harness, stray):
    axis = sliding(11, 2, 2, dilation=2)  # The last window has taps 8 and 10.
    harness.run([case("own_windows", "int64", axis, stray=8)])
    with pytest.raises(Failure, match="outside its own window"):
        harness.run([case("own_windows", "int64", axis, stray=stray)])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_slices_are_averaged_where_they_lie(harness, dtype):
    rng, lines = random.Random(0), []
    for _ in range(150):
        axes = [adaptive(rng.choice([1, 3, 20]), 1) for _ in range(rng.randint(1, 2))]
        axes[0] = rng.choice([axes[0], axes[0], adaptive(50, 3), sliding(40, 16, 16, 4)])
        gaps = tuple(rng.choice([0, 0, 1, 8]) for _ in range(5))
        limits = rng.choice([{}, AS_IF_LARGE, {"max_offset": 3000}])
        layout = {"outer": 6, "batches": rng.choice([1, 2, 6]), "inner": rng.choice([1, 3, 8])}
        lines.append(case("slice", dtype, *axes, gaps=gaps, **layout, **limits))
    assert all(harness.run(lines))


def test_planted_off_by_one_errors_are_caught(harness, tmp_path):
    plants = [
        # A tile's sources start one window late: a wrong value.
        (
            "plan/tile.h",
            "axis.pad_before - axis.span() + axis.stride,",
            "axis.pad_before - axis.span() + axis.stride + 1,",
            case("scatter", "float32", sliding(6000, 3, 2), outer=4, **AS_IF_LARGE),
            r"result\[\d+\] is",
        ),
        # A scatter in rounds takes the wrong rows. One with a single round would not notice.
        (
            "kernels/scatter_kernel.cuh",
            "exists ? round : 0",
            "0",
            case(
                "scatter", "float32", *[sliding(24, 9, 1, 4)] * 2, busy_threads=1, shared_bytes=6000
            ),
            r"result\[\d+\] is",
        ),
        # One thread too many: an access past the end.
        (
            "kernels/team_kernel.cuh",
            "item < items",
            "item <= items",
            case("scatter", "float32", sliding(8, 2, 2), inner=4, **NO_32_BIT_OFFSETS),
            "AddressSanitizer: heap-buffer-overflow",
        ),
        # Taps are not checked for alignment: a misaligned wide load.
        (
            "kernels/reductions.cuh",
            " && aligned(taps)",
            "",
            case("scatter", "float32", sliding(800, 2, 2), inner=32, misaligned=4, **AS_IF_LARGE),
            "misaligned address",
        ),
    ]
    csrc = shutil.copytree(cuda_host.ROOT / "csrc", tmp_path / "csrc")
    # One type is enough, and compiles in a quarter of the time.
    others = ["double", "Half", "BFloat16"]
    edits = [("../core/dispatch.h", f"f({name}{{}});", "{}") for name in others]
    for name, right, wrong, *_ in edits + plants:
        path = csrc / "cuda" / name
        assert path.read_text().count(right) == 1
        path.write_text(path.read_text().replace(right, wrong))
    faulty = cuda_host.build_variant(csrc, "scatter_taps.cu")
    for *_, line, symptom in plants:
        harness.run([line])
        with pytest.raises(Failure, match=symptom):
            faulty.run([line])
