"""Runs the same code with the switch off and on, and sees whose kernels it reaches."""

import weakref
from collections import Counter

import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import torchpool

# Those that do arithmetic unless one of ours runs inside them.
_KERNELS = ("_with_indices", "_backward", "avg_pool2d", "avg_pool3d", "adaptive_max_pool2d")
_KERNELS += ("adaptive_max_pool3d", "max_pool1d", "unpool2d", "unpool3d")
_KERNELS += ("fractional_max_pool2d", "fractional_max_pool3d")


def kernels_reached(function):
    """The result, how often each operator of ours ran, and those of torch that ran without us."""

    def has_ours(event):
        return event.name.startswith("torchpool::") or any(map(has_ours, event.cpu_children))

    with torch.autograd.profiler.profile(use_kineto=False) as profiler:
        result = function()
    events = [event for event in profiler.function_events if "pool" in event.name]
    ours = Counter(e.name.partition("::_")[2] for e in events if e.name.startswith("torchpool::_"))
    stock = [e for e in events if e.name.startswith("aten::") and e.name.endswith(_KERNELS)]
    return result, ours, [event.name for event in stock if not has_ours(event)]


def is_served(device="cpu"):
    return bool(kernels_reached(lambda: torch.max_pool1d(torch.ones(1, 2, device=device), 2))[1])


def assert_same(actual, expected, **tolerances):
    assert_close(actual, expected, equal_nan=True, **tolerances)
    for a, b in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        if isinstance(a, torch.Tensor):
            assert (type(a), a.stride(), a.requires_grad) == (type(b), b.stride(), b.requires_grad)


def assert_served(function, **tolerances):
    """With the switch on, `function` gives what it did, and pools on our kernels alone."""
    expected = function()
    with torchpool.enable():
        actual, ours, stock = kernels_reached(function)
    assert ours and not stock, stock
    assert_same(actual, expected, **tolerances)
    return ours


def saved_bytes(function, *arguments):
    """What autograd still keeps once `function` has returned, without parameters."""

    class Box:
        def __init__(self, tensor):
            self.tensor = tensor.detach()
            if not isinstance(tensor._base if tensor._is_view() else tensor, torch.nn.Parameter):
                boxes.add(self)

    boxes = weakref.WeakSet()
    with torch.autograd.graph.saved_tensors_hooks(Box, lambda box: box.tensor):
        result = function(*arguments)
    assert result.requires_grad
    storages = [box.tensor.untyped_storage() for box in boxes]
    return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())
