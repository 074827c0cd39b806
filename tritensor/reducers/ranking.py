"""The few smallest values of a slice, for `nearest`. They have no derivative.

A ranking is a tuple of (value, index) pairs in rising order. Ties go to the first index, and NaN
counts as -inf.
"""

import math
from functools import partial

import torch
import triton
import triton.language as tl

from tritensor.core import dtypes
from tritensor.jit.arithmetic import maximum, minimum
from tritensor.reducers.definition import BuiltIn, Definition, Request
from tritensor.reducers.extrema import limit_of
from tritensor.reducers.reducer import Reducer, State, Statistic

MOST_RANKS = 33


@triton.jit
def _fold(values: tl.tensor, indices: tl.tensor, valid: tl.tensor, RANKS: tl.constexpr) -> State:
    """Merges the rankings of the two halves of axis 0, until one is left."""
    NONE: tl.constexpr = limit_of(indices.dtype, True)
    values = tl.where(valid, tl.where(values != values, float("-inf"), values), float("inf"))
    ranking = ((values, tl.broadcast(tl.where(valid, indices, NONE), values)[0]),)
    for _ in tl.static_range(_logarithm(values.shape[0])):
        halves = [(_halves(entry[0]), _halves(entry[1])) for entry in ranking]
        first = [(entry[0][0], entry[1][0]) for entry in halves]
        ranking = _merged(first, [(entry[0][1], entry[1][1]) for entry in halves], RANKS)
    ranking = [[part.reshape(values.shape[1:]) for part in entry] for entry in ranking]
    absent = tl.full((), float("inf"), values.dtype), tl.full((), NONE, indices.dtype)
    for _ in tl.static_range(len(ranking), RANKS):
        ranking += (absent,)
    return _as_state(ranking)


@triton.jit
def _halves(tile: tl.tensor) -> tl.tuple:
    rows: tl.constexpr = tile.shape[0] // 2
    return tile.reshape(2, rows, tile.numel // (2 * rows)).permute(1, 2, 0).split()


@triton.jit
def _combine(a: State, b: State) -> State:
    RANKS: tl.constexpr = len(a) // 2
    return _as_state(_merged(_as_ranking(a), _as_ranking(b), RANKS))


@triton.jit
def _merged(a: tl.tuple, b: tl.tuple, RANKS: tl.constexpr) -> tl.tuple:
    """A bitonic merge of two rankings of one length.

    It is sized as if -inf came first, as often as it takes to fill a power of two.
    """
    entries: tl.tuple = ()
    if len(a) == RANKS:
        for i in tl.static_range(RANKS):
            entries += (_ordered(a[i], b[RANKS - 1 - i])[0],)
    else:
        entries = a
        for i in tl.static_range(len(b)):
            entries += (b[len(b) - 1 - i],)
    COUNT: tl.constexpr = len(entries)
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
    return entries[:RANKS]


@triton.jit
def _ordered(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    is_first = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    low = tl.where(is_first, a[0], b[0]), tl.where(is_first, a[1], b[1])
    return low, (tl.where(is_first, b[0], a[0]), tl.where(is_first, b[1], a[1]))


@triton.jit
def _as_state(ranking: tl.tuple) -> State:
    return [entry[0] for entry in ranking] + [entry[1] for entry in ranking]


@triton.jit
def _as_ranking(state: State) -> tl.tuple:
    ranking: tl.tuple = ()
    for i in tl.static_range(len(state) // 2):
        ranking += ((state[i], state[len(state) // 2 + i]),)
    return ranking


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
    reducer = Reducer(
        identity=(math.inf,) * 2 * ranks,
        fold=_fold,
        combine=_combine,
        state_dtypes=(None,) * ranks + ("index",) * ranks,
    )
    wide = dtypes.working(request.dtype)
    return Definition(
        Statistic(reducer, wide, (wide,) * ranks + (torch.int64,) * ranks, ranks=ranks)
    )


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
