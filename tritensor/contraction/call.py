"""Describes one step of an einsum as a contraction, or as a reduction of a product."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton

from tritensor import dtypes
from tritensor.contraction import costs
from tritensor.contraction.arithmetic import choose_arithmetic
from tritensor.contraction.equation import Equation, Labels
from tritensor.contraction.grouping import arrange
from tritensor.contraction.problem import Contraction, Role
from tritensor.layout import MAX_AXES, Axis, TensorSpec, largest
from tritensor.reduction import problem as reductions
from tritensor.reduction.reducer import Statistic, require_jit
from tritensor.reduction.reducers import sums
from tritensor.reduction.reducers.arithmetic import multiply


class Request(NamedTuple):
    equation: Equation
    dtype: torch.dtype
    contiguous: bool
    """Whether a new result must be row-major, rather than laid out for speed."""
    allows_tf32: bool
    epilogue: triton.JITFunction | None
    factor_labels: Labels | None = None
    """Those of the epilogue's input, if it is an operand of the einsum."""


def result_dtype(
    equation: Equation, inputs: Sequence[torch.dtype], wanted: torch.dtype | None
) -> torch.dtype:
    for dtype in (*inputs, wanted or torch.float32):
        dtypes.require_served(dtype)
    common = dtypes.promote(*inputs)
    if wanted is not None:
        if wanted in dtypes.FLOAT8 or not torch.can_cast(dtypes.arithmetic(common), wanted):
            raise RuntimeError(f"a contraction of {common} cannot give dtype={wanted}")
        return wanted
    summed = [k for labels in equation.inputs for k in set(labels) if k not in equation.output]
    contracts = len(summed) > len(set(summed))
    if contracts and len(set(inputs)) > 1 and not set(inputs) <= set(dtypes.FLOAT8):
        raise RuntimeError(
            f"expected operands of one dtype, got {' and '.join(map(str, inputs))}; "
            "pass dtype= to mix them"
        )
    # As in torch, a plain sum of integers is int64, and a contraction of them wraps.
    widens = common == torch.bool or common in dtypes.FLOAT8 or (summed and not contracts)
    return dtypes.arithmetic(common) if widens else common


def describe(
    tensors: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None, request: Request
) -> Contraction | reductions.Reduction:
    step = _Step(tensors, out, request)
    contraction = step.as_contraction()
    if contraction is None:
        return step.as_reduction()
    if costs.is_thin(contraction):
        return dataclasses.replace(step.as_reduction(), estimates=costs.summary(contraction))
    return contraction


class _Step:
    """The sizes and strides of a step's tensors, by label."""

    def __init__(
        self, tensors: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None, request: Request
    ) -> None:
        terms, self.output = request.equation
        self.request, self.out = request, out
        self.inputs, self.extras = tensors[: len(terms)], tensors[len(terms) :]
        _check_epilogue(request.epilogue, len(self.extras))
        if len(self.output) > MAX_AXES:
            raise RuntimeError(f"the result has {len(self.output)} axes; the limit is {MAX_AXES}")

        self.strides = list(map(_strides, self.inputs, terms))
        self.sizes = dict.fromkeys(self.output, 1)
        for spec, labels in zip(self.inputs, terms, strict=True):
            self.sizes |= {k: size for k, size in zip(labels, spec.shape, strict=True) if size != 1}
        self.shape = [self.sizes[k] for k in self.output]
        self.computation = _sum_of_products(self.inputs, request)

    def as_contraction(self) -> Contraction | None:
        arithmetic = choose_arithmetic(
            self.inputs, self.computation, self.request.allows_tf32, math.prod(self.sizes.values())
        )
        if arithmetic is None:
            return None
        roles = {k: _role(k, self.output, *self.strides) for k in self.sizes}
        outputs, axes = self._lay_out(_tile_order(self.output, roles, self.sizes, self.strides))
        groups = [(roles[k], axis) for k, axis in axes.items()]
        return arrange(self.inputs, outputs, groups, arithmetic, self.computation)

    def as_reduction(self) -> reductions.Reduction:
        outputs, axes = self._lay_out(
            _streaming_order(self.output, self.strides[largest(self.inputs)])
        )
        kept = [axes.pop(k) for k in self.output]
        reduced = [Axis(size, strides[: len(self.inputs)]) for size, strides in axes.values()]
        return reductions.arrange(self.inputs, outputs, kept, reduced, self.computation)

    def _lay_out(self, order: Sequence[int]) -> tuple[tuple[TensorSpec, ...], dict[int, Axis]]:
        """The outputs and all axes, with the result's in `order` if its layout is ours to pick."""
        positions = None if self.request.contiguous else map(self.output.index, order)
        (result,) = self.out or [TensorSpec.dense(self.shape, self.request.dtype, positions)]
        tensors = [*self.strides, _strides(result, self.output), *map(self._extra, self.extras)]
        axes = {k: Axis(n, tuple(t.get(k, 0) for t in tensors)) for k, n in self.sizes.items()}
        return (result, *self.extras), axes

    def _extra(self, spec: TensorSpec) -> dict[int, int]:
        if self.request.factor_labels is not None:
            return _strides(spec, self.request.factor_labels)
        strides = spec.broadcast_strides(self.shape, "an epilogue input")
        return dict(zip(self.output, strides, strict=True))


