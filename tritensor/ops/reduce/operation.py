"""A reduction as an `Operation`."""

import math
from collections.abc import Callable, Sequence
from typing import Self

from torch import Tensor

from tritensor.core.graph import Apply
from tritensor.core.layout import Axis, broadcast_shapes
from tritensor.core.operation import Dtypes, Record, Recording, Shards, with_rank
from tritensor.core.tensors import Layout, TensorSpec
from tritensor.engine import dispatch
from tritensor.ops.reduce.arguments import ReduceArguments
from tritensor.ops.reduce.derivatives import rules
from tritensor.ops.reduce.launch import merging
from tritensor.ops.reduce.pairwise import grouping
from tritensor.ops.reduce.pairwise.planning import PairwiseProblem
from tritensor.ops.reduce.planning import ReductionProblem
from tritensor.ops.reduce.problem import fixed_order
from tritensor.ops.reduce.problem.reduction import ShardRange, arrange


class EmptyReductionError(IndexError, RuntimeError):
    """torch raises one or the other, by function and by whether an axis was named."""


class Reduce(ReduceArguments):
    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> ReductionProblem:
        shape = broadcast_shapes([spec.shape for spec in inputs[: len(inputs) - self.masked]])
        strides = [*zip(*[spec.broadcast_strides(shape, "where=") for spec in inputs], strict=True)]
        sizes = [shape[i] for i in self.axes] if self.shard is None else self.shard.sizes
        input_dtypes = tuple([spec.dtype for spec in inputs])
        computation = self.computation(input_dtypes, math.prod(sizes))
        if 0 in sizes and any(each.needs_values for each in self.definitions(input_dtypes)):
            raise EmptyReductionError(
                f"cannot reduce axis {self.axes[sizes.index(0)]} of shape {shape}: it is empty, "
                f"and {' / '.join(map(str, self.statistics))} has no identity"
            )

        labelling = self.labelling([len(spec.shape) for spec in inputs])
        result_shape = [1 if i is None else shape[i] for i in labelling.output]
        results = out or tuple(
            [TensorSpec.dense(result_shape, d, self.layout) for d in computation.result_dtypes]
        )
        stored = zip(labelling.output, zip(*[r.strides for r in results], strict=True), strict=True)
        kept = [Axis(shape[i], strides[i] + steps) for i, steps in stored if i is not None]
        reduced = [Axis(shape[i], strides[i]) for i in self.axes]
        fixed = fixed_order.choose(labelling, inputs) if self.is_invariant else None
        reduction = arrange(inputs, results, kept, reduced, computation, fixed, self.shard)
        is_pairwise = self.map is not None and grouping.is_pairwise(reduction)
        return (PairwiseProblem if is_pairwise else ReductionProblem)(*reduction)

    def laid_out(self, layout: Layout) -> Self:
        return self._replace(layout=layout)

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        rank = max(tensor.dim() for tensor in inputs)
        first, *others = (with_rank(tensor, rank) for tensor in inputs)
        if self.masked and len(first) == 1:  # A mask may not have more than the values do.
            first = first.expand(len(others[-1]), *first.shape[1:])
        return self._replace(axes=tuple(i + 1 for i in self.axes), layout=None), [first, *others]

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        """Partial states are gathered, and merged in the order of their ranks."""
        shape = broadcast_shapes([spec.shape for spec in shards.whole])
        shard = ShardRange(
            tuple(shape[axis] for axis in self.axes),
            tuple(shards.starts.get(axis, 0) for axis in self.axes),
        )
        states = apply(self._replace(shard=shard, is_unfinished=True), inputs, None)
        parts = [shards.gather(part) for part in states]
        whole = dispatch.problem_of(self, shards.whole, None)
        return merging.prepare(whole, parts[0].shape, parts[0].device)(parts, None)

    def recording(self, dtypes: Dtypes) -> Recording | None:
        if not rules.has_derivative(self, dtypes):
            return None
        definitions = self.definitions(dtypes)
        counts = (
            d.result_count if self.saves else len(d.statistic.result_dtypes) for d in definitions
        )
        return Recording(self._replace(saves=any(d.saved for d in definitions)), sum(counts))

    def require_derivative(self, dtypes: Dtypes) -> None:
        rules.require_derivative(self, dtypes)

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return rules.saved(self, dtypes)

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        return rules.pull_back(self, record, gradients, wanted)

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        return rules.push_forward(self, record, tangents)


class AroundReduction:
    """Base of the operations that hold a reduction, and leave their layout to it."""

    reduction: Reduce
    _replace: Callable[..., Self]

    @property
    def layout(self) -> Layout | None:
        return self.reduction.layout

    def laid_out(self, layout: Layout) -> Self:
        return self._replace(reduction=self.reduction.laid_out(layout))
