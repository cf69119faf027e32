"""What the layers share: calling their function, comparison with torch's, and scripting."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchpool import _script as script
from torchpool import functional
from torchpool._arguments import is_sequence, sizes
from torchpool._layout import Layout, plan_layout
from torchpool._windows import Arguments


class Layer(torch.nn.Module):
    __constants__: ClassVar[list[str]] = []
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
            cls.__constants__ = [
                *getattr(cls._stock, "__constants__", cls.__constants__),
                "_resolved",
            ]

    def __init__(self, **options: Any) -> None:
        # Not the twin's constructor, which can mangle what it does not accept.
        torch.nn.Module.__init__(self)
        for name, value in options.items():
            setattr(self, name, value)

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            return self._scripted(input)  # type: ignore[operator]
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
        arguments = self._resolve(plan_layout(rank, rank + 2, False, None, None))
        return arguments and script.without_layout(*arguments)

    def _resolve(self, plan: Layout) -> Arguments | None:
        """Its operator's arguments, if it can be scripted."""
        return None

    def _pool(self, input: Tensor) -> Any:
        raise NotImplementedError

    def __prepare_scriptable__(self) -> "Layer":
        if self._resolved is None:
            raise NotImplementedError(f"torch.jit.script cannot compile {self}; use jit.trace")
        return self


class Sliding(Layer):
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


class Extreme(Layer):
    __constants__: ClassVar[list[str]] = ["return_indices"]
    return_indices: bool

    def _scripted(self, input: Tensor):  # type: ignore[no-untyped-def]
        if self.return_indices:
            return script.max_pool_with_indices(input, *self._resolved)
        else:
            return script.max_pool(input, *self._resolved)


class Average(Layer):
    def _scripted(self, input: Tensor) -> Tensor:
        return script.avg_pool(input, *self._resolved)
