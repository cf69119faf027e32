"""What only a real GPU can show."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from conftest import needs_cuda
from support import (
    ALL_TYPES,
    FLOATS,
    assert_equal,
    channels_last,
    function,
    sample,
    with_gradient,
)

import torchpool.functional as P

pytestmark = [pytest.mark.cuda, needs_cuda]

# Spatial sizes and arguments that, with the layouts below, reach each kernel and access.
SLIDING = [
    *(((999,), (k, s, 1)) for k, s in [(2, 2), (3, 1), (3, 2), (3, 3), (4, 4), (25, 1), (300, 1)]),
    *(((29, 37), (k, s, k // 2)) for k, s in [(2, 2), (3, 1), (3, 2), (5, 1), (4, 3), (13, 1)]),
    *(((9, 14, 15), (k, s, k // 2)) for k, s in [(2, 2), (3, 1), (3, 2), (7, 1)]),
    ((56, 56), (3, 2, 3)),
    ((20, 1500), (3, 1, 1)),
    ((70, 70), (33, 33, 0)),
]
ADAPTIVE = [((7, 7), (1,)), ((300, 301), (1,)), ((64, 64), (6,)), ((2,), (500,))]
POOLS = [
    pytest.param(prefix + kind, size, arguments, id=f"{prefix}{kind}-{size}-{arguments}")
    for prefix, problems in [("", SLIDING), ("adaptive_", ADAPTIVE)]
    for kind in ["max_pool", "avg_pool"]
    for size, arguments in problems
]


def misaligned(tensor):
    flat = tensor.new_empty(tensor.numel() + 1)
    return flat[1:].as_strided(tensor.shape, tensor.stride()).copy_(tensor)


def layouts(size, dtype):
    planar = sample((3, 32, *size), dtype, "cuda")
    interleaved = channels_last(planar)
    odd = channels_last(planar[:, :5])
    return [planar, interleaved, odd, misaligned(planar), misaligned(interleaved)]


def pooling(family, size, arguments):
    options = {} if "avg" in family else {"return_indices": True}
    return lambda input: function(family, len(size))(input, *arguments, **options)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize(("family", "size", "arguments"), POOLS)
def test_agrees_with_the_cpu(family, size, arguments, dtype):
    if dtype == torch.bool and "avg" in family:
        pytest.skip("bool has no average")
    pool = pooling(family, size, arguments)
    run = partial(with_gradient, pool) if dtype in FLOATS else pool
    for input in layouts(size, dtype):
        if dtype in FLOATS and "avg" in family:
            torch.testing.assert_close(run(input), run(input.cpu()), check_device=False)
        else:
            # The gradients are sums of quarters, which are exact.
            assert_equal(run(input), run(input.cpu()))


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize(("family", "size", "arguments"), [p for p in POOLS if "max" in p.id])
def test_max_without_taps_agrees_with_the_cpu(family, size, arguments, dtype):
    pool = function(family, len(size))
    for input in layouts(size, dtype):
        assert_equal(pool(input, *arguments), pool(input.cpu(), *arguments))


def unpool(input):
    values, indices = P.max_pool2d(input, 3, 2, 1, return_indices=True)
    return P.max_unpool2d(values, indices, 3, 2, 1, input.shape)


def dilate(input):
    return P.dilate(input, (1, 1, 2, 3), 1)


def scatter(input):
    """Its gradient is the gather."""
    return P.max_pool2d_grad(input[..., 1:, 1:], input, 2, 1)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("operation", [unpool, dilate, scatter])
def test_moving_elements_agrees_with_the_cpu(operation, dtype):
    if operation is scatter and dtype not in FLOATS:
        pytest.skip("only floats have gradients")
    run = partial(with_gradient, operation) if dtype in FLOATS else operation
    for input in layouts((29, 37), dtype):
        assert_equal(run(input), run(input.cpu()))


def masked(pool, *arguments, **options):
    return lambda x: pool(x, *arguments, mask=x[:, :1].detach() > -2, **options)


STATISTICS = {
    "masked_max": masked(P.max_pool2d, 3, 2, 1, return_indices=True),
    "masked_avg": masked(P.avg_pool2d, 3, 2, 1),
    "masked_global_avg": masked(P.global_avg_pool2d),
    "variance": masked(P.var_mean_pool2d, 3, 2, 1),
    "global_variance": P.global_var_mean_pool2d,
    "masked_global_variance": masked(P.global_var_mean_pool2d, correction=1),
    "gem": masked(P.global_gem_pool2d, 2.5),
    **{
        mode: partial(P.max_pool2d, kernel_size=4, stride=2, padding=2, padding_mode=mode)
        for mode in ("reflect", "symmetric", "replicate", "circular", "zeros")
    },
}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", STATISTICS)
def test_a_mask_or_statistic_agrees_with_the_cpu(name, dtype):
    for input in layouts((9, 12), dtype):
        actual, expected = (with_gradient(STATISTICS[name], x) for x in (input, input.cpu()))
        torch.testing.assert_close(actual, expected, check_device=False)


def disk(side):
    squares = (torch.arange(side) - side // 2) ** 2
    return (squares[:, None] + squares <= (side // 2) ** 2).tolist()


# These reach each size of network, a tile, and windows that are read where they lie.
ORDER_WINDOWS = {
    "3x3": ((9, 12), {"kernel_size": 3, "stride": 1, "padding": 1}),
    "5x5": ((9, 12), {"kernel_size": 5, "stride": 1, "padding": 4, "dilation": 2}),
    "3x3x3": ((4, 5, 6), {"kernel_size": 3, "stride": 1, "padding": 1}),
    "strided": ((9, 12), {"kernel_size": 3, "stride": 2, "padding": 3}),
    "small_disk": ((9, 12), {"kernel_size": 5, "stride": 1, "padding": 2, "footprint": disk(5)}),
    "disk": ((12, 19), {"kernel_size": 9, "stride": 1, "padding": 4, "footprint": disk(9)}),
    "long": ((400,), {"kernel_size": 301, "stride": 1, "padding": 20}),
    "apart": ((20, 21), {"kernel_size": 9, "stride": 9, "padding": 4, "footprint": disk(9)}),
}


def order_inputs(size, dtype):
    """Planar without a mask, and channels-last with one. Floats hold a NaN and both zeros."""
    input = sample((2, 3, *size), dtype, "cuda")
    if dtype in FLOATS:
        input[0, 0].view(-1)[[5, 7]] = torch.nan
        input[1, 0] *= 0
    mask = torch.rand(2, 1, *size, device="cuda") < 0.7
    return [(misaligned(input), None), (channels_last(input), mask)]


def assert_order_agrees(pool, size, dtype):
    for input, mask in order_inputs(size, dtype):
        results = []
        for device in ("cuda", "cpu"):
            run = partial(pool, mask=None if mask is None else mask.to(device))
            x = input.to(device)
            results.append(with_gradient(run, x) if dtype in FLOATS else run(x))
        assert_equal(*results)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("name", ORDER_WINDOWS)
def test_a_quantile_agrees_with_the_cpu(name, dtype):
    size, window = ORDER_WINDOWS[name]
    pool = partial(function("quantile_pool", len(size)), q=0.3, return_indices=True, **window)
    assert_order_agrees(pool, size, dtype)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("name", ["small_disk", "disk", "apart"])
@pytest.mark.parametrize("pool", [P.max_pool2d, P.min_pool2d])
def test_an_extremum_over_a_footprint_agrees_with_the_cpu(pool, name, dtype):
    size, window = ORDER_WINDOWS[name]
    assert_order_agrees(partial(pool, return_indices=True, **window), size, dtype)


@pytest.mark.parametrize("dtype", [t for t in ALL_TYPES if t not in FLOATS], ids=str)
@pytest.mark.parametrize("name", ["strided", "disk", "long", "apart"])
def test_a_mode_agrees_with_the_cpu(name, dtype):
    size, window = ORDER_WINDOWS[name]
    assert_order_agrees(partial(function("mode_pool", len(size)), **window), size, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int32], ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_pooling_of_a_slice_agrees_with_the_cpu(rank, dtype):
    pools = [function(f"global_{kind}_pool", rank) for kind in ("avg", "max")]
    pools.append(partial(function("adaptive_avg_pool", rank), output_size=[2, 1, 1][-rank:]))
    pools.append(partial(function("max_pool", rank), kernel_size=(2, 3, 16)[-rank:]))
    whole = sample((3, 24, *(4, 5, 17)[-rank:]), dtype, "cuda")
    for x in (whole, channels_last(whole)):
        for view in (x[..., 1:], x[:, 8:], x[:, 1:], x[:, 8:, 1:], x[::2], x[:1].expand(x.shape)):
            for pool in pools:
                torch.testing.assert_close(pool(view), pool(view.cpu()), check_device=False)


def test_the_mean_of_a_slice_makes_no_copy():
    tokens = torch.randn(4, 197, 256, device="cuda")[:, 1:]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    P.global_avg_pool1d(tokens, layout="NLC")
    assert torch.cuda.max_memory_allocated() - before < tokens.nbytes // 4


@pytest.mark.parametrize(("family", "size", "arguments"), POOLS)
def test_repeats_bit_for_bit_in_deterministic_mode(family, size, arguments, request):
    request.addfinalizer(partial(torch.use_deterministic_algorithms, False))
    torch.use_deterministic_algorithms(True)
    pool = pooling(family, size, arguments)
    for input in layouts(size, torch.float32):
        result = pool(input.normal_())
        grad_output = torch.randn_like(result[0] if isinstance(result, tuple) else result)
        first = with_gradient(pool, input, grad_output)
        for _ in range(3):
            assert_equal(with_gradient(pool, input, grad_output), first)


def order_statistics(input):
    for name in ("small_disk", "disk", "apart"):
        window = ORDER_WINDOWS[name][1]
        yield with_gradient(partial(P.median_pool2d, **window), input)
        yield P.mode_pool2d(input.to(torch.int8), **window)


def everything(input):
    """Calls every kernel file, and everything that takes a workspace."""
    values, indices = P.max_pool2d(input, 9, 1, 4, return_indices=True)
    return (
        P.max_unpool2d(values, indices, 9, 1, 4),
        P.max_pool2d_grad(values, input, 9, 1, 4),
        P.avg_pool2d_grad(P.avg_pool2d(input, 9, 1, 4), input, 9, 1, 4),
        P.global_avg_pool2d(input),
        P.dilate(input, (1, 1, 2, 3)),
        *(with_gradient(pool, input[..., :20, :20]) for pool in STATISTICS.values()),
        *order_statistics(input[..., :20, :20]),
    )


def test_cuda_graphs_capture_and_replay():
    input = torch.randn(1, 2, 300, 300, device="cuda")
    everything(input)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = everything(input)
    input.normal_()
    graph.replay()
    assert_equal(results, everything(input))


def test_runs_on_the_current_stream():
    data = torch.randn(1, 2, 300, 300, device="cuda")
    expected, input, stream = everything(data), torch.zeros_like(data), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # A kernel on another stream would run during the wait, and read the zeros.
        torch.cuda._sleep(2_000_000_000)
        results = everything(input.copy_(data))
    stream.synchronize()
    assert_equal(results, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_tensors_device():
    input = torch.randn(1, 2, 300, 300, device="cuda:0")
    assert_equal(everything(input.to("cuda:1")), everything(input))


def run_alone(code):
    header = "import torch, torchpool, torchpool.functional as P\nif True:"
    return subprocess.run([sys.executable, "-c", header + code], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("index", "message"),
    [(4, "indices must be -1 or within the output"), (1, "outside its own window")],
)
def test_a_bad_unpool_index_is_a_device_side_assertion(index, message):
    # It leaves the GPU unusable to its process.
    process = run_alone(f"""
        values = torch.ones(1, 1, 2, device="cuda")
        P.max_unpool1d(values, torch.tensor([[[0, {index}]]], device="cuda"), 2).cpu()
    """)
    assert process.returncode != 0
    assert message in process.stdout + process.stderr


def test_a_gpu_is_served_whoever_makes_its_first_tensor():
    process = run_alone("""
        x = torch.ops.aten.ones([1, 1, 4], device=torch.device("cuda")).requires_grad_()
        y = P.max_pool1d(x, 2)
        print(y.grad_fn.saved_tensors[0].dtype)
        y.sum().backward()
        print(x.grad.flatten().tolist())
    """)
    assert process.stdout == "torch.uint8\n[1.0, 0.0, 1.0, 0.0]\n", process.stderr


def test_a_gpu_whose_driver_refuses_our_code_is_left_to_torch():
    process = run_alone("""
        import torchpool._cuda
        torchpool._cuda.load_error = lambda: "the toolchain is too new"
        torchpool.enable()
        for pool in (torch.nn.functional.max_pool2d, torch.nn.functional.max_pool2d, P.max_pool2d):
            print(pool(torch.ones(1, 1, 2, 2, device="cuda").requires_grad_(), 2).grad_fn.name())
    """)
    assert process.stdout == "MaxPool2DWithIndicesBackward0\n" * 3, process.stderr
    assert process.stderr.count("cannot load its code (the toolchain is too new)") == 1


def count_nonzero(tensor):
    """torch's would take 9 bytes for each element."""
    return sum(part.count_nonzero() for part in tensor.flatten().split(2**26))


