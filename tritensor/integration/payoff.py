"""Judges whether tritensor would run a call of torch faster. The figures are an H100's."""

import math
from collections.abc import Sequence

import torch

from tritensor.contraction.plan import costs
from tritensor.contraction.problem.contraction import A, B, Contraction, Matrix
from tritensor.layout import VECTOR_BYTES
from tritensor.planning import Problem, make_plan
from tritensor.reduction.problem.reduction import Reduction
from tritensor.runtime.device import H100, INTERPRETED, Device

_MIB = 2**20

# Below these sizes a call's time is the host's, where torch needs less for one launch.
_PLAIN_BYTES, _COSTLY_BYTES = 24 * _MIB, 8 * _MIB
_RECORDED_BYTES = 64 * _MIB  # Autograd through Python costs the host more again.
_SHORT_MICROSECONDS = 16  # Twice this is what torch takes, and the host for several launches.
_COSTLY = ("argm", "max", "min", "var", "std", "count", "vector_norm", "norm")
_LEAST_COPYING = 0.25  # Of the product's time. Below it, cuBLAS's faster product outweighs it.
_CUBLAS_ARITHMETIC = ("half", "float64", "tf32")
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
        if sum(map(_time, problems)) > _SHORT_MICROSECONDS:
            return not all(map(_suits_torch, problems))
        launches = sum(len(make_plan(own, gpu).program.launches) for own in problems)
        return launches == len(problems) and not is_recorded
    moved = sum(map(_bytes, problems))
    if is_recorded and moved < _RECORDED_BYTES:
        return name == "logsumexp" and moved >= _PLAIN_BYTES
    least = _COSTLY_BYTES if name.startswith(_COSTLY) else _PLAIN_BYTES
    return name in _SEVERAL_LAUNCHES or moved >= least


def _bytes(problem: Problem) -> int:
    return sum(spec.footprint for spec in problem.inputs + problem.results)


def _time(problem: Problem) -> float:
    if isinstance(problem, Contraction):
        return min(costs.estimates(problem, H100).values(), default=math.inf)
    return costs.copy_time(_bytes(problem)) / 2


def _suits_torch(problem: Problem) -> bool:
    """Whether it is one elementwise pass, or a product for cuBLAS with little to copy first."""
    if isinstance(problem, Reduction):
        return math.prod(axis.size for axis in problem.reduced) == 1
    if problem.arithmetic.name not in _CUBLAS_ARITHMETIC or min(problem.sizes[1:3]) < 64:
        return False
    return _is_aligned(problem.result) and _copy_time(problem) < _LEAST_COPYING * _time(problem)


def _copy_time(problem: Contraction) -> float:
    operands = (problem.operand(side) for side in (A, B))
    return costs.copy_time(sum(own.spec.footprint for own in operands if not _is_matrix(own)))


def _is_matrix(operand: Matrix) -> bool:
    """Whether cuBLAS would read it in place."""
    is_plain = operand.major[0].strides[0] == 1 and max(map(len, operand[1:])) == 1
    return is_plain and _is_aligned(operand)


def _is_aligned(matrix: Matrix) -> bool:
    """An unaligned one costs cuBLAS about as much as a copy."""
    dtype = matrix.spec.dtype
    return dtype == torch.float64 or matrix.vector * dtype.itemsize == VECTOR_BYTES
