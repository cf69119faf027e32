"""What `profile` reports. Where a test needs times, it sets the clock."""

import gc
import os
import re
import sys
import threading
import weakref
from contextlib import nullcontext, suppress

import pytest
import torch
import torch.nn.functional as F
from support import channels_last
from support.switching import assert_same, kernels_reached, saved_bytes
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
    """The cells of each row: place, calls, backward passes, any times, and what was pooled."""
    lines = str(report).partition("\n\n")[0].splitlines()[1:]
    return [re.split(r" {2,}", line) for line in lines]


def place(function, lines_below=0):
    path = function.__code__.co_filename.removeprefix(os.getcwd() + os.sep)
    return f"{path}:{function.__code__.co_firstlineno + lines_below}"


@pytest.fixture
def a_second_for_each_element(monkeypatch):
    monkeypatch.setattr(_profile, "time_pool", lambda _, x, __: Seconds(x.numel(), x.numel()))


def test_a_row_for_each_place(device):
    x = torch.randn(2, 3, 8, 8, device=device)

    def program(x, *, function):
        for _ in range(3):
            nn.MaxPool2d(3, 2, 1)(x)
        F.avg_pool2d(channels_last(x).double().requires_grad_(), (2, 3)).sum().backward()
        F.adaptive_avg_pool2d(x, 1)
        F.interpolate(x, size=3, mode="area")
        F.max_pool1d(x[0, :, ::2], function)
        F.max_pool2d(x, 3, 2, 1)

    table, usual = rows(torchpool.profile(program, x, function=2)), "float32 channels-first"
    assert {cells[0]: (*cells[1:3], cells[-1]) for cells in table} == {
        place(program, 2): ("3", "0", f"max_pool2d(3, stride=2, padding=1) of 2x3x8x8 ({usual})"),
        place(program, 3): ("1", "1", "avg_pool2d(2x3) of 2x3x8x8 (float64 channels-last)"),
        place(program, 4): ("1", "0", f"adaptive_avg_pool2d(1) of 2x3x8x8 ({usual})"),
        place(program, 5): ("1", "0", f"adaptive_avg_pool2d(3) of 2x3x8x8 ({usual})"),
        place(program, 6): ("1", "0", "max_pool1d(2) of 3x4x8 (float32 strided)"),
        place(program, 7): ("1", "0", f"max_pool2d(3, stride=2, padding=1) of 2x3x8x8 ({usual})"),
    }
    assert all(float(time) > 0 for cells in table for time in cells[3:5])


def test_the_place_is_in_an_installed_package_only_if_the_user_has_none():
    library = {"__name__": "library", "F": F}
    exec(compile("pool = lambda x: F.max_pool1d(x, 2)", "/site-packages/lib.py", "exec"), library)
    graph, x = torch.fx.symbolic_trace(nn.MaxPool1d(2)), torch.ones(1, 2)

    def program():
        library["pool"](x), graph(x)
        in_a_thread(x, library["pool"])

    found = {cells[0]: cells[1] for cells in rows(torchpool.profile(program))}
    assert found == {place(program, 1): "2", "/site-packages/lib.py:1": "1"}


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: F.max_pool2d(x.to_mkldnn(), 2), "not a plain dense tensor"),
        (lambda x: F.max_pool2d(x[:0], 2), "an empty tensor"),
    ],
)
def test_why_torch_keeps_a_call(call, reason):
    report = torchpool.profile(call, torch.randn(2, 3, 8, 8))
    assert [cells[-1].partition("; ")[2] for cells in rows(report)] == [f"torch keeps it: {reason}"]
    assert str(report).endswith("1.00x")


def test_the_costliest_place_comes_first_and_so_does_its_shape(a_second_for_each_element):
    def program():
        F.max_pool1d(torch.ones(20, 2), 2)
        [F.max_pool1d(torch.ones(n, 1, 2), 2) for n in (4, 16, 8, 0)]
        F.max_pool1d(torch.ones(24, 2), 2)

    table = rows(torchpool.profile(program))
    assert [cells[0] for cells in table] == [place(program, line) for line in (2, 3, 1)]
    assert re.search("of 16x1x2, 8x1x2 and 2 more .*; torch keeps some: an empty", table[0][-1])


@pytest.mark.parametrize("kernel", [lambda length: 2, lambda length: length], ids=["2", "whole"])
def test_200_shapes_are_one_row_and_keep_few_inputs(kernel, a_second_for_each_element):
    def program():
        for length in lengths:
            x = torch.ones(1, length, requires_grad=True)
            F.max_pool1d(x, kernel(length)).sum().backward()
            storages.append(weakref.ref(x.untyped_storage()))
        del x
        assert sum(storage() is not None for storage in storages) == 4

    lengths, storages = range(16, 216), []
    (cells,) = rows(torchpool.profile(program))
    assert cells[1:4] == ["200", "200", f"{2 * sum(lengths) * 1e3:.3f}"]
    assert "and 198 more" in cells[-1]


