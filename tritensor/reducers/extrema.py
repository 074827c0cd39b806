"""Maxima and minima, with or without their indices. NaN wins, and ties go to the first index."""

import math
from dataclasses import replace
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.arithmetic import (
    extreme,
    is_nonzero,
    larger_number,
    maximum,
    minimum,
    smaller_number,
)
from tritensor.jit.elements import negate
from tritensor.jit.folding import reduce_mask
from tritensor.reducers import formulas
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request
from tritensor.reducers.reducer import Reducer, State, Statistic


@triton.jit
def _nan_if_none(value: tl.tensor, count: tl.tensor) -> tl.tensor:
    if value.dtype.is_floating():
        value = tl.where(count == 0, float("nan"), value)
    return value


@triton.constexpr_function
def limit_of(dtype: tl.dtype, largest: bool) -> float:
    if dtype.is_floating():
        return math.inf if largest else -math.inf
    return dtype.get_int_max_value() if largest else dtype.get_int_min_value()


@triton.jit
def attains(value: tl.tensor, best: tl.tensor) -> tl.tensor:
    return (value == best) | (value != value)


@triton.jit
def _just_short_of(best: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """The neighbouring float on the losing side; for NaN, the infinity that only NaN passes."""
    BITS: tl.constexpr = tl.int32 if best.dtype == tl.float32 else tl.int64
    high = best if LARGEST else negate(best)
    bits = tl.where(high == 0, limit_of(BITS, False), high.to(BITS, bitcast=True))
    below = tl.where(bits < 0, bits + 1, bits - 1).to(best.dtype, bitcast=True)
    below = tl.where(high != high, float("inf"), below)
    return below if LARGEST else negate(below)


@triton.jit
def _fold_indexed(
    values: tl.tensor, indices: tl.tensor, valid: tl.tensor, LARGEST: tl.constexpr
) -> State:
    """Finds the value first and its index second, with one comparison for each element."""
    NONE: tl.constexpr = limit_of(indices.dtype, True)
    worst = tl.full((), limit_of(values.dtype, not LARGEST), values.dtype)
    present = tl.where(valid, values, worst)
    best = extreme(present, LARGEST)
    if values.dtype.is_floating():
        bar = _just_short_of(best, LARGEST)
        loses = present <= bar if LARGEST else present >= bar
    else:
        loses = present != best
    first_winner = tl.min(tl.where(loses, NONE, indices), 0)
    # Where the best is the worst possible, padding ties with it.
    first_valid = reduce_mask(tl.where(valid, indices, NONE), values, minimum)
    return best, tl.where(best == worst, first_valid, first_winner)


@triton.jit
def _fold_largest(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    return _fold_indexed(values, indices, valid, True)


@triton.jit
def _fold_smallest(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    return _fold_indexed(values, indices, valid, False)


@triton.jit
def _with_first_index(best: tl.tensor, a: State, b: State) -> State:
    NONE: tl.constexpr = limit_of(a[1].dtype, True)
    first = tl.where(attains(a[0], best), a[1], NONE)
    second = tl.where(attains(b[0], best), b[1], NONE)
    return best, tl.minimum(first, second)


@triton.jit
def _combine_largest(a: State, b: State) -> State:
    return _with_first_index(maximum(a[0], b[0]), a, b)


@triton.jit
def _combine_smallest(a: State, b: State) -> State:
    return _with_first_index(minimum(a[0], b[0]), a, b)


@triton.jit
def _index(state: State, count: tl.tensor) -> tl.tensor:
    return tl.where(state[1] == limit_of(state[1].dtype, True), -1, state[1])


@triton.jit
def _value_and_index(state: State, count: tl.tensor) -> tl.tuple:
    return _nan_if_none(state[0], count), _index(state, count)


@triton.jit
def _fold_tied(values: tl.tensor, valid: tl.tensor, LARGEST: tl.constexpr) -> State:
    best = extreme(tl.where(valid, values, limit_of(values.dtype, not LARGEST)), LARGEST)
    return best, tl.sum((valid & attains(values, best)).to(tl.int32), 0)


@triton.jit
def _fold_tied_largest(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    return _fold_tied(values, valid, True)


@triton.jit
def _fold_tied_smallest(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    return _fold_tied(values, valid, False)


@triton.jit
def _with_ties(best: tl.tensor, a: State, b: State) -> State:
    return best, tl.where(attains(a[0], best), a[1], 0) + tl.where(attains(b[0], best), b[1], 0)


@triton.jit
def _combine_tied_largest(a: State, b: State) -> State:
    return _with_ties(maximum(a[0], b[0]), a, b)


@triton.jit
def _combine_tied_smallest(a: State, b: State) -> State:
    return _with_ties(minimum(a[0], b[0]), a, b)


def _gradient_to_equals(x: Tensor, g: Tensor, best: Tensor, ties: Tensor) -> Tensor:
    """NaN throughout a slice that has a NaN, as in torch's amax."""
    return g / torch.where(best.isnan(), 0, ties) * (x == best)


def _gradient_to_ties(x: Tensor, g: Tensor, best: Tensor, ties: Tensor) -> Tensor:
    return torch.where(formulas.attains(x, best), formulas.evenly(g, ties), 0)


def _gradient_to_index(x: Tensor, g: Tensor, index: Tensor, chosen: Tensor) -> Tensor:
    return torch.where(index == chosen, g, 0)


def extremum(largest: bool, bound: float | None = None) -> Reducer:
    """A `bound` that no value passes on the losing side is the result for no values."""
    combine = maximum if largest else minimum
    if bound is not None:
        return Reducer(identity=bound, combine=combine, indexed=False)
    worst = -math.inf if largest else math.inf
    return Reducer(identity=worst, combine=combine, finalise=_nan_if_none, indexed=False)


def _indexed_extremum(largest: bool, with_value: bool) -> Reducer:
    return Reducer(
        identity=(*extremum(largest).parts, math.inf),
        fold=_fold_largest if largest else _fold_smallest,
        combine=_combine_largest if largest else _combine_smallest,
        finalise=_value_and_index if with_value else _index,
        state_dtypes=(None, "index"),
    )


def _extreme_number(largest: bool) -> Reducer:
    """Skips NaN, which is then its identity, so that values need be neither tested nor counted."""
    combine = larger_number if largest else smaller_number
    return Reducer(identity=math.nan, combine=combine, indexed=False)


def with_ties(statistic: Statistic, largest: bool) -> Statistic:
    """The same extremum before it is rounded, and how many values attain it."""
    reducer = Reducer(
        identity=(*extremum(largest).parts, 0),
        fold=_fold_tied_largest if largest else _fold_tied_smallest,
        combine=_combine_tied_largest if largest else _combine_tied_smallest,
        state_dtypes=(None, "index"),
        indexed=False,
    )
    return replace(statistic, reducer=reducer, result_dtypes=(statistic.value_dtype,) * 2)


def _define(reducer: Reducer, request: Request, *results: torch.dtype | None) -> Definition:
    """None stands for the values' dtype."""
    dtype, has_initial = request.dtype, request.has_initial
    if dtype.is_complex:
        raise RuntimeError(f"{request.name} needs values that have an order, got {dtype}")
    if None in results and request.masked and dtypes.is_integral(dtype) and not has_initial:
        raise RuntimeError(
            f"{request.name} of {dtype} with where= or segments needs initial=, the result of a "
            "slice without values"
        )
    statistic = Statistic(
        reducer,
        dtypes.working(dtype),
        tuple(result or dtype for result in results),
        parameter="initial" * has_initial,
        picks_index=reducer.indexed,
    )
    return Definition(statistic, needs_values=not has_initial)


def _define_value(
    largest: bool, request: Request, skips_nan: bool = False, nan_is_a_tie: bool = False
) -> Definition:
    """Ties share the gradient evenly."""
    if dtypes.is_integral(request.dtype):
        return _define(extremum(largest), request, None)
    plain = _define(_extreme_number(largest) if skips_nan else extremum(largest), request, None)
    nan_is_a_tie |= skips_nan or request.has_initial or request.masked
    formula = _gradient_to_ties if nan_is_a_tie else _gradient_to_equals
    return plain._replace(
        derivatives=(Derivative(formula, (1, 2)),),
        saved=(replace(with_ties(plain.statistic, largest), skips_nan=skips_nan),),
        compares_values=True,
    )


def _define_value_and_index(largest: bool, request: Request) -> Definition:
    plain = _define(_indexed_extremum(largest, True), request, None, torch.int64)
    derivative = Derivative(_gradient_to_index, ("index", 1), reads_value=False)
    return plain._replace(derivatives=(derivative,))


def _define_index(largest: bool, request: Request) -> Definition:
    return _define(_indexed_extremum(largest, False), request, torch.int64)


def _define_logical(any_is_enough: bool, request: Request) -> Definition:
    reducer = extremum(any_is_enough, bound=int(not any_is_enough))
    result = torch.uint8 if request.dtype == torch.uint8 else torch.bool  # As torch does.
    return Definition(Statistic(reducer, torch.int32, (result,), is_nonzero))


def _family(name: str, largest: bool) -> dict[str, BuiltIn]:
    value, index = (
        partial(_define_value, largest),
        BuiltIn(partial(_define_index, largest), "initial"),
    )
    return {
        f"a{name}": BuiltIn(value, "initial"),
        name: BuiltIn(partial(_define_value_and_index, largest), "initial"),
        f"{name} without dim": BuiltIn(partial(value, nan_is_a_tie=True), "initial"),
        f"arg{name}": index,
        f"nan{name}": BuiltIn(partial(value, skips_nan=True), "initial"),
        f"nanarg{name}": index.skipping_nan(),
    }


BUILT_INS = {
    **_family("max", largest=True),
    **_family("min", largest=False),
    "any": BuiltIn(partial(_define_logical, True)),
    "all": BuiltIn(partial(_define_logical, False)),
}
