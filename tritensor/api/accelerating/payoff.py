"""Judges whether tritensor would run a call of torch faster, from the call alone."""

import math
from collections.abc import Sequence

import torch

from tritensor.api.accelerating.substitutes import Signature, Substitute
from tritensor.core.device import INTERPRETED, Device
from tritensor.core.problem import Problem
from tritensor.engine.planning import make_plan

_MIB = 2**20
_SPLIT_DTYPES = (torch.float32, torch.complex64)

# Microseconds on the host, beyond those that both take.
_CALL, _LAUNCH, _TORCHS_LAUNCH = 8, 4, 10
_LEAST_GAIN = 1.05


def is_small(substitute: Substitute, signature: Signature) -> bool:
    """A quick first test, since planning for a new shape takes as long as fifty small calls.

    In the interpreter nothing is faster, and all is taken so that it can be checked.
    """
    dtype, *shapes = signature
    if INTERPRETED or dtype is None:
        return False
    if not substitute.is_product:
        least = 12 * _MIB if substitute.torchs_launches < 4 else 0
    else:
        least = _MIB if substitute.is_composite or dtype in _SPLIT_DTYPES else 8 * _MIB
    return sum(map(math.prod, shapes)) * dtype.itemsize < least


def pays(substitute: Substitute, problems: Sequence[Problem], gpu: Device) -> bool:
    """A call takes as long as the slower of the host and the GPU."""
    if INTERPRETED:
        return True
    ours = sum(problem.microseconds(gpu) for problem in problems)
    torchs = sum(problem.microseconds_in_torch(gpu) for problem in problems)
    torchs = max(torchs, _TORCHS_LAUNCH * substitute.torchs_launches * len(problems)) / _LEAST_GAIN
    if ours > torchs:
        return False
    launches = sum(len(make_plan(problem, gpu).program.launches) for problem in problems)
    return _CALL + _LAUNCH * launches < torchs
