"""Derivatives of built-in statistics, as torch operations."""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.operation import Audience, in_kind_of
from tritensor.ops.reduce.derivatives.chain import presence, where_present
from tritensor.ops.reduce.derivatives.values import ResultDerivative, Terms, Values
from tritensor.reducers.moments import gradient_of_mean
from tritensor.reducers.sums import gradient_of_sum

_FEW_VALUES = 2**21  # One of our launches writes so many sooner than torch divides and expands.


def as_a_view(values: Values, terms: Terms) -> int | None:
    """The gradient of a plain sum or mean, which is the same throughout a slice."""
    (term, gradient), *others = terms
    formula, reduction, dtype = term.derivative.formula, values.reduction, values.record.dtypes[0]
    if others or values.masks or values.operands(terms):
        return None
    graph, is_cast = values.record.graph, (reduction.dtype or dtypes.arithmetic(dtype)) != dtype
    is_plain = values.record.audience is Audience.NOBODY
    if formula is gradient_of_mean:
        if is_plain and (is_cast or math.prod(values.shape) <= _FEW_VALUES):
            return None
        gradient = graph.call(lambda g: g / values.length, gradient)
    elif formula is not gradient_of_sum:
        return None
    if is_cast:
        gradient = graph.call(lambda g: in_kind_of(g, dtype).to(dtype), gradient)
    if not is_plain:
        return graph.call(values.expanded, gradient)
    # One call of torch in place of several, which is a tenth of a small sum's time.
    shape = values.shape
    kept = {label: axis for axis, label in enumerate(values.labelling.output)}
    places = [kept.get(axis, -1) for axis in range(len(shape))]
    return graph.call(
        lambda g: g.as_strided(shape, [*map((*g.stride(), 0).__getitem__, places)]), gradient
    )


def pull_back(values: Values, terms: Terms) -> int:
    graph, dtype = values.record.graph, values.record.dtypes[0]
    parts = [_term(values, each, graph.call(values.aligned, g), True) for each, g in terms]
    total = values.record.total(parts)
    assert total is not None
    return graph.call(lambda t: in_kind_of(t, dtype), total)


def push_forward(values: Values, derivative: ResultDerivative, operand: int, tangent: int) -> int:
    graph = values.record.graph
    if not derivative.derivative.is_holomorphic:
        tangent = graph.call(Tensor.conj, tangent)
    return graph.apply(values.sum(values.dtype), [_term(values, derivative, tangent, False)])[0]


def _term(values: Values, derivative: ResultDerivative, factor: int, is_gradient: bool) -> int:
    operands = values.operands([(derivative, factor)])
    reads = [values.as_read(read, factor) for read in derivative.derivative.reads]
    function = partial(_evaluate, values, derivative, is_gradient)
    return values.record.graph.call(
        function, *(operands or [factor]), factor, *reads, *values.masks
    )


def _evaluate(
    values: Values, term: ResultDerivative, is_gradient: bool, x: Tensor, g: Tensor, *others: Tensor
) -> Tensor:
    derivative = term.derivative
    reads, masks = others[: len(derivative.reads)], others[len(derivative.reads) :]
    if term.reads_value and values.reduction.dtype is not None:
        x = x.to(values.reduction.dtype)
    x, g = (tensor.to(dtypes.working(tensor.dtype)) for tensor in (x, g))
    present = presence(masks, x if term.skips_nan else None)
    formula, x = derivative.formula, where_present(x, present)
    if derivative.in_torch is not None:
        formula, reads = derivative.in_torch(_Slices(values, present), x, *reads)
    if is_gradient and derivative.is_holomorphic:
        x, reads = x.conj(), tuple(map(Tensor.conj, reads))
    result = formula(x, *[where_present(tensor, present) for tensor in (g, *reads)])
    return (result if present is None else result.where(present, 0)).expand(values.shape)


class _Slices:
    def __init__(self, values: Values, present: Tensor | None) -> None:
        self._values, self._present = values, present
        self.are_differentiated_again = values.record.audience is Audience.AUTOGRAD

    def apply(self, function: Callable[[Tensor], Tensor], terms: Tensor, absent: float) -> Tensor:
        if self._values.reduction.is_ragged:
            raise NotImplementedError(
                "by segments, prod has a plain backward pass only, and an infinite norm of complex "
                "values has no derivative"
            )
        shape, axes = self._values.shape, self._values.reduction.axes
        terms = terms if self._present is None else terms.where(self._present, absent)
        kept = len(shape) - len(axes)
        last = tuple(range(kept, len(shape)))
        moved = terms.expand(shape).movedim(axes, last)
        slices = moved.reshape(*moved.shape[:kept], self._values.length)
        return function(slices).reshape(moved.shape).movedim(last, axes)
