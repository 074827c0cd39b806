"""Checks the arguments of a reduction, and states it as one operation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from tritensor import dtypes
from tritensor.layout import wrap_axes
from tritensor.operation import Form, Step, Steps
from tritensor.reduction.problem import maps, statistics
from tritensor.reduction.problem.operation import Reduce
from tritensor.reduction.reducer import Reducer, require_derivative, require_jit


class ReductionCall(NamedTuple):
    wanted: tuple[str | Reducer, ...]
    dim: int | tuple[int, ...] | None
    """None is every axis, and () is none."""
    keepdim: bool
    dtype: torch.dtype | None
    masked: bool
    """Whether the last input is the `where=` mask."""
    options: tuple[tuple[str, Any], ...]
    """Further fields of `Reduce`."""

    def steps(self, forms: tuple[Form, ...], is_invariant: bool) -> Steps:
        operands = forms[: len(forms) - self.masked]
        if self.masked and not dtypes.is_integral(forms[-1].dtype):
            raise TypeError(f"where= must be a bool or integer tensor, got {forms[-1].dtype}")
        if self.dtype is not None:
            _check_dtype(self.dtype)
        mapped = self.mapped_dtype([form.dtype for form in operands])
        rank = max(len(form.shape) for form in operands)
        dims = (self.dim,) if isinstance(self.dim, int) else self.dim
        reduced = sorted(wrap_axes(range(rank) if dims is None else dims, rank))[:rank]
        operation = Reduce(
            statistics.simple(self.wanted),
            tuple(reduced),
            self.keepdim,
            self.dtype,
            self.masked,
            is_invariant,
            mapped=mapped,
            **dict(self.options),
        )
        return (Step(tuple(range(len(forms))), operation),)

    def mapped_dtype(self, operands: Sequence[torch.dtype]) -> torch.dtype | None:
        """The dtype of the values after the map, if there is one."""
        map, derivative = (dict(self.options).get(name) for name in ("map", "derivative"))
        _check_map(map, derivative, len(operands))
        if map is None:
            return None
        for dtype in operands:
            dtypes.require_served(dtype)
        return maps.mapped_dtype(map, operands, self.dtype, derivative is not None)


def _check_map(
    map: triton.JITFunction | None, derivative: triton.JITFunction | None, inputs: int
) -> None:
    if map is not None:
        require_jit(map, "map")
    require_derivative(derivative, map, "map")
    arity = 1 if map is None else len(map.arg_names)
    if inputs != arity:
        takes = "without map= it takes 1" if map is None else f"{map.__name__} takes {arity}"
        raise TypeError(f"got {inputs} inputs to reduce, but {takes}")


def _check_dtype(dtype: torch.dtype) -> None:
    dtypes.require_served(dtype)
    if dtype in dtypes.FLOAT8:
        raise RuntimeError(f"dtype={dtype} is too narrow to compute in; use float16 or wider")