@pytest.mark.parametrize("backwards", [0, 1, 2])
def test_a_backward_pass_counts_only_if_it_ran(backwards, a_second_for_each_element):
    def program(x):
        for output in [F.max_pool1d(x, 2) for _ in range(2)][:backwards]:
            output.sum().backward()

    (cells,) = rows(torchpool.profile(program, torch.ones(1, 4, requires_grad=True)))
    assert cells[1:4] == ["2", str(backwards), f"{(2 + backwards) * 4e3:.3f}"]


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        (
            [nn.Conv2d(2, 4, 1), nn.ReLU(True), nn.MaxPool2d(2), nn.ReLU(), nn.MaxPool2d(3)],
            [12, 12],
        ),
        ([nn.Conv1d(2, 4, 1), nn.ReLU(), nn.AdaptiveMaxPool1d(1)], [50]),
        ([nn.Conv1d(2, 4, 1), nn.ReLU(), nn.MaxPool1d(2), nn.GELU(), nn.MaxPool1d(2)], [40]),
        ([nn.Conv1d(2, 4, 1), nn.ReLU(), nn.AvgPool1d(2)], [40]),
    ],
)
@pytest.mark.filterwarnings("ignore:fuse. found no")
def test_what_fuse_would_save_in_one_step(layers, shape):
    def steps():
        for _ in range(3):
            model(x)  # A graph that is dropped,
            losses.append(model(x).sum())  # and one that is kept after its backward pass.
            losses[-1].backward()

    model, x, losses = nn.Sequential(*layers), torch.randn(2, 2, *shape), []
    promised = re.findall(r"fuse\(model\) would save up to (\S+) MB", str(torchpool.profile(steps)))
    saving = saved_bytes(model, x) - saved_bytes(torchpool.fuse(model), x)
    assert promised == ([f"{saving / 1e6:.3g}"] if saving else [])


@pytest.mark.integration
@pytest.mark.filterwarnings("error::UserWarning")
def test_it_says_when_compiled_code_ran():
    def with_a_break(x):
        for _ in range(2):
            torch._dynamo.graph_break()  # In a loop, so the pooling runs as it is.
            x = F.max_pool1d(x, 2)
        return x

    x = torch.ones(1, 4)
    hidden = torch.compile(lambda x: F.max_pool1d(x, 2), backend=lambda *_: lambda x: [x[:, :2]])
    for _ in ("as it is compiled", "and afterwards"):
        text = str(torchpool.profile(hidden, x))
        assert "is hidden from this report" in text and not re.search(r"No call|1\.00x", text)
    both = torchpool.profile(torch.compile(lambda x: with_a_break(x + 1), backend="eager"), x)
    assert rows(both)[0][1] == "2" and "hidden" in str(both) and "noticeably" not in str(both)
    assert "hidden" not in str(torchpool.profile(F.max_pool1d, x, 2))


def test_a_programs_gain_is_also_given_without_its_start_up(monkeypatch):
    clock, times = [0.0], iter([Seconds(2.0, 0.0), Seconds(1.0, 0.0)])
    monkeypatch.setattr(_profile, "now", lambda device=None: clock[0])
    monkeypatch.setattr(_profile, "time_pool", lambda *_: next(times))
    observer = _profile._Observer()
    clock[0] += 97
    F.max_pool1d(torch.ones(1, 2), 2)
    clock[0] += 1
    observer.end()
    text = str(observer.report(is_program=True))
    assert "97000 ms of start-up, it would gain 1.50x" in text and text.endswith("1.01x")
    assert "replace `profile` with `run`" in text and "noticeably" not in text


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


def in_a_thread(x, pool=lambda x: F.max_pool2d(x, 2)):
    thread = threading.Thread(target=pool, args=(x,))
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
    (cells,) = rows(torchpool.profile(program, torch.randn(2, 3, 4, 4)))
    assert int(cells[1]) == count and cells[-2].endswith("x")


@pytest.mark.parametrize("is_enabled", [False, True])
@pytest.mark.parametrize(
    "pool", [nn.MaxPool1d(2), nn.AvgPool1d(2), nn.AdaptiveMaxPool1d(2)], ids=str
)
def test_a_result_that_is_changed_in_place(pool, is_enabled):
    model = nn.Sequential(nn.Conv1d(1, 2, 1), pool, nn.ReLU(inplace=True))
    with torchpool.enable() if is_enabled else nullcontext():
        report = torchpool.profile(lambda: model(torch.randn(2, 1, 8)).sum().backward())
    assert [cells[1:3] for cells in rows(report)] == [["1", "1"]]


def test_a_call_whose_error_is_caught_gets_no_row():
    def program(x):
        for kernel in (9, 0, 2):
            with suppress(RuntimeError):
                F.max_pool2d(x, kernel)

    (cells,) = rows(torchpool.profile(program, torch.ones(1, 4, 4)))
    assert cells[1] == "1" and cells[-1].startswith("max_pool2d(2) of")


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
