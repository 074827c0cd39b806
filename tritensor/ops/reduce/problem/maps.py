"""A reduction's map, the dtypes that go into it, and the dtype that comes out."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton

from tritensor.core import dtypes
from tritensor.jit.returns import returned_dtype
from tritensor.jit.static import Static


class Map(NamedTuple):
    function: triton.JITFunction
    derivative: triton.JITFunction | None = None
    dtype: torch.dtype | None = None
    """That of the values, after a user's map."""
    context: Static | None = None
    """Of a derivative's map. `dtype=` is then the result's alone, and no input is cast."""


def widened(operand: torch.dtype, wanted: torch.dtype | None) -> torch.dtype | None:
    """A map sees an input in 64 bits if `dtype=` could hold what 32 would lose. It is exact."""
    if wanted is None or operand.to_real().itemsize == 8:
        return None
    if dtypes.is_integral(operand):
        return None if dtypes.is_integral(wanted) and wanted.itemsize < 8 else torch.int64
    return dtypes.promote(operand, torch.float64) if wanted.to_real() == torch.float64 else None


def inexact(operands: Sequence[torch.dtype]) -> torch.dtype | None:
    """The real dtype that the inputs have in common, unless they are all integers."""
    common = dtypes.promote(*operands)
    return None if dtypes.is_integral(common) else dtypes.arithmetic(common).to_real()


def mapped_dtype(
    map: triton.JITFunction,
    operands: Sequence[torch.dtype],
    wanted: torch.dtype | None,
    has_derivative: bool,
) -> torch.dtype:
    """`dtype=`, or else what the map returns; but half inputs give half results."""
    seen = tuple(widened(each, wanted) or dtypes.working(each) for each in operands)
    returned, precision = returned_dtype(map, seen), inexact(operands)
    if wanted is not None:
        if returned.is_complex and not wanted.is_complex:
            raise RuntimeError(f"{map.__name__} returns complex numbers, but dtype={wanted}")
        return wanted
    if precision is None or (dtypes.is_integral(returned) and not has_derivative):
        return returned
    if returned.to_real() == torch.float64:
        return returned
    return dtypes.promote(precision, torch.complex64) if returned.is_complex else precision
