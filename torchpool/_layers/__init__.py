"""What the layers share: calling their function, comparison with torch's, and scripting.

Options are read at each call, because model code edits them. Those that torch lacks have class
defaults, so that `convert` has only to change a layer's class.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor, fx

from torchpool import _help
from torchpool import _torch_private as torch_private
from torchpool._arguments.layout import LayoutPlan, plan_layout
from torchpool._arguments.padding import Padding
from torchpool._arguments.tables import Table, as_tuples
from torchpool._arguments.values import Sizes, is_sequence
from torchpool._arguments.windows import (
    KEEP_LENGTH,
    Windows,
    adaptive,
    sliding,
    torch_takes_padding,
)
from torchpool._layers import deep_lift
from torchpool._layers.twins import LACKING, extras_in_use, spelling


class Layer(torch_private.Traceable):
    """A subclass stores its constructor's arguments. Its function gets those that it names too."""

    __constants__: ClassVar[list[str]] = []
    _functions: ClassVar[Sequence[Callable[..., object]]]  # One for each rank.
    _is_linear: ClassVar[bool] = False  # In its input, up to a constant.
    _hidden: ClassVar[tuple[str, ...]] = ()  # From `repr`, as in torch's.
    # The options that its twin in torch.nn lacks, each with the value that leaves it unused.
    _extras: ClassVar[Mapping[str, object]] = {"layout": None, "out_layout": None}
    layout: str | None = None
    out_layout: str | None = None

    # Set for each class of torchpool.nn, which alone state a rank: how many axes they pool.
    _is_published: ClassVar[bool]
    _pooled_rank: ClassVar[int]
    _function: ClassVar[Callable[..., Any]]
    _positional: ClassVar[tuple[str, ...]]  # The options that its function takes in this order,
    _keywords: ClassVar[tuple[tuple[str, object], ...]]  # and the others, with their defaults.
    _stock: ClassVar[Any] = None  # The twin,
    _example: ClassVar[tuple[int, ...]] = (1,)  # and arguments that make one.

    def __init_subclass__(cls, rank: int | None = None, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        cls._is_published = rank is not None
        if rank is None:
            return
        function = cls._functions[max(rank - 1, 0)]
        cls._pooled_rank, cls._function = rank, staticmethod(function)
        _self, *stored = inspect.signature(cls.__init__).parameters
        options = [p for p in inspect.signature(function).parameters.values() if p.name in stored]
        cls._positional = tuple([p.name for p in options if p.kind is not p.KEYWORD_ONLY])
        cls._keywords = tuple([(p.name, p.default) for p in options if p.kind is p.KEYWORD_ONLY])
        cls._stock = getattr(torch.nn, cls.__name__, None)
        cls.__constants__ = [*getattr(cls._stock, "__constants__", cls.__constants__), "_resolved"]
        _help.shorten_signatures(cls.__init__)
        if rank > 0:
            cls.__doc__ = _help.for_layer(cls.__bases__[0], function, rank, stored)

    def __init__(self, **options: object) -> None:
        # Not the twin's constructor, which can mangle what it does not accept.
        torch.nn.Module.__init__(self)
        for name, value in options.items():
            setattr(self, name, value)

    def forward(self, input: Tensor, mask: Tensor | None = None):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():
            return self._scripted(input, mask)  # type: ignore[operator]
        elif mask is not None:
            deep_lift.refuse_mask(self)
            return self._pool([input], {"mask": mask})
        elif self._defers_to_torch(input):
            return self._stock.forward(self._as_twin(), input)
        else:
            return self._pool([input], {})

    def _pool(self, arguments: list[object], keywords: dict[str, object]) -> Any:
        for name in self._positional:
            arguments.append(getattr(self, name))
        for name, default in self._keywords:  # Each would lengthen the key of the call's step.
            if getattr(self, name) is not default:
                keywords[name] = getattr(self, name)
        return self._function(*arguments, **keywords)

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> Any:
        deep_lift.add_rule(type(self))
        return super().apply(fn)

    def _as_leaf(self, tracer: Any, args: object, kwargs: object) -> fx.Proxy | None:
        """torch.fx keeps torch's layers as calls. Tracing through ours would lose their hooks."""
        if not self._is_published:
            return None
        path = tracer.path_of_module(self)
        is_leaf = tracer.is_leaf_module((self._stock or torch.nn.Identity)(*self._example), path)
        return tracer.create_proxy("call_module", path, args, kwargs) if is_leaf else None

    def extra_repr(self) -> str:
        every = *self._positional, *dict(self._keywords)
        names = [name for name in every if name not in (*self._hidden, *self._extras)]
        options = [(name, getattr(self, name)) for name in names + self._extras_in_use()]
        return ", ".join(f"{name}={repr(v) if isinstance(v, str) else v}" for name, v in options)

    def _extras_in_use(self) -> list[str]:
        return extras_in_use(self, self._extras)

    def _beyond_torch(self) -> list[str]:
        """The options whose values the twin would refuse or ignore."""
        lacking = [name for name, value in self._twin_options().items() if value is LACKING]
        return self._extras_in_use() + lacking

    def _twin_options(self) -> dict[str, object]:
        """The options that the twin shares, spelled so that it reads them as this layer does."""
        rank = self._pooled_rank
        for ndim in (rank + 2, rank + 1):  # Padding for each dimension suits only one of these.
            try:
                return self._spell_for_twin(plan_layout(rank, ndim, False, None, None))
            except (TypeError, ValueError):
                pass
        return {}  # What this layer cannot read is for torch to accept or refuse.

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, object]:
        return {}

    def _as_twin(self) -> object:
        """A `self` for the twin's `forward`."""
        options = self._twin_options()
        if all(value is getattr(self, name) for name, value in options.items()):
            return self
        return SimpleNamespace(**{**vars(self), **options})

    def _defers_to_torch(self, input: Tensor) -> bool:
        return (
            isinstance(input, Tensor)
            and (input.is_quantized or input.is_mkldnn or input.is_complex())
            and self._stock is not None
            and not self._beyond_torch()
        )

    @property
    def _resolved(self) -> Any:
        """The constants that its scripted form takes, or None if it cannot be scripted."""
        rank = self._pooled_rank
        if rank == 0 or set(self._extras_in_use()) - {"dilation", "divisor_override"}:
            return None
        return self._resolve(plan_layout(rank, rank + 2, False, None, None))

    def _resolve(self, plan: LayoutPlan) -> object:
        return None

    def _windows(self, plan: LayoutPlan) -> Windows:
        raise NotImplementedError


