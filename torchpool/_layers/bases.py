"""What the layers share: calling their function, comparison with torch's, and scripting."""

import inspect
from collections.abc import Callable
from numbers import Integral
from types import SimpleNamespace
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchpool import _help, functional
from torchpool import _torch_private as torch_private
from torchpool._arguments import windows
from torchpool._arguments.layout import LayoutPlan, plan_layout
from torchpool._arguments.values import is_sequence
from torchpool._arguments.windows import Arguments, Windows
from torchpool._layers import deep_lift, script
from torchpool._layers.twins import LACKING, spelling


def extras_in_use(module: torch.nn.Module, extras: dict[str, Any]) -> list[str]:
    """The attributes of `module` that differ from the values in `extras`."""

    def is_unused(value: Any, unused: Any) -> bool:
        return all(item == unused for item in (value if is_sequence(value) else [value]))

    return [
        name
        for name, unused in extras.items()
        if not is_unused(getattr(module, name, unused), unused)
    ]


class Layer(torch_private.Traceable):
    __constants__: ClassVar[list[str]] = []
    _family: ClassVar[str]  # Its function's name, without the rank.
    _function: ClassVar[Callable[..., Any]]
    _pooled_rank: ClassVar[int]
    _stock: ClassVar[Any] = None  # Its twin in torch.nn, if there is one.
    _is_linear: ClassVar[bool] = False  # In its input, up to a constant.
    _shown: ClassVar[tuple[str, ...]] = ()  # The options that `repr` always shows.
    # The options that the twin lacks, each with the value that leaves it unused.
    _extras: ClassVar[dict[str, Any]] = {"layout": None, "out_layout": None}
    layout: str | None = None
    out_layout: str | None = None

    def __init_subclass__(cls, rank: int | None = None, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.__module__ == "torchpool.nn":
            _help.shorten_signatures(cls.__init__)
        if rank is not None:
            cls._pooled_rank = rank
            cls._function = staticmethod(getattr(functional, f"{cls._family}{rank}d"))
            cls._stock = getattr(torch.nn, cls.__name__, None)
            cls.__constants__ = [
                *getattr(cls._stock, "__constants__", cls.__constants__),
                "_resolved",
            ]
            _self, *options = inspect.signature(cls.__init__).parameters
            cls.__doc__ = _help.for_layer(cls.__doc__, cls._function, rank, options)

    def __init__(self, **options: Any) -> None:
        # Not the twin's constructor, which can mangle what it does not accept.
        torch.nn.Module.__init__(self)
        for name, value in options.items():
            setattr(self, name, value)

    def forward(self, input: Tensor, mask: Tensor | None = None):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._scripted(input, mask)  # type: ignore[operator]
        elif mask is None and self._defers_to_torch(input):
            return self._stock.forward(self._as_twin(), input)
        else:
            if mask is not None:
                deep_lift.refuse_mask(self)
            return self._pool(input, mask)

    def apply(self, fn: Callable[[torch.nn.Module], None]) -> Any:
        deep_lift.add_rule(type(self))
        return super().apply(fn)

    def _as_leaf(self, tracer: Any, args: Any, kwargs: Any) -> Any:
        """torch.fx keeps torch's layers as calls. Tracing through ours would lose their hooks."""
        if type(self).__module__ != "torchpool.nn":
            return None
        path = tracer.path_of_module(self)
        is_leaf = tracer.is_leaf_module((self._stock or torch.nn.Identity)(1), path)
        return tracer.create_proxy("call_module", path, args, kwargs) if is_leaf else None

    def extra_repr(self) -> str:
        options = [(name, getattr(self, name)) for name in (*self._shown, *self._extras_in_use())]
        return ", ".join(f"{name}={repr(v) if isinstance(v, str) else v}" for name, v in options)

    def _extras_in_use(self) -> list[str]:
        return extras_in_use(self, self._extras)

    def _beyond_torch(self) -> list[str]:
        """The options whose values the twin would refuse or ignore."""
        lacking = [name for name, value in self._twin_options().items() if value is LACKING]
        return self._extras_in_use() + lacking

    def _twin_options(self) -> dict[str, Any]:
        """The options that the twin shares, spelled so that it reads them as this layer does."""
        rank = self._pooled_rank
        for ndim in (rank + 2, rank + 1):  # Padding for each dimension suits only one of these.
            try:
                return self._spell_for_twin(plan_layout(rank, ndim, False, None, None))
            except (TypeError, ValueError):
                pass
        return {}  # What this layer cannot read is for torch to accept or refuse.

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, Any]:
        return {}

    def _as_twin(self) -> Any:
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
        """TorchScript cannot compile the argument rules, so it takes their result as a constant."""
        if {"layout", "out_layout", "padding_mode"} & set(self._extras_in_use()):
            return None
        rank = self._pooled_rank
        return self._resolve(plan_layout(rank, rank + 2, False, None, None))

    def _resolve(self, plan: LayoutPlan) -> Arguments | None:
        """The constants that its function in script.py takes, if it can be scripted."""
        return None

    def _pool(self, input: Tensor, mask: Tensor | None) -> Any:
        raise NotImplementedError

    def _check_scriptable(self) -> None:
        if self._resolved is None:
            raise NotImplementedError(f"torch.jit.script cannot compile {self}; use jit.trace")


class Sliding(Layer):
    _shown: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding")
    _extras: ClassVar[dict[str, Any]] = {"padding_mode": None, **Layer._extras}
    kernel_size: Any
    stride: Any
    padding: Any
    dilation: Any = 1
    ceil_mode: bool
    padding_mode: str | None = None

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
        return windows.sliding(plan, *window)

    def _spell_windows(self, resolved: Windows, *, unpools: bool = False) -> dict[str, Any]:
        """torch's unpooling takes padding of any size, but wants a length for every axis."""
        before, after = resolved.sides()
        is_taken = len(before) > 0 and (
            before == after
            if unpools
            else windows.torch_takes_padding(resolved.size, before, after)
        )
        return {
            "kernel_size": spelling(self.kernel_size, resolved.size, not unpools),
            "stride": spelling(self.stride, resolved.stride, not unpools),
            "padding": spelling(self.padding, before, not unpools) if is_taken else LACKING,
        }


class Adaptive(Layer):
    _shown: ClassVar[tuple[str, ...]] = ("output_size",)
    output_size: Any

    def _spell_for_twin(self, plan: LayoutPlan) -> dict[str, Any]:
        size = windows.adaptive(plan, self.output_size).size
        lengths = tuple([None if length == windows.KEEP_LENGTH else length for length in size])
        if lengths == (None,):  # torch takes None only in 2d and 3d.
            return {"output_size": LACKING}
        return {"output_size": spelling(self.output_size, lengths, False)}


class Extreme(Layer):
    __constants__: ClassVar[list[str]] = ["return_indices"]
    return_indices: bool

    def _scripted(self, input: Tensor, mask: Tensor | None):  # type: ignore[no-untyped-def]
        if self.return_indices:
            return script.max_pool_with_indices(input, mask, *self._resolved)
        else:
            return script.max_pool(input, mask, *self._resolved)


class Average(Layer):
    _is_linear = True

    def _scripted(self, input: Tensor, mask: Tensor | None) -> Tensor:
        return script.avg_pool(input, mask, *self._resolved)
