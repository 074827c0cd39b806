"""The elementwise formulas of the reductions' derivatives.

Each is written once, in the part of `triton.language` that torch has under the same names. It runs
in a kernel where that is all that is asked, and as torch operations where it is to be
differentiated again, fused by a compiler, or applied to complex numbers.

A slope takes a value `x` and a gradient `g`, and is linear in `g`.
"""

import math

import triton
import triton.language as tl

from tritensor.reduction.reducers.arithmetic import frexp, ldexp, log2_ratio

_LN_2 = tl.constexpr(math.log(2))


@triton.jit
def sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1, tl.where(x < 0, -1, 0))


@triton.jit
def itself(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def magnitude(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def is_present(x: tl.tensor) -> tl.tensor:
    return (x == x) | (x != x)


@triton.jit
def is_zero(x: tl.tensor) -> tl.tensor:
    return x == 0


@triton.jit
def is_infinite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) == float("inf")


@triton.jit
def regular_factor(x: tl.tensor) -> tl.tensor:
    """A value is this times its `singular_factor`."""
    return tl.where(x == 0, 1, tl.where(is_infinite(x), sign(x), x))


@triton.jit
def singular_factor(x: tl.tensor) -> tl.tensor:
    return tl.where(x == 0, x, tl.where(is_infinite(x), float("inf"), 1))


@triton.jit
def equals(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return x == peak


@triton.jit
def attains(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return (x == peak) | (x != x)


@triton.jit
def magnitude_attains(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return (tl.abs(x) == peak) | (x != x)


@triton.jit
def constant_slope(x: tl.tensor, g: tl.tensor) -> tl.tensor:
    return g


@triton.jit
def zero_slope(x: tl.tensor, g: tl.tensor) -> tl.tensor:
    return tl.zeros_like(g)


@triton.jit
def equal_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return g * (x == peak)


@triton.jit
def attained_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return tl.where((x == peak) | (x != x), g, 0)


@triton.jit
def chosen_slope(x: tl.tensor, g: tl.tensor, index: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.where(index == chosen, g, 0)


@triton.jit
def variance_slope(x: tl.tensor, g: tl.tensor, anchor: tl.tensor, offset: tl.tensor) -> tl.tensor:
    return g * (x - anchor - offset)


@triton.jit
def deviation_slope(
    x: tl.tensor, g: tl.tensor, anchor: tl.tensor, offset: tl.tensor, deviation: tl.tensor
) -> tl.tensor:
    half = x * 0.5 - anchor * 0.5 - offset * 0.5  # The whole distance could overflow.
    return g * (half / tl.where(deviation == 0, float("inf"), deviation * 0.5))


@triton.jit
def exponential_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """Infinite values share the weight, and values of -inf have none."""
    gap = tl.where((x == peak) & is_infinite(peak), tl.where(peak > 0, 0, peak), x - peak)
    return g * tl.exp(gap)


@triton.jit
def softmax_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor, total: tl.tensor) -> tl.tensor:
    return g * (exponential_slope(x, 1, peak) / total)


@triton.jit
def quotient_slope(x: tl.tensor, g: tl.tensor, product: tl.tensor) -> tl.tensor:
    return g * (product / x)


@triton.jit
def product_slope(
    x: tl.tensor, g: tl.tensor, mantissa: tl.tensor, exponent: tl.tensor, singular: tl.tensor
) -> tl.tensor:
    """The product of the other values.

    It is given that of all regular factors, and that of the others' singular ones.
    """
    own_mantissa, own_exponent = frexp(regular_factor(x))
    return ldexp(g * singular * (mantissa / own_mantissa), exponent - own_exponent)


@triton.jit
def counted_product_slope(
    x: tl.tensor,
    g: tl.tensor,
    mantissa: tl.tensor,
    exponent: tl.tensor,
    zeros: tl.tensor,
    infinities: tl.tensor,
) -> tl.tensor:
    """From how many values are singular, which is enough for a first derivative."""
    vanishing = tl.where(zeros > tl.where(x == 0, 1, 0), 0.0, 1.0)
    diverging = tl.where(infinities > tl.where(is_infinite(x), 1, 0), float("inf"), 1.0)
    return product_slope(x, g, mantissa, exponent, vanishing * diverging)


@triton.jit
def sign_slope(x: tl.tensor, g: tl.tensor) -> tl.tensor:
    return g * sign(x)


@triton.jit
def euclidean_slope(x: tl.tensor, g: tl.tensor, inverse: tl.tensor, root: tl.tensor) -> tl.tensor:
    """The norm is `root / inverse`."""
    return tl.where(root == 0, 0, g * (x * inverse / tl.where(root == 0, 1, root)))


@triton.jit
def root_slope(x: tl.tensor, g: tl.tensor, inverse: tl.tensor, root: tl.tensor) -> tl.tensor:
    return euclidean_slope(x, g, inverse, root) * inverse


@triton.jit
def power_slope(
    x: tl.tensor, g: tl.tensor, peak: tl.tensor, excess: tl.tensor, exponent: tl.tensor
) -> tl.tensor:
    """(|x| / norm) ** exponent, where the norm is `peak * 2**excess`."""
    is_flat = (x == 0) | (peak == 0)
    share = log2_ratio(tl.abs(tl.where(is_flat, 1, x)), tl.where(is_flat, 1, peak)) - excess
    root = tl.exp2(tl.where(is_flat, 0, share) * exponent * 0.5)  # A GPU's gives no subnormals.
    return tl.where(is_flat, 0, g * sign(x) * root * root)


@triton.jit
def excess_slope(
    x: tl.tensor, g: tl.tensor, peak: tl.tensor, excess: tl.tensor, exponent: tl.tensor
) -> tl.tensor:
    slope = power_slope(x, g, peak, excess, exponent) * tl.exp2(-excess)
    return slope / (tl.where(peak == 0, 1, peak) * _LN_2)


@triton.jit
def peak_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return tl.where((tl.abs(x) == peak) | (x != x), g * sign(x), 0)
