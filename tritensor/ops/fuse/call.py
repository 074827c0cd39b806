"""Checks a contraction that has `reduce=` or `semiring=`, and states it as steps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from tritensor.core.graph import Graph
from tritensor.core.operation import Dtypes
from tritensor.core.tensors import Shape, TensorSpec
from tritensor.jit.tracing.recording import Formula
from tritensor.ops.contract.arguments import accumulator
from tritensor.ops.contract.call import ContractionCall
from tritensor.ops.contract.equations.equation import label_sizes
from tritensor.ops.contract.operation import Contract
from tritensor.ops.contract.steps import add_steps
from tritensor.ops.fuse import semirings
from tritensor.ops.fuse.describing import strides_of_extras
from tritensor.ops.fuse.operation import Fuse
from tritensor.ops.fuse.problem import OPERANDS
from tritensor.ops.reduce.call import ReductionCall
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map

_UNCHANGED = Formula("the product", (), 0)
_ELEMENTWISE = ("sum",), (), False, None, False

# A small product with a long depth fills the GPU only if the depth is split, so it is stored.
_FEW_ELEMENTS, _LONG_DEPTH = 2**20, 4096


class FusedCall(NamedTuple):
    """Its inputs are the contraction's, and then the mask."""

    contraction: tuple[Any, ...]
    """The fields of a `ContractionCall`."""
    reduction: tuple[Any, ...] | None
    """The first five of a `ReductionCall`, whose dtype is that of the values."""
    semiring: str | None = None
    order: float = 2
    """Of a distance."""

    def graph(self, shapes: tuple[Shape, ...], dtypes: Dtypes, is_invariant: bool) -> Graph:
        return _Builder(self, shapes, dtypes, is_invariant).graph

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: Any
    ) -> tuple[Self, Dtypes]:
        """As the contraction and then the reduction would be. Semirings use no tensor cores."""
        contraction, reduction = ContractionCall(*self.contraction), self.reduction_call
        count = len(dtypes) - reduction.masked
        if self.semiring is None:
            _, cast = contraction.under_autocast(shapes[:count], dtypes[:count], device, lower)
            dtypes = *cast, *dtypes[count:]
        if self.reduction is None:
            return self, dtypes
        values = contraction.dtype or dtypes[0], *dtypes[count:]
        reduction, _ = reduction.under_autocast((), values, device, lower)
        return self._replace(reduction=reduction[: len(self.reduction)]), dtypes

    @property
    def reduction_call(self) -> ReductionCall:
        return ReductionCall(*self.reduction or _ELEMENTWISE)


class _Builder:
    def __init__(
        self, call: FusedCall, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool
    ) -> None:
        contraction, reduction = ContractionCall(*call.contraction), call.reduction_call
        count = len(shapes) - contraction.extras - reduction.masked
        equation = contraction.pairing(contraction.axes, shapes[:count])
        whole = contraction.whole(equation, inputs[:count], is_invariant)
        self.graph, self._call, self._dtypes = Graph(len(shapes)), call, dict(enumerate(inputs))
        self._sizes = label_sizes(whole.equation, shapes[:count])
        self._semiring = (semirings.SEMIRINGS | semirings.DISTANCES).get(call.semiring or "")

        self._reduction = None
        if call.reduction is not None or whole.epilogue is not None:
            shape = tuple(self._sizes[label] for label in whole.equation.output)
            extras = [*map(TensorSpec.dense, shapes[count:], inputs[count:])]
            strides_of_extras(extras, shape, reduction.masked)  # A stored product would not check.
            masks = slice(len(shapes) - reduction.masked, None)
            values = (shape, *shapes[masks]), (whole.dtype, *inputs[masks])
            self._reduction = reduction.graph(*values, is_invariant).only_operation
            whole = whole._replace(epilogue=whole.epilogue or _UNCHANGED, layout=None)
        self._epilogue = whole.epilogue

        operands = range(len(shapes)), shapes[:count], inputs[:count]
        if self._semiring and not self._semiring.distributes:
            self._add(whole, operands[0])
        else:
            add_steps(self.graph, whole, *operands, contraction.optimize, self._add)

    def _add(self, step: Contract, inputs: Sequence[int]) -> Sequence[int]:
        count = len(step.terms)
        operands, extras = inputs[:count], inputs[count:]
        if self._reduction is None or step.epilogue is not self._epilogue:
            return self._apply(*self._product(step, operands))

        reduction, plain = self._reduction, step._replace(epilogue=None, derivative=None)
        map = Map(step.epilogue, step.derivative, reduction.dtype or step.dtype)
        wide = accumulator([self._dtypes[operand] for operand in operands], step.dtype)
        if step.dtype.is_complex and step.epilogue is _UNCHANGED:  # Only so has it a derivative.
            return self.graph.apply(reduction, [*self._apply(plain, operands), *extras])
        reduction = reduction._replace(map=map)
        unrounded, views = self._product(plain._replace(dtype=wide), operands)
        if wide.is_complex or not self._is_worth_fusing(step):
            return self.graph.apply(reduction, [*self._apply(unrounded, views), *extras])
        fused = Fuse(unrounded if self._semiring else plain, reduction)
        return self.graph.apply(fused, [*views, *extras])

    def _product(self, step: Contract, operands: Sequence[int]) -> tuple[Any, Sequence[int]]:
        if self._semiring is None:
            return step, operands
        is_empty = 0 in self._depth(step)
        numbers = semirings.numbers_of(self._semiring, self._call.order, is_empty)
        return semirings.as_reduction(self.graph, step, operands, self._semiring, numbers)

    def _apply(self, operation: Contract | Reduce, inputs: Sequence[int]) -> Sequence[int]:
        (result,) = self.graph.apply(operation, inputs)
        self._dtypes[result] = operation.dtype  # type: ignore[assignment]
        return [result]

    def _depth(self, step: Contract) -> list[int]:
        return [self._sizes[k] for k in set().union(*step.terms) - set(step.equation.output)]

    def _is_worth_fusing(self, step: Contract) -> bool:
        """Without matrices, the product is no larger than an operand."""
        elements = math.prod(self._sizes[label] for label in step.equation.output)
        depth = math.prod(self._depth(step))
        is_deep = elements <= _FEW_ELEMENTS and depth >= _LONG_DEPTH and not step.is_invariant
        has_matrices = len(step.terms) == OPERANDS and step.equation.has_matrices
        return has_matrices and elements * depth > 0 and not is_deep
