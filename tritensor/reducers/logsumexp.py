"""logsumexp in one pass. The state is the peak, and the sum of exponentials relative to it."""

import math
from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.arithmetic import extreme, magnitude, maximum, smaller_number
from tritensor.jit.elements import Value
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request
from tritensor.reducers.reducer import Reducer, State

_LOG2_E = tl.constexpr(math.log2(math.e))
_QUARTER_TURN = tl.constexpr(math.pi / 2)


@triton.jit
def _weight(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """exp(x - peak), or 1 where both are the same infinity. A NaN lives on in the peak."""
    gap = (x - peak) * _LOG2_E  # In float32, `exp2` is one instruction and `exp` four.
    return tl.exp2(smaller_number(gap, tl.zeros_like(gap)))


@triton.jit
def fold(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    present = tl.where(valid, values, float("-inf"))
    peak = extreme(present, True)
    return peak, tl.sum(_weight(present, peak), 0)


@triton.jit
def combine(a: State, b: State) -> State:
    peak = maximum(a[0], b[0])
    weight_a, weight_b = _weight(a[0], peak), _weight(b[0], peak)
    state: tl.tuple = (peak,)
    for part in tl.static_range(1, len(a)):
        state += (a[part] * weight_a + b[part] * weight_b,)
    return state


@triton.jit
def _lift(value: tl.tensor, index: tl.tensor) -> State:
    return value, tl.full((), 1, value.dtype)


@triton.jit
def _lift_complex(value: tl.tuple, index: tl.tensor) -> State:
    real, angle = value
    length = tl.where(real == float("-inf"), 0.0, 1.0)
    return real, length * tl.cos(angle), length * tl.sin(angle)


@triton.jit
def _angle(x: tl.tensor, y: tl.tensor) -> tl.tensor:
    """atan2, which Triton's interpreter lacks, by Newton's method from a guess within 0.08."""
    spread = tl.abs(x) + tl.abs(y)
    angle = (1 - x / spread) * _QUARTER_TURN
    angle = tl.where(y < 0, -angle, angle)
    for _ in tl.static_range(3):
        cosine, sine = tl.cos(angle), tl.sin(angle)
        angle += (y * cosine - x * sine) / (x * cosine + y * sine)
    return tl.where(spread == 0, 0, angle)


@triton.jit
def _logarithm(state: State, count: tl.tensor) -> Value:
    if len(state) == 2:
        return tl.log(state[1]) + state[0]
    else:
        return tl.log(magnitude(state[1:])) + state[0], _angle(state[1], state[2])


@triton.jit
def _peak_and_sum(state: State, count: tl.tensor) -> tl.tuple:
    return state[0], state[1] if len(state) == 2 else state[1:]


def gradient_of_sum(x: Tensor, g: Tensor | int, peak: Tensor) -> Tensor:
    """Infinite values share the weight, and values of -inf have none."""
    gap = torch.where((x == peak) & peak.isinf(), torch.where(peak > 0, 0, peak), x - peak)
    return g * torch.exp(gap)


def gradient(x: Tensor, g: Tensor, peak: Tensor, total: Tensor) -> Tensor:
    return g * (gradient_of_sum(x, 1, peak) * total.reciprocal())


_REAL = Reducer(
    identity=(-math.inf, 0),
    lift=_lift,
    fold=fold,
    combine=combine,
    finalise=_logarithm,
    indexed=False,
)
_COMPLEX = replace(_REAL, identity=(-math.inf, 0, 0), lift=_lift_complex, fold=None)


def _define(request: Request) -> Definition:
    """The peak and the sum are saved apart, since adding them loses the sum's digits.

    The peak counts as a constant, and the sum makes up for that.
    """
    if dtypes.is_integral(request.dtype):
        request = request._replace(dtype=request.inexact or torch.float32)
    statistic = request.like_a_sum(_COMPLEX if request.dtype.is_complex else _REAL)
    wide = statistic.value_dtype
    derivatives = Derivative(gradient, (1, 2)), None, Derivative(gradient_of_sum, (1,))
    saved = statistic.finishing(_peak_and_sum, wide.to_real(), wide)
    return Definition(statistic, derivatives, (saved,), compares_values=True)


BUILT_INS = {"logsumexp": BuiltIn(_define, widened_by_autocast_on=("cuda",))}
