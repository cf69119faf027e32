"""What every pooling does around its reduction: the mask, the padding mode and the layout."""

from collections.abc import Callable
from typing import Generic, TypeVar

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from torchpool._arguments.layout import LayoutPlan, check_blocks, from_operator, to_operator
from torchpool._arguments.mask import presence
from torchpool._arguments.padding import parse_padding_mode
from torchpool._arguments.values import flag
from torchpool._arguments.windows import Windows
from torchpool._extension import C
from torchpool._families.pad import pad, padded_mask, unpadded_indices

R = TypeVar("R", bound=Tensor | tuple[Tensor, Tensor])


class Pooling(Generic[R]):
    """A call's options, once the argument rules have been applied. `run` is its step.

    `reduce(input, mask, windows)` calls the operator, and holds the options that are its own.
    `unmasked(input)`, if given, is a quicker way to the same where there is no mask.
    """

    def __init__(
        self,
        reduce: Callable[[Tensor, Tensor | None, Windows], R],
        plan: LayoutPlan,
        windows: Windows,
        *,
        padding_mode: str | None = None,
        keepdim: bool = True,
        unmasked: Callable[[Tensor], R] | None = None,
    ) -> None:
        self.reduce, self.unmasked, self.plan, self.windows = reduce, unmasked, plan, windows
        padding_mode = parse_padding_mode(padding_mode)
        self.padding_mode = None if windows.lacks_padding() else padding_mode
        self.keepdim = flag("keepdim", keepdim)
        self.arranges_input = plan.order is not None or len(plan.blocks) > 0
        self.arranges_result = plan.out_order is not None or not self.keepdim

    def run(self, input: Tensor, mask: Tensor | None) -> R:
        if mask is not None:
            mask = presence(mask, self.plan)
        if self.arranges_input:
            check_blocks(input, self.plan)
            input = to_operator(input, self.plan.order)
        if self.padding_mode is not None:
            result = self._reduce_padded(input, mask, self.padding_mode)
        elif mask is None and self.unmasked is not None:
            result = self.unmasked(input)
        else:
            result = self.reduce(input, mask, self.windows)
        if not self.arranges_result:
            return result
        if isinstance(result, tuple):
            return self._arranged(result[0]), self._arranged(result[1])  # type: ignore[return-value]
        return self._arranged(result)  # type: ignore[return-value]

    def _reduce_padded(self, input: Tensor, mask: Tensor | None, padding_mode: str) -> R:
        windows = self.windows
        if mask is not None:
            mask = padded_mask(mask, input, windows, padding_mode)
        result = self.reduce(pad(input, windows, padding_mode), mask, windows.once_padded())
        if not isinstance(result, tuple) or result[1].is_floating_point():
            return result
        return result[0], unpadded_indices(result[1], input.shape, windows, padding_mode)  # type: ignore[return-value]

    def _arranged(self, result: Tensor) -> Tensor:
        if self.plan.out_order is not None:
            result = from_operator(result, self.plan.out_order)
        if self.keepdim:
            return result
        if not is_dynamo_compiling() and C.is_ordinary(result):
            return result.squeeze(self.plan.out_pooled)
        # One at a time, which is all that DTensor can do in torch 2.11.
        for dim in sorted(self.plan.out_pooled, reverse=True):
            result = result.squeeze(dim)
        return result
