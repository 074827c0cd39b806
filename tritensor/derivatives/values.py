"""The values that a reduction saw, after its cast, map and mask, for a derivative to work on."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from tritensor import dtypes, operands
from tritensor.derivatives import formulas
from tritensor.derivatives.chain import Chain, chained
from tritensor.derivatives.in_torch import in_torch
from tritensor.derivatives.record import Record, in_kind_of, is_recorded
from tritensor.operation import layout_of
from tritensor.reduction.problem.operation import Reduce

_chain = functools.lru_cache(1024)(Chain)

_NEUTRAL = {"sum": 0, "scaled_prod": 1}


class Slope(NamedTuple):
    """A result's derivative by a value x is `formula(x, 1, *extras) / divisor`."""

    formula: triton.JITFunction = formulas.constant_slope
    extras: Sequence[Tensor] = ()
    """They broadcast to the values."""
    divisor: Tensor | float | None = None
    is_holomorphic: bool = True
    """Otherwise the result is real, and the formula gives the gradient as torch defines it."""
    user_fields: tuple[int, int | None] | tuple[()] = ()
    """`Chain`'s last fields, for a user's reducer."""


class Values:
    """Whatever is known of each result has the values' rank, as with `keepdim`."""

    def __init__(self, record: Record, skips_nan: bool) -> None:
        self.record, self.skips_nan = record, skips_nan
        self.operation: Reduce = record.operation
        count = len(record.inputs) - self.operation.masked
        self.operands, self.masks = record.inputs[:count], record.inputs[count:]
        shapes = [own.shape for own in record.metadata]
        labelling = self.operation.labelling([len(shape) for shape in shapes])
        sizes = labelling.sizes(shapes)
        self.shape = [sizes[axis] for axis in range(len(sizes) - 1)]
        self.length = math.prod(self.shape[axis] for axis in self.operation.reduced)
        own_dtypes = [own.dtype for own in record.metadata[:count]]
        self.dtype = dtypes.accumulator(self.operation.values_dtype(own_dtypes))

    @property
    def are_all_present(self) -> bool:
        return not (self.masks or self.skips_nan)

    @property
    def are_differentiated_again(self) -> bool:
        """Whether a derivative that is made now may have one of its own. A map's has none."""
        is_followed = torch._C._are_functorch_transforms_active() or is_recorded(self.operands)
        return is_followed and self.operation.map is None

    def aligned(self, result: Tensor) -> Tensor:
        for axis in () if self.operation.keepdim else self.operation.reduced:
            result = result.unsqueeze(axis)
        return result

    def count(self, like: Tensor) -> Tensor | int:
        return self.length if self.are_all_present else self.tally(formulas.is_present, like=like)

    def indices(self, like: Any) -> Tensor:
        """Each value's logical index."""
        count = self.length
        dtype = torch.int32 if isinstance(count, int) and count < 2**31 else torch.int64
        shape = [n if axis in self.operation.reduced else 1 for axis, n in enumerate(self.shape)]
        indices = torch.arange(count, dtype=dtype, device=like.device).view(shape)
        return like.from_local(indices, like.device_mesh) if operands.is_sharded(like) else indices

    def tally(
        self, test: triton.JITFunction, *extras: Tensor, like: Tensor | None = None
    ) -> Tensor:
        """How many values of each result pass a test, whose `extras` are constants."""
        tensors = [*self._operands(like, is_constant=True), *extras]
        return self._reduce("sum", Slope(test), tensors, self.dtype.to_real())[0]

    def statistic(self, name: str, formula: triton.JITFunction, **options: Any) -> Sequence[Tensor]:
        """Of `formula(value)`. An extremum counts as a constant."""
        tensors = self._operands(None, is_constant=name not in _NEUTRAL)
        dtype = self.dtype.to_real() if formula is formulas.magnitude else self.dtype
        return self._reduce(name, Slope(formula), tensors, dtype, **options)

    def along_slices(
        self, function: Callable[[Tensor], Tensor], formula: triton.JITFunction, absent: int
    ) -> Tensor:
        """Apply a torch function to `formula(value)`, with each result's values as a last axis."""
        terms = self._in_torch(Slope(formula), self._operands(None), absent).expand(self.shape)
        reduced = self.operation.reduced
        last = tuple(range(len(self.shape) - len(reduced), len(self.shape)))
        moved = terms.movedim(reduced, last)
        slices = moved.reshape(*moved.shape[: len(self.shape) - len(reduced)], self.length)
        return function(slices).reshape(moved.shape).movedim(last, reduced)

    def pull_back(self, slope: Slope, gradient: Tensor, operand: int) -> Tensor:
        """An operand's gradient, given a result's."""
        own = self.record.metadata[operand]
        gradient = self.aligned(gradient)
        if slope.divisor is not None:
            gradient = gradient.to(dtypes.working(gradient.dtype)) / slope.divisor
        is_plain = self.are_all_present and self.operation.map is None
        if is_plain and slope.formula is formulas.constant_slope:
            return in_kind_of(gradient, own.dtype).to(own.dtype).expand(own.shape)

        tensors = [*self._operands(gradient), gradient, *slope.extras]
        if self._suits_torch(slope, tensors, may_fuse=True):
            if slope.is_holomorphic:
                tensors = [t if i == 1 else t.conj() for i, t in enumerate(tensors)]
            terms = self._in_torch(slope, tensors, 0).expand(own.shape)
            return in_kind_of(terms, own.dtype)
        missing = len(self.shape) - len(own.shape)
        shape, strides = (1,) * missing + own.shape, (0,) * missing + own.strides
        broadcast = tuple(axis for axis, size in enumerate(shape) if size != self.shape[axis])
        options = {"reduced": broadcast, "layout": layout_of(strides)}
        dtype = dtypes.arithmetic(own.dtype)
        (result,) = self._in_kernel("sum", slope, tensors, dtype, operand, **options)
        return result.view(own.shape) if missing else result

    def push_forward(self, slope: Slope, tangent: Tensor, operand: int) -> Tensor:
        """A result's tangent, given an operand's. It has the accumulator's dtype."""
        tangent = tangent if slope.is_holomorphic else tangent.conj()
        tensors = [*self._operands(tangent), tangent, *slope.extras]
        (total,) = self._reduce("sum", slope, tensors, self.dtype, operand)
        total = total if slope.divisor is None else total / slope.divisor
        return total if self.operation.keepdim else total.squeeze(self.operation.reduced)

    def _operands(self, like: Tensor | None, is_constant: bool = False) -> list[Tensor]:
        """Where the input is not saved, since no formula reads it: zeros beside `like`."""
        if self.operands[0] is None:
            assert like is not None
            return [like.new_zeros(()).expand(self.shape)]
        tensors = [own.detach() for own in self.operands] if is_constant else self.operands
        casts = (self.operation.cast_of(own.dtype) for own in tensors)
        return [
            own if cast is None or cast == dtypes.working(own.dtype) else own.to(cast)
            for own, cast in zip(tensors, casts, strict=True)
        ]

    def _reduce(
        self,
        name: str,
        slope: Slope,
        tensors: list[Tensor],
        dtype: torch.dtype,
        operand: int | None = None,
        **options: Any,
    ) -> Sequence[Tensor]:
        if not self._suits_torch(slope, tensors, may_fuse=False):
            return self._in_kernel(name, slope, tensors, dtype, operand, **options)
        terms = self._in_torch(slope, tensors, _NEUTRAL.get(name, 0)).expand(self.shape)
        operation = self._operation(name, dtype)._replace(**options)
        return self.record.apply(operation, [terms, *self.masks], None)

    def _suits_torch(self, slope: Slope, tensors: Sequence[Tensor], may_fuse: bool) -> bool:
        if self.operation.map is not None or slope.user_fields:
            return False  # A user's function runs only in kernels.
        return (
            self.dtype.is_complex
            or tensors[0].is_complex()
            or torch._C._are_functorch_transforms_active()
            or any(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
            or is_recorded(tensors)
            or (may_fuse and not self.operation.is_invariant and _is_compiled(tensors))
        )

    def _in_torch(self, slope: Slope, tensors: list[Tensor], absent: int) -> Tensor:
        tensors = [t.to(dtypes.working(t.dtype)) for t in tensors]
        formula = in_torch(slope.formula)
        tests = [*map(Tensor.bool, self.masks), *([~tensors[0].isnan()] if self.skips_nan else [])]
        if not tests:
            return formula(*tensors)
        present = functools.reduce(torch.logical_and, tests)
        # An inf or NaN that is made and then dropped would still spoil the next derivative.
        return formula(*(own.where(present, 1) for own in tensors)).where(present, absent)

    def _in_kernel(
        self,
        name: str,
        slope: Slope,
        tensors: list[Tensor],
        dtype: torch.dtype,
        operand: int | None,
        **options: Any,
    ) -> Sequence[Tensor]:
        count, neutral = len(self.operands), _NEUTRAL.get(name)
        if self.skips_nan and neutral is None:
            name = f"nan{name[1:]}"
        chain = _chain(
            slope.formula,
            count,
            self.operation.map,
            None if operand is None else self.operation.derivative,
            operand if count > 1 else None,
            neutral if self.skips_nan else None,
            *slope.user_fields,
        )
        operation = self._operation(name, dtype)._replace(map=chained, context=chain, **options)
        return self.record.apply(operation, [*tensors, *self.masks], None)

    def _operation(self, name: str, dtype: torch.dtype) -> Reduce:
        own = self.operation
        return Reduce((name,), own.reduced, True, dtype, own.masked, own.is_invariant)


def _is_compiled(tensors: Sequence[Tensor]) -> bool:
    return operands.is_traced(tensors) and not any(map(operands.is_sharded, tensors))
