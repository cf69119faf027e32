"""Finds each ReLU that feeds only a max pooling, in Sequentials and in graphs."""

import functools
import operator
import re
import warnings
from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import Any, TypeVar

import torch
from torch import fx, nn

from torchpool import _torch_private as torch_private
from torchpool._adopt.pool_first import (
    FUNCTIONS,
    Step,
    function_named,
    is_eager,
    is_maker,
    is_pair,
    is_watched,
    pool_first,
)

Model = TypeVar("Model", bound=nn.Module)

# What torch.export makes of the layers that `is_maker` knows.
_EXPORTED_MAKERS = re.compile(r"aten\.(conv|linear|(batch|instance|group|layer)_norm)")


def fuse(model: Model) -> Model:
    """Where a ReLU feeds only a max pooling, pools first and rectifies the smaller result.

    Autograd then keeps no tensor of the larger size. It looks in every ``nn.Sequential`` and
    ``fx.GraphModule`` of ``model``, which it changes in place. Wherever the other order could be
    told apart, as by a hook, the pair runs as written. ``revert`` undoes it. It warns if it finds
    no pair.

    Returns:
        ``model``.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"fuse: model must be a torch.nn.Module, got {type(model).__name__}")
    has_pair = False
    for module in model.modules():
        if isinstance(module, fx.GraphModule):
            if sum(_fuse_graph(module, graph) for graph in graphs_of(module)):
                module.recompile()
            has_pair |= any(
                node.target is pool_first for g in graphs_of(module) for node in g.nodes
            )
        elif isinstance(module, nn.Sequential) and any(starmap(is_pair, pairwise(_layers(module)))):
            has_pair = True
            if not isinstance(module, _PoolsFirst):
                original: type = type(module)
                module.__class__ = _fused_class(original)
    if not has_pair:
        warnings.warn(f"fuse: {_why_no_pair(model)}", stacklevel=2)
    return model


def _why_no_pair(model: nn.Module) -> str:
    if isinstance(model, torch.jit.ScriptModule):
        return "a TorchScript model cannot be fused, and is unchanged"
    problem = "found no ReLU that feeds only a max pooling, so the model is unchanged."
    for module in model.modules():
        if not type(module).__module__.startswith(("torch.", "torchpool.")):
            return (
                f"{problem} It cannot see into the forward of {type(module).__name__}. If a pair "
                "is in there, use model = torchpool.fuse(torch.fx.symbolic_trace(model))"
            )
    return f"{problem} No other activation or pooling can be swapped; try torchpool.enable() alone"


def unfuse(module: nn.Module) -> None:
    """Undoes what `fuse` did to `module` itself."""
    if isinstance(module, fx.GraphModule):
        if sum(map(_unfuse_graph, graphs_of(module))):
            module.recompile()
    elif "_as_written" in vars(type(module)):
        module.__class__ = vars(type(module))["_as_written"]


def can_unfuse(module: nn.Module) -> bool:
    """Not if something, such as FSDP, has since given it a subclass of its fused class."""
    return not isinstance(module, _PoolsFirst) or "_as_written" in vars(type(module))


def graphs_of(module: nn.Module) -> set[fx.Graph]:
    """torchvision's feature extractors have one for training and one for evaluation."""
    return {value for value in vars(module).values() if isinstance(value, fx.Graph)}


def as_written(graph: fx.Graph) -> fx.Graph:
    """A copy of `graph` as it was before `fuse`."""
    copy = fx.Graph()
    copy.graph_copy(graph, {})
    _unfuse_graph(copy)
    return copy


class _PoolsFirst(nn.Sequential):
    def forward(self, input):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():
            pass  # TorchScript does not compile the other branch.
        elif is_eager(input):
            return _run_fused(list(_layers(self)), input)
        for layer in self:
            input = layer(input)
        return input


def _layers(sequential: nn.Sequential) -> Iterator[nn.Module]:
    """A pair can straddle the end of an inner Sequential, so those that only loop are opened."""
    for layer in sequential:
        kind = type(layer)
        only_loops = getattr(kind, "forward", None) in (nn.Sequential.forward, _PoolsFirst.forward)
        if only_loops and kind.__call__ is nn.Module.__call__ and not is_watched(layer):
            yield from _layers(layer)  # type: ignore[arg-type]
        else:
            yield layer


def _run_fused(layers: list[nn.Module], input: Any) -> Any:
    is_private = False
    while layers:
        layer = layers.pop(0)
        if layers and is_pair(layer, layers[0]):
            input, is_private = pool_first(input, layer, layers.pop(0), is_private), False
        else:
            is_private = is_maker(layer)  # Before the call, in which a hook can remove itself.
            input = layer(input)
    return input


