"""Checks the arguments of a reduction, and states it as one operation."""

import functools
import itertools
from typing import Any, NamedTuple, Self

import torch
import triton

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.layout import wrap_axes
from tritensor.core.operation import AUTOCAST_DTYPES, Dtypes
from tritensor.core.tensors import Shape
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem import maps
from tritensor.reducers import named
from tritensor.reducers.parameters import Numbers
from tritensor.reducers.reducer import require_derivative, require_jit


class ReductionCall(NamedTuple):
    statistics: named.Wanted
    dim: int | tuple[int, ...] | None
    """None is every axis, and () is none."""
    keepdim: bool
    dtype: torch.dtype | None
    masked: bool
    """Whether the last input is the `where=` mask."""
    numbers: tuple[Any, ...] = ()
    """The first fields of `Numbers`."""
    map: triton.JITFunction | None = None
    derivative: triton.JITFunction | None = None

    def graph(self, shapes: tuple[Shape, ...], dtypes: Dtypes, is_invariant: bool) -> Graph:
        rank = max(map(len, shapes[: len(shapes) - self.masked]), default=0)
        return _graph(self, rank, dtypes, is_invariant)

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        first, *others = self.statistics
        built_in = None if others or self.dtype else named.BUILT_INS.get(first)
        if built_in is None or device not in built_in.widened_by_autocast_on:
            return self, dtypes
        operands = dtypes[: len(dtypes) - self.masked]
        map = _checked_map(self, operands)
        widens = {*operands, map and map.dtype} <= {*AUTOCAST_DTYPES, None}
        return self._replace(dtype=torch.float32) if widens else self, dtypes


@functools.lru_cache(1024)
def _graph(call: ReductionCall, rank: int, inputs: Dtypes, is_invariant: bool) -> Graph:
    if call.masked and not dtypes.is_integral(inputs[-1]):
        raise TypeError(f"where= must be a bool or integer tensor, got {inputs[-1]}")
    if call.dtype is not None:
        _check_dtype(call.dtype)
    statistics, numbers = named.unpaired(call.statistics), Numbers(*call.numbers)
    given = numbers.initial is not None, numbers.correction != 1, numbers.order != 2
    for keyword in itertools.compress(("initial", "correction", "ord"), given):
        named.require_taken(keyword, statistics)
    map = _checked_map(call, inputs[: len(inputs) - call.masked])
    dims = (call.dim,) if isinstance(call.dim, int) else call.dim
    axes = tuple(sorted(wrap_axes(range(rank) if dims is None else dims, rank))[:rank])
    operation = Reduce(
        statistics, axes, call.keepdim, call.dtype, call.masked, is_invariant, map, numbers
    )
    return Graph.of(operation, len(inputs))


def _checked_map(call: ReductionCall, operands: Dtypes) -> maps.Map | None:
    map, derivative = call.map, call.derivative
    if map is not None:
        require_jit(map, "map")
    require_derivative(derivative, map, "map")
    arity = 1 if map is None else len(map.arg_names)
    if len(operands) != arity:
        takes = "without map= it takes 1" if map is None else f"{map.__name__} takes {arity}"
        raise TypeError(f"got {len(operands)} inputs to reduce, but {takes}")
    if map is None:
        return None
    for dtype in operands:
        dtypes.require_served(dtype)
    dtype = maps.mapped_dtype(map, operands, call.dtype, derivative is not None)
    return maps.Map(map, derivative, dtype)


def _check_dtype(dtype: torch.dtype) -> None:
    dtypes.require_served(dtype)
    if dtype in dtypes.FLOAT8:
        raise RuntimeError(f"dtype={dtype} is too narrow to compute in; use float16 or wider")
