"""Joins a compiled operator to autograd, vmap, DTensor, compilers and other devices."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from operator import index
from typing import Any, Generic, Literal, TypeVar, cast

import torch
from torch import Size, Tensor
from torch.compiler import is_dynamo_compiling
from typing_extensions import TypeVarTuple, Unpack

from torchpool import _torch_private as torch_private
from torchpool._arguments import raise_if_refusal
from torchpool._arguments.windows import Windows
from torchpool._export import compile_cache, reroute
from torchpool._extension import C
from torchpool._operators import sharding
from torchpool._operators.derivative import Derivative

R = TypeVar("R")
Rest = TypeVarTuple("Rest")  # The arguments after the input.
Rule = TypeVar("Rule", bound=Callable[..., object])

# Who a form is for.
Target = Literal["device", "onnx", "legacy_onnx", "inductor"]

_library = torch.library.Library("torchpool", "FRAGMENT")


class Operator(Generic[R, Unpack[Rest]]):
    """Decorates the portable form of `torch.ops.torchpool._<name>`, and calls that operator.

    The portable form is the operator in torch's gathers and reductions, for any windows, type and
    device. Its parameters are the schema's, with one `Windows` for the seven that place windows.
    Tensors come first, and only the first of them is differentiated.
    """

    def __init__(self, portable: Callable[[Tensor, Unpack[Rest]], R]) -> None:
        self.portable, self.name = portable, portable.__name__.lstrip("_")
        self.op = getattr(torch.ops.torchpool, f"_{self.name}").default
        self._binding: Callable[..., R] = getattr(C, self.name)
        self._forms: dict[Target, Callable[..., Any]] = {}
        self._record: Callable[[Tensor, Unpack[Rest]], R]

        schema = torch_private.schema_of(self.op)
        self.parameters = [parameter.name for parameter in schema.arguments]
        self.tensors = sum("Tensor" in str(parameter.type) for parameter in schema.arguments)
        self.results = len(schema.returns)
        self._windows_at = self.parameters.index("dim") if "mode" in self.parameters else 0

        _library.impl(self.op, self._autograd_kernel, "Autograd")
        _library.impl(self.op, partial(reroute.without_kernels, self), "CompositeExplicitAutograd")
        torch.library.register_vmap(self.op, self._vmap_rule, lib=_library)
        reroute.on_functionalization(self.op, partial(reroute.for_compiler, self))
        compile_cache.watch(self.op)
        sharding.OPERATORS.append(self)

    def __call__(self, *arguments: Unpack[tuple[Tensor, Unpack[Rest]]]) -> R:
        if is_dynamo_compiling():
            return cast(R, self.op(*self._flatten(arguments)))
        input = arguments[0]
        try:
            # What `op` would come to, without two trips between Python and the dispatcher.
            if C.is_ordinary(input):
                if C.is_differentiated(input):
                    return self._record(*arguments)
                return self._binding(*self._flatten(arguments))
            sharding.register_if_needed(input)
            flat = self._flatten(arguments)
            return cast(R, self._trace(flat) if torch.jit.is_tracing() else self.op(*flat))
        except (ValueError, TypeError) as error:
            raise_if_refusal(error)
            raise

    def given(self, *rest: Unpack[Rest]) -> Callable[[Tensor], R]:
        """The same call for a step to keep. Flattening would be a tenth of a tiny one."""
        options = self._flatten((None, *rest))[1:]

        def call(input: Tensor) -> R:
            if is_dynamo_compiling() or not C.is_ordinary(input):
                return self(input, *rest)
            if C.is_differentiated(input):
                return self._record(input, *rest)
            try:
                return self._binding(input, *options)
            except (ValueError, TypeError) as error:
                raise_if_refusal(error)
                raise

        return call

    def kernel(self, *arguments: Unpack[tuple[Tensor, Unpack[Rest]]]) -> R:
        """The operator below autograd."""
        try:
            return self._binding(*self._flatten(arguments))
        except (ValueError, TypeError) as error:
            raise_if_refusal(error)
            raise

    def _flatten(self, arguments: Sequence[Any]) -> Sequence[object]:
        """From the arguments of the portable form, the schema's. `fold` is the inverse."""
        at = self._windows_at
        return (*arguments[:at], *arguments[at], *arguments[at + 1 :]) if at else arguments

    def fold(self, flat: Sequence[Any]) -> list[Any]:
        at, end = self._windows_at, self._windows_at + len(Windows._fields)
        return [*flat[:at], Windows(*flat[at:end]), *flat[end:]] if at else list(flat)

    def when_differentiated(self, record: Callable[[Tensor, Unpack[Rest]], R]) -> None:
        """`record` runs the `kernel`, and gives its results to a `Derivative`."""
        self._record = record

    def linear(self, pull_back: Callable[[Tensor, Size, Unpack[Rest]], Tensor]) -> None:
        """Declares it linear in its input, with this transpose."""
        name = self.name.title().replace("_", "")
        derivative = Derivative(name, self, pull_back, saved=self.tensors - 1)

        def record(*arguments: Unpack[tuple[Tensor, Unpack[Rest]]]) -> R:
            return derivative.record(self.kernel(*arguments), *arguments)

        self._record = record

    def define_special_case(self, name: str, *last: object) -> None:
        """Defines `torch.ops.torchpool._<name>` as this operator, given its last arguments."""
        schema = str(torch_private.schema_of(self.op))
        parameters, results = schema.partition("(")[2].split(") -> ")
        _library.define(f"_{name}({parameters.rsplit(', ', len(last))[0]}) -> {results}")
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition"):
            _library.impl(f"_{name}", lambda *flat: self.op(*flat, *last), key)

    def form(self, target: Target) -> Callable[[Rule], Rule]:
        """Adds a better form for `target`. It may return None, for a call that it leaves."""

        def add(rule: Rule) -> Rule:
            self._forms[target] = rule
            return rule

        return add

    def restate(self, target: Target, input: Tensor, *rest: Unpack[Rest]) -> R | None:
        return self._forms[target](input, *rest) if target in self._forms else None

    def for_onnx(self, input: Tensor, *rest: Unpack[Rest]) -> R:
        result = self.restate("onnx", input, *rest)
        return self.portable(input, *rest) if result is None else result

    def pooled_dims(self, named: dict[str, Any]) -> Container[int]:
        """From the schema's arguments, the dimensions that it works along."""
        rank = named.get("rank") or len(named.get("size") or named["output_size"])
        return range(named["dim"], named["dim"] + rank)

    def behind_batch(self, named: dict[str, Any]) -> dict[str, object]:
        """The arguments that change when the tensors get one more dimension in front."""
        return {"dim": named["dim"] + 1}

    def _autograd_kernel(self, *flat: Any) -> object:
        input, *rest = self.fold(flat)
        reroute.check_functionalization(input)
        if reroute.lacks_kernels(input):
            return reroute.without_kernels(self, *flat)
        sharding.register_if_needed(input)
        run: Callable[..., R] = self._record if C.is_differentiated(input) else self.kernel
        return run(input, *rest)

    def _vmap_rule(self, info: Any, in_dims: Sequence[int | None], *flat: Any) -> object:
        """The mapped dimension is one more batch dimension, in front."""
        named = dict(zip(self.parameters, flat, strict=True))
        for name, tensor, dim in zip(self.parameters, flat, in_dims, strict=True):
            if isinstance(tensor, Tensor) and dim is not None:
                named[name] = tensor.movedim(dim, 0)
            elif isinstance(tensor, Tensor):
                named[name] = tensor.expand(info.batch_size, *tensor.shape)
        return self.op(*(named | self.behind_batch(named)).values()), 0

    def _trace(self, flat: Sequence[object]) -> object:
        if (result := reroute.for_legacy_onnx(self, flat)) is not None:
            return result
        options = map(_record_sizes, self.parameters[self.tensors :], flat[self.tensors :])
        return self.op(*flat[: self.tensors], *options)


def _record_sizes(name: str, option: Any) -> object:
    """Under torch.jit.trace sizes are tensors. Records them, so that they are not frozen."""
    if isinstance(option, Tensor):
        C.trace_integer(name, option)
        return index(option)
    if not isinstance(option, (tuple, list)):
        return option
    for place, size in enumerate(option):
        if isinstance(size, Tensor):
            C.trace_size(name, len(option), place, size)
    return [index(size) if isinstance(size, Tensor) else size for size in option]