def _sum_of_products(inputs: Sequence[TensorSpec], request: Request) -> reductions.Computation:
    accumulator = dtypes.accumulator(dtypes.promote(*(spec.dtype for spec in inputs)))
    if not dtypes.is_integral(accumulator) and request.dtype.to_real() == torch.float64:
        accumulator = dtypes.promote(accumulator, torch.float64)
    reducer = sums.COMPLEX_SUM if accumulator.is_complex else sums.SUM
    return reductions.Computation(
        (Statistic(reducer, accumulator, (request.dtype,)),),
        cast=accumulator,
        map=multiply if len(inputs) == 2 else None,
        epilogue=request.epilogue,
    )


def _check_epilogue(epilogue: triton.JITFunction | None, extras: int) -> None:
    if epilogue is None:
        if extras:
            raise TypeError("got epilogue_inputs without an epilogue")
        return
    require_jit(epilogue, "epilogue")
    if len(epilogue.arg_names) != 1 + extras:
        raise TypeError(
            f"the epilogue {epilogue.__name__} takes {len(epilogue.arg_names)} arguments, but gets "
            f"the accumulator and {extras} epilogue_inputs"
        )


def _strides(spec: TensorSpec, labels: Labels) -> dict[int, int]:
    """By label, where the size is not 1. A repeated label walks the diagonal."""
    strides: dict[int, int] = {}
    for label, size, stride in zip(labels, spec.shape, spec.strides, strict=True):
        if size != 1:
            strides[label] = strides.get(label, 0) + stride
    return strides


def _role(label: int, output: Labels, a: dict[int, int], b: dict[int, int]) -> Role:
    if label not in output:
        return "depth"
    if label in a and label in b and bool(a[label]) == bool(b[label]):
        return "batch"
    return "rows" if a.get(label, -1) > b.get(label, -1) else "columns"


def _tile_order(
    output: Labels, roles: dict[int, Role], sizes: dict[int, int], strides: list[dict[int, int]]
) -> list[int]:
    """Each operand's free axes together and in its own order, so that a tile is a block of memory.

    Within that, the order is as close to row-major as it can be.
    """
    backwards = output[::-1]
    free = [roles[k] for k in backwards if sizes[k] != 1 and roles[k] != "batch"]
    ranks = {role: rank for rank, role in enumerate(dict.fromkeys([*free, "rows", "columns"]))}

    def slowness(label: int) -> tuple[int, int]:
        if roles[label] == "batch":
            return len(ranks), 0
        return ranks[roles[label]], strides[roles[label] == "columns"].get(label, 0)

    return sorted(backwards, key=slowness)


def _streaming_order(output: Labels, lead: dict[int, int]) -> list[int]:
    """Row-major, but with the largest operand's axes in its own order."""
    own = iter(sorted((k for k in reversed(output) if lead.get(k)), key=lead.__getitem__))
    return [next(own) if lead.get(k) else k for k in reversed(output)]
