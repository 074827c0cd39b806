"""What a write-back's kernel and its derivative compute at each value, in plain torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton
from torch import Tensor

from tritensor.jit.tracing.lowering import call_jit
from tritensor.ops.reduce.derivatives.chain import Chain, Mapping


@dataclass(frozen=True)
class Application:
    """`function(value, *statistics, *others)`, from all inputs and then those statistics."""

    function: Any
    mapping: Mapping
    """Makes the value from the first inputs."""
    others: tuple[int, ...]
    input_count: int
    reads: tuple[int, ...]
    """The statistics' positions among the reduction's results."""
    constants: tuple[int, ...] = ()
    """Those of them that the function detaches."""

    @property
    def is_jit(self) -> bool:
        return isinstance(self.function, triton.KernelInterface)

    @property
    def name(self) -> str:
        return self.function.__name__ if self.is_jit else self.function.name

    @property
    def has_derivative(self) -> bool:
        return not (self.is_jit or (self.mapping.map and self.mapping.map.is_jit))

    def __call__(self, *values: Tensor) -> Tensor:
        others = [values[i] for i in self.others]
        arguments = [self.mapping(values), *values[self.input_count :], *others]
        return call_jit(self.function, arguments) if self.is_jit else self.function(*arguments)


@dataclass(frozen=True)
class Forward:
    application: Application
    kept: int = 0
    """How many of the reduction's results are stored for the derivative: all or none."""

    @property
    def name(self) -> str:
        return self.application.name

    @property
    def has_map(self) -> bool:
        return self.application.mapping.map is not None

    def __call__(self, *values: Tensor) -> list[Tensor]:
        first = self.application.input_count
        inputs, statistics = values[:first], values[first:]
        result = self.application(*inputs, *[statistics[i] for i in self.application.reads])
        return [result, *statistics[: self.kept]]


@dataclass(frozen=True)
class Cotangents:
    """A gradient times the application's derivative by each of some values."""

    application: Application
    arguments: tuple[int, ...]
    """Where the application's arguments lie among the values, like the next two."""
    gradient: int
    by: tuple[int, ...]

    has_derivative = False

    @property
    def name(self) -> str:
        return f"the derivative of {self.application.name}"

    def __call__(self, *values: Tensor) -> list[Tensor]:
        def applied(*varied: Tensor) -> Tensor:
            replaced = dict(enumerate(values)) | dict(zip(self.by, varied, strict=True))
            return self.application(*[replaced[i] for i in self.arguments])

        result, pull_back = torch.func.vjp(applied, *[values[i] for i in self.by])[:2]
        return [*pull_back(values[self.gradient].to(result.dtype))]


@dataclass(frozen=True)
class Backward:
    """The first inputs' gradients also have a part that comes through the statistics."""

    direct: Cotangents
    chain: Chain
    arguments: tuple[int, ...]
    """Of the chain."""

    @property
    def name(self) -> str:
        return self.direct.name

    @property
    def has_map(self) -> bool:
        return self.chain.mapping.map is not None

    def __call__(self, *values: Tensor) -> list[Tensor]:
        direct = self.direct(*values)
        indirect: Sequence[Tensor] = self.chain(*[values[i] for i in self.arguments])  # type: ignore[assignment]
        return [*map(torch.add, direct, indirect), *direct[len(indirect) :]]
