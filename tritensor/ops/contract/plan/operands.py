"""How the contraction kernel finds an operand: the layout of a packed copy, and TMA's needs."""

import torch

from tritensor.core.layout import CACHE_LINE_BYTES, SECTOR_BYTES, Axis, ceil_div, count
from tritensor.core.tensors import VECTOR_BYTES, TensorSpec
from tritensor.jit.indexing import NARROW_LIMIT
from tritensor.ops.contract.problem.arithmetic import Arithmetic
from tritensor.ops.contract.problem.contraction import Contraction, Matrix

_SHORT_RUN_BYTES, _LONG_LINE_BYTES = 64, 256

# float64 is left out, since it is faster through plain asynchronous copies.
_TMA_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.int8)


def packed_matrix(problem: Contraction, side: int, arithmetic: Arithmetic) -> Matrix:
    """The first plane of an operand's copy. Its spec covers all planes."""
    operand = problem.matrices[side]
    batch, free, depth = (count(axes) for axes in (operand.batch, operand.first, operand.second))
    # A copy keeps the source's contiguous group if that has long runs. Short runs would be
    # scattered, whereas a transposition gathers several of them into each line.
    is_transposed = operand.is_transposed
    if operand.run_bytes < _SHORT_RUN_BYTES and count(operand.major) > operand.major[0].size:
        is_transposed = not is_transposed
    is_transposed &= not arithmetic.needs_depth_major
    major, minor = (free, depth) if is_transposed else (depth, free)

    itemsize = arithmetic.term_dtype.itemsize
    unit = (CACHE_LINE_BYTES if major * itemsize > _LONG_LINE_BYTES else SECTOR_BYTES) // itemsize
    pitch = ceil_div(major, unit) * unit
    spec = TensorSpec.dense((arithmetic.planes, batch, minor, pitch), arithmetic.term_dtype)
    lines, elements = (Axis(minor, (pitch,)),), (Axis(major, (1,)),)
    first, second = (elements, lines) if is_transposed else (lines, elements)
    return Matrix(spec, (Axis(batch, (minor * pitch,)),), first, second)


def suits_tma(matrix: Matrix, is_written: bool = False) -> bool:
    """Whether each group is one axis, and lines start aligned.

    16 bytes would do, but TMA is slow on short or written lines that straddle sectors.
    """
    spec = matrix.spec
    if any(len(axes) > 1 for axes in matrix.groups) or spec.dtype not in _TMA_DTYPES:
        return False
    (batch,), (major,), (minor,) = matrix.batch, matrix.major, matrix.minor
    is_lenient = matrix.run_bytes >= _LONG_LINE_BYTES and not is_written
    alignment = VECTOR_BYTES if is_lenient else SECTOR_BYTES
    steps = [minor.strides[0], *batch.strides[: batch.size > 1]]
    return (
        major.strides[0] == 1
        and not (is_written and matrix.run_bytes % VECTOR_BYTES)  # It writes whole vectors.
        and not (spec.misalignment or spec.negated)
        and all(step and step * spec.dtype.itemsize % alignment == 0 for step in steps)
        and max(batch.size, major.size, minor.size) < NARROW_LIMIT
    )
