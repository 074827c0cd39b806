"""Variance and standard deviation in one pass.

The state is (count, anchor, mean, squares). The anchor is the value of largest magnitude. Values
are measured from it, so that a large common offset costs no digits, and in units of its binade,
so that no square overflows. `squares` sums the squared distances from the mean, and states merge
by the pairwise formula of Chan, Golub and LeVeque. A complex state is two real ones.
"""

import triton
import triton.language as tl

from tritensor.jit.elements import Value
from tritensor.jit.folding import count_true
from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import binade, divide, extreme, square_root


@triton.jit
def _larger_magnitude(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where(tl.abs(a) >= tl.abs(b), a, b)


@triton.jit
def _fold_real(values: tl.tensor, valid: tl.tensor) -> State:
    count = count_true(valid, values).to(values.dtype)
    present = tl.where(valid, values, 0)
    anchor = _larger_magnitude(extreme(present, True), extreme(present, False))
    inverse = binade(anchor)[1]
    shifted = tl.where(valid, present * inverse - anchor * inverse, 0)
    mean = tl.sum(shifted, 0) / tl.maximum(count, 1)
    deviations = tl.where(valid, shifted - mean, 0)
    return count, anchor, mean, tl.sum(deviations * deviations, 0)


@triton.jit
def _rebase(state: State, anchor: tl.tensor) -> tl.tuple:
    """The mean and squares of a state as they read from another anchor."""
    _, own_anchor, mean, squares = state
    inverse = binade(anchor)[1]
    ratio = binade(own_anchor)[0] * inverse
    return mean * ratio + (own_anchor * inverse - anchor * inverse), squares * ratio * ratio


@triton.jit
def _combine_real(a: State, b: State) -> State:
    count = a[0] + b[0]
    anchor = _larger_magnitude(a[1], b[1])
    mean_a, squares_a = _rebase(a, anchor)
    mean_b, squares_b = _rebase(b, anchor)
    share_b = b[0] / tl.maximum(count, 1)
    gap = mean_b - mean_a
    mean = tl.where(a[0] == 0, mean_b, mean_a + gap * share_b)
    return count, anchor, mean, squares_a + squares_b + gap * gap * (a[0] * share_b)


@triton.jit
def _fold(values: Value, indices: tl.tensor, valid: tl.tensor, CORRECTION: tl.constexpr) -> State:
    if isinstance(values, tl.tensor):
        return _fold_real(values, valid)
    else:
        return _fold_real(values[0], valid) + _fold_real(values[1], valid)


@triton.jit
def _combine(a: State, b: State, CORRECTION: tl.constexpr) -> State:
    state = _combine_real(a[:4], b[:4])
    if len(a) == 8:
        state += _combine_real(a[4:], b[4:])
    return state


@triton.jit
def _scaled_variance(state: State, count: tl.tensor, CORRECTION: tl.constexpr) -> tl.tuple:
    """The variance in units of the square of a scale, and that scale."""
    anchor, squares = state[1], state[3]
    if len(state) == 8:
        anchor = _larger_magnitude(anchor, state[5])
        squares = _rebase(state[:4], anchor)[1] + _rebase(state[4:], anchor)[1]
    freedom = tl.maximum(count.to(squares.dtype) - CORRECTION, 0)
    return divide(squares, freedom), binade(anchor)[0]


@triton.jit
def _variance(state: State, count: tl.tensor, CORRECTION: tl.constexpr) -> tl.tensor:
    variance, scale = _scaled_variance(state, count, CORRECTION)
    return variance * scale * scale


@triton.jit
def _deviation(state: State, count: tl.tensor, CORRECTION: tl.constexpr) -> tl.tensor:
    variance, scale = _scaled_variance(state, count, CORRECTION)
    return square_root(variance) * scale


@triton.jit
def _mean(state: State) -> Value:
    real = state[1] + state[2] * binade(state[1])[0]
    if len(state) == 8:
        return real, state[5] + state[6] * binade(state[5])[0]
    else:
        return real


@triton.jit
def _variance_and_mean(state: State, count: tl.tensor, CORRECTION: tl.constexpr) -> tl.tuple:
    return _variance(state, count, CORRECTION), _mean(state)


@triton.jit
def _deviation_and_mean(state: State, count: tl.tensor, CORRECTION: tl.constexpr) -> tl.tuple:
    return _deviation(state, count, CORRECTION), _mean(state)


def spread(takes_root: bool, is_complex: bool, with_mean: bool) -> Reducer:
    """Its parameter is the correction."""
    finalisers = [[_variance, _variance_and_mean], [_deviation, _deviation_and_mean]]
    return Reducer(
        identity=(0,) * (8 if is_complex else 4),
        fold=_fold,
        combine=_combine,
        finalise=finalisers[takes_root][with_mean],
        indexed=False,
    )
