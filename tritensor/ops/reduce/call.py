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
    if call.masked:
        check_mask(inputs[-1])
    if call.dtype is not None:
        check_dtype(call.dtype)
    statistics, numbers = named.unpaired(call.statistics), Numbers(*call.numbers)
    given = numbers.initial is not None, numbers.correction != 1, numbers.order != 2
    for keyword in itertools.compress(("initial", "correction", "ord"), given):
        named.require_taken(keyword, statistics)
    map = _checked_map(call, inputs[: len(inputs) - call.masked])
    axes = reduced_axes(call.dim, rank)
    operation = Reduce(
        statistics, axes, call.keepdim, call.dtype, call.masked, is_invariant, map, numbers
    )
    return Graph.of(operation, len(inputs))


def _checked_map(call: ReductionCall, operands: Dtypes) -> maps.Map | None:
    return maps.checked(call.map, call.derivative, operands, call.python_numbers, call.dtype)


def reduced_axes(dim: int | tuple[int, ...] | None, rank: int) -> tuple[int, ...]:
    dims = (dim,) if isinstance(dim, int) else dim
    return tuple(sorted(wrap_axes(range(rank) if dims is None else dims, rank))[:rank])


def check_mask(dtype: torch.dtype) -> None:
    if not dtypes.is_integral(dtype):
        raise TypeError(f"where= must be a bool or integer tensor, got {dtype}")


def check_dtype(dtype: torch.dtype) -> None:
    dtypes.require_served(dtype)
    if dtype in dtypes.FLOAT8:
        raise RuntimeError(f"dtype={dtype} is too narrow to compute in; use float16 or wider")
