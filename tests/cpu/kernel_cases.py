"""Problems that, in every type, reach every CPU kernel but those that write past the caches."""

import math

from support.cases import Case


def sliding(lengths, kernel, stride=1, padding=0, dilation=1, **more):
    options = {"kernel_size": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    return Case(lengths, options, **more)


def adaptive(lengths, size, **more):
    return Case(lengths, {"output_size": size}, **more)


PIXELS = {"channels": 35, "memory": "channels_last"}
FEW_PIXELS = {"channels": 3, "memory": "channels_last"}
NANS = [(math.nan, 0.05), (-0.0, 0.3), (-math.inf, 0.05)]
SQUARES = [(2, 2, 0), (3, 2, 0), (3, 2, 1), (3, 1, 1)]
CASES = [
    # The fixed engine.
    *(sliding([7, 41], *square) for square in SQUARES),
    sliding([4, 5, 41], 2, 2),
    # The stencil engine.
    *(sliding([7, 70 * stride], [3, 5], [1, stride], 1, channels=3) for stride in (1, 2, 3, 4)),
    sliding([6, 70], 5, 1, 2, specials=NANS),
    sliding([20, 90], 16, channels=3),
    sliding([6, 90], [1, 2], 1, channels=3),
    sliding([6, 90], [2, 2], [2, 1], channels=3),
    # The general engine's window kernel, in one pass and in several.
    sliding([19], 3, 2, **PIXELS),
    sliding([18], 2, 2, **FEW_PIXELS),
    *(sliding([30, 30], 2, 1, channels=c, memory="channels_last") for c in (4, 7, 13, 32)),
    sliding([30, 200], [1, 2], 1),
    sliding([30, 200], [1, 2], 1, **FEW_PIXELS),
    sliding([30, 30], [1, 2], 1, channels=4, memory="channels_last"),
    adaptive([7, 9], [4, 5], **PIXELS),
    adaptive([4, 5], [2, 3], channels=70),
    adaptive([45, 47], 1, **PIXELS),
    # With taps that rise along its lanes, and with ties that it meets out of order.
    sliding([300, 45], [290, 3], [5, 1], specials=NANS),
    sliding([300, 5], [200, 3], 2, 1, specials=NANS),
    sliding([3, 300, 4], [2, 200, 3], [1, 9, 1], **FEW_PIXELS),
    adaptive([20, 24], 1, **FEW_PIXELS),
    # Its scan kernel.
    sliding([30, 30], 21, **PIXELS),
    sliding([70, 70], 50, 2, **PIXELS),
    sliding([20_000], 4000, 67, dilation=2),
    # Its row kernel.
    adaptive([7, 7], 1, channels=70),
    adaptive([70_001], 1),
    # The same kernels, with taps that 16-bit lanes cannot hold.
    adaptive([190, 180], [2, 3], channels=9, memory="channels_last"),
    adaptive([33_001], 2, **FEW_PIXELS),
    sliding([190, 180], 100, 10, channels=16, memory="channels_last"),
    sliding([33_001], 8000, 67, dilation=2),
    # Gradients that are not reductions.
    adaptive([50, 50], 3),
    adaptive([50], 3, **FEW_PIXELS),
]
# For the kernels that take a mask.
MASKED_CASES = [
    *(sliding([6, 40], kernel, 1, 1) for kernel in ([1, 3], 3, [3, 5], 6)),
    *(sliding([5, 21], *square) for square in SQUARES[:3]),
    sliding([4, 3, 21], 2, 2),
    sliding([20], 20),
    sliding([19], 3, 2, **PIXELS),
    sliding([30, 30], 21, **PIXELS),
    adaptive([7, 7], 1, channels=70),
    adaptive([45, 47], 1, **PIXELS),
    adaptive([600], 2, channels=3),
    sliding([400], 200, 200, channels=3),
    sliding([2000], 200, 7, dilation=2),
]
# For quantiles, extrema over footprints, and modes.
ORDER_CASES = [
    sliding([5], 3),  # One by one.
    *(sliding([20, 70], side, 1, 1) for side in (3, 5)),  # Squares, chords and pairs.
    sliding([20, 70], [4, 7], 1, 2),  # Networks.
    sliding([30, 30], 27, channels=1),  # Histograms and ordinals.
    sliding([78, 78], 70, 2),  # Ordinals of bytes.
    sliding([183, 183], 182, batch=1, channels=1),  # Histograms of int32.
]
LISTS = CASES, MASKED_CASES, ORDER_CASES


def as_text(case, kind=None):
    """The geometry, as the programs in cpu_host read it. kernels.cpp takes a place in LISTS too."""
    rank = len(case.lengths)

    def per_axis(name):
        value = case.options.get(name, 0)
        return value if isinstance(value, list) else [value] * rank

    is_last = "channels_last" in case.memory
    numbers = [case.batch * (1 if is_last else case.channels), case.channels if is_last else 1]
    numbers += [1, 1, 1, 1, 1, 0, 0] * (3 - rank)
    options = map(per_axis, ("kernel_size", "stride", "dilation", "padding", "output_size"))
    for length, kernel, stride, dilation, padding, bins in zip(case.lengths, *options, strict=True):
        output = bins or (length + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        numbers += [length, output, kernel, stride, dilation, padding, padding]
    return " ".join(map(str, numbers if kind is None else [*numbers, kind]))
