"""Loads and stores matrices of elements in vectors."""

import triton
import triton.language as tl


@triton.jit
def in_vectors(
    base: tl.tensor, offset: tl.tensor, VECTOR: tl.constexpr, AXIS: tl.constexpr = 1
) -> tl.tensor:
    """`base + offset` for a matrix of offsets that run in aligned vectors along AXIS.

    Strides are unknown to the compiler, so this is all that it knows of the access. It spreads
    threads along AXIS first, then along the other, and what is left lies within a thread.
    """
    pointers = base + offset
    if offset.shape[AXIS] > 1:
        # Pairs that are not aligned are never accessed as one, but they do select that order.
        RUN: tl.constexpr = VECTOR if VECTOR > 1 else 2
        BYTES: tl.constexpr = VECTOR * base.dtype.element_ty.primitive_bitwidth // 8
        pointers = tl.max_contiguous(pointers, [1, RUN] if AXIS else [RUN, 1])
        pointers = tl.multiple_of(pointers, [BYTES, BYTES])
    return pointers


@triton.jit
def load(
    base: tl.tensor,
    offset: tl.tensor,
    mask: tl.tensor,
    ELEMENT: tl.constexpr,
    VECTOR: tl.constexpr,
    AXIS: tl.constexpr = 1,
) -> tl.tensor:
    """Zero where masked. The mask must be the same across each vector."""
    if ELEMENT.name == "complex128":
        real = tl.load(in_vectors(base, 2 * offset, 1, AXIS), mask, 0)
        return real, tl.load(in_vectors(base + 1, 2 * offset, 1, AXIS), mask, 0)
    else:
        return tl.load(in_vectors(base, offset, VECTOR, AXIS), mask, 0)


@triton.jit
def store(
    base: tl.tensor,
    offset: tl.tensor,
    stored: tl.tensor,
    mask: tl.tensor,
    VECTOR: tl.constexpr,
    AXIS: tl.constexpr = 1,
) -> None:
    if isinstance(stored, tl.tensor):
        tl.store(in_vectors(base, offset, VECTOR, AXIS), stored, mask)
    else:
        tl.store(in_vectors(base, 2 * offset, 1, AXIS), stored[0], mask)
        tl.store(in_vectors(base + 1, 2 * offset, 1, AXIS), stored[1], mask)
