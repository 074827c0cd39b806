"""The least time that an H100 needs for a case, from its bytes and its arithmetic."""

import math
from collections.abc import Sequence

import opt_einsum
import torch
from fused_products import AnyCase, FusedCase
from segments import SegmentCase
from torch import Tensor

from tritensor.tools.cases import ContractionCase, ReductionCase
from tritensor.tools.slice_cases import SliceCase

_LAUNCH_MICROSECONDS = 1.5
_READ_BYTES, _MOVED_BYTES = 3.15e6, 3.0e6  # A microsecond.
_INSTRUCTIONS = 132 * 128 * 1980  # A microsecond.
_LEAST_DEPTH = 16  # For tensor cores.
_TERAFLOPS = {
    torch.float16: 790,
    torch.bfloat16: 790,
    torch.float32: 263,  # As three half products.
    torch.complex64: 66,
    torch.float64: 62,
}


def floor(case: AnyCase, tensors: Sequence[Tensor]) -> float:
    """Microseconds, given the case's inputs and results."""
    moved = sum(tensor.numel() * tensor.itemsize for tensor in tensors)
    if isinstance(case, ReductionCase | SliceCase | SegmentCase):
        only_reads = not isinstance(case, SliceCase) or case.op == "cross_entropy"
        return moved / (_READ_BYTES if only_reads else _MOVED_BYTES) + _LAUNCH_MICROSECONDS
    return max(moved / _MOVED_BYTES, _computing(case)) + _LAUNCH_MICROSECONDS


def _computing(case: ContractionCase | FusedCase) -> float:
    terms = math.prod(size for _, size in case.sizes)
    flops = 2.0 * terms
    if isinstance(case, FusedCase):
        depth = dict(case.sizes)["d"]
        if not case.work.products or depth < _LEAST_DEPTH:
            return terms * (2 + case.work.instructions / depth) / _INSTRUCTIONS
        flops *= case.work.products
    elif len(shapes := case.shapes()[:-1]) > 2:
        flops = float(opt_einsum.contract_path(case.equation, *shapes, shapes=True)[1].opt_cost)
    return flops / (_TERAFLOPS[case.dtype] * 1e6)