# One test, so that two workers never hold such tensors at once.
@pytest.mark.slow
def test_more_than_2_to_the_31_elements(request):
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GB of free GPU memory")
    request.addfinalizer(torch.cuda.empty_cache)
    for shape in [(9, 16384, 16384), (1, 49152, 49152)]:
        input = torch.ones(shape, dtype=torch.bfloat16, device="cuda")
        input[-1, -1, -1] = 5
        check_huge_maxima(input)
        check_huge_statistics(input)
        del input


def check_huge_maxima(input):
    (values, indices), gradient = with_gradient(
        partial(P.max_pool2d, kernel_size=2, return_indices=True),
        input,
        torch.ones_like(input[:, ::2, ::2]),
    )
    assert count_nonzero(values) == count_nonzero(gradient) == input.numel() // 4
    assert (values[-1, -1, -1], gradient[-1, -1, -1]) == (5, 1)
    assert indices[-1, -1, -1] == input[0].numel() - 1
    assert P.global_max_pool2d(input).flatten().tolist() == [1] * (len(input) - 1) + [5]


def check_huge_statistics(input):
    assert P.avg_pool2d(input, 2)[-1, -1, -2:].tolist() == [1, 2]
    assert P.avg_pool2d(input, 2, 2, 1, padding_mode="replicate")[-1, -1, -1] == 5
    assert P.global_avg_pool2d(input).flatten().tolist() == [1] * len(input)
    assert P.var_mean_pool2d(input, 2)[0][-1, -1, -2:].tolist() == [0, 3]
    is_peak = input > 1
    assert P.median_pool2d(input, 2, mask=is_peak)[-1, -1, -2:].tolist() == [0, 5]
    for pool in (P.global_avg_pool2d, P.global_max_pool2d, P.global_gem_pool2d):
        assert pool(input, mask=is_peak)[-1] == 5
