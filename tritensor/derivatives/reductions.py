"""Differentiates a reduction, statistic by statistic."""

import functools
import operator
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from tritensor import dtypes
from tritensor.derivatives import slopes
from tritensor.derivatives.record import MissingDerivativeError, Record, in_kind_of
from tritensor.derivatives.values import Slope, Values
from tritensor.reduction.problem.operation import Reduce
from tritensor.reduction.reducer import Reducer


@functools.lru_cache(1024)
def recorded(operation: Reduce) -> tuple[Reduce, list[int] | None] | None:
    """The operation for autograd to record, and which of its results the caller asked for.

    None if nothing that it returns has a derivative.
    """
    rules = [slopes.rule(statistic, operation.order) for statistic in operation.wanted]
    is_integral = dtypes.is_integral(operation.mapped or operation.dtype or torch.float32)
    if is_integral or not any(any(rule.slopes) for rule in rules):
        return None
    if operation.for_gradient or not any(rule.hidden for rule in rules):
        return operation, None
    shown = [i < len(own.slopes) - own.hidden for own in rules for i in range(len(own.slopes))]
    return operation._replace(for_gradient=True), [
        i for i, is_shown in enumerate(shown) if is_shown
    ]


def check(operation: Reduce, inputs: Sequence[Tensor]) -> None:
    """Refuse at once what could not be differentiated later."""
    if operation.context is not None:
        return  # torch.func records every gradient, in case a second derivative is asked for.
    _require_derivatives(operation)
    has_own = operation.map is not None or any(isinstance(s, Reducer) for s in operation.wanted)
    if has_own and any(tensor.is_complex() for tensor in inputs):
        raise NotImplementedError(
            "an input requires grad, but your own map, reducer or epilogue can be differentiated "
            "only on real values, and one input is complex"
        )


def _require_derivatives(operation: Reduce) -> None:
    if operation.context is not None:
        raise NotImplementedError(
            "your own map, reducer or epilogue has a first derivative only, but a second is needed"
        )
    if operation.map is not None and operation.derivative is None:
        raise MissingDerivativeError(operation.map.__name__, "pass derivative=")
    for own in operation.wanted:
        if (
            isinstance(own, Reducer)
            and own.derivative is None
            and any(slopes.rule(own, operation.order).slopes)
        ):
            name = f"the reducer that combines by {own.combine.__name__}"
            raise MissingDerivativeError(name, "give the Reducer a derivative=")


@functools.lru_cache(1024)
def needed(operation: Reduce, wanted: tuple[bool, ...]) -> tuple[list[bool], list[bool]]:
    """Which inputs and results to save. As in torch, a sum keeps neither alive."""
    rules = [slopes.rule(statistic, operation.order) for statistic in operation.wanted]
    needs_values = operation.map is not None or any(rule.needs_values for rule in rules)
    inputs = [needs_values] * (len(wanted) - operation.masked) + [True] * operation.masked
    return inputs, [i in rule.saved for rule in rules for i in range(len(rule.slopes))]


def pull_back(
    record: Record, gradients: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    terms: list[list[Tensor]] = [[] for _ in wanted]
    for position, values, slope in _slopes(record, gradients):
        gradient = gradients[position]
        for operand, own in enumerate(terms):
            if wanted[operand] and gradient is not None:
                own.append(values.pull_back(slope, gradient, operand))
    return [functools.reduce(operator.add, own) if own else None for own in terms]


def push_forward(record: Record, tangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    given = [(operand, own) for operand, own in enumerate(tangents) if own is not None]
    likes = [None if dtypes.is_integral(own.dtype) else given[0][1] for own in record.results]
    pushed: list[Tensor | None] = [None] * len(likes)
    for position, values, slope in _slopes(record, likes):
        terms = (values.push_forward(slope, own, operand) for operand, own in given)
        dtype = record.results[position].dtype
        pushed[position] = in_kind_of(functools.reduce(operator.add, terms), dtype).to(dtype)
    return [
        torch.zeros_like(result) if own is None and like is not None else own
        for own, like, result in zip(pushed, likes, record.results, strict=True)
    ]


def _slopes(record: Record, likes: Sequence[Tensor | None]) -> Iterator[tuple[int, Values, Slope]]:
    """For each result that has a derivative, and a tensor in `likes`."""
    _require_derivatives(record.operation)
    first = 0
    for statistic in record.operation.wanted:
        rule = slopes.rule(statistic, record.operation.order)
        values = Values(record, isinstance(statistic, str) and statistic.startswith("nan"))
        results = list(record.results[first : first + len(rule.slopes)])
        for i in rule.saved:
            results[i] = values.aligned(results[i] if rule.slopes[i] else results[i].detach())
        for position, slope_of in enumerate(rule.slopes, first):
            if slope_of is not None and (like := likes[position]) is not None:
                yield position, values, slope_of(values, results, like)
        first += len(rule.slopes)
