"""Arithmetic that several derivatives' formulas need, in torch."""

import math

import torch
from torch import Tensor

from tritensor.jit import arithmetic
from tritensor.jit.tracing.lowering import call_jit, is_lowering


def evenly(g: Tensor, count: Tensor) -> Tensor:
    """One share of g. A slice without values has no gradient, and its tangent must stay 0."""
    return g / torch.where(count == 0, 1, count)


def attains(value: Tensor, best: Tensor) -> Tensor:
    return (value == best) | value.isnan()


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    """A mantissa near 1, and an exponent. Zero, inf and NaN stay in the mantissa."""
    size, most = x.detach().abs(), _largest_exponent(x)
    if is_lowering():  # Kernels read it from the bits, which vmap and DTensor cannot.
        exponent = call_jit(arithmetic.frexp, [size], torch.int32, position=1)
    else:
        exponent = size.log2().floor().nan_to_num().clamp(-most, most).int()
    return x * _power_of_2(-exponent, size), exponent


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """As `arithmetic.ldexp`, which autograd could not differentiate."""
    most, like = 3 * _largest_exponent(x) - 2, x.real
    exponent = exponent.clamp(-most, most)
    third = exponent.div(3, rounding_mode="trunc")
    factor = _power_of_2(third, like)
    return x * factor * factor * _power_of_2(exponent - 2 * third, like)


def over(x: Tensor, divisor: Tensor) -> Tensor:
    """By two products, for a divisor that a slice shares and whose inverse could overflow."""
    mantissa, exponent = frexp(divisor)
    return x * _power_of_2(-exponent, divisor) * mantissa.reciprocal()


def _power_of_2(exponent: Tensor, like: Tensor) -> Tensor:
    if is_lowering():
        return call_jit(arithmetic.power_of_2, [exponent, like], like.dtype)
    return exponent.to(like.dtype).exp2()


def _largest_exponent(x: Tensor) -> int:
    """The largest for which a power of two and its inverse are both normal numbers."""
    return -round(math.log2(torch.finfo(x.dtype).smallest_normal))
