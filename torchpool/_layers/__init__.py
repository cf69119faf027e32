"""The layers of torchpool.nn, each for any rank.

Options are read at each call, because model code edits them. Those that torch lacks have class
defaults, so that `convert` has only to change a layer's class.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from torchpool import functional
from torchpool._arguments import windows
from torchpool._arguments.layout import LayoutPlan
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import OutputSize, Sizes, flag, integer
from torchpool._arguments.windows import Arguments
from torchpool._layers import script
from torchpool._layers.bases import Adaptive, Average, Extreme, Layer, Sliding
from torchpool._layers.twins import spelling


class _SlidingExtreme(Sliding, Extreme):
    _shown = (*Sliding._shown, "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride)
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode
        self.padding_mode, self.layout, self.out_layout = padding_mode, layout, out_layout

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
            mask=mask,
            padding_mode=self.padding_mode,
            layout=self.layout,
            out_layout=self.out_layout,
        )

    def _resolve(self, plan: LayoutPlan) -> Arguments:
        return script.without_layout((*self._windows(plan), self._family == "min_pool"))

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, Any]:
        resolved = self._windows(plan)
        return {
            **self._spell_windows(resolved),
            "dilation": spelling(self.dilation, resolved.dilation, True),
            "ceil_mode": bool(self.ceil_mode),
        }


class MaxPool(_SlidingExtreme):
    _family = "max_pool"


class MinPool(_SlidingExtreme):
    _family = "min_pool"


class MedianPool(_SlidingExtreme):
    _family = "median_pool"
    _resolved = None


class AvgPool(Sliding, Average):
    _family = "avg_pool"
    _extras: ClassVar[dict[str, Any]] = {"dilation": 1, **Sliding._extras}
    divisor_override: int | None = None

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        dilation: Sizes = 1,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride)
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self.padding_mode, self.layout, self.out_layout = padding_mode, layout, out_layout
        if self._pooled_rank == 1:
            self._as_tuples()

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
            dilation=self.dilation,
            mask=mask,
            padding_mode=self.padding_mode,
            layout=self.layout,
            out_layout=self.out_layout,
        )

    def _resolve(self, plan: LayoutPlan) -> Arguments:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        divisor = self.count_include_pad, self.divisor_override
        return script.without_layout(windows.sliding_average(plan, *window, *divisor))

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, Any]:
        options = {
            **self._spell_windows(self._windows(plan)),
            "ceil_mode": bool(self.ceil_mode),
            "count_include_pad": flag("count_include_pad", self.count_include_pad),
        }
        if self.divisor_override is not None:
            options["divisor_override"] = integer("divisor_override", self.divisor_override)
        return options


class AdaptiveMaxPool(Adaptive, Extreme):
    _family = "adaptive_max_pool"

    def __init__(
        self,
        output_size: OutputSize,
        return_indices: bool = False,
        *,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)
        self.layout, self.out_layout = layout, out_layout

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.output_size,
            self.return_indices,
            mask=mask,
            layout=self.layout,
            out_layout=self.out_layout,
        )

    def _resolve(self, plan: LayoutPlan) -> Arguments:
        return script.without_layout((*windows.adaptive(plan, self.output_size), False))


class AdaptiveAvgPool(Adaptive, Average):
    _family = "adaptive_avg_pool"

    def __init__(
        self, output_size: OutputSize, *, layout: str | None = None, out_layout: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, layout=layout, out_layout=out_layout)

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input, self.output_size, mask=mask, layout=self.layout, out_layout=self.out_layout
        )

    def _resolve(self, plan: LayoutPlan) -> Arguments:
        return script.without_layout(windows.adaptive_average(plan, self.output_size))


class GlobalMaxPool(Layer):
    _family = "global_max_pool"
    _shown = ("return_indices", "keepdim")

    def __init__(
        self,
        return_indices: bool = False,
        *,
        keepdim: bool = True,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(return_indices=return_indices, keepdim=keepdim)
        self.layout, self.out_layout = layout, out_layout

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.return_indices,
            keepdim=self.keepdim,
            mask=mask,
            layout=self.layout,
            out_layout=self.out_layout,
        )


class GlobalAvgPool(Layer):
    _family = "global_avg_pool"
    _is_linear = True
    _shown = ("keepdim",)

    def __init__(
        self, *, keepdim: bool = True, layout: str | None = None, out_layout: str | None = None
    ) -> None:
        super().__init__(keepdim=keepdim, layout=layout, out_layout=out_layout)

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input, keepdim=self.keepdim, mask=mask, layout=self.layout, out_layout=self.out_layout
        )


class MaxUnpool(Sliding):
    _family = "max_unpool"
    _extras: ClassVar[dict[str, Any]] = {"dilation": 1, "layout": None}

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        *,
        dilation: Sizes = 1,
        layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride)
        self.padding, self.dilation, self.layout = padding, dilation, layout
        self._as_tuples()

    def forward(  # type: ignore[override]
        self, input: Tensor, indices: Tensor, output_size: list[int] | None = None
    ) -> Tensor:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return script.max_unpool(input, indices, output_size, *self._resolved)
        elif self._defers_to_torch(input):
            return self._stock.forward(self._as_twin(), input, indices, output_size)  # type: ignore[no-any-return]
        else:
            return self._function(  # type: ignore[no-any-return]
                input,
                indices,
                self.kernel_size,
                self.stride,
                self.padding,
                output_size,
                dilation=self.dilation,
                layout=self.layout,
            )

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, Any]:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return self._spell_windows(windows.sliding(plan, *window, False), unpools=True)

    def _resolve(self, plan: LayoutPlan) -> Arguments:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return script.without_layout(windows.unpooling(plan, *window))


class Dilate(Layer):
    _is_linear = True
    _shown = ("strides", "dilation_value")
    _resolved = None
    strides: Sizes
    dilation_value: float

    def __init__(self, strides: Sizes, dilation_value: float = 0) -> None:
        super().__init__(strides=strides, dilation_value=dilation_value)

    def forward(self, input: Tensor) -> Tensor:  # type: ignore[override]
        return functional.dilate(input, self.strides, self.dilation_value)
