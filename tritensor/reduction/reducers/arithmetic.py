"""Scalar arithmetic that several reducers need, on real tiles and on complex pairs."""

import triton
import triton.language as tl

from tritensor.jit.elements import Value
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
def extreme(values: tl.tensor, LARGEST: tl.constexpr) -> tl.tensor:
    """The maximum or minimum along axis 0. Unlike `tl.max`, it propagates NaN."""
    return reduce_parts((values,), 0, _more_extreme, LARGEST)[0]


@triton.jit
def _more_extreme(a: tl.tuple, b: tl.tuple, LARGEST: tl.constexpr) -> tl.tuple:
    return (maximum(a[0], b[0]) if LARGEST else minimum(a[0], b[0]),)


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
