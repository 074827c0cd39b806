"""Judges whether tritensor would run a call of torch faster, from the call alone."""

import math
from collections.abc import Sequence

import torch

from tritensor.api.accelerating.substitutes import Signature, Substitute
from tritensor.core.device import INTERPRETED, Device
from tritensor.core.problem import Problem
from tritensor.core.program import Descriptor
from tritensor.engine.dispatch import plan_of

_MIB = 2**20
_SPLIT_DTYPES = (torch.float32, torch.complex64)
_HALF_DTYPES = (torch.float16, torch.bfloat16)
_FEW_PAIRS = 2**20
_ALIGNED, _FEW_ROWS = 8, 256

# Microseconds on the host: for a call of ours, for each launch and descriptor, and for torch's.
_CALL, _LAUNCH, _DESCRIPTOR, _TORCHS_LAUNCH = 12, 5, 3, 15
_RECORDED_PRODUCTS = 3  # One forward, and two backward.
_LEAST_SPEED_UP = 1.1
_LEAST_SAVING = 30  # Of a product. Small ones have many kernels, each a second to compile.


def is_small(substitute: Substitute, signature: Signature) -> bool:
    """A quick first test, since planning for a new shape takes as long as fifty small calls.

    In the interpreter nothing is faster, and all is taken so that it can be checked.
    """
    dtype, *shapes = signature
    if INTERPRETED or dtype is None:
        return False
    if substitute.is_pairwise:
        return math.prod(shapes[0]) * math.prod(shapes[1][-2:-1]) < _FEW_PAIRS
    if not substitute.is_product:
        least = 12 * _MIB if substitute.torchs_launches < 4 else 0
    else:
        least = _MIB if substitute.is_composite or dtype in _SPLIT_DTYPES else 8 * _MIB
    return sum(map(math.prod, shapes)) * dtype.itemsize < least


def suits_cublas(substitute: Substitute, signature: Signature) -> bool:
    """A quick test for the aligned half products that most of a language model's calls are."""
    dtype, *shapes = signature
    if INTERPRETED or substitute.name not in ("mm", "addmm") or dtype not in _HALF_DTYPES:
        return False
    rows, *others = [size for shape in shapes for size in shape] or [0]
    return (rows <= _FEW_ROWS or rows % _ALIGNED == 0) and not any(n % _ALIGNED for n in others)


def pays(
    substitute: Substitute, problems: Sequence[Problem], is_recorded: bool, gpu: Device
) -> bool:
    """A call takes as long as the slower of the host and the GPU."""

    def beats_torch(ours: float) -> bool:
        saving = (torchs - ours) * (_RECORDED_PRODUCTS if is_recorded else 1)
        return ours * _LEAST_SPEED_UP < torchs and (
            saving > _LEAST_SAVING or not substitute.is_product
        )

    if INTERPRETED:
        return True
    torchs = sum(problem.microseconds_in_torch(gpu) for problem in problems)
    torchs = max(torchs, _TORCHS_LAUNCH * substitute.torchs_launches * len(problems))
    if not beats_torch(sum(problem.microseconds(gpu) for problem in problems)):
        return False
    launches = [launch for problem in problems for launch in plan_of(problem, gpu).program.launches]
    buffers = [type(buffer) for launch in launches for buffer in launch.buffers]
    return beats_torch(_CALL + _LAUNCH * len(launches) + _DESCRIPTOR * buffers.count(Descriptor))
