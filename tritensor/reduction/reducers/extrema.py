"""Maxima and minima, with or without their indices. NaN wins, and ties go to the first index."""

import math

import triton
import triton.language as tl

from tritensor.jit.elements import negate
from tritensor.jit.folding import reduce_mask
from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import (
    extreme,
    larger_number,
    maximum,
    minimum,
    smaller_number,
)


@triton.jit
def _nan_if_none(value: tl.tensor, count: tl.tensor) -> tl.tensor:
    if value.dtype.is_floating():
        value = tl.where(count == 0, float("nan"), value)
    return value


@triton.constexpr_function
def _limit(dtype: tl.dtype, largest: bool) -> float:
    if dtype.is_floating():
        return math.inf if largest else -math.inf
    return dtype.get_int_max_value() if largest else dtype.get_int_min_value()


@triton.jit
def _attains(value: tl.tensor, best: tl.tensor) -> tl.tensor:
    return (value == best) | (value != value)


@triton.jit
def _just_short_of(best: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """The neighbouring float on the losing side; for NaN, the infinity that only NaN passes."""
    BITS: tl.constexpr = tl.int32 if best.dtype == tl.float32 else tl.int64
    high = best if LARGEST else negate(best)
    bits = tl.where(high == 0, _limit(BITS, False), high.to(BITS, bitcast=True))
    below = tl.where(bits < 0, bits + 1, bits - 1).to(best.dtype, bitcast=True)
    below = tl.where(high != high, float("inf"), below)
    return below if LARGEST else negate(below)


@triton.jit
def _fold_indexed(
    values: tl.tensor, indices: tl.tensor, valid: tl.tensor, LARGEST: tl.constexpr
) -> State:
    """Finds the value first and its index second, with one comparison for each element."""
    NONE: tl.constexpr = _limit(indices.dtype, True)
    worst = tl.full((), _limit(values.dtype, not LARGEST), values.dtype)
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
    NONE: tl.constexpr = _limit(a[1].dtype, True)
    first = tl.where(_attains(a[0], best), a[1], NONE)
    second = tl.where(_attains(b[0], best), b[1], NONE)
    return best, tl.minimum(first, second)


@triton.jit
def _combine_largest(a: State, b: State) -> State:
    return _with_first_index(maximum(a[0], b[0]), a, b)


@triton.jit
def _combine_smallest(a: State, b: State) -> State:
    return _with_first_index(minimum(a[0], b[0]), a, b)


@triton.jit
def _index(state: State, count: tl.tensor) -> tl.tensor:
    return tl.where(state[1] == _limit(state[1].dtype, True), -1, state[1])


@triton.jit
def _value_and_index(state: State, count: tl.tensor) -> tl.tuple:
    return _nan_if_none(state[0], count), _index(state, count)


def extremum(largest: bool, bound: float | None = None) -> Reducer:
    """A `bound` that no value passes on the losing side is the result for no values."""
    combine = maximum if largest else minimum
    if bound is not None:
        return Reducer(identity=bound, combine=combine, indexed=False)
    worst = -math.inf if largest else math.inf
    return Reducer(identity=worst, combine=combine, finalise=_nan_if_none, indexed=False)


def indexed_extremum(largest: bool, with_value: bool) -> Reducer:
    return Reducer(
        identity=(*extremum(largest).parts, math.inf),
        fold=_fold_largest if largest else _fold_smallest,
        combine=_combine_largest if largest else _combine_smallest,
        finalise=_value_and_index if with_value else _index,
        state_dtypes=(None, "index"),
    )


def extreme_number(largest: bool) -> Reducer:
    """Skips NaN, which is then its identity, so that values need be neither tested nor counted."""
    combine = larger_number if largest else smaller_number
    return Reducer(identity=math.nan, combine=combine, indexed=False)
