"""The chain rule as one map, so that a derivative never stores the broadcast of its inputs.

It is plain torch, so it is traced like a user's map, and has a derivative of its own.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.tracing.lowering import call_jit
from tritensor.ops.reduce.problem.maps import Map
from tritensor.reducers.custom import UsersFormula


class Term(NamedTuple):
    """One result's derivative by a value, times a gradient or a tangent."""

    formula: Callable[..., Tensor]
    arguments: tuple[int, ...]
    """Where that factor, and then what the formula reads, lie among the chain's values."""
    skips_nan: bool


class Mapping(NamedTuple):
    """Makes a reduction's value from its operands, which are the first of some values.

    A map may give a list of several.
    """

    casts: tuple[torch.dtype | None, ...]
    """One for each operand."""
    dtype: torch.dtype
    map: Map | None

    def __call__(self, values: Sequence[Tensor]) -> Any:
        operands = self._operands(values)
        if self.map is None:
            return operands[0] if operands else values[0]
        if self.map.is_jit:
            return call_jit(self.map.function, operands, self.dtype)
        value = self.map.function(*operands)
        if isinstance(value, Tensor):
            return value.to(self.dtype)
        return [each.to(self.dtype) if each.is_floating_point() else each for each in value]

    def with_derivative(self, values: list[Tensor], operand: int) -> tuple[Any, Any]:
        """The value, and a function that multiplies by its derivative by one operand."""

        def floats(x: Tensor) -> tuple[list[Tensor], Any]:
            value = self([*values[:operand], x, *values[operand + 1 :]])
            return [each for each in _listed(value) if each.is_floating_point()], value

        if self.map is None:
            return self(values), lambda term: (term,)
        if self.map.derivative is not None:
            position = operand if len(self.casts) > 1 else None
            partial = call_jit(self.map.derivative, self._operands(values), self.dtype, position)
            return self(values), lambda term: (term * partial,)
        _, pull_back, value = torch.func.vjp(floats, values[operand], has_aux=True)  # type: ignore[misc]
        return value, lambda term: pull_back([each.to(self.dtype) for each in _listed(term)])

    def _operands(self, values: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(values, self.casts, strict=False)
        return [x if cast is None else x.to(cast).to(dtypes.working(cast)) for x, cast in pairs]


def _listed(value: Tensor | list[Tensor]) -> list[Tensor]:
    return [value] if isinstance(value, Tensor) else value


class Chain(NamedTuple):
    """The sum of the terms at `map(*operands)`, times the map's derivative by each wanted operand.

    Its values start with the operands, unless no term reads them.
    """

    terms: tuple[Term, ...]
    mapping: Mapping
    mask: int | None
    wanted: int | tuple[int, ...]
    is_differentiated: bool

    @property
    def name(self) -> str:
        return f"the derivative of {self.mapping.map.name if self.mapping.map else 'a statistic'}"

    @property
    def has_derivative(self) -> bool:
        has_users_reducer = any(isinstance(term.formula, UsersFormula) for term in self.terms)
        return not has_users_reducer and (self.mapping.map is None or self.mapping.map.is_traced)

    def __call__(self, *values: Tensor) -> Tensor | list[Tensor]:
        def total(operand: int) -> Tensor:
            terms = [self._term(term, [*values], operand) for term in self.terms]
            return functools.reduce(torch.add, terms)

        return total(self.wanted) if isinstance(self.wanted, int) else [*map(total, self.wanted)]

    def _term(self, term: Term, values: list[Tensor], operand: int) -> Tensor:
        masks = [] if self.mask is None else [values[self.mask]]
        present = presence(masks, self.mapping(values) if term.skips_nan else None)
        if self.is_differentiated:
            values = [where_present(value, present) for value in values]
        value, pull_back = self.mapping.with_derivative(values, operand)
        (result,) = pull_back(term.formula(value, *[values[i] for i in term.arguments]))
        return result if present is None else result.where(present, 0)


def presence(masks: Sequence[Tensor], skipped_if_nan: Tensor | None) -> Tensor | None:
    tests = [
        *map(Tensor.bool, masks),
        *([] if skipped_if_nan is None else [~skipped_if_nan.isnan()]),
    ]
    return functools.reduce(torch.logical_and, tests) if tests else None


def where_present(tensor: Tensor, present: Tensor | None) -> Tensor:
    """An inf or NaN that is made and then dropped would still spoil the next derivative."""
    return tensor if present is None else tensor.where(present, tensor.new_ones(()))
