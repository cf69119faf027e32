"""Median, variance and generalised mean."""

from typing import Any

from torch import Tensor

from torchpool import _operators as operators
from torchpool._arguments import windows
from torchpool._arguments.layout import plan_for
from torchpool._arguments.padding import Padding
from torchpool._arguments.values import Sizes, exponent, flag, real
from torchpool._arguments.windows import Arguments
from torchpool._functions import Step, steps
from torchpool._operators import gem, variance


def median_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor | tuple[Tensor, Tensor]]:
    """The median of each sliding window over {axes}.

    Of an even number of elements it is the lower one, as in ``torch.median``, and NaN always wins.
    The index and the gradient go to the first tap in D, H, W order that holds it. Padding is left
    out unless ``padding_mode`` fills it, and a window with nothing in it gives 0.

    Args:

    Shape:
        {sliding_shapes}
    """
    plan = plan_for(input, rank, layout, out_layout)
    arguments = windows.sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    has_taps = flag("return_indices", return_indices)
    pool = _median_with_taps if has_taps else _median
    return steps.build(pool, plan, arguments, mask, padding_mode=padding_mode, has_taps=has_taps)


def var_mean_pool(
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    correction: float = 0,
    mask: Tensor | None = None,
    padding_mode: str | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[tuple[Tensor, Tensor]]:
    """The variance and the mean of each sliding window over {axes}.

    The variance is never negative, and stays accurate where the mean is far larger than the spread.
    Padding is left out unless ``padding_mode`` fills it.

    Args:

    Shape:
        {sliding_shapes}
    """
    plan = plan_for(input, rank, layout, out_layout)
    stated = windows.sliding(plan, kernel_size, stride, padding, dilation, ceil_mode)
    arguments = *stated, real("correction", correction)
    return steps.build(variance.var_mean, plan, arguments, mask, padding_mode=padding_mode)


def global_var_mean_pool(
    rank: int,
    input: Tensor,
    *,
    correction: float = 0,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[tuple[Tensor, Tensor]]:
    """The variance and the mean over {axes}.

    The variance is never negative, and stays accurate where the mean is far larger than the spread.

    Args:

    Shape:
        {global_shapes}
    """
    plan = plan_for(input, rank, layout, out_layout)
    arguments = *windows.adaptive(plan, 1), real("correction", correction)
    return steps.build(variance.var_mean, plan, arguments, mask, keepdim=keepdim)


def global_gem_pool(
    rank: int,
    input: Tensor,
    p: float | Tensor = 3.0,
    eps: float = 1e-6,
    *,
    keepdim: bool = True,
    mask: Tensor | None = None,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Step[Tensor]:
    """The generalised mean (GeM) over {axes}.

    That is ``mean(input.clamp(min=eps) ** p) ** (1 / p)``, or 0 if no element is present. It is
    finite whenever the input is.

    Args:

    Shape:
        {global_shapes}
    """
    plan = plan_for(input, rank, layout, out_layout)
    arguments = *windows.adaptive(plan, 1), exponent("p", p), real("eps", eps, least=0)
    return steps.build(_gem, plan, arguments, mask, keepdim=keepdim)


def _median(input: Tensor, mask: Tensor | None, arguments: Arguments) -> Any:
    return operators.median_pool(input, mask, *arguments)


def _median_with_taps(input: Tensor, mask: Tensor | None, arguments: Arguments) -> Any:
    return operators.median_pool_with_taps(input, mask, *arguments)


def _gem(input: Tensor, mask: Tensor | None, arguments: Arguments) -> Tensor:
    stated, (p, eps) = windows.split(arguments)
    return gem.gem_pool(input, mask, p, eps, stated).to(input.dtype)
