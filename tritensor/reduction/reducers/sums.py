"""Sums, means and products."""

from dataclasses import replace

import torch
import triton
import triton.language as tl

from tritensor.jit.elements import Value
from tritensor.reduction.reducer import Reducer, State
from tritensor.reduction.reducers.arithmetic import divide, multiply


@triton.jit
def _add(a: State, b: State) -> State:
    if isinstance(a, tl.tensor):
        return a + b
    else:
        return a[0] + b[0], a[1] + b[1]


@triton.jit
def _average(total: State, count: tl.tensor) -> Value:
    if isinstance(total, tl.tensor):
        return divide(total, count)
    else:
        return divide(total[0], count), divide(total[1], count)


@triton.jit
def _add_before_widening(values: tl.tensor, indices: tl.tensor, valid: tl.tensor) -> State:
    return tl.sum(tl.where(valid, values, 0), 0)


SUM = Reducer(identity=0, combine=_add, indexed=False)
MEAN = replace(SUM, finalise=_average)
PROD = Reducer(identity=1, combine=multiply, indexed=False)

COMPLEX_SUM = replace(SUM, identity=(0, 0))
COMPLEX_MEAN = replace(MEAN, identity=(0, 0))
COMPLEX_PROD = replace(PROD, identity=(1, 0))

# For integers of at most 16 bits, whose chunks cannot overflow int32.
NARROW_SUM = replace(SUM, fold=_add_before_widening, state_dtypes=(torch.int64,))
