"""Vector norms of magnitudes. Each sums terms relative to a peak, so that none overflows."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.arithmetic import (
    binade,
    divide,
    extreme,
    ldexp,
    log2_ratio,
    magnitude,
    maximum,
    smaller_number,
    square_root,
)
from tritensor.reducers import extrema, formulas, sums
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request, Slices
from tritensor.reducers.reducer import Reducer, State, Statistic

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
def _inverse_and_root(state: State, count: tl.tensor) -> tl.tuple:
    """The norm is `root / inverse`."""
    return binade(state[0])[1], square_root(state[1])


def _gradient_of_length(x: Tensor, g: Tensor, inverse: Tensor, root: Tensor) -> Tensor:
    return torch.where(root == 0, 0, g * (x * inverse * root.where(root != 0, 1).reciprocal()))


def _gradient_of_root(x: Tensor, g: Tensor, inverse: Tensor, root: Tensor) -> Tensor:
    return _gradient_of_length(x, g, inverse, root) * inverse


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


@triton.jit
def _peak_and_excess(state: State, count: tl.tensor, order: tl.tensor) -> tl.tuple:
    """The norm is `peak * 2**excess`."""
    return _root_and_excess(state, count, order)[1:]


def _log2_ratio(a: Tensor, b: Tensor) -> Tensor:
    """Even where the quotient is out of range. It is 0 for two infs."""
    (a_mantissa, a_exponent), (b_mantissa, b_exponent) = formulas.frexp(a), formulas.frexp(b)
    ratio = torch.where(a.isinf() & b.isinf(), 1, a_mantissa / b_mantissa)
    return ratio.log2() + (a_exponent - b_exponent)


def _gradient_of_power_norm(
    x: Tensor, g: Tensor, peak: Tensor, excess: Tensor, order: Tensor
) -> Tensor:
    """(|x| / norm) ** (order - 1)."""
    is_flat = (x == 0) | (peak == 0)
    share = _log2_ratio(torch.where(is_flat, 1, x).abs(), torch.where(is_flat, 1, peak)) - excess
    root = (share.where(~is_flat, 0) * (order - 1) * 0.5).exp2()  # A GPU's has no subnormals.
    return torch.where(is_flat, 0, g * x.sgn() * root * root)


def _gradient_of_excess(
    x: Tensor, g: Tensor, peak: Tensor, excess: Tensor, order: Tensor
) -> Tensor:
    of_norm = _gradient_of_power_norm(x, g, peak, excess, order)
    return of_norm * torch.exp2(-excess) / (torch.where(peak == 0, 1, peak) * math.log(2))


def _gradient_of_count(x: Tensor, g: Tensor) -> Tensor:
    return torch.zeros_like(g)


def _gradient_of_magnitudes(x: Tensor, g: Tensor) -> Tensor:
    return g * x.sgn()


def _gradient_of_peak(x: Tensor, g: Tensor, peak: Tensor, ties: Tensor) -> Tensor:
    return torch.where(formulas.attains(torch.abs(x), peak), formulas.evenly(g, ties) * x.sgn(), 0)


def _peak_in_torch(
    largest: bool, slices: Slices, x: Tensor, peak: Tensor, ties: Tensor
) -> tuple[Callable[..., Tensor], tuple[Tensor, ...]]:
    """torch rounds a complex number's magnitude differently, so it must find its own peak."""
    if x.is_complex():
        sizes, extreme_of = x.detach().abs(), Tensor.amax if largest else Tensor.amin
        absent = 0 if largest else math.inf
        peak = slices.apply(lambda t: extreme_of(t, -1, True).expand_as(t), sizes, absent)
        is_tie = ((sizes == peak) | sizes.isnan()).to(sizes.dtype)
        ties = slices.apply(lambda t: t.sum(-1, True).expand_as(t), is_tie, 0)
    return _gradient_of_peak, (peak, ties)


_EUCLIDEAN = Reducer(
    identity=(0, 0),
    fold=_fold_squares,
    combine=_combine_squares,
    finalise=_root_of_squares,
    indexed=False,
)
_POWER_NORM = Reducer(
    identity=(-math.inf, 0, 0),
    fold=_fold_powers,
    combine=_combine_powers,
    finalise=_root_of_powers,
    indexed=False,
)
_of_norm = partial(Derivative, is_holomorphic=False)


def _define(request: Request) -> Definition:
    """A saved scale or peak counts as a constant, and the result beside it makes up for that."""
    order = float(request.order)
    result = dtypes.arithmetic(request.require_inexact().dtype).to_real()
    if order == 0:
        return Definition(sums.count_of_nonzeros(request, result), (_of_norm(_gradient_of_count),))
    wide = dtypes.working(result)
    norm = Statistic(sums.SUM, wide, (result,), magnitude)
    if order == 1:
        return Definition(norm, (_of_norm(_gradient_of_magnitudes),))
    if math.isinf(order):
        norm = replace(norm, reducer=extrema.extremum(order > 0, 0 if order > 0 else math.inf))
        derivative = _of_norm(
            _gradient_of_peak, (1, 2), in_torch=partial(_peak_in_torch, order > 0)
        )
        saved = extrema.with_ties(norm, order > 0)
        return Definition(norm, (derivative,), (saved,), needs_values=True, compares_values=True)
    reads: tuple[int | str, ...] = (1, 2)
    of_norm: Callable[..., Tensor]
    of_last: Callable[..., Tensor]
    if order == 2:
        norm, finalise = replace(norm, reducer=_EUCLIDEAN), _inverse_and_root
        of_norm, of_last = _gradient_of_length, _gradient_of_root
    else:
        norm, finalise = replace(norm, reducer=_POWER_NORM, parameter="order"), _peak_and_excess
        of_norm, of_last, reads = _gradient_of_power_norm, _gradient_of_excess, (1, 2, "order")
    derivatives = _of_norm(of_norm, reads), None, _of_norm(of_last, reads)
    return Definition(norm, derivatives, (norm.finishing(finalise, wide, wide),), order < 0)


@triton.jit
def _root(total: State, count: tl.tensor) -> tl.tensor:
    return square_root(total)


def _gradient_of_square(x: Tensor, g: Tensor, root: Tensor) -> Tensor:
    return g / torch.where(root == 0, math.inf, 2 * root)


def _define_root_of_sum(request: Request) -> Definition:
    """For distances, whose terms are too many to scale. The root is saved before it is rounded."""
    root = request.like_a_sum(replace(sums.SUM, finalise=_root))
    derivative = Derivative(_gradient_of_square, (1,), reads_value=False)
    return Definition(root, (derivative, derivative), (root.finishing(_root, root.value_dtype),))


@triton.jit
def _root_mean_square(state: State, count: tl.tensor) -> tl.tensor:
    return square_root(divide(state[1], count)) * state[0]


def _gradient_of_root_mean_square(x: Tensor, g: Tensor, root: Tensor, count: Tensor) -> Tensor:
    return formulas.evenly(g, count) * formulas.over(x, torch.where(root == 0, math.inf, root))


def _define_root_mean_square(request: Request) -> Definition:
    root = request.like_a_sum(replace(_EUCLIDEAN, finalise=_root_mean_square))
    derivative = Derivative(_gradient_of_root_mean_square, (0, "count"))
    return Definition(replace(root, prepare=magnitude), (derivative,))


BUILT_INS = {
    "vector_norm": BuiltIn(_define, "ord", widened_by_autocast_on=("cuda",)),
    "root mean square": BuiltIn(_define_root_mean_square),
    "root of sum": BuiltIn(_define_root_of_sum),
}
