"""A reduction's map, the dtypes that go into it, and the dtype that comes out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from tritensor.core import dtypes
from tritensor.jit.returns import returned_dtype
from tritensor.jit.tracing.lowering import lower
from tritensor.jit.tracing.recording import Formula
from tritensor.reducers.reducer import require_jit


class Map(NamedTuple):
    function: Any
    """A `@triton.jit` function, a `Formula`, or the chain rule."""
    derivative: triton.JITFunction | None = None
    """That of a `@triton.jit` function."""
    dtype: torch.dtype | None = None
    """That of the values. The chain rule has none: `dtype=` is then the result's alone, and no
    input is cast."""

    @property
    def is_jit(self) -> bool:
        return isinstance(self.function, triton.KernelInterface)

    @property
    def is_chain_rule(self) -> bool:
        return self.dtype is None

    @property
    def is_traced(self) -> bool:
        """Whether torch's autograd can differentiate it."""
        return self.function.has_derivative if self.is_chain_rule else not self.is_jit

    @property
    def name(self) -> str:
        return self.function.__name__ if self.is_jit else self.function.name


def checked_function(function: Any, derivative: Any, role: str) -> Any:
    """A call's map or epilogue. Only a `@triton.jit` function may come with its derivative."""
    is_jit = isinstance(function, triton.KernelInterface)
    if derivative is not None:
        require_jit(derivative, "derivative")
        if not is_jit or len(derivative.arg_names) != len(function.arg_names):
            raise TypeError(
                f"derivative={derivative.__name__} needs a @triton.jit function as {role}=, and "
                "must take the same arguments"
            )
    return function if is_jit or function is None else Formula(*function)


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
    map: Map, operands: Sequence[torch.dtype], numbers: Sequence[int], wanted: torch.dtype | None
) -> torch.dtype:
    """`dtype=`, or else what the map returns; but half inputs give half results.

    The operands at `numbers` were Python numbers, which have no precision of their own.
    """
    seen = tuple(widened(each, wanted) or each for each in operands)
    if map.is_jit:
        returned = returned_dtype(map.function, tuple(dtypes.working(each) for each in seen))
    else:
        returned = lower(map.function, seen).dtype
    precision = inexact([dtype for i, dtype in enumerate(operands) if i not in numbers])
    if wanted is not None:
        if returned.is_complex and not wanted.is_complex:
            raise RuntimeError(f"{map.name} returns complex numbers, but dtype={wanted}")
        return wanted
    if precision is None or (dtypes.is_integral(returned) and map.derivative is None):
        return returned
    if returned.to_real() == torch.float64:
        return returned
    return dtypes.promote(precision, torch.complex64) if returned.is_complex else precision
