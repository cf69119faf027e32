"""The autograd Function that every operator's derivative is written with."""

# mypy: allow-untyped-calls
import functools
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from torchpool import _torch_private as torch_private
from torchpool._extension import C

Options = tuple[Any, ...]


class Derivative(Function):
    """The derivative of an operator in its first argument: a linear map and its transpose.

    It runs as the operator's Autograd kernel, so like a built-in formula it sees one level of a
    torch.func transform at a time, and works wherever the operator is called from.

    Both maps take the operator's `options`, its arguments that are not tensors, and then the
    tensors that it `saved`, such as taps or indices. For a tuple of outputs `pull_back` takes a
    tuple of gradients, with None for an output that was not used.
    """

    @staticmethod
    def push_forward(tangent: Tensor, options: Options, /, *saved: Tensor) -> Any:
        raise NotImplementedError

    @staticmethod
    def pull_back(
        grad: Tensor, input_shape: torch.Size, options: Options, /, *saved: Tensor
    ) -> Any:
        raise NotImplementedError

    @classmethod
    def record(
        cls, output: Any, input: Tensor, options: Options, saved: tuple[Tensor | None, ...] = ()
    ) -> Any:
        """Links `output` to `input`.

        The kernel has run already, because inside `forward` grad mode would be off for the outer
        levels of a transform too.
        """
        call = cls, output, options, saved
        if not C.is_ordinary(input) and torch_private.are_transforms_active():
            function, allowed = _single_level(cls)
            with allowed():
                return function.apply(input, call)
        # Function.apply would first look for transforms again, in Python.
        return super(Function, cls).apply(input, call)  # type: ignore[misc]

    @staticmethod
    def forward(ctx: Any, input: Tensor, call: tuple[Any, ...]) -> Any:
        cls, output, options, saved = call
        if saved:
            ctx.save_for_backward(*saved)
            ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)  # An optimizer tells zeros from no gradient.
        ctx.call = cls.pull_back, input.shape, options
        return output

    @staticmethod  # Compiled autograd cannot trace a class method.
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, None]:
        pull_back, input_shape, options = ctx.call
        grad = grads[0] if len(grads) == 1 else grads
        if grad is None:
            return None, None
        return pull_back(grad, input_shape, options, *ctx.saved_tensors), None

    @classmethod
    def jvp(cls, ctx: Any, *tangents: Tensor) -> Any:
        _, _, options = ctx.call
        # Autograd turns forward mode off here, which would zero the outer jvp of a nested pair.
        with torch_private.forward_mode_enabled():
            return cls.push_forward(tangents[0], options, *ctx.saved_tensors)


@functools.cache
def _single_level(derivative: Any) -> Any:
    """The same rules, in the kind of Function that torch.func runs within one level."""
    rules = {
        rule: staticmethod(getattr(derivative, rule)) for rule in ("forward", "backward", "jvp")
    }
    base, allowed = torch_private.single_level_autograd()
    return type(derivative.__name__, (base,), rules), allowed
