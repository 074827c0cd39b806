"""The few smallest values of a slice, for `nearest`. They have no derivative.

A ranking is a tuple of (value, index) pairs in rising order. Ties go to the first index. NaN
counts as -inf, and inf as the largest finite number.
"""

import math
from functools import partial

import torch
import triton
import triton.language as tl

from tritensor.core import dtypes
from tritensor.jit.arithmetic import extreme, maximum, minimum
from tritensor.reducers.definition import BuiltIn, Definition, Request
from tritensor.reducers.extrema import limit_of
from tritensor.reducers.reducer import Reducer, State, StateDtype, Statistic

MOST_RANKS = 33


@triton.jit
def _update(state: State, values: tl.tensor, indices: tl.tuple, valid: tl.tensor) -> State:
    """Takes the smallest value that is left, until none in the block enters its ranking.

    Most chunks have one or two that do. A thread meets its values in the order of their indices.
    """
    RANKS: tl.constexpr = len(state) // 2
    origin, steps = indices
    finite = tl.minimum(values, tl.full((), _largest(values.dtype), values.dtype))
    left = tl.where(valid, tl.where(values != values, float("-inf"), finite), float("inf"))
    best = extreme(left, False)
    while _is_any(best < state[RANKS - 1]):
        step = tl.min(tl.where(left == best, steps, limit_of(steps.dtype, True)), 0)
        state = _inserted(state, best, origin + step)
        left = tl.where(steps == step, float("inf"), left)
        best = extreme(left, False)
    return state


@triton.jit
def _is_any(flags: tl.tensor) -> tl.tensor:
    return tl.max(flags.to(tl.int32).reshape(flags.numel, can_reorder=True)) > 0


@triton.jit
def _inserted(state: State, value: tl.tensor, index: tl.tensor) -> State:
    ranking, new = _as_ranking(state), (value, index)
    entries: tl.tuple = (_chosen(value < ranking[0][0], new, ranking[0]),)
    for i in tl.static_range(1, len(ranking)):
        here = _chosen(value < ranking[i][0], new, ranking[i])
        entries += (_chosen(value < ranking[i - 1][0], ranking[i - 1], here),)
    return _as_state(entries)


@triton.jit
def _combine(a: State, b: State) -> State:
    """A bitonic merge, sized as if -inf came first as often as it takes to fill a power of two."""
    COUNT: tl.constexpr = len(a) // 2
    first, second = _as_ranking(a), _as_ranking(b)
    entries: tl.tuple = ()
    for i in tl.static_range(COUNT):
        entries += (_ordered(first[i], second[COUNT - 1 - i])[0],)
    for stage in tl.static_range(_logarithm(COUNT) - 1, -1, -1):
        sorted_entries: tl.tuple = ()
        for i in tl.static_range(COUNT):
            if _partner(i, stage, COUNT) < 0:
                sorted_entries += (entries[i],)
            elif _partner(i, stage, COUNT) > i:
                sorted_entries += (_ordered(entries[i], entries[_partner(i, stage, COUNT)])[0],)
            else:
                sorted_entries += (_ordered(entries[_partner(i, stage, COUNT)], entries[i])[1],)
        entries = sorted_entries
    return _as_state(entries)


@triton.jit
def _ordered(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    is_first = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return _chosen(is_first, a, b), _chosen(is_first, b, a)


@triton.jit
def _chosen(condition: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return tl.where(condition, a[0], b[0]), tl.where(condition, a[1], b[1])


@triton.jit
def _as_state(ranking: tl.tuple) -> State:
    values: tl.tuple = ()
    indices: tl.tuple = ()
    for i in tl.static_range(len(ranking)):
        values += (ranking[i][0],)
        indices += (ranking[i][1],)
    return values + indices


@triton.jit
def _as_ranking(state: State) -> tl.tuple:
    ranking: tl.tuple = ()
    for i in tl.static_range(len(state) // 2):
        ranking += ((state[i], state[len(state) // 2 + i]),)
    return ranking


@triton.constexpr_function
def _largest(dtype: tl.dtype) -> float:
    return torch.finfo(torch.float32 if dtype == tl.float32 else torch.float64).max


@triton.constexpr_function
def _logarithm(count: int) -> int:
    return (count - 1).bit_length()


@triton.constexpr_function
def _partner(position: int, stage: int, count: int) -> int:
    """Negative for one of the values that are only imagined."""
    imagined = 2 ** (count - 1).bit_length() - count
    return ((position + imagined) ^ 2**stage) - imagined


@triton.jit
def _alone(value: tl.tensor, index: tl.tensor) -> State:
    return value, tl.full((), float("inf"), value.dtype)


@triton.jit
def _two_smallest(a: State, b: State) -> State:
    return minimum(a[0], b[0]), minimum(maximum(a[0], b[0]), minimum(a[1], b[1]))


@triton.jit
def _second(state: State, count: tl.tensor) -> tl.tensor:
    return state[1]


def _define_smallest(ranks: int, request: Request) -> Definition:
    """The values, and then their indices."""
    wide = dtypes.working(request.dtype)
    parts: list[StateDtype] = [wide, "index"]
    reducer = Reducer(
        identity=(math.inf,) * 2 * ranks,
        combine=_combine,
        state_dtypes=tuple(part for part in parts for _ in range(ranks)),
    )
    results = (wide,) * ranks + (torch.int64,) * ranks
    return Definition(Statistic(reducer, wide, results, picks_index=True, update=_update))


def _define_runner_up(request: Request) -> Definition:
    """Beside `min`, it takes half the instructions that a ranking of two does."""
    reducer = Reducer(
        identity=(math.inf, math.inf),
        lift=_alone,
        combine=_two_smallest,
        finalise=_second,
        indexed=False,
    )
    wide = dtypes.working(request.dtype)
    return Definition(Statistic(reducer, wide, (wide,)))


BUILT_INS = {
    "runner up": BuiltIn(_define_runner_up),
    **{f"{n} smallest": BuiltIn(partial(_define_smallest, n)) for n in range(2, MOST_RANKS + 1)},
}
