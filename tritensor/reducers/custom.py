"""The definition of a user's `Reducer`."""

from dataclasses import dataclass, replace

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.elements import Value
from tritensor.jit.tracing.lowering import call_jit
from tritensor.reducers.definition import Definition, Derivative, Request
from tritensor.reducers.reducer import Reducer, State


@triton.jit
def _parts(state: State, count: tl.tensor) -> Value:
    if isinstance(state, tl.tensor):
        return state
    else:
        return state if len(state) > 1 else state[0]


@dataclass(frozen=True)
class UsersFormula:
    """A reducer's `derivative` as the formula of one result. It runs in kernels alone."""

    reducer: Reducer
    result: int

    def __call__(
        self, x: Tensor, g: Tensor, index: Tensor, count: Tensor, *parts: Tensor
    ) -> Tensor:
        state = parts if isinstance(self.reducer.identity, tuple) else parts[0]
        position = self.result if len(self.reducer.result_dtypes) > 1 else None
        return g * call_jit(self.reducer.derivative, [x, index, state, count], x.dtype, position)


def define(reducer: Reducer, request: Request) -> Definition:
    """Each derivative reads the index, the count, and the parts of the final state."""
    statistic = request.as_inexact().like_a_sum(reducer)
    part_dtypes = replace(statistic, index_dtype=torch.int64).part_dtypes
    first = len(statistic.result_dtypes)
    reads = "index", "count", *range(first, first + len(part_dtypes))
    derivatives = tuple(
        None if dtype and dtypes.is_integral(dtype) else Derivative(UsersFormula(reducer, i), reads)
        for i, dtype in enumerate(reducer.result_dtypes)
    )
    saved = (statistic.finishing(_parts, *part_dtypes),) if any(derivatives) else ()
    return Definition(statistic, derivatives, saved, compares_values=True)
