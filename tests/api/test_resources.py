"""Limits, threads, worker processes and memory."""

import faulthandler
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support import (
    RANKS,
    all_operations,
    assert_equal,
    distinct,
    function,
    with_gradient,
    with_gradients,
)
from torch.utils.data import DataLoader

import torchpool.functional as P

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import ctypes, resource, torch, torchpool.functional as P
torch.set_num_threads(1)
def bytes_in_use(field):  # 0 is the address space, 1 the resident part.
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()
"""


def run_in_a_fresh_process(code):
    subprocess.run([sys.executable, "-c", PRELUDE + textwrap.dedent(code)], check=True, timeout=600)


@linux_only
@pytest.mark.integration
def test_refusals_and_huge_windows_need_no_memory():
    run_in_a_fresh_process("""
        x = torch.ones(1, 1, 4, 4)
        resource.setrlimit(resource.RLIMIT_AS, (bytes_in_use(0) + 2**28, resource.RLIM_INFINITY))
        for call, message in [
            (lambda: P.max_pool2d(x, 2**62, 1, 0, 2**40, True), "kernel_size"),
            (lambda: P.avg_pool2d(x, 2, 1, 2**31), "padding"),
            (lambda: P.avg_pool3d(x, 1, 1, 2**29), "more than 2^63-1 elements"),
            (lambda: P.adaptive_avg_pool2d(x, 2**31 - 1), "overflow"),
            (lambda: P.max_pool2d(x, 1, 1, 2**20), "allocate"),
            (lambda: P.adaptive_max_pool2d(x, 2**20, True), "allocate"),
            (lambda: P.max_unpool2d(x, x.long(), 2**20), "allocate"),
            (lambda: P.dilate(x, (1, 1, 2**20, 2**20)), "allocate"),
        ]:
            try:
                call()
            except RuntimeError as error:
                assert message in str(error), error
            else:
                raise AssertionError(message)

        for pool in (P.max_pool2d, P.avg_pool2d):
            pool(x.requires_grad_(), 2**31 - 1, 1, "same").sum().backward()
    """)


@linux_only
@pytest.mark.integration
def test_scratch_is_a_few_megabytes_whatever_the_window():
    run_in_a_fresh_process("""
        def peak():
            lines = open("/proc/self/status").read().splitlines()
            return next(int(line.split()[1]) for line in lines if "VmHWM" in line) << 10

        def transposed(x):
            return P.adaptive_avg_pool1d_grad(x, x[..., :7])

        for shape, call in [
            ((3_000_001, 3), lambda x: P.adaptive_avg_pool2d(x, (7, 2))),
            ((3_000_001, 3), lambda x: P.adaptive_max_pool2d(x, (7, 2), True)[1]),
            ((200, 200, 200), lambda x: P.avg_pool3d(x, 199, 1)),
            ((200, 200, 200), lambda x: P.avg_pool3d(x, 101, 1, 50)),
            ((10**7,), lambda x: P.max_pool1d(x, 3, 1, 0, 4_999_900)),
            ((10**7,), lambda x: P.max_pool1d(x, 9_999_000, 3)),
            ((10**7,), transposed),
            ((10**6,), lambda x: P.median_pool1d(x, 20_001, 1)),
            ((30_000,), lambda x: P.median_pool1d(x, 2 * 10**6 + 1, 1, "same")),
            ((600, 600), lambda x: P.median_pool2d(x, 101, 1)),
        ]:
            x = torch.ones(1, 1, *shape)
            ctypes.CDLL(None).malloc_trim(0)
            open("/proc/self/clear_refs", "w").write("5")  # Resets the peak.
            before = peak()
            result = call(x)
            assert peak() - before - result.nbytes < 8 << 20, (shape, peak() - before)
            del x, result
    """)


@pytest.fixture
def watchdog():
    """Ends the process of a test that hangs in a kernel, which no signal would interrupt."""
    faulthandler.dump_traceback_later(600, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.usefixtures("watchdog")
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("dilation", [1, 3])
def test_work_follows_the_real_taps(rank, dilation, device):
    """A kernel that visited the padding would take 10^12 steps or more, and so hang."""
    x = distinct(1, 512 if rank == 1 else 3, *[5] * rank, device=device)
    kernel = 2**29 + 1 if rank < 3 else 2**20 + 1
    for family, options in [("max_pool", {}), ("avg_pool", {"count_include_pad": False})]:
        pool = partial(function(family, rank), stride=1, padding="same", dilation=dilation)
        huge, small = (partial(pool, kernel_size=size, **options) for size in (kernel, 9))
        torch.testing.assert_close(with_gradient(huge, x), with_gradient(small, x))


@pytest.mark.usefixtures("watchdog")
@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_work_follows_the_real_taps_beside_padding_on_another_axis(name):
    """So would one that went down the columns that hold only padding."""
    length = 3_000_000
    result = function(name, 2)(torch.ones(1, 1, length, 1), (length, 1), 1, (0, length))
    assert (result == 1).nonzero().tolist() == [[0, 0, 0, length]]


@pytest.mark.integration
def test_a_signal_stops_a_long_kernel():
    """Each call would take hours, so a thread that went on would hang the test."""
    run_in_a_fresh_process("""
        import signal
        x, scattered = torch.rand(1, 2, 4000, 4000), torch.rand(401, 401) < 0.5
        windows = 2, "floor", [401, 401], [1, 1], [0] * 4, [1, 1], False
        taps = "".join("01"[tap] for tap in scattered.flatten().tolist())
        calls = [
            lambda: P.median_pool2d(x, 401, 1, footprint=scattered),
            lambda: torch.ops.torchpool._quantile_pool(x, None, *windows, taps, 0.5, False),
        ]

        def pool_and_go_on(*_):
            assert P.median_pool1d(torch.arange(99.0)[None], 99).item() == 49
            after_some_work(stop)

        def stop(*_):
            raise error

        def after_some_work(handler):
            signal.signal(signal.SIGPROF, handler)
            signal.setitimer(signal.ITIMER_PROF, 0.2)

        for threads, error in [(1, ValueError("mine")), (2, KeyboardInterrupt())]:
            torch.set_num_threads(threads)
            for call in calls:
                try:
                    after_some_work(pool_and_go_on)
                    call()
                except BaseException as caught:
                    assert caught is error, caught
                else:
                    raise AssertionError("the call ended")
    """)


def test_python_threads(device):
    # Large enough for the kernels to open parallel regions of their own.
    inputs = [distinct(2, 4, 90 + n, 100 - n, device=device) for n in range(16)]
    expected = [with_gradients(all_operations, x) for x in inputs]
    with ThreadPoolExecutor(8) as threads:
        actual = list(threads.map(lambda x: with_gradients(all_operations, x), inputs))
    assert_equal(actual, expected)


def shrink(images):
    return P.avg_pool2d(P.max_pool2d(torch.stack(images), 3, 1, 1), 2)


@pytest.mark.integration
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_data_loader_workers(context):
    images = list(torch.randn(4, 3, 256, 256))
    expected = shrink(images)  # Starts this process's thread pool before the fork.
    loader = DataLoader(
        images, 2, num_workers=1, collate_fn=shrink, multiprocessing_context=context, timeout=300
    )
    assert_equal(torch.cat(list(loader)), expected)


@linux_only
@pytest.mark.integration
def test_many_calls_do_not_grow_memory():
    run_in_a_fresh_process("""
        def five_calls(n):
            block = 1 + n % 997
            x = torch.ones(1, 2, 3 + n % 13, 3 + n % 29, requires_grad=True)
            values, indices = P.max_pool2d(x, 2, 1 + n % 3, return_indices=True)
            y = P.max_unpool2d(values, indices, 2, output_size=x.shape)
            P.avg_pool2d(y, 1 + n, 1 + n, "same").sum().backward()
            P.global_max_pool1d(torch.ones(1, 2, block), layout=f"CW{block}c")
            try:
                P.max_pool2d(x, 2, layout=f"CHW{n + 100}c")
            except ValueError:
                pass

        for n in range(22_000):
            five_calls(n)
            if n == 2_000:
                before = bytes_in_use(1)
        assert bytes_in_use(1) - before < 2**20, bytes_in_use(1) - before
    """)
