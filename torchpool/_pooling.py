"""Sliding, adaptive and global pooling, each for any rank."""

from torch import Tensor

from torchpool import _primitives as primitives
from torchpool import _windows as windows
from torchpool._arguments import OutputSize, Sizes, flag
from torchpool._layout import Layout, from_operator, to_operator
from torchpool._padding import Padding
from torchpool._resolve import resolve
from torchpool._windows import Arguments, pooled_size


def extreme_pool(
    minimum: bool,
    rank: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum (``max_poolNd``) or minimum (``min_poolNd``) of each sliding window.

    Ties go to the first tap in D, H, W order. NaN always wins, and padding never does.

    Args:
        input: ``(N, C, *spatial)`` or ``(C, *spatial)``, unless ``layout`` says otherwise.
        kernel_size: The number of taps, for all axes or for each.
        stride: The distance between windows. Defaults to ``kernel_size``.
        padding: An int, an int or a ``(before, after)`` pair for each axis, a pair for each
            dimension of ``input``, ``"valid"``, ``"same"`` or ``"same_lower"``.
        dilation: The distance between taps.
        ceil_mode: Keep a last window that overhangs the padding, if it starts before the
            input ends.
        return_indices: Also return each winner's flat offset in its D*H*W volume, or -1 for a
            window that holds only padding.
        layout: Names the dimensions of ``input``, such as ``"NHWC"`` or ``"NCHW16c"``.
        out_layout: Their order in the result. Defaults to ``layout``.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode
    plan, arguments = resolve(windows.sliding, rank, input, layout, out_layout, *options)
    return _extreme(input, plan, arguments, minimum, return_indices)


def avg_pool(
    rank: int,
    input: Tensor,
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
) -> Tensor:
    """The average of each sliding window. Integer averages truncate toward zero.

    Args:
        count_include_pad: Count taps in the padding, though never those past it, in the divisor.
        divisor_override: Divide by this instead of the count.

    The other arguments are those of ``max_poolNd``.
    """
    options = kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, divisor_override
    plan, arguments = resolve(windows.sliding_average, rank, input, layout, out_layout, *options)
    return _average(input, plan, arguments)


def adaptive_max_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    return_indices: bool = False,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum of each of ``output_size`` bins. ``None`` keeps an axis's length.

    Of ``m`` bins over ``n`` elements, bin ``i`` is ``[floor(i*n/m), ceil((i+1)*n/m))``.
    The other arguments are those of ``max_poolNd``.
    """
    plan, arguments = resolve(windows.adaptive, rank, input, layout, out_layout, output_size)
    return _extreme(input, plan, arguments, False, return_indices)


def adaptive_avg_pool(
    rank: int,
    input: Tensor,
    output_size: OutputSize,
    *,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor:
    """The average of each of ``output_size`` bins; see ``adaptive_max_poolNd``."""
    plan, arguments = resolve(
        windows.adaptive_average, rank, input, layout, out_layout, output_size
    )
    return _average(input, plan, arguments)


def global_max_pool(
    rank: int,
    input: Tensor,
    return_indices: bool = False,
    *,
    keepdim: bool = True,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """The maximum over the pooled axes, which ``keepdim=False`` removes.

    The other arguments are those of ``max_poolNd``.
    """
    plan, arguments = resolve(windows.adaptive, rank, input, layout, out_layout, 1)
    keepdim = flag("keepdim", keepdim)
    result = _extreme(input, plan, arguments, False, return_indices)
    if keepdim:
        return result
    if isinstance(result, tuple):
        return _squeezed(result[0], plan), _squeezed(result[1], plan)
    return _squeezed(result, plan)


def global_avg_pool(
    rank: int,
    input: Tensor,
    *,
    keepdim: bool = True,
    layout: str | None = None,
    out_layout: str | None = None,
) -> Tensor:
    """The average over the pooled axes, which ``keepdim=False`` removes.

    The other arguments are those of ``max_poolNd``.
    """
    plan, arguments = resolve(windows.adaptive_average, rank, input, layout, out_layout, 1)
    keepdim = flag("keepdim", keepdim)
    result = _average(input, plan, arguments)
    return result if keepdim else _squeezed(result, plan)


def _squeezed(result: Tensor, plan: Layout) -> Tensor:
    # One at a time, which is all that DTensor can do in torch 2.11.
    for dim in sorted(plan.out_pooled, reverse=True):
        result = result.squeeze(dim)
    return result


def _extreme(
    input: Tensor, plan: Layout, arguments: Arguments, minimum: bool, return_indices: bool
) -> Tensor | tuple[Tensor, Tensor]:
    return_indices = flag("return_indices", return_indices)
    input = to_operator(input, plan.order)
    if not return_indices:
        return from_operator(primitives.max_pool(input, *arguments, minimum), plan.out_order)
    values, taps = primitives.max_pool_with_taps(input, *arguments, minimum)
    indices = primitives.taps_to_indices(taps, pooled_size(input.shape, *arguments), *arguments)
    return from_operator(values, plan.out_order), from_operator(indices, plan.out_order)


def _average(input: Tensor, plan: Layout, arguments: Arguments) -> Tensor:
    output = primitives.avg_pool(to_operator(input, plan.order), *arguments)
    return from_operator(output, plan.out_order)
