"""What `profile` reports. Where a test needs times, it sets the clock."""

import gc
import re
import sys
import threading
import weakref
from contextlib import nullcontext, suppress

import pytest
import torch
import torch.nn.functional as F
from support import channels_last
from support.switching import assert_same, kernels_reached
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import torchpool
from torchpool._adopt import profile as _profile
from torchpool._timing import Seconds


@pytest.fixture(autouse=True)
def short_repeats(monkeypatch):
    monkeypatch.setattr(_profile, "_SECONDS_FOR_EACH_CALL", 0)


def rows(report):
    """The cells of each row, by its first."""
    lines = str(report).partition("\n\n")[0].splitlines()[1:]
    return {(cells := re.split(r" {2,}", line))[0]: cells[1:] for line in lines}


def test_a_row_for_each_distinct_call(device):
    x = torch.randn(2, 3, 8, 8, device=device)

    def program(x, *, function):
        for _ in range(3):
            F.max_pool2d(x, 3, 2, 1)
        F.avg_pool2d(channels_last(x).double().requires_grad_(), (2, 3)).sum().backward()
        F.adaptive_avg_pool2d(x, 1), F.interpolate(x, size=3, mode="area")
        F.max_pool1d(x[0, :, ::2], function)

    table = rows(torchpool.profile(program, x, function=2))
    assert {name: " ".join(cells[:5]) for name, cells in table.items()} == {
        "max_pool2d(3, stride=2, padding=1)": "2x3x8x8 float32 channels-first forward 3",
        "avg_pool2d(2x3)": "2x3x8x8 float64 channels-last forward+backward 1",
        "adaptive_avg_pool2d(1)": "2x3x8x8 float32 channels-first forward 1",
        "adaptive_avg_pool2d(3)": "2x3x8x8 float32 channels-first forward 1",
        "max_pool1d(2)": "3x4x8 float32 strided forward 1",
    }
    assert all(float(time) > 0 for cells in table.values() for time in cells[5:7])


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: F.fractional_max_pool2d(x, 2, 2), "torchpool has no fractional pooling"),
        (lambda x: F.max_pool2d(x.to_mkldnn(), 2), "not a plain dense tensor"),
        (lambda x: F.max_pool2d(x[:0], 2), "an empty tensor"),
    ],
)
def test_why_torch_keeps_a_call(call, reason):
    report = torchpool.profile(call, torch.randn(2, 3, 8, 8))
    assert [cells[-1] for cells in rows(report).values()] == [f"torch keeps it: {reason}"]
    assert str(report).endswith("1.00x")


def test_calls_differ_by_their_input_too_and_the_dearest_comes_first(monkeypatch):
    monkeypatch.setattr(_profile, "time_pool", lambda _, x, __: Seconds(x.numel(), 0.0))
    report = torchpool.profile(lambda: [F.max_pool1d(torch.ones(n, 2), 2) for n in (4, 8, 6)])
    assert re.findall(r"\dx2", str(report)) == ["8x2", "6x2", "4x2"]


def test_a_call_that_torch_cannot_repeat():
    x, indices = torch.ones(1, 2, 2), torch.zeros(1, 2, 2, dtype=torch.int64)

    def program():
        F.max_unpool2d(x, indices, 2)
        indices.fill_(99)

    assert "it could not be repeated" in str(torchpool.profile(program))


def test_what_is_already_on_our_kernels_promises_no_gain():
    model = nn.Sequential(nn.ReLU(), nn.MaxPool2d(2), torchpool.nn.AvgPool2d(2))
    report = str(torchpool.profile(torchpool.fuse(model), torch.randn(2, 3, 8, 8)))
    assert report.startswith("No call reached") and report.endswith("1.00x")


def test_a_call_without_pooling():
    text = str(torchpool.profile(torch.ones, 3))
    assert text.startswith("No call reached") and "Pooling is 0.0%" in text
    assert "not be noticeably faster" in text and text.endswith("1.00x")


@pytest.mark.parametrize(
    ("ours", "runs_backward", "ending"),
    [
        (Seconds(0.25, 0.5), True, r"60\.0% of the call's 10000\.0 ms\.\n.* 1\.82x"),
        (Seconds(0.25, 0.5), False, r"33\.3% of the call's 6000\.0 ms\.\n.* 1\.33x"),
        (Seconds(2.0, 4.0), True, r"not be noticeably faster\.\n.* 0\.62x"),
    ],
)
def test_the_share_and_the_speed_up(ours, runs_backward, ending, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(_profile, "now", lambda device=None: clock[0])
    times = iter([Seconds(1.0, 2.0), ours])
    monkeypatch.setattr(_profile, "time_pool", lambda *_: next(times))

    def program(x):
        clock[0] += 4
        total = sum(F.max_pool1d(x, 2).sum() for _ in range(2))
        if runs_backward:
            total.backward()

    report = torchpool.profile(program, torch.randn(3, 8, requires_grad=True))
    assert re.search(f"{ending}$", str(report)), report


def test_the_time_of_pooling_is_taken_out_once(monkeypatch):
    """Packing takes a second, and unpacking pools again, as a checkpoint does."""
    clock = [0.0]
    monkeypatch.setattr(_profile, "now", lambda device=None: clock[0])
    monkeypatch.setattr(_profile, "time_pool", lambda *_: Seconds(0.5, 0.5))

    def pool(x):
        def pack(tensor):
            clock[0] += 1
            return tensor.detach()

        def unpack(tensor):
            with torch.enable_grad(), saved_tensors_hooks(pack, lambda tensor: tensor):
                F.avg_pool2d(x, 1)
            return tensor

        with saved_tensors_hooks(pack, unpack):
            return F.avg_pool2d(x, 2)

    def program(x):
        clock[0] += 10
        pool(x).sum().backward()

    report = torchpool.profile(program, torch.ones(1, 2, 2, requires_grad=True))
    assert clock == [12] and "of the call's 11500.0 ms" in str(report)


def test_a_graph_that_outlives_it_keeps_no_hook(monkeypatch):
    outputs, x = [], torch.ones(1, 2, 2, requires_grad=True)
    torchpool.profile(lambda: outputs.append(F.max_pool2d(x, 2)))
    monkeypatch.setattr(_profile, "now", None)
    outputs[0].backward()


@pytest.mark.parametrize("is_enabled", [False, True])
def test_it_does_nothing_but_run_the_call_once(is_enabled):
    def run(call):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.Dropout(), nn.MaxPool2d(2))
        x, seen = torch.randn(2, 1, 4, 4), []
        model[3].register_forward_hook(lambda _, inputs, __: seen.append(weakref.ref(inputs[0])))
        call(lambda: model(x).sum().backward())
        is_on = bool(kernels_reached(lambda: F.max_pool2d(x, 2))[1])
        assert is_on == is_enabled and [ref() for ref in seen] == [None]
        return model.state_dict(), [p.grad for p in model.parameters()], torch.get_rng_state()

    with torchpool.enable():
        if not is_enabled:
            torchpool.disable()
        assert_same(run(torchpool.profile), run(lambda step: step()))


