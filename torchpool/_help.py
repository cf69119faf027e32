"""What `help` shows: short signatures, and docstrings that describe each argument once."""

import inspect
import re
from collections.abc import Callable, Collection

from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table
from torchpool._arguments.values import OutputSize, Sizes

_ALIASES: dict[object, str] = {
    Sizes: "Sizes",
    Sizes | None: "Sizes | None",
    Padding: "Padding",
    OutputSize: "OutputSize",
    Table | None: "Table | None",
}
_ARGUMENTS = {
    "input": "The tensor to pool.",
    "grad_output": "The gradient of the pooled result, in ``out_layout``.",
    "kernel_size": "The number of taps, for all axes or for each.",
    "stride": "The distance between windows. Defaults to ``kernel_size``.",
    "padding": "An int, an int or a ``(before, after)`` pair for each axis, a pair for each\n"
    'dimension of the input, ``"valid"``, ``"same"`` or ``"same_lower"``.',
    "dilation": "The distance between taps.",
    "ceil_mode": "Keep a last window that overhangs the padding, if it starts before the\n"
    "input ends.",
    "return_indices": "Also return each winner's flat offset among the pooled axes, or -1 for a\n"
    "window with no element.",
    "count_include_pad": "Count taps in the padding, though never those past it, in the divisor.\n"
    "With a mask it has no effect.",
    "divisor_override": "Divide by this instead of the count.",
    "output_size": "The number of bins, for all axes or for each. ``None`` keeps a length.",
    "keepdim": "Keep the pooled axes, with length 1.",
    "footprint": "Bools, or 0 and 1, in the shape of the kernel and not mirrored. Where it is\n"
    "false the window has no tap. It is a constant, even if it is a tensor.",
    "mask": "A bool or integer tensor with the dimensions of the input, that broadcasts to it.\n"
    "Where it is false or 0, the element reaches no result and is not counted.",
    "padding_mode": 'Fills the padding: ``"reflect"``, ``"replicate"`` or ``"circular"`` as in\n'
    '``F.pad``, ``"symmetric"``, which repeats the edge element, or ``"zeros"``.',
    "layout": 'Names the dimensions of the input, such as ``"N{letters}C"`` or '
    '``"NC{letters}16c"``.',
    "out_layout": "Their order in the pooled result. Defaults to ``layout``.",
}
# Each is for the functions that have this parameter, and none of those above it.
_SHAPES = {
    "grad_output": """``input`` is {input}.
    ``grad_output`` is {output}, as the pooled result is.
    The gradient has the shape and layout of ``input``.""",
    "kernel_size": """The input is {input}.
    The result is {output}.
    A length ``n`` becomes
    ``(n + before + after - dilation * (kernel_size - 1) - 1) // stride + 1``, or one more
    with ``ceil_mode``.""",
    "output_size": """The input is {input}.
    The result is {output}, with the lengths of ``output_size``.""",
    "keepdim": """The input is {input}.
    In the result each pooled axis has length 1, or is gone without ``keepdim``.""",
}


class _Name(str):
    """An annotation as a string, which prints without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[object, ...]:
        return str, (str(self),)


def shorten_signatures(*functions: Callable[..., object]) -> None:
    """`__annotations__` keeps the types themselves, for `typing.get_type_hints`."""
    for function in functions:
        signature = inspect.signature(function)
        vars(function)["__signature__"] = signature.replace(
            parameters=[
                p.replace(annotation=_short(p.annotation)) for p in signature.parameters.values()
            ],
            return_annotation=_short(signature.return_annotation),
        )


def _short(annotation: object) -> object:
    if annotation is inspect.Signature.empty or isinstance(annotation, _Name):
        return annotation
    spelled = _ALIASES.get(annotation) or inspect.formatannotation(annotation)
    return _Name(re.sub(r"\w+\.(?=\w)|~", "", spelled))


def for_function(template: str | None, name: str, rank: int, names: Collection[str]) -> str | None:
    """Adds the arguments and the shapes that `template` leaves out. Under `-OO` it is None."""
    if template is None:
        return None
    axes = "DHW"[-rank:]
    sizes, out_sizes = ", ".join(axes), ", ".join(f"{axis}_out" for axis in axes)
    template = inspect.cleandoc(template)
    if "\nArgs:" not in template:
        template += "\n\nArgs:"
    if "\nShape:" not in template:
        template += "\n\nShape:\n    " + next(_SHAPES[key] for key in _SHAPES if key in names)
    filled = template.format(
        rank=rank,
        extreme="minimum" if name.startswith("min") else "maximum",
        axes=" and ".join(sizes.rsplit(", ", 1)),
        input=f"``(N, C, {sizes})`` or ``(C, {sizes})``, unless ``layout`` says otherwise",
        output=f"``(N, C, {out_sizes})`` or ``(C, {out_sizes})``",
    )
    return _with_arguments(filled, rank, names)


def for_layer(
    base: type, function: Callable[..., object], rank: int, names: list[str]
) -> str | None:
    """Its function's docstring, with the constructor's arguments. `base` describes any others."""
    if function.__doc__ is None:
        return None
    summary, details = function.__doc__.split(".\n\n", 1)
    summary += f"; see ``{function.__name__}``."
    if "\n    mask: " in details:
        summary += "\n\nIt is called as ``layer(input, mask=None)``, with that function's mask."
    return _with_arguments(f"{summary}\n\n{details}", rank, names, inspect.getdoc(base) or "")


def _with_arguments(text: str, rank: int, names: Collection[str], own: str = "") -> str:
    table = {name: line.replace("\n", "\n        ") for name, line in _ARGUMENTS.items()}
    table.update(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", f"{text}\n{own}", re.MULTILINE))
    lines = [f"{name}: {table[name]}" for name in names]
    section = "\n    ".join(["Args:", *lines]).replace("{letters}", "DHW"[-rank:])
    return "\n\n".join(section if part.startswith("Args:") else part for part in text.split("\n\n"))
