"""Writes a matrix of states, as results or for `merge_kernel` to finish."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.indexing import View, locate
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import write


class Target(NamedTuple):
    view: View
    split_stride: Any


@triton.jit
def write_tile(
    states: tl.tuple,
    count: tl.tensor,
    parameters: Parameters,
    outputs: tl.tuple,
    target: Target,
    corner: tl.tuple,
    split: tl.tensor,
    JOB: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = JOB.outputs.widest_vector
    at, inside = locate(target.view, corner, states[0][0].shape, VECTOR, JOB.outputs.axis)
    at = [offset + split * target.split_stride for offset in at]
    write(states, count, parameters, outputs, at, inside, JOB)