class Sliding(Layer):
    _extras: ClassVar[Mapping[str, object]] = {"padding_mode": None, **Layer._extras}
    kernel_size: Any  # The twins declare narrower types.
    stride: Any
    padding: Any
    dilation: Any = 1
    ceil_mode: bool
    padding_mode: str | None = None

    def __init__(
        self, kernel_size: Sizes, stride: Sizes | None, padding: Padding, **options: object
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(kernel_size=kernel_size, stride=stride, padding=padding, **options)

    def _as_tuples(self) -> None:
        """Some of torch's layers store their sizes as tuples."""
        rank = self._pooled_rank
        for name in ("kernel_size", "stride", "padding"):
            value = getattr(self, name)
            if isinstance(value, Integral):
                setattr(self, name, (value,) * rank)
            elif is_sequence(value) and len(value) <= rank and not any(map(is_sequence, value)):
                setattr(self, name, tuple(value))

    def _windows(self, plan: LayoutPlan) -> Windows:
        window = self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode
        return sliding(plan, *window)

    def _spell_windows(self, windows: Windows, *, unpools: bool = False) -> dict[str, object]:
        """torch's unpooling takes padding of any size, but wants a length for every axis."""
        before, after = windows.sides()
        is_taken = len(before) > 0 and (
            before == after if unpools else torch_takes_padding(windows.size, before, after)
        )
        return {
            "kernel_size": spelling(self.kernel_size, windows.size, not unpools),
            "stride": spelling(self.stride, windows.stride, not unpools),
            "padding": spelling(self.padding, before, not unpools) if is_taken else LACKING,
        }


class Footprinted(Sliding):
    _extras: ClassVar[Mapping[str, object]] = {"footprint": None, **Sliding._extras}
    footprint: Any = None  # TorchScript reads this annotation, and knows no Table.


class Selecting(Footprinted):
    """Gives one element of each window, and on request its index."""

    _hidden = ("return_indices",)

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        *,
        footprint: Table | None = None,
        padding_mode: str | None = None,
        layout: str | None = None,
        out_layout: str | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation=dilation)
        self.return_indices, self.ceil_mode = return_indices, ceil_mode
        self.footprint = as_tuples("footprint", footprint)
        self.padding_mode, self.layout, self.out_layout = padding_mode, layout, out_layout


class Adaptive(Layer):
    _hidden = ("return_indices",)
    output_size: Any

    def _windows(self, plan: LayoutPlan) -> Windows:
        return adaptive(plan, self.output_size)

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, object]:
        lengths = tuple([None if n == KEEP_LENGTH else n for n in self._windows(plan).size])
        if lengths == (None,):  # torch takes None only in 2d and 3d.
            return {"output_size": LACKING}
        return {"output_size": spelling(self.output_size, lengths, False)}
