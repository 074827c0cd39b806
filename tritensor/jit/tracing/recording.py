"""Records the calls of torch that a user's function makes, as data.

A function is recorded anew at every call, for a microsecond or two a step, so nothing that it reads
can be stale. Dynamo can follow the recording, and guards a graph on the same values.
"""

import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.overrides import resolve_name

from tritensor.compat.torch_internals import constant_when_compiling
from tritensor.core import scalars

Argument = tuple[str, Any]
"""("value", its number), or a constant after the name of its type, since 1 equals True."""

Step = tuple[str, tuple[Argument, ...], tuple[tuple[str, Argument], ...]]
"""A function's full name, its arguments, and its keywords."""

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor"
_OTHER_OPERATORS = "neg pos abs invert lt le gt ge eq ne"


class Formula(NamedTuple):
    """Values are numbered from the inputs, and from -1 down for the results of the steps."""

    name: str
    steps: tuple[Step, ...]
    result: int | tuple[int, ...]

    def __call__(self, *inputs: Tensor) -> Any:
        def value(kind: str, content: Any) -> Any:
            if kind != "value":
                return float(content) if kind == "float" else content
            return inputs[content] if content >= 0 else results[~content]

        results: list[Any] = []
        inputs = tuple([tensor.clone() for tensor in inputs])  # A step may work in place.
        for name, arguments, keywords in self.steps:
            options = {keyword: value(*argument) for keyword, argument in keywords}
            results.append(_function(name)(*[value(*each) for each in arguments], **options))
            if not isinstance(results[-1], Tensor):  # A size, say, which would be the stand-in's.
                raise NotImplementedError(f"{self.name} uses {name}, which gives no one tensor")
        if isinstance(self.result, tuple):
            return [value("value", each) for each in self.result]
        return value("value", self.result)


def record(function: Callable[..., Any], arity: int) -> tuple[Formula, list[Tensor]]:
    """Its formula, and the tensors that it closes over, which are the formula's last inputs."""
    recorder = _Recorder(getattr(function, "__name__", type(function).__name__), arity)
    with torch.enable_grad():
        result = function(*[_Symbol(recorder, number) for number in range(arity)])
    is_tuple = isinstance(result, tuple) and len(result) > 0
    if not all([isinstance(each, _Symbol) for each in (result if is_tuple else [result])]):  # noqa: C419 - For Dynamo.
        raise TypeError(f"{recorder.name} must return one tensor that follows from its arguments")
    numbers = tuple([each.number for each in result]) if is_tuple else result.number
    return Formula(recorder.name, tuple(recorder.steps), numbers), recorder.captured


class _Recorder:
    def __init__(self, name: str, arity: int) -> None:
        self.name, self._arity = name, arity
        self.steps: list[Step] = []
        self.captured: list[Tensor] = []

    def add(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> "_Symbol":
        if not torch.is_grad_enabled():
            self.refuse("torch.no_grad() or an autograd.Function", "write it with detach()")
        keywords = tuple([(key, self._argument(name, item)) for key, item in kwargs.items()])
        self.steps.append((name, tuple([self._argument(name, item) for item in args]), keywords))
        return _Symbol(self, -len(self.steps))

    def refuse(self, what: str, remedy: str) -> NoReturn:
        raise NotImplementedError(f"{self.name} uses {what}, which tritensor cannot run: {remedy}")

    def _argument(self, name: str, item: Any) -> Argument:
        if isinstance(item, _Symbol):
            return "value", item.number
        if isinstance(item, Tensor):
            self.captured.append(item)
            return "value", self._arity + len(self.captured) - 1
        if item is None or isinstance(item, (bool, str, torch.dtype)):
            return "constant", item
        if not scalars.is_number(item):
            self.refuse(f"{name} on a {type(item).__name__}", "it must work element by element")
        number = scalars.number(item, name)
        return "float" if isinstance(number, float) else "int", number


class _Symbol:
    """Stands for a tensor."""

    __array_ufunc__ = None  # NumPy's numbers then leave an operator to this class.

    def __init__(self, recorder: _Recorder, number: int) -> None:
        self.recorder, self.number = recorder, number

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> "_Symbol":
        name, kwargs = _name_of(function), kwargs or {}
        for item in (*args, *kwargs.values()):
            if isinstance(item, _Symbol):
                return item.recorder.add(name, args, kwargs)
        raise NotImplementedError(f"tritensor cannot run {name}, which is not elementwise")

    def __getattr__(self, name: str) -> Callable[..., "_Symbol"]:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        if not callable(getattr(Tensor, name)):
            self.recorder.refuse(f"a tensor's {name}", "it must work on values alone")
        return lambda *args, **kwargs: self.recorder.add(
            f"torch.Tensor.{name}", (self, *args), kwargs
        )

    def __bool__(self) -> NoReturn:
        self.recorder.refuse("a value as a condition", "use torch.where")

    def item(self) -> NoReturn:
        self.recorder.refuse("item", "keep the value as a tensor")

    def __float__(self) -> NoReturn:
        self.recorder.refuse("a value as a Python number", "use torch's functions, not math's")

    def __getitem__(self, index: Any) -> NoReturn:
        self.recorder.refuse("indexing", "pass each part as an input of its own")


def _operator(name: str) -> Callable[..., _Symbol]:
    return lambda *operands: operands[0].recorder.add(name, operands, {})


for _name in (
    *_ARITHMETIC.split(),
    *(f"r{name}" for name in _ARITHMETIC.split()),
    *_OTHER_OPERATORS.split(),
):
    setattr(_Symbol, f"__{_name}__", _operator(f"torch.Tensor.__{_name}__"))


@constant_when_compiling
def _name_of(function: Any) -> str:
    if (name := resolve_name(function)) is None:
        raise NotImplementedError(f"tritensor cannot run {function}, which is not torch's own")
    return name


@functools.cache
def _function(name: str) -> Callable[..., Any]:
    """A name may come from a saved program, so it must be one that a recording could hold."""
    function = pkgutil.resolve_name(name) if name.startswith("torch.") else None
    _name_of(function)
    return function  # type: ignore[return-value]
