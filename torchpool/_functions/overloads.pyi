"""For type checkers: the functions whose result depends on `return_indices`."""

# fmt: off

from typing import Literal, Protocol, TypeAlias, TypedDict, overload

from torch import Tensor
from typing_extensions import Unpack

from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table
from torchpool._arguments.values import OutputSize, Ratios, Sizes
from torchpool._functions import Ranks

class Options(TypedDict, total=False):
    mask: Tensor | None
    layout: str | None
    out_layout: str | None


class SlidingOptions(Options, total=False):
    footprint: Table | None
    padding_mode: str | None


class GlobalOptions(Options, total=False):
    keepdim: bool


class SlidingPool(Protocol):
    """The maximum, minimum or median of each sliding window."""

    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Padding = 0,
        dilation: Sizes = 1, ceil_mode: bool = False, return_indices: Literal[False] = False,
        **options: Unpack[SlidingOptions],
    ) -> Tensor: ...
    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Padding = 0,
        dilation: Sizes = 1, ceil_mode: bool = False, *, return_indices: Literal[True],
        **options: Unpack[SlidingOptions],
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Padding,
        dilation: Sizes, ceil_mode: bool, return_indices: Literal[True],
        **options: Unpack[SlidingOptions],
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, stride: Sizes | None = None, padding: Padding = 0,
        dilation: Sizes = 1, ceil_mode: bool = False, return_indices: bool = False,
        **options: Unpack[SlidingOptions],
    ) -> Tensor | tuple[Tensor, Tensor]: ...


class QuantilePool(Protocol):
    """A quantile of each sliding window."""

    @overload
    def __call__(
        self, input: Tensor, q: float, kernel_size: Sizes, stride: Sizes | None = None,
        padding: Padding = 0, dilation: Sizes = 1, ceil_mode: bool = False,
        return_indices: Literal[False] = False, **options: Unpack[SlidingOptions],
    ) -> Tensor: ...
    @overload
    def __call__(
        self, input: Tensor, q: float, kernel_size: Sizes, stride: Sizes | None = None,
        padding: Padding = 0, dilation: Sizes = 1, ceil_mode: bool = False,
        *, return_indices: Literal[True], **options: Unpack[SlidingOptions],
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, q: float, kernel_size: Sizes, stride: Sizes | None, padding: Padding,
        dilation: Sizes, ceil_mode: bool, return_indices: Literal[True],
        **options: Unpack[SlidingOptions],
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, q: float, kernel_size: Sizes, stride: Sizes | None = None,
        padding: Padding = 0, dilation: Sizes = 1, ceil_mode: bool = False,
        return_indices: bool = False, **options: Unpack[SlidingOptions],
    ) -> Tensor | tuple[Tensor, Tensor]: ...


class AdaptiveMaxPool(Protocol):
    """The maximum of each of `output_size` bins."""

    @overload
    def __call__(
        self, input: Tensor, output_size: OutputSize, return_indices: Literal[False] = False,
        **options: Unpack[Options],
    ) -> Tensor: ...
    @overload
    def __call__(
        self, input: Tensor, output_size: OutputSize, return_indices: Literal[True],
        **options: Unpack[Options],
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, output_size: OutputSize, return_indices: bool,
        **options: Unpack[Options],
    ) -> Tensor | tuple[Tensor, Tensor]: ...


class GlobalMaxPool(Protocol):
    """The maximum over the pooled axes."""

    @overload
    def __call__(
        self, input: Tensor, return_indices: Literal[False] = False,
        **options: Unpack[GlobalOptions],
    ) -> Tensor: ...
    @overload
    def __call__(
        self, input: Tensor, return_indices: Literal[True], **options: Unpack[GlobalOptions]
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, return_indices: bool, **options: Unpack[GlobalOptions]
    ) -> Tensor | tuple[Tensor, Tensor]: ...


class FractionalPool(Protocol):
    """The maximum of windows that lie at uneven, random steps."""

    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None,
        output_ratio: Ratios | None = None, return_indices: Literal[False] = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor: ...
    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None,
        output_ratio: Ratios | None = None, *, return_indices: Literal[True],
        _random_samples: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]: ...
    @overload
    def __call__(
        self, input: Tensor, kernel_size: Sizes, output_size: Sizes | None = None,
        output_ratio: Ratios | None = None, return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Tensor | tuple[Tensor, Tensor]: ...


SlidingPools: TypeAlias = Ranks[SlidingPool]
QuantilePools: TypeAlias = Ranks[QuantilePool]
AdaptivePools: TypeAlias = Ranks[AdaptiveMaxPool]
GlobalPools: TypeAlias = Ranks[GlobalMaxPool]
