"""One step of an einsum as an operation: a contraction, or a reduction of a product."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from tritensor import dtypes
from tritensor.contraction.call.equation import Equation, label_sizes
from tritensor.contraction.plan import costs
from tritensor.contraction.problem.arithmetic import choose_arithmetic
from tritensor.contraction.problem.contraction import Contraction, Role
from tritensor.contraction.problem.grouping import arrange
from tritensor.layout import MAX_AXES, Axis, TensorSpec, count, largest
from tritensor.operation import Labelling, Labels, Layout, with_rank
from tritensor.reduction.problem import fixed_order
from tritensor.reduction.problem import reduction as reductions
from tritensor.reduction.reducer import Statistic
from tritensor.reduction.reducers import sums
from tritensor.reduction.reducers.arithmetic import multiply
from tritensor.runtime.device import H100

_THIN_DEPTH = 4
_SHORT_DEPTH = 256  # Up to here, float32 partial sums cannot gather much error.


class Contract(NamedTuple):
    """Its inputs are one or two operands, then the epilogue's."""

    equation: Equation
    dtype: torch.dtype
    allows_tf32: bool
    is_invariant: bool
    layout: Layout | None = None
    epilogue: triton.JITFunction | None = None
    derivative: triton.JITFunction | None = None
    """The epilogue's."""
    factor_labels: Labels | None = None
    """Those of the epilogue's input, if it is an operand of the einsum."""

    @property
    def terms(self) -> tuple[Labels, ...]:
        """The labels of the inputs that set the sizes: the operands, and a factor."""
        factors = () if self.factor_labels is None else (self.factor_labels,)
        return *self.equation.inputs, *factors

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> Contraction | reductions.Reduction:
        step = _Step(inputs, out, self)
        contraction = step.as_contraction()
        if contraction is None:
            return step.as_reduction()
        if self.is_invariant:
            # The cost model would weigh the batch's size.
            is_thin = contraction.sizes[3] <= _THIN_DEPTH or not self.equation.has_matrices
        else:
            is_thin = costs.is_thin(contraction)
        if is_thin:
            return dataclasses.replace(
                step.as_reduction(), estimates=costs.summary(contraction, H100)
            )
        return contraction

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        terms, output = self.terms, self.equation.output
        extras = [output[len(output) - rank :] for rank in ranks[len(terms) :]]
        return Labelling((*terms, *extras), output)

    def batched(self, inputs: Sequence[Tensor]) -> tuple["Contract", Sequence[Tensor]]:
        (terms, output), factor = self.equation, self.factor_labels
        batch = 1 + max(sum(terms, factor or ()), default=0)
        first, *others = inputs
        if len(first) == 1 and len(inputs[len(terms) - 1]) == 1:  # The operands set the sizes.
            size = next((len(own) for own in others if len(own) != 1), 1)
            first = first.expand(size, *first.shape[1:])
        if factor is None:
            extras = others[len(terms) - 1 :]
            others[len(terms) - 1 :] = [with_rank(own, 1 + len(output)) for own in extras]
        operation = self._replace(
            equation=Equation(tuple((batch, *term) for term in terms), (batch, *output)),
            layout=None if self.layout is None else (*(axis + 1 for axis in self.layout), 0),
            factor_labels=None if factor is None else (batch, *factor),
        )
        return operation, [first, *others]


def accumulator(inputs: Sequence[torch.dtype], result: torch.dtype) -> torch.dtype:
    """The dtype in which the sum of products is carried."""
    carried = dtypes.accumulator(dtypes.promote(*inputs))
    if not dtypes.is_integral(carried) and result.to_real() == torch.float64:
        return dtypes.promote(carried, torch.float64)
    return carried


class _Step:
    """The sizes and strides of a step's tensors, by label."""

    def __init__(
        self,
        tensors: tuple[TensorSpec, ...],
        out: tuple[TensorSpec, ...] | None,
        operation: Contract,
    ) -> None:
        terms, self.output = operation.equation
        self.operation, self.out = operation, out
        self.inputs, self.extras = tensors[: len(terms)], tensors[len(terms) :]
        if len(self.output) > MAX_AXES:
            raise RuntimeError(f"the result has {len(self.output)} axes; the limit is {MAX_AXES}")

        self.strides = list(map(_strides, self.inputs, terms))
        # A compiled graph brings other sizes than those with which the call was checked.
        shapes = [spec.shape for spec in tensors[: len(operation.terms)]]
        sizes = label_sizes(Equation(operation.terms, self.output), shapes)
        self.sizes = dict.fromkeys(self.output, 1) | {k: n for k, n in sizes.items() if n != 1}
        self.shape = [self.sizes[k] for k in self.output]
        self.computation = _sum_of_products(self.inputs, operation)

    def as_contraction(self) -> Contraction | None:
        arithmetic = choose_arithmetic(
            self.inputs,
            self.computation,
            self.operation.allows_tf32,
            math.prod(self.sizes.values()),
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
        fixed = None
        if self.operation.is_invariant:
            labelling = Labelling(*self.operation.equation)
            fixed, last = fixed_order.choose(labelling, self.inputs), labelling.last_label
            axes = dict(sorted(axes.items(), key=lambda item: item[0] == last))
        reduced = [Axis(size, strides[: len(self.inputs)]) for size, strides in axes.values()]
        computation = _sum_of_products(self.inputs, self.operation, count(reduced) > _SHORT_DEPTH)
        return reductions.arrange(self.inputs, outputs, kept, reduced, computation, fixed)

    def _lay_out(self, order: Sequence[int]) -> tuple[tuple[TensorSpec, ...], dict[int, Axis]]:
        """The outputs and all axes, with the result's in `order` if its layout is ours to pick."""
        positions = self.operation.layout or map(self.output.index, order)
        (result,) = self.out or [TensorSpec.dense(self.shape, self.operation.dtype, positions)]
        tensors = [*self.strides, _strides(result, self.output), *map(self._extra, self.extras)]
        axes = {k: Axis(n, tuple(t.get(k, 0) for t in tensors)) for k, n in self.sizes.items()}
        return (result, *self.extras), axes

    def _extra(self, spec: TensorSpec) -> dict[int, int]:
        if self.operation.factor_labels is not None:
            return _strides(spec, self.operation.factor_labels)
        strides = spec.broadcast_strides(self.shape, "an epilogue input")
        return dict(zip(self.output, strides, strict=True))


def _sum_of_products(
    inputs: Sequence[TensorSpec], operation: Contract, is_long: bool = False
) -> reductions.Computation:
    carried = accumulator([spec.dtype for spec in inputs], operation.dtype)
    reducer = sums.COMPLEX_SUM if carried.is_complex else sums.SUM
    if is_long and carried.to_real() == operation.dtype.to_real() == torch.float32:
        reducer = sums.LONG_COMPLEX_SUM if carried.is_complex else sums.LONG_SUM
    return reductions.Computation(
        (Statistic(reducer, carried, (operation.dtype,)),),
        casts=(carried,) * len(inputs),
        map=multiply if len(inputs) == 2 else None,
        epilogue=operation.epilogue,
        is_invariant=operation.is_invariant,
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