def in_a_thread(x):
    thread = threading.Thread(target=F.max_pool2d, args=(x, 2))
    thread.start(), thread.join()


def checkpointed(x):
    pooled = checkpoint(lambda x: F.max_pool2d(x, 2).sin(), x.requires_grad_(), use_reentrant=False)
    pooled.sum().backward()


@pytest.mark.parametrize(
    ("program", "count"),
    [
        (in_a_thread, 1),
        (checkpointed, 2),
        (torch.inference_mode()(lambda x: F.avg_pool2d(x + 1, 2)), 1),
        (torch.autocast("cpu")(lambda x: F.max_pool3d(x.bfloat16(), 2)), 1),
        (torch.func.vmap(lambda x: F.avg_pool2d(x, 2)), 1),
        (torch.func.grad(lambda x: F.max_pool2d(x, 2).sum()), 1),
        (lambda x: F.max_unpool2d(x, torch.zeros_like(x).long(), 2), 1),
    ],
)
def test_calls_are_found_wherever_they_are_made(program, count):
    (cells,) = rows(torchpool.profile(program, torch.randn(2, 3, 4, 4))).values()
    assert int(cells[4]) == count and cells[-1].endswith("x")


@pytest.mark.parametrize("is_enabled", [False, True])
@pytest.mark.parametrize(
    "pool", [nn.MaxPool1d(2), nn.AvgPool1d(2), nn.AdaptiveMaxPool1d(2)], ids=str
)
def test_a_result_that_is_changed_in_place(pool, is_enabled):
    model = nn.Sequential(nn.Conv1d(1, 2, 1), pool, nn.ReLU(inplace=True))
    with torchpool.enable() if is_enabled else nullcontext():
        report = torchpool.profile(lambda: model(torch.randn(2, 1, 8)).sum().backward())
    assert [(row.forwards, row.backwards) for row in report._rows] == [(1, 1)]


def test_a_call_whose_error_is_caught_gets_no_row():
    def program(x):
        for kernel in (9, 0, 2):
            with suppress(RuntimeError):
                F.max_pool2d(x, kernel)

    assert list(rows(torchpool.profile(program, torch.ones(1, 4, 4)))) == ["max_pool2d(2)"]


def test_a_call_is_repeated_on_its_tensor_on_both_kernels(monkeypatch):
    def time_pool(pool, input, duration):
        runs.append((input.data_ptr(), bool(kernels_reached(lambda: pool(input))[1])))
        return Seconds(1.0, 0.0)

    runs, x = [], torch.randn(2, 4, 4)
    monkeypatch.setattr(_profile, "time_pool", time_pool)
    with torchpool.enable():
        torchpool.profile(F.max_pool2d, x, 2)
    assert runs == [(x.data_ptr(), False), (x.data_ptr(), True)]


def pools_and_keeps(batch):
    x = torch.ones(1, 4, 4 + batch[0])
    F.max_pool2d(x, 2)
    storage = weakref.ref(x.untyped_storage())
    del x
    return storage() is not None


def test_inputs_are_kept_only_until_it_returns():
    def program():
        x = torch.ones(1, 4, 4, requires_grad=True)
        F.max_pool2d(x, 2).sum().backward()
        storages.append(weakref.ref(x.untyped_storage()))

    storages = []
    gc.disable()
    try:
        report = torchpool.profile(program)
        assert rows(report) and storages[0]() is None
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_keeps_nothing():
    loader = DataLoader(
        range(2), num_workers=1, collate_fn=pools_and_keeps, multiprocessing_context="fork"
    )
    kept = []
    torchpool.profile(lambda: kept.extend([pools_and_keeps([0]), *loader]))
    assert kept == [True, False, False]


def test_errors_pass_through_and_end_the_profile():
    with pytest.raises(RuntimeError, match="Output size is too small"):
        torchpool.profile(F.max_pool2d, torch.ones(1, 2, 2), 3)
    assert torchpool._extension.C.set_observer(None) is None
    with pytest.raises(TypeError, match="profile: function must be callable, got Tensor"):
        torchpool.profile(torch.ones(1))
