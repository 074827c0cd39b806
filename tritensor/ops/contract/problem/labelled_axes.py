"""States an einsum's step on given layouts: as a contraction, or as a reduction of a product."""

import functools
import math
from collections.abc import Sequence

import torch
import triton

from tritensor.core.labelling import Labelling, Labels
from tritensor.core.layout import Axis, count, largest
from tritensor.core.tensors import MAX_AXES, TensorSpec
from tritensor.jit.arithmetic import multiply
from tritensor.jit.tracing.lowering import as_jit
from tritensor.ops.contract.arguments import ContractArguments, accumulator
from tritensor.ops.contract.equations.equation import Equation, label_sizes
from tritensor.ops.contract.problem.arithmetic import choose_arithmetic
from tritensor.ops.contract.problem.contraction import Contraction, Role
from tritensor.ops.contract.problem.grouping import arrange
from tritensor.ops.reduce.problem import fixed_order
from tritensor.ops.reduce.problem import reduction as reductions
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.reducers import sums
from tritensor.reducers.reducer import Statistic

_SHORT_DEPTH = 256  # Up to here, float32 partial sums cannot gather much error.


class LabelledAxes:
    """The sizes and strides of a step's tensors, by label."""

    def __init__(
        self,
        tensors: tuple[TensorSpec, ...],
        out: tuple[TensorSpec, ...] | None,
        operation: ContractArguments,
    ) -> None:
        terms, self.output = operation.equation
        self.operation, self.out = operation, out
        self.inputs, self.extras = tensors[: len(terms)], tensors[len(terms) :]
        if len(self.output) > MAX_AXES:
            raise RuntimeError(f"the result has {len(self.output)} axes; the limit is {MAX_AXES}")

        self.strides = list(map(strides_by_label, self.inputs, terms))
        # A compiled graph brings other sizes than those with which the call was checked.
        shapes = [spec.shape for spec in tensors[: len(operation.terms)]]
        sizes = label_sizes(Equation(operation.terms, self.output), shapes)
        self.sizes = dict.fromkeys(self.output, 1) | {k: n for k, n in sizes.items() if n != 1}
        self.shape = [self.sizes[k] for k in self.output]

    def as_contraction(self) -> Contraction | None:
        computation, products = self._computation(), math.prod(self.sizes.values())
        arithmetic = choose_arithmetic(
            self.inputs, computation, self.operation.allows_tf32, products
        )
        if arithmetic is None:
            return None
        roles = {k: _role(k, self.output, *self.strides) for k in self.sizes}
        outputs, axes = self._lay_out(_tile_order(self.output, roles, self.sizes, self.strides))
        groups = [(roles[k], axis) for k, axis in axes.items()]
        return arrange(self.inputs, outputs, groups, arithmetic, computation)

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
        computation = self._computation(count(reduced) > _SHORT_DEPTH)
        return reductions.arrange(self.inputs, outputs, kept, reduced, computation, fixed)

    def _computation(self, is_long: bool = False) -> Computation:
        inputs, step = tuple([spec.dtype for spec in self.inputs]), self.operation
        if (epilogue := step.epilogue) is not None:
            extras = [spec.dtype for spec in self.extras]
            epilogue = as_jit(epilogue, (accumulator(inputs, step.dtype), *extras))
        return sum_of_products(inputs, step.dtype, epilogue, step.is_invariant, is_long)

    def _lay_out(self, order: Sequence[int]) -> tuple[tuple[TensorSpec, ...], dict[int, Axis]]:
        """The outputs and all axes, with the result's in `order` if its layout is ours to pick."""
        positions = self.operation.layout or map(self.output.index, order)
        (result,) = self.out or [TensorSpec.dense(self.shape, self.operation.dtype, positions)]
        tensors = [
            *self.strides,
            strides_by_label(result, self.output),
            *map(self._extra, self.extras),
        ]
        axes = {k: Axis(n, tuple(t.get(k, 0) for t in tensors)) for k, n in self.sizes.items()}
        return (result, *self.extras), axes

    def _extra(self, spec: TensorSpec) -> dict[int, int]:
        if self.operation.factor_labels is not None:
            return strides_by_label(spec, self.operation.factor_labels)
        strides = spec.broadcast_strides(self.shape, "an epilogue input")
        return dict(zip(self.output, strides, strict=True))


@functools.lru_cache(1024)
def sum_of_products(
    inputs: tuple[torch.dtype, ...],
    result: torch.dtype,
    epilogue: triton.JITFunction | None,
    is_invariant: bool,
    is_long: bool,
) -> Computation:
    carried = accumulator(inputs, result)
    reducer = sums.COMPLEX_SUM if carried.is_complex else sums.SUM
    if is_long and carried.to_real() == result.to_real() == torch.float32:
        reducer = sums.LONG_COMPLEX_SUM if carried.is_complex else sums.LONG_SUM
    return Computation(
        (Statistic(reducer, carried, (result,)),),
        casts=(carried,) * len(inputs),
        map=multiply if len(inputs) == 2 else None,
        epilogue=epilogue,
        is_invariant=is_invariant,
    )


def strides_by_label(spec: TensorSpec, labels: Labels) -> dict[int, int]:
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
    in_order = iter(sorted((k for k in reversed(output) if lead.get(k)), key=lead.__getitem__))
    return [next(in_order) if lead.get(k) else k for k in reversed(output)]
