"""Judges whether tritensor would run a call of torch faster. The figures are an H100's."""

from collections.abc import Sequence

import torch

from tritensor.core.device import INTERPRETED, Device
from tritensor.core.problem import Problem
from tritensor.engine.planning import make_plan

_MIB = 2**20

# Below these sizes a call's time is the host's, where torch needs less for one launch.
_PLAIN_BYTES, _COSTLY_BYTES = 24 * _MIB, 8 * _MIB
_RECORDED_BYTES = 64 * _MIB  # Autograd through Python costs the host more again.
_SHORT_MICROSECONDS = 16  # Twice this is what torch takes, and the host for several launches.
_COSTLY = ("argm", "max", "min", "var", "std", "count", "vector_norm", "norm")
_SEVERAL_LAUNCHES = ("einsum", "tensordot", "logsumexp", "nanmean")  # In torch.


def is_plainly_too_small(name: str, input: object) -> bool:
    """A quick first test, since every call that is left to torch pays for being looked at."""
    if INTERPRETED or name in _SEVERAL_LAUNCHES or not isinstance(input, torch.Tensor):
        return False
    return input.numel() * input.itemsize < _COSTLY_BYTES


def pays(name: str, problems: Sequence[Problem], is_recorded: bool, gpu: Device) -> bool:
    """In the interpreter nothing is faster, and all is taken so that it can be checked."""
    if INTERPRETED:
        return True
    if name in ("einsum", "tensordot"):
        if sum(problem.microseconds() for problem in problems) > _SHORT_MICROSECONDS:
            return not all(problem.suits_torch() for problem in problems)
        launches = sum(len(make_plan(problem, gpu).program.launches) for problem in problems)
        return launches == len(problems) and not is_recorded
    moved = sum(spec.footprint for each in problems for spec in (*each.operands, *each.results))
    if is_recorded and moved < _RECORDED_BYTES:
        return name == "logsumexp" and moved >= _PLAIN_BYTES
    least = _COSTLY_BYTES if name.startswith(_COSTLY) else _PLAIN_BYTES
    return name in _SEVERAL_LAUNCHES or moved >= least
