"""Cross-entropy in one pass over the logits.

A value is (logit, target, share), or (logit, target, share, spread). The loss is `share` times the
target class's negative log-probability, plus `spread` times that of every class. A target of -1 is
no class.

The state is logsumexp's, then the target's logit, the share and the target. With a spread, it ends
with the spreads' sum and the sum of each times its logit's distance from the peak, in which nothing
cancels.
"""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.compat.triton_internals import require
from tritensor.jit.folding import either, reduce_parts
from tritensor.reducers import logsumexp
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request
from tritensor.reducers.reducer import Reducer, State


@triton.jit
def _times_distance(weight: tl.tensor, peak: tl.tensor, logit: tl.tensor) -> tl.tensor:
    """A logit of -inf costs nothing where it has no weight."""
    return tl.where((weight == 0) | (peak == logit), 0, weight * (peak - logit))


@triton.jit
def _with_a_target(a: tl.tuple, b: tl.tuple, _: tl.constexpr) -> tl.tuple:
    return either(a[1] > b[1], a, b)


@triton.jit
def _fold(values: tl.tuple, indices: tl.tensor, valid: tl.tensor) -> State:
    logits, target, share = [tl.broadcast_to(part, valid.shape) for part in values[:3]]
    peak, total = logsumexp.fold(logits, indices, valid)
    target = tl.where(valid, target, -1)
    chosen = tl.sum(tl.where(valid & (indices == target), logits, 0), 0)
    state = (peak, total, chosen)
    state += reduce_parts((tl.where(valid, share, 0), target), 0, _with_a_target, 0)
    if len(values) > 3:
        spread = tl.where(valid, values[3], 0)
        state += (tl.sum(spread, 0), tl.sum(_times_distance(spread, peak, logits), 0))
    return state


@triton.jit
def _combine(a: State, b: State) -> State:
    peak, total = logsumexp.combine(a[:2], b[:2])
    state = (peak, total, a[2] + b[2]) + _with_a_target(a[3:5], b[3:5], 0)
    if len(a) > 5:
        risen = _times_distance(a[5], peak, a[0]) + _times_distance(b[5], peak, b[0])
        state += (a[5] + b[5], a[6] + b[6] + risen)
    return state


@triton.jit
def _loss(state: State, count: tl.tensor) -> tl.tensor:
    peak, total, chosen, share, target = state[:5]
    require(target < tl.maximum(count, 1), "cross_entropy got a target that is out of range")
    excess = tl.log(total) + (peak - peak)  # As in torch, an infinite peak gives NaN.
    loss = tl.where(target < 0, 0, share * (peak - chosen + excess))
    if len(state) > 5:
        loss += state[6] + tl.where(state[5] == 0, 0, state[5] * excess)
    return loss


@triton.jit
def _peak_and_sums(state: State, count: tl.tensor) -> tl.tuple:
    return state[:2] + state[5:6]


def _gradient(
    values: list[Tensor], g: Tensor, index: Tensor, peak: Tensor, total: Tensor, *mass: Tensor
) -> list[Tensor]:
    logit, target, share, *spread = values
    is_target = index == target
    by_logit = logsumexp.gradient(logit, sum(mass, share), peak, total)
    by_logit = by_logit - sum(spread, share.where(is_target, 0))
    by_weight = g * (peak - logit + total.log())
    return [g * by_logit, by_weight.where(is_target, 0), *[by_weight] * len(spread)]


def _gradient_of_sum(values: list[Tensor], g: Tensor, peak: Tensor) -> list[Tensor]:
    return [logsumexp.gradient_of_sum(values[0], g, peak), *map(torch.zeros_like, values[2:])]


def _gradient_of_spreads(values: list[Tensor], g: Tensor) -> list[Tensor]:
    return [torch.zeros_like(g), torch.zeros_like(g), g]


def _define(has_spread: bool, request: Request) -> Definition:
    reducer = Reducer(
        identity=(-math.inf, 0, 0, 0, -1, *(0, 0) * has_spread),
        fold=_fold,
        combine=_combine,
        finalise=_loss,
        state_dtypes=(None, None, None, None, torch.int32, *(None, None) * has_spread),
    )
    statistic = request.like_a_sum(reducer)
    saved = statistic.finishing(_peak_and_sums, *[statistic.value_dtype] * (2 + has_spread))
    derivatives = (
        Derivative(_gradient, ("index", 1, 2, *[3] * has_spread)),
        None,
        Derivative(_gradient_of_sum, (1,)),
        *[Derivative(_gradient_of_spreads)] * has_spread,
    )
    return Definition(statistic, derivatives, (saved,))


BUILT_INS = {
    "cross entropy": BuiltIn(partial(_define, False)),
    "spread cross entropy": BuiltIn(partial(_define, True)),
}
