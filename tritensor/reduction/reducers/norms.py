"""Vector norms of magnitudes. Each sums terms relative to a peak, so that none overflows."""

import math

import triton
import triton.language as tl

from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import (
    binade,
    extreme,
    ldexp,
    log2_ratio,
    maximum,
    smaller_number,
    square_root,
)

_MOST_DOUBLINGS = tl.constexpr(4096.0)  # More than lie between any two floats.


@triton.jit
def _fold_squares(magnitudes: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    present = tl.where(valid, magnitudes, 0)
    scale, inverse = binade(tl.max(present, 0))
    scaled = present * inverse
    return scale, tl.sum(scaled * scaled, 0)


@triton.jit
def _combine_squares(a: State, b: State) -> State:
    scale, inverse = binade(tl.maximum(a[0], b[0]))
    ratio_a, ratio_b = a[0] * inverse, b[0] * inverse
    return scale, a[1] * ratio_a * ratio_a + b[1] * ratio_b * ratio_b


@triton.jit
def _root_of_squares(state: State, count: tl.tensor) -> tl.tensor:
    return square_root(state[1]) * state[0]


@triton.jit
def _root_and_scaled_root(state: State, count: tl.tensor) -> tl.tuple:
    return _root_of_squares(state, count), binade(state[0])[1], square_root(state[1])


def euclidean(for_gradient: bool) -> Reducer:
    """A gradient also gets the inverse of the scale, and the norm in units of the scale."""
    return Reducer(
        identity=(0, 0),
        fold=_fold_squares,
        combine=_combine_squares,
        finalise=_root_and_scaled_root if for_gradient else _root_of_squares,
        indexed=False,
    )


@triton.jit
def _term(x: tl.tensor, peak: tl.tensor, order: tl.tensor) -> tl.tensor:
    """|x / peak| ** order, which is at most 1. A NaN lives on in the peak."""
    exponent = log2_ratio(tl.abs(x), tl.abs(peak)) * order
    return tl.exp2(smaller_number(exponent, tl.zeros_like(exponent)))


@triton.jit
def _fold_powers(
    magnitudes: tl.tensor, indices: tl.tensor, valid: tl.tensor, order: tl.tensor
) -> State:
    """The peak takes the order's sign, so that it is always a maximum.

    The state's last part hands the order to `combine`, and is 0 in the identity.
    """
    order = order.to(magnitudes.dtype)
    signed = tl.where(order < 0, -magnitudes, magnitudes)
    peak = extreme(tl.where(valid, signed, float("-inf")), True)
    return peak, tl.sum(tl.where(valid, _term(magnitudes, peak, order), 0), 0), order


@triton.jit
def _combine_powers(a: State, b: State) -> State:
    peak, order = maximum(a[0], b[0]), tl.where(a[2] == 0, b[2], a[2])
    return peak, a[1] * _term(a[0], peak, order) + b[1] * _term(b[0], peak, order), order


@triton.jit
def _root_and_excess(state: State, count: tl.tensor, order: tl.tensor) -> tl.tuple:
    peak = tl.where(state[1] == 0, tl.where(order > 0, 0, float("inf")), tl.abs(state[0]))
    # A small order makes this large, and its rounding error is the norm's relative one.
    excess = tl.log2(state[1].to(tl.float64)) / order
    doublings = tl.floor(tl.minimum(tl.maximum(excess, -_MOST_DOUBLINGS), _MOST_DOUBLINGS))
    fraction = tl.exp2(tl.minimum(tl.maximum(excess - doublings, 0), 1)).to(peak.dtype)
    return ldexp(peak, doublings) * fraction, peak, excess


@triton.jit
def _root_of_powers(state: State, count: tl.tensor, order: tl.tensor) -> tl.tensor:
    return _root_and_excess(state, count, order)[0]


def power_norm(for_gradient: bool) -> Reducer:
    """For a finite order other than 0. A gradient also gets the peak, and log2(norm / peak)."""
    return Reducer(
        identity=(-math.inf, 0, 0),
        fold=_fold_powers,
        combine=_combine_powers,
        finalise=_root_and_excess if for_gradient else _root_of_powers,
        indexed=False,
    )
