"""logsumexp in one pass. The state is the peak, and the sum of exponentials relative to it."""

import math
from dataclasses import replace

import triton
import triton.language as tl

from tritensor.jit.elements import Value
from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import magnitude

_LOG2_E = tl.constexpr(math.log2(math.e))
_QUARTER_TURN = tl.constexpr(math.pi / 2)


@triton.jit
def _base(peak: tl.tensor) -> tl.tensor:
    """What is subtracted from the values: the peak, unless that would give inf - inf."""
    return tl.where(tl.abs(peak) == float("inf"), 0, peak)


@triton.jit
def _exp(x: tl.tensor) -> tl.tensor:
    return tl.exp2(x * _LOG2_E)  # One instruction in float32, where `tl.exp` takes four.


@triton.jit
def _weight(own_peak: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return tl.where(own_peak == peak, 1, _exp(own_peak - peak))


@triton.jit
def _fold(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    present = tl.where(valid, values, float("-inf"))
    peak = tl.max(present, 0)
    return peak, tl.sum(_exp(present - _base(peak)), 0)


@triton.jit
def _combine(a: State, b: State) -> State:
    peak = tl.maximum(a[0], b[0])
    weight_a, weight_b = _weight(a[0], peak), _weight(b[0], peak)
    state: tl.tuple = (peak,)
    for part in tl.static_range(1, len(a)):
        state += (a[part] * weight_a + b[part] * weight_b,)
    return state


@triton.jit
def _lift_complex(value: tl.tuple, index: tl.tensor) -> State:
    real, angle = value
    length = _exp(real - _base(real))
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
        return tl.log(state[1]) + _base(state[0])
    else:
        return tl.log(magnitude(state[1:])) + _base(state[0]), _angle(state[1], state[2])


@triton.jit
def _logarithm_twice(state: State, count: tl.tensor) -> tl.tuple:
    result = _logarithm(state, count)
    return result, result


def logsumexp(is_complex: bool, twice: bool) -> Reducer:
    """`twice` gives a second result, for a derivative to have in a wider dtype."""
    finalise = _logarithm_twice if twice else _logarithm
    real = Reducer(
        identity=(-math.inf, 0), fold=_fold, combine=_combine, finalise=finalise, indexed=False
    )
    if is_complex:
        return replace(real, identity=(-math.inf, 0, 0), lift=_lift_complex, fold=None)
    return real
