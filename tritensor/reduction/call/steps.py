"""Checks the arguments of a reduction, and states it as one operation."""

from typing import Any, NamedTuple

import torch
import triton

from tritensor import dtypes
from tritensor.layout import wrap_axes
from tritensor.operation import Form, Step, Steps
from tritensor.reduction.problem import statistics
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
        operands, options = forms[: len(forms) - self.masked], dict(self.options)
        _check_map(options.get("map"), options.get("derivative"), len(operands))
        if self.masked and forms[-1].dtype != torch.bool:
            raise TypeError(f"where= must be a bool tensor, got {forms[-1].dtype}")
        if self.dtype is not None:
            _check_dtype(self.dtype)
        rank = max(len(form.shape) for form in operands)
        dims = (self.dim,) if isinstance(self.dim, int) else self.dim
        reduced = sorted(wrap_axes(range(rank) if dims is None else dims, rank))[:rank]
        operation = Reduce(
            statistics.simple(self.wanted),
            tuple(reduced),
            bool(self.keepdim),
            self.dtype,
            self.masked,
            is_invariant,
            **options,
        )
        return (Step(tuple(range(len(forms))), operation),)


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
