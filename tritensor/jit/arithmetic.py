"""Scalar arithmetic that several kernels need, on real tiles and on complex pairs."""

import triton
import triton.language as tl

from tritensor.jit.elements import INTERPRETED, Value
from tritensor.jit.folding import reduce_parts


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Correctly rounded, which Triton's float32 `/` is not."""
    b = b.to(a.dtype)
    if a.dtype == tl.float32:
        return tl.div_rn(a, b)
    else:
        return a / b


@triton.jit
def square_root(x: tl.tensor) -> tl.tensor:
    if x.dtype == tl.float32:
        return tl.sqrt_rn(x)
    else:
        return tl.sqrt(x)


@triton.jit
def binade(x: tl.tensor) -> tl.tuple:
    """A power of two near |x|, and its inverse. Both are normal numbers, whatever x is.

    Scaling by them is exact, and keeps squares from overflowing or vanishing.
    """
    BITS: tl.constexpr = tl.int32 if x.dtype == tl.float32 else tl.int64
    UNIT: tl.constexpr = 1 << x.dtype.fp_mantissa_width
    BIAS: tl.constexpr = x.dtype.exponent_bias
    exponent = x.to(BITS, bitcast=True) & (2 * BIAS + 1) * UNIT
    exponent = tl.minimum(tl.maximum(exponent, UNIT), (2 * BIAS - 1) * UNIT)
    inverse = 2 * BIAS * UNIT - exponent
    return exponent.to(x.dtype, bitcast=True), inverse.to(x.dtype, bitcast=True)


@triton.jit
def frexp(value: Value) -> tl.tuple:
    """A mantissa near 1 and an int32 exponent. Zero, inf and NaN stay in the mantissa."""
    if isinstance(value, tl.tensor):
        scale, inverse = binade(value)
    else:
        scale, inverse = binade(tl.maximum(tl.abs(value[0]), tl.abs(value[1])))
    BITS: tl.constexpr = tl.int32 if scale.dtype == tl.float32 else tl.int64
    biased = scale.to(BITS, bitcast=True) >> scale.dtype.fp_mantissa_width
    return multiply(value, inverse), biased.to(tl.int32) - scale.dtype.exponent_bias


@triton.jit
def ldexp(x: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """x * 2**exponent, through three factors that are each normal, so that 0 and inf stay so."""
    MOST: tl.constexpr = 3 * (x.dtype.exponent_bias - 1) - 2  # The last takes the remainder.
    exponent = tl.minimum(tl.maximum(exponent, -MOST), MOST).to(tl.int32)
    third = power_of_2(exponent // 3, x)
    return x * third * third * power_of_2(exponent - exponent // 3 * 2, x)


@triton.jit
def power_of_2(exponent: tl.tensor, like: tl.tensor) -> tl.tensor:
    TYPE: tl.constexpr = like.dtype
    BITS: tl.constexpr = tl.int32 if TYPE.primitive_bitwidth == 32 else tl.int64
    biased = (exponent + TYPE.exponent_bias).to(BITS)
    return (biased << TYPE.fp_mantissa_width).to(TYPE, bitcast=True)


@triton.jit
def log2_ratio(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """log2(a / b), even where the quotient is out of range. It is 0 for two zeros or two infs."""
    a_mantissa, a_exponent = frexp(a)
    b_mantissa, b_exponent = frexp(b)
    is_undefined = (a == b) & ((a == 0) | (a == float("inf")))
    return tl.log2(tl.where(is_undefined, 1, a_mantissa / b_mantissa)) + (a_exponent - b_exponent)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:  # It has no such instruction, and Triton's stand-in is twice as long.
        return tl.where((a > b) | (a != a), a, b)
    else:
        return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    if a.dtype == tl.float64:
        return tl.where((a < b) | (a != a), a, b)
    else:
        return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def larger_number(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    # A GPU's plain maximum skips NaN. That of Triton 3.6's interpreter does not.
    return tl.where((a > b) | (b != b), a, b) if INTERPRETED else tl.maximum(a, b)


@triton.jit
def smaller_number(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a < b) | (b != b), a, b) if INTERPRETED else tl.minimum(a, b)


@triton.jit
def extreme(values: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """The maximum or minimum along axis 0. Unlike `tl.max`, it propagates NaN."""
    return reduce_parts((values,), 0, _more_extreme, LARGEST)[0]


@triton.jit
def _more_extreme(a: tl.tuple, b: tl.tuple, LARGEST: tl.constexpr) -> tl.tuple:
    return (maximum(a[0], b[0]) if LARGEST else minimum(a[0], b[0]),)


@triton.jit
def add(a: Value, b: Value) -> Value:
    """Of two real or two complex numbers."""
    return a + b if isinstance(a, tl.tensor) else (a[0] + b[0], a[1] + b[1])


@triton.jit
def multiply(a: Value, b: Value) -> Value:
    if isinstance(a, tl.tensor) and isinstance(b, tl.tensor):
        return a * b
    elif isinstance(a, tl.tensor):
        return a * b[0], a * b[1]
    elif isinstance(b, tl.tensor):
        return a[0] * b, a[1] * b
    else:
        return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@triton.jit
def magnitude(value: Value) -> tl.tensor:
    if isinstance(value, tl.tensor):
        return tl.abs(value)
    else:
        real, imaginary = tl.abs(value[0]), tl.abs(value[1])
        scale, inverse = binade(tl.maximum(real, imaginary))
        is_infinite = (real == float("inf")) | (imaginary == float("inf"))
        real, imaginary = real * inverse, imaginary * inverse
        length = square_root(real * real + imaginary * imaginary) * scale
        return tl.where(is_infinite, float("inf"), length)


@triton.jit
def is_nonzero(value: Value) -> tl.tensor:
    if isinstance(value, tl.tensor):
        return value != 0
    else:
        return (value[0] != 0) | (value[1] != 0)


@triton.jit
def is_infinite(x: tl.tensor) -> tl.tensor:
    return tl.abs(x) == float("inf")


@triton.jit
def sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1, tl.where(x < 0, -1, 0))
