"""The layers of torchpool.nn, each for any rank.

Options are read at each call, because model code edits them. Those that torch lacks have class
defaults, so that `convert` has only to change a layer's class.
"""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchpool import _script as script
from torchpool import functional
from torchpool._arguments import OutputSize, Sizes, is_sequence, sizes
from torchpool._layout import Layout, plan_layout
from torchpool._padding import Padding
from torchpool._upsampling import unpool_windows
from torchpool._windows import adaptive_windows, divisor, sliding_windows


class Layer(torch.nn.Module):
    _family: ClassVar[str]  # Its function's name, without the rank.
    _function: ClassVar[Callable[..., Any]]
    _pooled_rank: ClassVar[int]
    _stock: ClassVar[Any] = None  # Its twin in torch.nn, if there is one.
    _shown: ClassVar[tuple[str, ...]] = ()  # The options that `repr` always shows.
    # The options that the twin lacks, each with the value that leaves it unused.
    _extras: ClassVar[dict[str, Any]] = {"layout": None, "out_layout": None}
    layout: str | None = None
    out_layout: str | None = None

    def __init_subclass__(cls, rank: int | None = None) -> None:
        super().__init_subclass__()
        if rank is not None:
            cls._pooled_rank = rank
            cls._function = staticmethod(getattr(functional, f"{cls._family}{rank}d"))
            cls._stock = getattr(torch.nn, cls.__name__, None)
            cls.__constants__ = [*getattr(cls._stock or cls, "__constants__", []), "_resolved"]

    def __init__(self, **options: Any) -> None:
        # Not the twin's constructor, which can mangle what it does not accept.
        torch.nn.Module.__init__(self)
        for name, value in options.items():
            setattr(self, name, value)

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._scripted(input)
        elif self._defers_to_torch(input):
            return self._stock.forward(self, input)
        else:
            return self._pool(input)

    def extra_repr(self) -> str:
        options = [(name, getattr(self, name)) for name in (*self._shown, *self._extras_in_use())]
        return ", ".join(f"{name}={repr(v) if isinstance(v, str) else v}" for name, v in options)

    def _extras_in_use(self) -> list[str]:
        def is_unused(value: Any, unused: Any) -> bool:
            return all(item == unused for item in (value if is_sequence(value) else [value]))

        extras = self._extras.items()
        return [name for name, unused in extras if not is_unused(getattr(self, name), unused)]

    def _beyond_torch(self) -> list[str]:
        """The options whose values the twin would refuse or ignore."""
        return self._extras_in_use()

    def _defers_to_torch(self, input: Tensor) -> bool:
        return (
            isinstance(input, Tensor)
            and (input.is_quantized or input.is_mkldnn or input.is_complex())
            and self._stock is not None
            and not self._beyond_torch()
        )

    # TorchScript cannot compile the argument rules, so it takes their result as a constant.
    __jit_unused_properties__: ClassVar[list[str]] = ["_resolved"]

    @property
    def _resolved(self) -> Any:
        if self.layout is not None or self.out_layout is not None:
            return None
        rank = self._pooled_rank
        return self._resolve(plan_layout(rank, rank + 2, False, None, None))

    def _resolve(self, plan: Layout) -> tuple[Any, ...] | None:
        return None

    def __prepare_scriptable__(self) -> "Layer":
        if self._resolved is None:
            raise NotImplementedError(f"torch.jit.script cannot compile {self}; use jit.trace")
        return self


class _Sliding(Layer):
    _shown: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")
    kernel_size: Any
    stride: Any
    padding: Any
    dilation: Any = 1
    ceil_mode: bool

    def _as_tuples(self) -> None:
        """Some of torch's layers store their sizes as tuples."""
        for name in ("kernel_size", "stride", "padding"):
            value = getattr(self, name)
            if isinstance(value, Integral):
                setattr(self, name, (value,) * self._pooled_rank)
            elif self._is_torch_spelling(value) and is_sequence(value):
                setattr(self, name, tuple(value))

    def _is_torch_spelling(self, value: Any) -> bool:
        if not is_sequence(value):
            return not isinstance(value, str)
        return len(value) <= self._pooled_rank and not any(map(is_sequence, value))

    def _torch_takes_padding(self) -> bool:
        if not self._is_torch_spelling(self.padding):
            return False
        kernel = sizes("kernel_size", self.kernel_size, self._pooled_rank)
        padding = sizes("padding", self.padding, self._pooled_rank)
        return all(2 * side <= taps for side, taps in zip(padding, kernel, strict=True))

    def _beyond_torch(self) -> list[str]:
        return super()._beyond_torch() + ([] if self._torch_takes_padding() else ["padding"])

    def _windows(self, plan: Layout) -> tuple[Any, ...]:
        return sliding_windows(
            plan, self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        )[1:-1]


