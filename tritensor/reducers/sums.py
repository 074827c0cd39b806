"""Sums, means and counts."""

import math
from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.arithmetic import divide, is_nonzero
from tritensor.jit.elements import Value, as_value
from tritensor.reducers import moments
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request
from tritensor.reducers.reducer import Reducer, State, Statistic

_HEADROOM = tl.constexpr(2.0**64)  # More than any count of values.


@triton.jit
def _add(a: State, b: State) -> State:
    if isinstance(a, tl.tensor):
        return a + b
    else:
        total: tl.tuple = ()
        for part in tl.static_range(len(a)):
            total += (a[part] + b[part],)
        return total


@triton.jit
def _add_before_widening(values: Value, indices: tl.tensor, valid: tl.tensor) -> State:
    if isinstance(values, tl.tensor):
        return tl.sum(tl.where(valid, values, 0), 0)
    else:
        return [tl.sum(tl.where(valid, part, 0), 0) for part in values]


@triton.jit
def _in_float32(total: State, count: tl.tensor) -> Value:
    if isinstance(total, tl.tensor):
        return total.to(tl.float32)
    else:
        return [part.to(tl.float32) for part in total]


@triton.jit
def _add_twice(values: Value, indices: tl.tensor, valid: tl.tensor) -> State:
    if isinstance(values, tl.tensor):
        values = (values,)
    state: tl.tuple = ()
    for part in tl.static_range(len(values)):
        present = tl.where(valid, values[part], 0)
        state += (tl.sum(present, 0), tl.sum(present * (1 / _HEADROOM), 0))
    return state


@triton.jit
def _average(total: tl.tensor, shrunk: tl.tensor, count: tl.tensor) -> tl.tensor:
    is_finite = tl.abs(total) < float("inf")
    return divide(tl.where(is_finite, total, shrunk), count) * tl.where(is_finite, 1.0, _HEADROOM)


@triton.jit
def _mean(state: State, count: tl.tensor) -> Value:
    if isinstance(state, tl.tensor):
        return divide(state, count)
    elif len(state) == 2:
        return _average(state[0], state[1], count)
    else:
        return _average(state[0], state[1], count), _average(state[2], state[3], count)


SUM = Reducer(identity=0, combine=_add, indexed=False)
COMPLEX_SUM = replace(SUM, identity=(0, 0))

# For integers of at most 16 bits, whose chunks cannot overflow int32.
NARROW_SUM = replace(SUM, fold=_add_before_widening, state_dtypes=(torch.int64,))

# For float32, whose rounding errors then stay those of one chunk, however many there are.
LONG_SUM = replace(NARROW_SUM, finalise=_in_float32, state_dtypes=(torch.float64,))
LONG_COMPLEX_SUM = replace(LONG_SUM, identity=(0, 0), state_dtypes=(torch.float64,) * 2)

# Beside the sum runs one of shrunk values, which stands in if the first overflows.
MEAN = replace(SUM, identity=(0, 0), fold=_add_twice, finalise=_mean)
COMPLEX_MEAN = replace(MEAN, identity=(0,) * 4)

# For values so far below the accumulator's limit that their sum cannot overflow.
NARROW_MEAN = replace(SUM, finalise=_mean)


@triton.jit
def _each_total(totals: State, count: tl.tensor) -> Value:
    return as_value(totals)


def several(results: tuple[torch.dtype, ...]) -> Reducer:
    """Adds up each of a map's several values."""
    return replace(SUM, identity=(0,) * len(results), finalise=_each_total, result_dtypes=results)


@triton.jit
def _ratio(totals: State, count: tl.tensor) -> tl.tensor:
    return divide(totals[0], totals[1])


def _gradient_of_ratio(
    values: list[Tensor], g: Tensor, above: Tensor, below: Tensor
) -> list[Tensor]:
    """Terms that all have no weight get no gradient."""
    share = g / below.where(below != 0, math.inf)
    return [share, -share * above / below.where(below != 0, 1)]


def _gradient_of_numerator(values: list[Tensor], g: Tensor) -> list[Tensor]:
    return [g, torch.zeros_like(g)]


def _gradient_of_denominator(values: list[Tensor], g: Tensor) -> list[Tensor]:
    return [torch.zeros_like(g), g]


def _define_ratio(request: Request) -> Definition:
    """Of two values, as in a weighted mean."""
    ratio = request.like_a_sum(replace(SUM, identity=(0, 0), finalise=_ratio))
    formulas = _gradient_of_numerator, _gradient_of_denominator
    derivatives = Derivative(_gradient_of_ratio, (1, 2)), *map(Derivative, formulas)
    return Definition(ratio, derivatives, (ratio.finishing(_each_total, *[ratio.value_dtype] * 2),))


def gradient_of_sum(x: Tensor, g: Tensor) -> Tensor:
    return g


def _define_sum(request: Request) -> Definition:
    if dtypes.is_integral(request.dtype) and request.dtype.itemsize <= 2:
        return Definition(_small_sum(256**request.dtype.itemsize, request, request.sum_dtype))
    statistic = request.like_a_sum(COMPLEX_SUM if request.dtype.is_complex else SUM)
    return Definition(statistic, (Derivative(gradient_of_sum, reads_value=False),))


def _small_sum(bound: int, request: Request, result: torch.dtype) -> Statistic:
    """A sum of integers below `bound`, in int32 for as long as that cannot overflow."""
    return Statistic(SUM if bound * request.length < 2**31 else NARROW_SUM, torch.int32, (result,))


def count_of_nonzeros(request: Request, result: torch.dtype = torch.int64) -> Statistic:
    return replace(_small_sum(1, request, result), prepare=is_nonzero)


def _define_mean(request: Request) -> Definition:
    request = request.require_inexact()
    if moments.has_spread(request):
        reducer = moments.mean(request.dtype.is_complex)
    elif request.dtype in (torch.float16, *dtypes.FLOAT8) and not request.mapped:
        reducer = NARROW_MEAN
    else:
        reducer = COMPLEX_MEAN if request.dtype.is_complex else MEAN
    return Definition(request.like_a_sum(reducer), (moments.OF_MEAN,))


BUILT_INS = {
    "sum": BuiltIn(_define_sum, computes_in_out_dtype=True, widened_by_autocast_on=("cuda",)),
    "mean": BuiltIn(_define_mean, computes_in_out_dtype=True),
    "ratio of sums": BuiltIn(_define_ratio),
    "count_nonzero": BuiltIn(lambda request: Definition(count_of_nonzeros(request))),
}
BUILT_INS |= {f"nan{name}": BUILT_INS[name].skipping_nan() for name in ("sum", "mean")}
