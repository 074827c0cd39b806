"""Variance and standard deviation in one pass.

The state is (count, scale, anchor, offset, squares). The scale is the binade of the largest
magnitude, and the parts after it are in its units, so that no square overflows. The mean is
anchor + offset, where the offset is tiny; so neither a large mean nor an outlier costs digits.
`squares` sums the squared distances from the mean, and states merge by the pairwise formula of
Chan, Golub and LeVeque. A complex state is two real ones.
"""

import math
from dataclasses import replace
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.arithmetic import binade, divide, square_root
from tritensor.jit.elements import Value
from tritensor.jit.folding import count_true
from tritensor.reducers import formulas
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request
from tritensor.reducers.reducer import Reducer, State, Statistic

_PARTS = tl.constexpr(5)


@triton.jit
def _fold_real(values: tl.tensor, valid: tl.tensor) -> State:
    """Nearly equal values are a few whole units from the guess, so what cancels is exact."""
    count = count_true(valid, values).to(values.dtype)
    share = 1 / tl.maximum(count, 1)
    present = tl.where(valid, values, 0)
    scale, inverse = binade(tl.max(tl.abs(present), 0))
    # A plain product would be fused, unrounded, into some of its uses and not into others.
    guess = tl.fma(tl.sum(present * inverse, 0), share, tl.zeros_like(share))
    shifted = tl.where(valid, tl.fma(present, inverse, -guess), 0)
    total, squares = tl.sum(shifted, 0), tl.sum(shifted * shifted, 0)
    anchor = tl.where(total == total, guess + total * share, guess)
    offset = (total - (anchor - guess) * count) * share
    return count, scale, anchor, offset, (squares * count - total * total) * share


@triton.jit
def _rescale(state: State, inverse: tl.tensor) -> tl.tuple:
    """The anchor, offset and squares of a state in the units of a larger scale."""
    ratio = state[1] * inverse
    return state[2] * ratio, state[3] * ratio, state[4] * ratio * ratio


@triton.jit
def _combine_real(a: State, b: State) -> State:
    count = a[0] + b[0]
    share = 1 / tl.maximum(count, 1)
    scale, inverse = binade(tl.maximum(a[1], b[1]))
    anchor_a, offset_a, squares_a = _rescale(a, inverse)
    anchor_b, offset_b, squares_b = _rescale(b, inverse)
    anchor = anchor_a + (anchor_b - anchor_a) * (b[0] * share)
    anchor = tl.where((a[0] > 0) & (anchor == anchor), anchor, anchor_a + anchor_b)
    offset_a += anchor_a - anchor
    offset_b += anchor_b - anchor
    gap = offset_b - offset_a
    squares = squares_a + squares_b + gap * gap * (a[0] * (b[0] * share))
    return count, scale, anchor, (offset_a * a[0] + offset_b * b[0]) * share, squares


@triton.jit
def _fold(values: Value, indices: tl.tensor, valid: tl.tensor) -> State:
    if isinstance(values, tl.tensor):
        return _fold_real(values, valid)
    else:
        return _fold_real(values[0], valid) + _fold_real(values[1], valid)


@triton.jit
def _combine(a: State, b: State) -> State:
    state = _combine_real(a[:_PARTS], b[:_PARTS])
    if len(a) > _PARTS:
        state += _combine_real(a[_PARTS:], b[_PARTS:])
    return state


@triton.jit
def _scaled_variance(state: State, count: tl.tensor, correction: tl.tensor) -> tl.tuple:
    """The variance in units of the square of a scale, and that scale."""
    scale, squares = state[1], state[4]
    if len(state) > _PARTS:
        scale, inverse = binade(tl.maximum(scale, state[6]))
        squares = _rescale(state[:_PARTS], inverse)[2] + _rescale(state[_PARTS:], inverse)[2]
    freedom = tl.maximum(count.to(squares.dtype) - correction.to(squares.dtype), 0)
    return divide(squares, freedom), scale


@triton.jit
def _variance(state: State, count: tl.tensor, correction: tl.tensor) -> tl.tensor:
    variance, scale = _scaled_variance(state, count, correction)
    return variance * scale * scale