@functools.cache
def _fused_class(original: type) -> type[nn.Sequential]:
    """Ours comes after a subclass, so that it stands in only where Sequential's own would run."""
    bases = (_PoolsFirst,) if original is nn.Sequential else (original, _PoolsFirst)
    members = {
        "__module__": original.__module__,
        "__reduce_ex__": lambda self, _: (new_fused, (original,), self.__getstate__()),
        "_as_written": original,
    }
    return type(original.__name__, bases, members)


def new_fused(original: type) -> nn.Sequential:
    """Pickles name this function, since they cannot name a class that is made at run time."""
    return object.__new__(_fused_class(original))


def has_mask(node: fx.Node) -> bool:
    """For a call of a pooling layer or function."""
    positional = node.args[1:] if node.op == "call_module" else ()
    return any(mask is not None for mask in (*positional, node.kwargs.get("mask")))


def _step(root: fx.GraphModule, node: fx.Node) -> Step | None:
    """What `node` does to its first argument, if `pool_first` could do it."""
    if not node.args or not isinstance(node.args[0], fx.Node):
        return None
    # Under a mask a window can be empty, and a ReLU must not change its -inf.
    if has_mask(node):
        return None
    if node.op == "call_module":
        return root.get_submodule(str(node.target))
    for name in FUNCTIONS:
        if function_named(name) is node.target or name == f"Tensor.{node.target}":
            return name, node.args[1:], dict(node.kwargs)
    return None


def _reads_shape(node: Any) -> bool:
    if not isinstance(node, fx.Node):
        return False
    if node.target is operator.getitem:
        return _reads_shape(node.args[0])
    if node.target is getattr:
        return bool(node.args[1] == "shape")
    return node.op == "call_method" and node.target in ("size", "dim")


def _feeds_only(activation: fx.Node, pool: fx.Node) -> bool:
    """And nothing runs between them, but for the shapes that the pooling's options are made of."""
    node = activation.next
    while _reads_shape(node):
        node = node.next
    others = activation.users.keys() - {pool}
    if activation.op == "call_module":  # A hook could give its result another shape.
        return node is pool and not others
    return node is pool and all(map(_reads_shape, others))


def _maker(source: fx.Node, activation: fx.Node) -> fx.Node | bool:
    """The last argument of `pool_first`."""
    if list(source.users) != [activation]:
        return False
    if source.op == "call_module":
        return source.graph.get_attr(str(source.target))
    return source.op == "call_function" and bool(_EXPORTED_MAKERS.match(str(source.target)))


def _fuse_graph(root: fx.GraphModule, graph: fx.Graph) -> bool:
    """Returns whether there was anything to fuse."""
    is_changed = False
    for pool in list(graph.nodes):
        activation = pool.args[0] if (step := _step(root, pool)) is not None else None
        if activation is None or not is_pair(_step(root, activation), step):
            continue
        if not _feeds_only(activation, pool):
            continue
        source = activation.args[0]
        with graph.inserting_before(pool):
            steps = [_as_argument(root, node) for node in (activation, pool)]
            fused = graph.call_function(pool_first, (source, *steps, _maker(source, activation)))
        torch_private.copy_meta(pool, fused, is_opaque=True)  # Unpickling traces the code again.
        pool.replace_all_uses_with(fused)
        graph.erase_node(pool)
        activation.replace_all_uses_with(source)
        graph.erase_node(activation)
        is_changed = True
    return is_changed


def _as_argument(root: fx.GraphModule, node: fx.Node) -> Any:
    return node.graph.get_attr(str(node.target)) if node.op == "call_module" else _step(root, node)


def _unfuse_graph(graph: fx.Graph) -> bool:
    """Returns whether there was anything to undo."""
    pairs = [node for node in graph.nodes if node.target is pool_first]
    for fused in pairs:
        value, *steps, _maker = fused.args
        with graph.inserting_before(fused):
            for step in steps:
                value = _call(graph, step, value)
        torch_private.copy_meta(fused, value, is_opaque=False)
        operands = fused.all_input_nodes
        fused.replace_all_uses_with(value)
        graph.erase_node(fused)
        for node in operands:
            if node.op == "get_attr" and not node.users:
                graph.erase_node(node)
    return bool(pairs)


def _call(graph: fx.Graph, step: Any, input: Any) -> fx.Node:
    if isinstance(step, fx.Node):
        return graph.call_module(str(step.target), (input,))
    name, args, kwargs = step
    if name.startswith("Tensor."):
        return graph.call_method(name.removeprefix("Tensor."), (input, *args), dict(kwargs))
    return graph.call_function(function_named(name), (input, *args), dict(kwargs))
