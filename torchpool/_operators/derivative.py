"""The autograd node that every operator's derivative is written with."""

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from torch import Size, Tensor
from torch.autograd import Function
from torch.compiler import is_dynamo_compiling
from typing_extensions import TypeVarTuple, Unpack

from torchpool import _torch_private as torch_private
from torchpool._extension import C

R = TypeVar("R")
Rest = TypeVarTuple("Rest")


def is_unwatched(*tensors: Tensor | None) -> bool:
    """Whether a kernel that is no operator may read these: nothing records or differentiates."""
    return not is_dynamo_compiling() and all(
        t is None or (C.is_ordinary(t) and not C.is_differentiated(t)) for t in tensors
    )


class Derivative(Generic[Unpack[Rest]]):
    """The derivative of an operator in its input: a linear map and its transpose.

    They are called as `push_forward(tangent, *rest)` and `pull_back(grad, input_shape, *rest)`,
    where `rest` is what `record` was given, and starts with `saved` tensors. For a tuple of
    results `grad` is a tuple, with None for a result that was not used.

    It runs in the operator's Autograd kernel, so like a built-in formula it sees one level of a
    torch.func transform at a time, and works wherever the operator is called from.
    """

    def __init__(
        self,
        name: str,
        push_forward: Callable[[Tensor, Unpack[Rest]], object],
        pull_back: Callable[[Any, Size, Unpack[Rest]], Tensor | None],
        saved: int,
    ) -> None:
        self._name, self._rules, self._saved = name, (push_forward, pull_back), saved
        # Function.apply would first look for transforms again, in Python.
        base: Any = super(Function, _node(name, Function))
        self._link: Callable[..., Any] = base.apply

    def record(self, output: R, input: Tensor, *rest: Unpack[Rest]) -> R:
        """Links `output` to `input`.

        The kernel has run already, because inside `forward` grad mode would be off for the outer
        levels of a transform too.
        """
        call = output, rest[: self._saved], (self._rules, input.shape, rest[self._saved :])
        if C.is_ordinary(input) or not torch_private.are_transforms_active():
            output = self._link(input, call)
        else:
            base, allowed = torch_private.single_level_autograd()
            with allowed():
                output = _node(self._name, base).apply(input, call)
        return output


@functools.cache
def _node(name: str, base: type) -> Any:
    rules: dict[str, Any] = {"forward": _forward, "backward": _backward, "jvp": _jvp}
    return type(name, (base,), {key: staticmethod(rule) for key, rule in rules.items()})


def _forward(ctx: Any, input: Tensor, call: Any) -> object:
    output, saved, ctx.call = call
    if saved:
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
    ctx.set_materialize_grads(False)  # An optimizer tells zeros from no gradient.
    return output


def _backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, None]:
    grad = grads[0] if len(grads) == 1 else grads
    if grad is None:
        return None, None
    (_, pull_back), input_shape, options = ctx.call
    return pull_back(grad, input_shape, *ctx.saved_tensors, *options), None


def _jvp(ctx: Any, tangent: Tensor, _call: None) -> object:
    (push_forward, _), _, options = ctx.call
    # Autograd turns forward mode off here, which would zero the outer jvp of a nested pair.
    with torch_private.forward_mode_enabled():
        return push_forward(tangent, *ctx.saved_tensors, *options)
