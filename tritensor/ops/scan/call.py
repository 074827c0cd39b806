"""Checks the arguments of a scan, and states it as one operation."""

import functools
from typing import Any, NamedTuple, Self

import torch
import triton

from tritensor.compat.torch_internals import autocast_widens
from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.layout import wrap_axes
from tritensor.core.operation import AUTOCAST_DTYPES, Dtypes
from tritensor.core.tensors import Shape
from tritensor.ops.reduce.call import check_dtype
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem import maps
from tritensor.ops.scan.operation import Scan
from tritensor.reducers import named
from tritensor.reducers.reducer import Reducer


class ScanCall(NamedTuple):
    torchs_name: str
    """That of the function whose dtypes and autocast it has, if any."""
    statistic: str | Reducer
    dim: int
    reverse: bool
    exclusive: bool
    dtype: torch.dtype | None = None
    map: Any = None
    """As in `ReductionCall`, like the next two."""
    derivative: triton.JITFunction | None = None
    python_numbers: tuple[int, ...] = ()

    def graph(self, shapes: tuple[Shape, ...], dtypes: Dtypes, is_invariant: bool) -> Graph:
        return _graph(self, max(map(len, shapes)), dtypes, is_invariant)

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        widens = not self.dtype and dtypes[0] in AUTOCAST_DTYPES
        widens = widens and bool(self.torchs_name) and autocast_widens(self.torchs_name, device)
        return self._replace(dtype=torch.float32) if widens else self, dtypes


@functools.lru_cache(1024)
def _graph(call: ScanCall, rank: int, inputs: Dtypes, is_invariant: bool) -> Graph:
    if call.dtype is not None:
        check_dtype(call.dtype)
    axes, dtype = wrap_axes([call.dim], rank)[:rank], call.dtype or inputs[0]
    if call.torchs_name == "logcumsumexp" and dtypes.is_integral(dtype):
        raise NotImplementedError(
            f"logcumsumexp needs a floating-point or complex dtype, got {dtype}"
        )
    if len(named.unpaired((call.statistic,))) > 1:
        raise ValueError(f"a scan takes one statistic, but {call.statistic} is two")
    takes_several = isinstance(call.statistic, Reducer) and len(call.statistic.parts) > 1
    map = None
    if call.map is not None or call.derivative is not None or not takes_several:
        fields = call.map, call.derivative, inputs, call.python_numbers, call.dtype
        map = maps.checked(*fields, takes_several)
    reduction = Reduce((call.statistic,), axes, True, call.dtype, False, is_invariant, map)
    return Graph.of(Scan(reduction, call.reverse, call.exclusive), len(inputs))


class RecurrenceCall(NamedTuple):
    """Its inputs are the gates, the terms, and any initial state."""

    dim: int
    reverse: bool
    python_numbers: tuple[int, ...]

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        rank = max(map(len, shapes[:2]))
        (axis,) = wrap_axes([self.dim], rank)
        dtype = dtypes.promote(*[d for i, d in enumerate(inputs) if i not in self.python_numbers])
        if dtypes.is_integral(dtype) and not all(map(dtypes.is_integral, inputs)):
            dtype = torch.float32
        statistics, dtype = ("linear recurrence",), dtypes.arithmetic(dtype)
        reduction = Reduce(statistics, (axis,)[:rank], True, dtype, False, is_invariant)
        graph, values = Graph(len(shapes)), [*range(len(shapes))]
        if len(shapes) > 2 and _lacks_axis(shapes[2], rank, axis):
            values[2] = graph.call(lambda initial: initial.unsqueeze(axis - rank), 2)
        graph.apply(Scan(reduction, self.reverse, is_seeded=len(shapes) > 2), values)
        return graph


def _lacks_axis(initial: Shape, rank: int, axis: int) -> bool:
    """Whether the axis must be put in. One that would be the first can be left to broadcasting."""
    if len(initial) > rank or (len(initial) == rank > 0 and initial[axis] != 1):
        raise RuntimeError(
            f"initial must have the shape of one step along axis {axis}, got {tuple(initial)}"
        )
    return rank - axis <= len(initial) < rank
