"""The least time that an H100 needs for a case, from its bytes and its arithmetic."""

import math
from collections.abc import Sequence

import opt_einsum
import torch
from torch import Tensor

from tritensor.tools.cases import Case, ReductionCase

_LAUNCH_MICROSECONDS = 1.5
_REDUCTION_BYTES, _CONTRACTION_BYTES = 3.15e6, 3.0e6  # A microsecond.
_TERAFLOPS = {
    torch.float16: 790,
    torch.bfloat16: 790,
    torch.float32: 263,  # As three half products.
    torch.complex64: 66,
    torch.float64: 62,
}


def floor(case: Case, tensors: Sequence[Tensor]) -> float:
    """Microseconds, given the case's inputs and results."""
    moved = sum(tensor.numel() * tensor.itemsize for tensor in tensors)
    if isinstance(case, ReductionCase):
        return moved / _REDUCTION_BYTES + _LAUNCH_MICROSECONDS
    shapes = case.shapes()[:-1]
    flops = 2.0 * math.prod(size for _, size in case.sizes)
    if len(shapes) > 2:
        flops = float(opt_einsum.contract_path(case.equation, *shapes, shapes=True)[1].opt_cost)
    computing = flops / (_TERAFLOPS[case.dtype] * 1e6)
    return max(moved / _CONTRACTION_BYTES, computing) + _LAUNCH_MICROSECONDS