@triton.jit
def _deviation(state: State, count: tl.tensor, correction: tl.tensor) -> tl.tensor:
    variance, scale = _scaled_variance(state, count, correction)
    return square_root(variance) * scale


@triton.jit
def _real_mean(state: State) -> tl.tensor:
    count, scale, anchor, offset, _ = state
    mean = tl.where(tl.abs(anchor) < float("inf"), anchor + offset, anchor)
    return tl.where(count == 0, float("nan"), mean * scale)


@triton.jit
def _mean(state: State, count: tl.tensor) -> Value:
    if len(state) > _PARTS:
        return _real_mean(state[:_PARTS]), _real_mean(state[_PARTS:])
    else:
        return _real_mean(state)


@triton.jit
def _centre(state: State, count: tl.tensor) -> tl.tuple:
    """The anchor and the offset, unscaled."""
    anchor, offset = state[2] * state[1], state[3] * state[1]
    if len(state) > _PARTS:
        return (anchor, state[7] * state[6]), (offset, state[8] * state[6])
    else:
        return anchor, offset


def gradient_of_mean(x: Tensor, g: Tensor, count: Tensor) -> Tensor:
    return formulas.evenly(g, count)


def _freedom(count: Tensor, correction: Tensor) -> Tensor:
    return torch.where(count == 0, 1, torch.where(count > correction, count - correction, 0))


def _gradient_of_variance(
    x: Tensor,
    g: Tensor,
    anchor: Tensor,
    offset: Tensor,
    count: Tensor,
    correction: Tensor,
) -> Tensor:
    return g / (_freedom(count, correction) * 0.5) * (x - anchor - offset)


def _gradient_of_deviation(
    x: Tensor,
    g: Tensor,
    anchor: Tensor,
    offset: Tensor,
    deviation: Tensor,
    count: Tensor,
    correction: Tensor,
) -> Tensor:
    half = x * 0.5 - anchor * 0.5 - offset * 0.5  # The whole distance could overflow.
    ratio = formulas.over(half, torch.where(deviation == 0, math.inf, deviation * 0.5))
    return g / _freedom(count, correction) * ratio


OF_MEAN = Derivative(gradient_of_mean, ("count",), reads_value=False)
_OF_VARIANCE, _OF_DEVIATION = (
    Derivative(formula, (*results, "count", "correction"), is_holomorphic=False)
    for formula, results in ((_gradient_of_variance, (1, 2)), (_gradient_of_deviation, (1, 2, 3)))
)


def mean(is_complex: bool) -> Reducer:
    """It costs nothing beside a spread, whose state it shares."""
    identity = (0,) * _PARTS.value * (1 + is_complex)
    return Reducer(identity=identity, fold=_fold, combine=_combine, finalise=_mean, indexed=False)


def has_spread(request: Request) -> bool:
    """Whether the call wants a variance of the same values too."""
    prefix = "nan" * request.name.startswith("nan")
    return f"{prefix}var" in request.beside or f"{prefix}std" in request.beside


def _define_spread(takes_root: bool, request: Request) -> Definition:
    """The anchor counts as a constant, and the offset makes up for that."""
    dtype = request.require_inexact().dtype
    reducer = replace(mean(dtype.is_complex), finalise=_deviation if takes_root else _variance)
    wide, result = dtypes.accumulator(dtype), dtypes.arithmetic(dtype).to_real()
    statistic = Statistic(reducer, wide, (result,), parameter="correction")
    centre = statistic.finishing(_centre, wide, wide)
    if not takes_root:
        return Definition(statistic, (_OF_VARIANCE, None, OF_MEAN), (centre,))
    unrounded = replace(statistic, result_dtypes=(wide.to_real(),))
    return Definition(statistic, (_OF_DEVIATION, None, OF_MEAN, _OF_DEVIATION), (centre, unrounded))


BUILT_INS = {
    "var": BuiltIn(partial(_define_spread, False), "correction"),
    "std": BuiltIn(partial(_define_spread, True), "correction"),
}
BUILT_INS |= {f"nan{name}": built_in.skipping_nan() for name, built_in in BUILT_INS.items()}
