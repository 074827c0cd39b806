"""Products. The state keeps mantissa and exponent apart, so that no partial product overflows."""

import torch
import triton
import triton.language as tl

from tritensor.jit.elements import Value
from tritensor.jit.folding import reduce_parts
from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import frexp, ldexp, multiply

# The mantissa of a subnormal number is far below 1, so only this many are multiplied at first.
_GROUP = tl.constexpr(4)
_EXPONENT_LIMIT = tl.constexpr(2**20)  # Beyond any float's, and well within int32.


@triton.jit
def _as_value(parts: tl.tuple) -> Value:
    if len(parts) == 1:
        return parts[0]
    else:
        return parts


@triton.jit
def _as_parts(value: Value) -> tl.tuple:
    if isinstance(value, tl.tensor):
        return (value,)
    else:
        return value


@triton.jit
def _multiply_parts(a: tl.tuple, b: tl.tuple, _: tl.constexpr) -> tl.tuple:
    return _as_parts(multiply(_as_value(a), _as_value(b)))


@triton.jit
def _product(parts: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """The product of mantissas along an axis, and the sum of their exponents."""
    mantissas, exponents = frexp(_as_value(parts))
    return reduce_parts(_as_parts(mantissas), AXIS, _multiply_parts, 0), tl.sum(exponents, AXIS)


@triton.jit
def _in_groups(part: tl.tensor) -> tl.tensor:
    SIZE: tl.constexpr = _GROUP if part.shape[0] > _GROUP else part.shape[0]
    return tl.reshape(
        part, (part.shape[0] // SIZE, SIZE, part.shape[1], part.shape[2], part.shape[3])
    )


@triton.jit
def _fold(values: Value, indices: tl.tensor, valid: tl.tensor) -> State:
    parts = _as_parts(values)
    present: tl.tuple = ()
    for i in tl.static_range(len(parts)):
        present += (_in_groups(tl.where(valid, parts[i], 1 - i)),)
    of_groups, exponents = _product(present, 1)
    mantissa, exponent = _product(of_groups, 0)
    return mantissa + (exponent + tl.sum(exponents, 0),)


@triton.jit
def _combine(a: State, b: State) -> State:
    mantissa, exponent = frexp(multiply(_as_value(a[:-1]), _as_value(b[:-1])))
    return _as_parts(mantissa) + (a[-1] + b[-1] + exponent,)


@triton.jit
def _value(state: State, count: tl.tensor) -> Value:
    return _as_value([ldexp(part, state[-1]) for part in state[:-1]])


@triton.jit
def _mantissa_and_exponent(state: State, count: tl.tensor) -> tl.tuple:
    exponent = tl.minimum(tl.maximum(state[-1], -_EXPONENT_LIMIT), _EXPONENT_LIMIT)
    return _as_value(state[:-1]), exponent


INTEGER_PRODUCT = Reducer(identity=1, combine=multiply, indexed=False)


def product(is_complex: bool, is_scaled: bool) -> Reducer:
    """A scaled one gives the mantissa and the exponent as two results."""
    one = (1, 0) if is_complex else (1,)
    return Reducer(
        identity=(*one, 0),
        fold=_fold,
        combine=_combine,
        finalise=_mantissa_and_exponent if is_scaled else _value,
        state_dtypes=(*(None for _ in one), torch.int64),
        indexed=False,
    )
