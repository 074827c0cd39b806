"""Turns tiles of values into the terms that tensor cores take, and multiplies those.

An operand's tile is a tuple of *planes*: its terms from largest to smallest, and for a complex
number those of the real part and then those of the imaginary part.
"""

import triton
import triton.language as tl

from tritensor.jit.arithmetic import magnitude
from tritensor.jit.elements import INTERPRETED, decode, from_bfloat16, narrow, widen
from tritensor.jit.static import static

# Lifts every bit of every float32, subnormals included, into the range of bfloat16. What
# overflows instead is not finite in the result, which sends its tile to `repair_kernel`.
BFLOAT16_SCALE = tl.constexpr(2.0**24)

# Two values at a time. Left to itself, the compiler converts each by an instruction that runs at
# an eighth of the rate of an addition.
_ROUND_PAIR = tl.constexpr("cvt.rn.bf16x2.f32 $0, $2, $1;")
_SUBTRACT_PAIR = tl.constexpr("""{
    .reg .b32 first, second;
    shl.b32 first, $4, 16;
    and.b32 second, $4, 0xffff0000;
    sub.rn.f32 $0, $2, first;
    sub.rn.f32 $1, $3, second;
}""")


@triton.jit
def to_planes(stored: tl.tensor, ELEMENT: tl.constexpr, ARITHMETIC: tl.constexpr) -> tl.tuple:
    """The planes of loaded elements."""
    if ARITHMETIC.name == "magnitudes":
        return _split(magnitude(decode(stored, ELEMENT)), ARITHMETIC)
    elif ARITHMETIC.takes(ELEMENT):
        return (stored,)
    elif ELEMENT.is_complex:
        real, imaginary = decode(stored, ELEMENT)
        return _split(real, ARITHMETIC) + _split(imaginary, ARITHMETIC)
    elif ARITHMETIC.is_complex:
        planes = _split(decode(stored, ELEMENT), ARITHMETIC)
        return planes + (tl.zeros_like(planes[0]),) * len(planes)
    else:
        return _split(decode(stored, ELEMENT), ARITHMETIC)


@triton.jit
def _split(value: tl.tensor, ARITHMETIC: tl.constexpr) -> tl.tuple:
    if ARITHMETIC.terms > 1:
        value = value.to(tl.float32) * BFLOAT16_SCALE
    terms: tl.tuple = (_nearest_term(value, ARITHMETIC),)
    for _ in tl.static_range(1, static(ARITHMETIC.terms)):
        value = _remainder(value, terms[-1], ARITHMETIC)
        terms += (_nearest_term(value, ARITHMETIC),)
    return terms


@triton.jit
def _nearest_term(value: tl.tensor, ARITHMETIC: tl.constexpr) -> tl.tensor:
    if ARITHMETIC.name == "tf32":  # Tensor cores would cut the last 13 bits off, which is a bias.
        bits = value.to(tl.float32).to(tl.int32, bitcast=True)
        nearest_even = (bits + 0xFFF + ((bits >> 13) & 1)) & -0x2000
        return tl.where(value != value, float("nan"), nearest_even.to(tl.float32, bitcast=True))
    elif ARITHMETIC.term_element.name == "bfloat16" and not INTERPRETED:
        value = value.to(tl.float32)
        return tl.inline_asm_elementwise(_ROUND_PAIR, "=r,r,r", [value], tl.bfloat16, True, 2)
    else:
        return narrow(value, static(ARITHMETIC.term_element))


@triton.jit
def _remainder(value: tl.tensor, term: tl.tensor, ARITHMETIC: tl.constexpr) -> tl.tensor:
    if not INTERPRETED:
        operands = [value, term]
        return tl.inline_asm_elementwise(
            _SUBTRACT_PAIR, "=r,=r,r,r,r", operands, tl.float32, True, 2
        )
    else:
        return value - widen(term, static(ARITHMETIC.term_element))


@triton.jit
def multiply_add(
    totals: tl.tuple, a: tl.tuple, b: tl.tuple, PANEL: tl.constexpr, PRODUCT: tl.constexpr
) -> tl.tuple:
    """Add the product of two tiles to the accumulator: one tile, or a complex number's two."""
    TERMS: tl.constexpr = PRODUCT.arithmetic.terms
    zero = tl.zeros_like(totals[0])
    if PRODUCT.arithmetic.is_complex and not PRODUCT.arithmetic.promotes:
        real = _dot((-a[1],), b[1:], _dot(a[:1], b[:1], totals[0], PANEL, PRODUCT), PANEL, PRODUCT)
        return real, _dot(
            a[1:], b[:1], _dot(a[:1], b[1:], totals[1], PANEL, PRODUCT), PANEL, PRODUCT
        )
    elif PRODUCT.arithmetic.is_complex:
        real = _add(totals[0], _dot(a[:TERMS], b[:TERMS], zero, 2 * PANEL, PRODUCT), 1)
        real = _add(real, _dot(a[TERMS:], b[TERMS:], zero, 2 * PANEL, PRODUCT), -1)
        imaginary = _add(totals[1], _dot(a[:TERMS], b[TERMS:], zero, 2 * PANEL + 1, PRODUCT), 1)
        return real, _add(imaginary, _dot(a[TERMS:], b[:TERMS], zero, 2 * PANEL + 1, PRODUCT), 1)
    elif PRODUCT.arithmetic.promotes:
        return (_add(totals[0], _dot(a, b, zero, PANEL, PRODUCT), 1),)
    else:
        return (_dot(a, b, totals[0], PANEL, PRODUCT),)


@triton.jit
def _add(total: tl.tensor, product: tl.tensor, SIGN: tl.constexpr) -> tl.tensor:
    # Triton would fold a plain `+` back into the dot.
    return tl.fma(product, tl.full(product.shape, SIGN, product.dtype), total)


@triton.jit
def _dot(
    a: tl.tuple, b: tl.tuple, total: tl.tensor, USE: tl.constexpr, PRODUCT: tl.constexpr
) -> tl.tensor:
    """Products of terms, smallest first, leaving out those below the last term's precision.

    USE tells apart the calls that get the same terms of a.
    """
    if INTERPRETED and a[0].dtype == tl.bfloat16:  # The interpreter multiplies their bits.
        a, b = [from_bfloat16(term) for term in a], [from_bfloat16(term) for term in b]
    for smallness in tl.static_range(len(a) - 1, -1, -1):
        for i in tl.static_range(smallness + 1):
            left, right = a[i], b[smallness - i]
            if PRODUCT.mirrors:
                left, right = a[smallness - i], b[i]
            if len(a) > 1 and not PRODUCT.a.is_packed and not INTERPRETED:
                left = tl.inline_asm_elementwise(
                    _alias(USE, smallness), "=r,r", [left], left.dtype, True, 2
                )
            if INTERPRETED and total.dtype == tl.float32:
                # NumPy's roundings depend on the tile's shape, which a tensor core's do not.
                total += tl.dot(left.to(tl.float64), right.to(tl.float64)).to(tl.float32)
            else:
                total = tl.dot(
                    left, right, total, PRODUCT.arithmetic.precision, out_dtype=total.dtype
                )
    return total


@triton.constexpr_function
def _alias(use: int, smallness: int) -> str:
    """A move that costs nothing, and gives each dot a value of its own.

    Triton 3.8 keeps a term in registers for its first dot only. For the others it would split the
    tile again, and pass the term through shared memory.
    """
    return f"mov.b32 $0, $1; // {use} {smallness}"
