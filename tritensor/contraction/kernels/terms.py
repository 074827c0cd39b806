"""Turns tiles of values into the terms that tensor cores take, and multiplies those.

An operand's tile is a tuple of *planes*: its terms from largest to smallest, and for a complex
number those of the real part and then those of the imaginary part.
"""

import triton
import triton.language as tl

from tritensor.jit.elements import INTERPRETED, decode, from_bfloat16, narrow, widen
from tritensor.jit.static import static

# Lifts every bit of every float32, subnormals included, into the range of bfloat16. What
# overflows instead is not finite in the result, which sends its tile to `repair_kernel`.
BFLOAT16_SCALE = tl.constexpr(2.0**24)


@triton.jit
def to_planes(
    stored: tl.tensor, scale: tl.tensor, ELEMENT: tl.constexpr, ARITHMETIC: tl.constexpr
) -> tl.tuple:
    """The planes of loaded elements. `scale` applies only where a value is split into terms."""
    if ARITHMETIC.term_element == ELEMENT and not ARITHMETIC.is_complex:
        return (stored,)
    elif ELEMENT.is_complex:
        real, imaginary = decode(stored, ELEMENT)
        return _split(real, scale, ARITHMETIC) + _split(imaginary, scale, ARITHMETIC)
    elif ARITHMETIC.is_complex:
        planes = _split(decode(stored, ELEMENT), scale, ARITHMETIC)
        return planes + (tl.zeros_like(planes[0]),) * len(planes)
    else:
        return _split(decode(stored, ELEMENT), scale, ARITHMETIC)


@triton.jit
def _split(value: tl.tensor, scale: tl.tensor, ARITHMETIC: tl.constexpr) -> tl.tuple:
    TERM: tl.constexpr = ARITHMETIC.term_element
    if ARITHMETIC.terms > 1:
        value = value.to(tl.float32) * scale
    terms: tl.tuple = (narrow(value, TERM),)
    for _ in tl.static_range(1, static(ARITHMETIC.terms)):
        value -= widen(terms[-1], TERM)
        terms += (narrow(value, TERM),)
    return terms


@triton.jit
def multiply_add(totals: tl.tuple, a: tl.tuple, b: tl.tuple, ARITHMETIC: tl.constexpr) -> tl.tuple:
    """Add the product of two tiles to the accumulator: one tile, or a complex number's two."""
    TERMS: tl.constexpr = ARITHMETIC.terms
    zero = tl.zeros_like(totals[0])
    if ARITHMETIC.is_complex:
        real = _add(totals[0], _dot(a[:TERMS], b[:TERMS], zero, ARITHMETIC), 1)
        real = _add(real, _dot(a[TERMS:], b[TERMS:], zero, ARITHMETIC), -1)
        imaginary = _add(totals[1], _dot(a[:TERMS], b[TERMS:], zero, ARITHMETIC), 1)
        return real, _add(imaginary, _dot(a[TERMS:], b[:TERMS], zero, ARITHMETIC), 1)
    elif ARITHMETIC.promotes:
        return (_add(totals[0], _dot(a, b, zero, ARITHMETIC), 1),)
    else:
        return (_dot(a, b, totals[0], ARITHMETIC),)


@triton.jit
def _add(total: tl.tensor, product: tl.tensor, SIGN: tl.constexpr) -> tl.tensor:
    # Triton would fold a plain `+` back into the dot.
    return tl.fma(product, tl.full(product.shape, SIGN, product.dtype), total)


@triton.jit
def _dot(a: tl.tuple, b: tl.tuple, total: tl.tensor, ARITHMETIC: tl.constexpr) -> tl.tensor:
    """Products of terms, smallest first, leaving out those below the last term's precision."""
    if INTERPRETED and a[0].dtype == tl.bfloat16:  # The interpreter multiplies their bits.
        a, b = [from_bfloat16(term) for term in a], [from_bfloat16(term) for term in b]
    for smallness in tl.static_range(len(a) - 1, -1, -1):
        for i in tl.static_range(smallness + 1):
            total = tl.dot(
                a[i], b[smallness - i], total, ARITHMETIC.precision, out_dtype=total.dtype
            )
    return total
