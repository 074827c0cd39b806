"""Vector norms of magnitudes. Each sums terms relative to a peak, so that none overflows."""

import math

import triton
import triton.language as tl

from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import binade, extreme, maximum, minimum, square_root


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


EUCLIDEAN = Reducer(
    identity=(0, 0),
    fold=_fold_squares,
    combine=_combine_squares,
    finalise=_root_of_squares,
    indexed=False,
)


@triton.jit
def _term(x: tl.tensor, peak: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """(x / peak) ** ORDER, which is at most 1. The comparison settles 0 / 0 and inf / inf."""
    return tl.where(x == peak, 1, tl.exp2(tl.log2(x / peak) * ORDER))


@triton.jit
def _fold_powers(
    magnitudes: tl.tensor, indices: tl.tensor, valid: tl.tensor, ORDER: tl.constexpr
) -> State:
    peak = extreme(tl.where(valid, magnitudes, 0.0 if ORDER > 0 else float("inf")), ORDER > 0)
    return peak, tl.sum(tl.where(valid, _term(magnitudes, peak, ORDER), 0), 0)


@triton.jit
def _combine_powers(a: State, b: State, ORDER: tl.constexpr) -> State:
    peak = maximum(a[0], b[0]) if ORDER > 0 else minimum(a[0], b[0])
    return peak, a[1] * _term(a[0], peak, ORDER) + b[1] * _term(b[0], peak, ORDER)


@triton.jit
def _root_of_powers(state: State, count: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    peak, total = state
    is_settled = (peak == 0) | (peak == float("inf"))
    return tl.where(is_settled, peak, peak * tl.exp2(tl.log2(total) * (1 / ORDER)))


def power_norm(order: float) -> Reducer:
    """Its parameter must be `order`, which is finite and not zero."""
    return Reducer(
        identity=(0 if order > 0 else math.inf, 0),
        fold=_fold_powers,
        combine=_combine_powers,
        finalise=_root_of_powers,
        indexed=False,
    )