class _Extreme(Layer):
    __constants__: Any = ["return_indices"]  # noqa: RUF012
    return_indices: bool

    def _scripted(self, input: Tensor):  # type: ignore[no-untyped-def]
        if self.return_indices:
            return script.max_pool_with_indices(input, *self._resolved)
        else:
            return script.max_pool(input, *self._resolved)


class _Average(Layer):
    def _scripted(self, input: Tensor) -> Tensor:
        return script.avg_pool(input, *self._resolved)


class _SlidingExtreme(_Sliding, _Extreme):
    _shown = (*_Sliding._shown, "dilation", "ceil_mode")

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride)
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode
        self.layout, self.out_layout = layout, out_layout

    def _pool(self, input: Tensor) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.dilation,
            self.ceil_mode,
            self.return_indices,
            layout=self.layout,
            out_layout=self.out_layout,
        )

    def _resolve(self, plan: Layout) -> tuple[Any, ...]:
        return self._windows(plan), self._family == "min_pool"


class MaxPool(_SlidingExtreme):
    _family = "max_pool"


class MinPool(_SlidingExtreme):
    _family = "min_pool"


class AvgPool(_Sliding, _Average):
    _family = "avg_pool"
    _extras: ClassVar[dict[str, Any]] = {"dilation": 1, **Layer._extras}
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
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride)
        self.padding, self.dilation, self.ceil_mode = padding, dilation, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override
        self.layout, self.out_layout = layout, out_layout
        if self._pooled_rank == 1:
            self._as_tuples()

    def _pool(self, input: Tensor) -> Any:
        return self._function(
            input,
            self.kernel_size,
            self.stride,
            self.padding,
            self.ceil_mode,
            self.count_include_pad,
            self.divisor_override,
            dilation=self.dilation,
            layout=self.layout,
            out_layout=self.out_layout,
        )

    def _resolve(self, plan: Layout) -> tuple[Any, ...]:
        return self._windows(plan), *divisor(self.count_include_pad, self.divisor_override)


class AdaptiveMaxPool(_Extreme):
    _family = "adaptive_max_pool"
    _shown = ("output_size",)
    output_size: Any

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

    def _pool(self, input: Tensor) -> Any:
        return self._function(
            input,
            self.output_size,
            self.return_indices,
            layout=self.layout,
            out_layout=self.out_layout,
        )

    def _resolve(self, plan: Layout) -> tuple[Any, ...]:
        return adaptive_windows(plan, self.output_size)[1:-1], False


class AdaptiveAvgPool(_Average):
    _family = "adaptive_avg_pool"
    _shown = ("output_size",)
    output_size: Any

    def __init__(
        self, output_size: OutputSize, *, layout: str | None = None, out_layout: str | None = None
    ) -> None:
        super().__init__(output_size=output_size, layout=layout, out_layout=out_layout)

    def _pool(self, input: Tensor) -> Any:
        return self._function(
            input, self.output_size, layout=self.layout, out_layout=self.out_layout
        )

    def _resolve(self, plan: Layout) -> tuple[Any, ...]:
        return adaptive_windows(plan, self.output_size)[1:-1], *divisor()


class GlobalMaxPool(Layer):
    _family = "global_max_pool"
    _shown = ("keepdim",)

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

    def _pool(self, input: Tensor) -> Any:
        return self._function(
            input,
            self.return_indices,
            keepdim=self.keepdim,
            layout=self.layout,
            out_layout=self.out_layout,
        )


class GlobalAvgPool(Layer):
    _family = "global_avg_pool"
    _shown = ("keepdim",)

    def __init__(
        self, *, keepdim: bool = True, layout: str | None = None, out_layout: str | None = None
    ) -> None:
        super().__init__(keepdim=keepdim, layout=layout, out_layout=out_layout)

    def _pool(self, input: Tensor) -> Any:
        return self._function(
            input, keepdim=self.keepdim, layout=self.layout, out_layout=self.out_layout
        )


class MaxUnpool(_Sliding):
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
            return script.max_unpool(input, indices, output_size, self._resolved)
        elif self._defers_to_torch(input):
            return self._stock.forward(self, input, indices, output_size)  # type: ignore[no-any-return]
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

    def _torch_takes_padding(self) -> bool:
        return self._is_torch_spelling(self.padding)

    def _resolve(self, plan: Layout) -> tuple[Any, ...]:
        windows = unpool_windows(plan, self.kernel_size, self.stride, self.padding, self.dilation)
        return windows[1:-1]


class Dilate(Layer):
    _shown = ("strides", "dilation_value")
    _resolved = None
    strides: Sizes
    dilation_value: float

    def __init__(self, strides: Sizes, dilation_value: float = 0) -> None:
        super().__init__(strides=strides, dilation_value=dilation_value)

    def _pool(self, input: Tensor) -> Tensor:
        return functional.dilate(input, self.strides, self.dilation_value)
