"""Products. The state keeps mantissa and exponent apart, so that no partial product overflows."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.arithmetic import frexp, is_infinite, ldexp, magnitude, multiply, sign
from tritensor.jit.elements import Value, as_parts, as_value
from tritensor.jit.folding import reduce_parts
from tritensor.reducers import formulas, sums
from tritensor.reducers.definition import BuiltIn, Definition, Derivative, Request, Slices
from tritensor.reducers.reducer import Reducer, State, Statistic

# The mantissa of a subnormal number is far below 1, so only this many are multiplied at first.
_GROUP = tl.constexpr(4)
_EXPONENT_LIMIT = tl.constexpr(2**20)  # Beyond any float's, and well within int32.


@triton.jit
def _multiply_parts(a: tl.tuple, b: tl.tuple, _: tl.constexpr) -> tl.tuple:
    return as_parts(multiply(as_value(a), as_value(b)))


@triton.jit
def _product(parts: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """The product of mantissas along an axis, and the sum of their exponents."""
    mantissas, exponents = frexp(as_value(parts))
    return reduce_parts(as_parts(mantissas), AXIS, _multiply_parts, 0), tl.sum(exponents, AXIS)


@triton.jit
def _in_groups(part: tl.tensor) -> tl.tensor:
    SIZE: tl.constexpr = _GROUP if part.shape[0] > _GROUP else part.shape[0]
    return tl.reshape(
        part, (part.shape[0] // SIZE, SIZE, part.shape[1], part.shape[2], part.shape[3])
    )


@triton.jit
def _fold(values: Value, indices: tl.tensor, valid: tl.tensor) -> State:
    parts = as_parts(values)
    present: tl.tuple = ()
    for i in tl.static_range(len(parts)):
        present += (_in_groups(tl.where(valid, parts[i], 1 - i)),)
    of_groups, exponents = _product(present, 1)
    mantissa, exponent = _product(of_groups, 0)
    return mantissa + (exponent + tl.sum(exponents, 0),)


@triton.jit
def _lift(value: Value, index: tl.tensor) -> State:
    mantissa, exponent = frexp(value)
    return as_parts(mantissa) + (exponent,)


@triton.jit
def _combine(a: State, b: State) -> State:
    mantissa, exponent = frexp(multiply(as_value(a[:-1]), as_value(b[:-1])))
    return as_parts(mantissa) + (a[-1] + b[-1] + exponent,)


@triton.jit
def _value(state: State, count: tl.tensor) -> Value:
    return as_value([ldexp(part, state[-1]) for part in state[:-1]])


@triton.jit
def _mantissa_and_exponent(state: State, count: tl.tensor) -> tl.tuple:
    return as_value(state[:-1]), bounded(state[-1])


@triton.jit
def bounded(exponent: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(exponent, -_EXPONENT_LIMIT), _EXPONENT_LIMIT)


def _regular_factor(x: Tensor) -> Tensor:
    """A value is this times its `_singular_factor`."""
    return torch.where(x == 0, 1, torch.where(x.isinf(), x.sgn(), x))


def _singular_factor(x: Tensor) -> Tensor:
    return torch.where(x == 0, x, torch.where(x.isinf(), math.inf, 1))


@triton.jit
def _regular_value(value: Value) -> Value:
    if isinstance(value, tl.tensor):
        return tl.where(value == 0, 1, tl.where(is_infinite(value), sign(value), value))
    else:
        return tl.where((value[0] == 0) & (value[1] == 0), 1, value[0]), value[1]


@triton.jit
def _lift_singularities(size: tl.tensor, index: tl.tensor) -> State:
    return size == 0, is_infinite(size)


def _others(x: Tensor, g: Tensor, mantissa: Tensor, exponent: Tensor, singular: Tensor) -> Tensor:
    """g times the other values, from all regular factors and the others' singular ones."""
    x_mantissa, x_exponent = formulas.frexp(_regular_factor(x))
    return formulas.ldexp(
        g * singular * (mantissa * x_mantissa.reciprocal()), exponent - x_exponent
    )


def _gradient(
    x: Tensor,
    g: Tensor,
    mantissa: Tensor,
    exponent: Tensor,
    zeros: Tensor,
    infinities: Tensor,
) -> Tensor:
    """From how many values are singular, which is enough for a first derivative."""
    vanishing = torch.where(zeros > (x == 0), 0.0, 1.0)
    diverging = torch.where(infinities > x.isinf(), math.inf, 1.0)
    return _others(x, g, mantissa, exponent, vanishing * diverging)


def _gradient_of_mantissa(x: Tensor, g: Tensor, mantissa: Tensor) -> Tensor:
    return torch.where((x == 0) | x.isinf(), 0, g * (mantissa / _regular_factor(x)))


def _gradient_in_torch(
    slices: Slices, x: Tensor, mantissa: Tensor, exponent: Tensor, *counts: Tensor
) -> tuple[Callable[..., Tensor], tuple[Tensor, ...]]:
    if not slices.are_differentiated_again:
        return _gradient, (mantissa, exponent, *counts)
    singular = slices.apply(_products_of_others, _singular_factor(x), 1)
    return _others, (mantissa, exponent, singular)


def _products_of_others(factors: Tensor) -> Tensor:
    """Along the last axis. It only multiplies, so its derivatives of every order hold at zeros."""
    length = factors.shape[-1]
    if length <= 1:
        return torch.ones_like(factors)
    padded = torch.cat((factors, torch.ones_like(factors[..., : length % 2])), -1)
    even, odd = padded[..., ::2], padded[..., 1::2]
    beyond = _products_of_others(even * odd)
    return torch.stack((beyond * odd, beyond * even), -1).flatten(-2)[..., :length]


_INTEGER_PRODUCT = Reducer(identity=1, combine=multiply, indexed=False)
_SINGULARITIES = replace(sums.SUM, identity=(0, 0), lift=_lift_singularities)
_DERIVATIVES = (
    Derivative(_gradient, (1, 2, 3, 4), in_torch=_gradient_in_torch),
    Derivative(_gradient_of_mantissa, (1,)),
)


def _define(request: Request) -> Definition:
    """It saves the product of the regular factors, and the counts of zeros and infinities."""
    if dtypes.is_integral(request.dtype):
        return Definition(request.like_a_sum(_INTEGER_PRODUCT))
    one = (1, 0) if request.dtype.is_complex else (1,)
    reducer = Reducer(
        identity=(*one, 0),
        lift=_lift,
        fold=_fold,
        combine=_combine,
        finalise=_value,
        state_dtypes=(*(None for _ in one), torch.int64),
        indexed=False,
    )
    statistic = request.like_a_sum(reducer)
    wide = statistic.value_dtype
    regular = replace(statistic, prepare=_regular_value)
    saved = (
        regular.finishing(_mantissa_and_exponent, wide, torch.int32),
        Statistic(_SINGULARITIES, wide.to_real(), (wide.to_real(),) * 2, magnitude),
    )
    return Definition(statistic, _DERIVATIVES, saved)


_PROD = BuiltIn(_define, computes_in_out_dtype=True, widened_by_autocast_on=("cuda", "cpu"))
BUILT_INS = {"prod": _PROD, "nanprod": _PROD.skipping_nan()}
