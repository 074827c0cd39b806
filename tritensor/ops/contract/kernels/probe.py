"""Decides on the device whether two float16 terms are accurate enough for the operands.

Scaled so that its peak is just under 2**15, a value keeps 22 bits in two float16 terms, or else
is off by at most 2**-39 of the peak. That is harmless if the sum of |a||b| along every pair of
lines is not too small, which a summary of each operand can guarantee:

- `peak`, its largest magnitude;
- `typical`, the least over its lines of mean(sqrt|x|)**2;
- `spread`, the most over its lines of the variance of sqrt|x| over that squared mean.

By Cauchy-Schwarz, mean(|a||b|) >= typical_a typical_b (1 - sqrt(spread_a spread_b))**2. Lines of
zeros are left out. Sparse lines have a large spread, so one-hot operands take the exact split.
"""

import torch
import triton
import triton.language as tl

from tritensor.jit.elements import Value
from tritensor.reducers.arithmetic import binade, magnitude, maximum
from tritensor.reducers.extrema import extremum
from tritensor.reducers.reducer import Reducer, State, Statistic

SUMMARY_SIZE = 3

_MAX_SPREAD = tl.constexpr(4.0)
_MAX_RANGE = tl.constexpr(2.0**15)  # Keeps the loss of small values below 2**-23 of the sum.
_PEAK_LIMIT = tl.constexpr(2.0**40)  # Keeps scales and results far from float32's own limits.
_SCALED_PEAK = tl.constexpr(2.0**14)


@triton.jit
def _lift(value: tl.tensor, index: tl.tensor) -> State:
    return value, value, tl.sqrt(value)


@triton.jit
def _combine(a: State, b: State) -> State:
    return maximum(a[0], b[0]), a[1] + b[1], a[2] + b[2]


@triton.jit
def _summary(state: State, count: tl.tensor) -> tl.tuple:
    """Peak, 1 / typical and spread, so that the worst line has the maximum of each."""
    peak, total, roots = state
    typical = (roots / count) * (roots / count)
    is_zero = peak == 0
    return (
        peak,
        tl.where(is_zero, 0, 1 / typical),
        tl.where(is_zero, 0, total / count / typical - 1),
    )


LINE_SUMMARY = Statistic(
    Reducer(identity=(0, 0, 0), lift=_lift, combine=_combine, finalise=_summary, indexed=False),
    torch.float32,
    (torch.float32,) * SUMMARY_SIZE,
    magnitude,
)
WORST_LINE = Statistic(extremum(largest=True, bound=0), torch.float32, (torch.float32,))


@triton.jit
def verdict(summaries: tl.tuple) -> tl.tuple:
    """Whether the float16 split serves, and the scales of a and b for it. NaN fails every test."""
    a, b = _load(summaries[0]), _load(summaries[1])
    overlap = tl.maximum(1 - tl.sqrt(a[2] * b[2]), 0)
    serves = _in_range(a, b, overlap) & _in_range(b, a, overlap)
    return serves, binade(a[0])[1] * _SCALED_PEAK, binade(b[0])[1] * _SCALED_PEAK


@triton.jit
def _load(summary: tl.tensor) -> Value:
    return tl.load(summary), tl.load(summary + 1), tl.load(summary + 2)


@triton.jit
def _in_range(this: tl.tuple, other: tl.tuple, overlap: tl.tensor) -> tl.tensor:
    peak, inverse_typical, spread = this
    is_moderate = (peak < _PEAK_LIMIT) & (peak * _PEAK_LIMIT > 1) & (spread < _MAX_SPREAD)
    return is_moderate & (peak * inverse_typical * (1 + other[2]) < overlap * overlap * _MAX_RANGE)
