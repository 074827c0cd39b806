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
from tritensor.ops.reduce.problem.maps import checked_function
from tritensor.reducers import named
from tritensor.reducers.parameters import Numbers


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
    map: Any = None
    """A `@triton.jit` function, or the fields of a `Formula`."""
    derivative: triton.JITFunction | None = None
    python_numbers: tuple[int, ...] = ()
    """The inputs that the caller gave as such."""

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
    function = checked_function(call.map, call.derivative, "map")
    if function is None:
        if len(operands) != 1:
            raise TypeError(f"got {len(operands)} inputs to reduce, but without map= it takes 1")
        return None
    map = maps.Map(function, call.derivative)
    if map.is_jit and len(operands) != (arity := len(function.arg_names)):
        raise TypeError(f"got {len(operands)} inputs to reduce, but {map.name} takes {arity}")
    for dtype in operands:
        dtypes.require_served(dtype)
    return map._replace(dtype=maps.mapped_dtype(map, operands, call.python_numbers, call.dtype))


def _check_dtype(dtype: torch.dtype) -> None:
    dtypes.require_served(dtype)
    if dtype in dtypes.FLOAT8:
        raise RuntimeError(f"dtype={dtype} is too narrow to compute in; use float16 or wider")
