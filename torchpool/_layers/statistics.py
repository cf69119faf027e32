"""The layers for the variance and the generalised mean, each for any rank."""

from typing import Any

import torch
from torch import Tensor

from torchpool._arguments import ArgumentError, WrongType, WrongValue
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, exponent, flag
from torchpool._layers.bases import Layer, Sliding


class VarMeanPool(Sliding):
    _family = "var_mean_pool"
    _shown = (*Sliding._shown, "dilation", "ceil_mode", "correction")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        *,
        correction: float = 0,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride)
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode
        self.correction, self.padding_mode = correction, padding_mode
        self.layout, self.out_layout = layout, out_layout

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            correction=self.correction,
            mask=mask,
            padding_mode=self.padding_mode,
            layout=self.layout,
            out_layout=self.out_layout,
        )


class GlobalVarMeanPool(Layer):
    _family = "global_var_mean_pool"
    _shown = ("correction", "keepdim")

    def __init__(
        self,
        *,
        correction: float = 0,
        keepdim: bool = True,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(correction=correction, keepdim=keepdim)
        self.layout, self.out_layout = layout, out_layout

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            correction=self.correction,
            keepdim=self.keepdim,
            mask=mask,
            layout=self.layout,
            out_layout=self.out_layout,
        )


class GlobalGeMPool(Layer):
    _family = "global_gem_pool"
    _shown = ("p", "eps", "keepdim")
    p: Any

    def __init__(
        self,
        p: float | Tensor = 3.0,
        eps: float = 1e-6,
        *,
        learnable: bool = False,
        keepdim: bool = True,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(eps=eps, keepdim=keepdim, layout=layout, out_layout=out_layout)
        try:
            self.learnable = flag("learnable", learnable)
            self.p = exponent("p", p)
        except (WrongValue, WrongType) as error:
            kind = ArgumentError if isinstance(error, WrongValue) else TypeError
            raise kind(f"{type(self).__name__}: {error}") from None
        if self.learnable:
            self._initial_p = float(self.p.detach() if isinstance(self.p, Tensor) else self.p)
            self.p = torch.nn.Parameter(torch.empty(1))
            self.reset_parameters()

    def reset_parameters(self) -> None:
        """Gives a learnable ``p`` the value that it started with."""
        if self.learnable:
            torch.nn.init.constant_(self.p, self._initial_p)

    def extra_repr(self) -> str:
        shown = super().extra_repr()
        return f"learnable=True, {shown[shown.index('eps=') :]}" if self.learnable else shown

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        return self._function(
            input,
            self.p,
            self.eps,
            keepdim=self.keepdim,
            mask=mask,
            layout=self.layout,
            out_layout=self.out_layout,
        )
