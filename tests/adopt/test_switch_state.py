"""Turning the switch on and off, beside other threads and other libraries."""

import subprocess
import sys
import threading

import pytest
import torch
from support.switching import is_served

import torchpool


@pytest.fixture(autouse=True)
def ends_off():
    yield
    was_on = torchpool.is_enabled()
    torchpool.disable()
    assert not was_on


@pytest.mark.parametrize(
    ("devices", "served"),
    [
        (None, "cpu cuda"),
        ("cpu", "cpu"),
        ("CUDA", "cuda"),
        (torch.device("cpu"), "cpu"),
        (["cuda", "cpu", "cpu"], "cpu cuda"),
        ((), ""),
    ],
)
def test_only_the_named_devices_are_served(devices, served, device):
    with torchpool.enable():
        with torchpool.enable(devices=devices):
            assert is_served(device) == (device in served)
            assert torchpool.is_enabled() == bool(served)
        assert is_served(device)


@pytest.mark.parametrize(
    ("devices", "error"),
    [("mps", ValueError), ("cuda:0", ValueError), (["cpu", 0], TypeError), (True, TypeError)],
)
def test_bad_devices_leave_the_switch_alone(devices, error):
    with pytest.raises(error, match="enable: devices must be 'cpu', 'cuda' or a sequence"):
        torchpool.enable(devices=devices)


@pytest.mark.parametrize("enters_late", [False, True])
def test_blocks_that_overlap_on_two_threads(enters_late):
    has_begun, first_has_ended, seen = threading.Event(), threading.Event(), []

    def second():
        block = torchpool.enable()
        if enters_late:
            has_begun.set(), first_has_ended.wait()
        with block:
            has_begun.set(), first_has_ended.wait()
            seen.append(is_served())

    thread = threading.Thread(target=second)
    with torchpool.enable():
        thread.start(), has_begun.wait()
    first_has_ended.set(), thread.join()
    assert seen == [True]


def test_an_exit_restores_the_state_whatever_was_called_inside():
    with torchpool.enable(devices="cuda") as block:
        _kept = torchpool.enable()
    assert not torchpool.is_enabled()
    with block:
        assert torchpool.is_enabled() and not is_served()
    torchpool.enable()
    with torchpool.enable():
        torchpool.disable()
    assert is_served()
    torchpool.disable()


def test_as_a_decorator():
    @torchpool.enable()
    def inside(device):
        return is_served(device)

    assert not torchpool.is_enabled()
    assert inside("cpu") and inside.__name__ == "inside"
    with pytest.raises(TypeError, match="only a plain function"):
        torchpool.enable()(lambda: (yield))
    with pytest.raises(TypeError, match="positional"):
        torchpool.enable(inside)


OVERRIDDEN = """
import torch, torchpool, warnings
from torch.nn.functional import avg_pool2d, max_pool2d

warnings.simplefilter("ignore")
x = torch.ones(1, 1, 2, 2, requires_grad=True)

def override():
    library = torch.library.Library("aten", "IMPL")
    for name, key in [
        ("avg_pool2d", "CPU"),
        ("avg_pool2d", "Autograd"),
        ("max_pool2d", "CPU"),
        ("max_pool2d_with_indices", "AutogradCPU"),
    ]:
        library.impl(name, lambda x, *_: x * 7, key, allow_override=True)
    return library

for _ in ("before the first use", "after it"):
    library = override()
    with torchpool.enable():
        pass
    torchpool.profile(torch.sin, x)
    assert avg_pool2d(x, 2).sum() == 28
    library._destroy()
    for pool in (avg_pool2d, max_pool2d):
        assert pool(x, 2).item() == pool(x.detach(), 2).item() == 1
        with torchpool.enable():
            assert "torchpool" in pool(x, 2).grad_fn.name()
"""


def test_another_librarys_override_may_come_and_go():
    run = subprocess.run([sys.executable, "-c", OVERRIDDEN], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def enable_in_worker(_worker):
    torchpool.enable()


def is_served_in_worker(_batch):
    return is_served()


@pytest.mark.integration
def test_a_spawned_worker_starts_with_the_switch_off_and_can_enable_it():
    def ask(**options):
        options |= {"collate_fn": is_served_in_worker, "multiprocessing_context": "spawn"}
        return list(torch.utils.data.DataLoader([0], num_workers=1, **options))

    with torchpool.enable():
        assert ask() == [False]
    assert ask(worker_init_fn=enable_in_worker) == [True]
