"""A reduction's map, the dtypes that go into it, and the dtype that comes out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from tritensor.core import dtypes
from tritensor.jit.returns import returned_dtypes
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


def checked_function(
    function: Any, derivative: Any, role: str, may_give_several: bool = False
) -> Any:
    """A call's map or epilogue. Only a `@triton.jit` function may come with its derivative."""
    is_jit = isinstance(function, triton.KernelInterface)
    if derivative is not None:
        require_jit(derivative, "derivative")
        if not is_jit or len(derivative.arg_names) != len(function.arg_names):
            raise TypeError(
                f"derivative={derivative.__name__} needs a @triton.jit function as {role}=, and "
                "must take the same arguments"
            )
    if is_jit or function is None:
        return function
    formula = Formula(*function)
    if isinstance(formula.result, tuple) and not may_give_several:
        raise TypeError(f"{formula.name} must return one tensor, as it is the {role}= of this call")
    return formula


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


def checked(
    function: Any,
    derivative: Any,
    operands: Sequence[torch.dtype],
    numbers: Sequence[int],
    wanted: torch.dtype | None,
    may_give_several: bool = False,
) -> Map | None:
    """A call's map, with `dtype=` or else that of what it returns.

    The operands at `numbers` were Python numbers, which have no precision of their own.
    """
    function = checked_function(function, derivative, "map", may_give_several)
    if function is None:
        if len(operands) != 1:
            raise TypeError(f"got {len(operands)} inputs to reduce, but without map= it takes 1")
        return None
    map = Map(function, derivative)
    if map.is_jit and len(operands) != (arity := len(function.arg_names)):
        raise TypeError(f"got {len(operands)} inputs to reduce, but {map.name} takes {arity}")
    for dtype in operands:
        dtypes.require_served(dtype)
    returned = _returned(map, tuple(widened(d, wanted) or d for d in operands), may_give_several)
    if wanted is not None and returned.is_complex and not wanted.is_complex:
        raise RuntimeError(f"{map.name} returns complex numbers, but dtype={wanted}")
    precision = inexact([dtype for i, dtype in enumerate(operands) if i not in numbers])
    if derivative is not None and precision is not None and dtypes.is_integral(returned):
        returned = precision
    return map._replace(dtype=wanted or with_precision(returned, precision))


def _returned(map: Map, seen: tuple[torch.dtype, ...], may_give_several: bool) -> torch.dtype:
    """A pair counts as a complex number, unless it may be two real values."""
    if not map.is_jit:
        return lower(map.function, seen).dtype
    parts = returned_dtypes(map.function, tuple(dtypes.working(each) for each in seen))
    if len(parts) == 1 or (may_give_several and not any(dtype.is_complex for dtype in seen)):
        return dtypes.promote(*parts)
    if len(parts) > 2:
        raise TypeError(f"{map.name} returns {len(parts)} values, but a map must return one")
    return dtypes.promote(parts[0], torch.complex64)


def with_precision(returned: torch.dtype, precision: torch.dtype | None) -> torch.dtype:
    """Half inputs give half results, though a function sees them in float32."""
    if precision is None or dtypes.is_integral(returned) or returned.to_real() == torch.float64:
        return returned
    return dtypes.promote(precision, torch.complex64) if returned.is_complex else precision
