"""Judges whether torch, through cuBLAS, would do a contraction as fast."""

import torch

from tritensor.core.rates import streaming_time
from tritensor.core.tensors import VECTOR_BYTES
from tritensor.ops.contract.problem.contraction import Contraction, Matrix

_LEAST_COPYING = 0.25  # Of the product's time. Below it, cuBLAS's faster product outweighs it.
_ARITHMETIC = ("half", "float64", "tf32")


def is_as_fast(problem: Contraction, microseconds: float) -> bool:
    """Where it is a product for tensor cores as they are, with little to copy first."""
    if problem.arithmetic.name not in _ARITHMETIC or min(problem.sizes[1:3]) < 64:
        return False
    copied = (operand.spec for operand in problem.matrices if not _is_matrix(operand))
    copying = 2 * streaming_time(copied)
    return _is_aligned(problem.result) and copying < _LEAST_COPYING * microseconds


def _is_matrix(operand: Matrix) -> bool:
    """Whether cuBLAS would read it in place."""
    is_plain = operand.major[0].strides[0] == 1 and max(map(len, operand.groups)) == 1
    return is_plain and _is_aligned(operand)


def _is_aligned(matrix: Matrix) -> bool:
    """An unaligned one costs cuBLAS about as much as a copy."""
    dtype = matrix.spec.dtype
    return dtype == torch.float64 or matrix.vector * dtype.itemsize == VECTOR_BYTES
