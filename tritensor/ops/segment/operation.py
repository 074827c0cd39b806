"""A reduction by segments as an `Operation`, and its transpose."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes as dtype_rules
from tritensor.core.graph import Apply
from tritensor.core.labelling import Labelling, Labels
from tritensor.core.layout import Axis, broadcast_shapes, largest, merge
from tritensor.core.operation import Dtypes, Record, Recording, Shards
from tritensor.core.tensors import Layout, TensorSpec
from tritensor.jit.elements import Value
from tritensor.ops.reduce.broadcast.planning import BroadcastProblem
from tritensor.ops.reduce.operation import AroundReduction
from tritensor.ops.reduce.problem.reduction import Reduction
from tritensor.ops.segment import derivatives
from tritensor.ops.segment.arguments import SegmentArguments
from tritensor.ops.segment.indices import PER_SEGMENT
from tritensor.ops.segment.planning import FewGroupsProblem, SegmentProblem
from tritensor.reducers.parameters import Numbers


class Segment(SegmentArguments, AroundReduction):
    def labelling(self, ranks: Sequence[int]) -> Labelling:
        """The segments' label follows those of the axes."""
        labels = self.reduction.labelling(ranks[: -self.index_count]).inputs
        rank = max(map(len, labels))
        return Labelling(labels + self.index_labels(rank), self.result_labels(rank))

    def index_labels(self, rank: int) -> tuple[Labels, ...]:
        return tuple([(rank if is_short else self.axis,) for is_short in PER_SEGMENT[self.form]])

    def result_labels(self, rank: int) -> Labels:
        return tuple([rank if axis == self.axis else axis for axis in range(rank)])

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> SegmentProblem | FewGroupsProblem:
        reduction, axis, values = self.reduction, self.axis, inputs[: -self.index_count]
        shape = broadcast_shapes([spec.shape for spec in values[: len(values) - reduction.masked]])
        if self.form != "offsets" and inputs[-1].shape != shape[axis : axis + 1]:
            raise RuntimeError(
                f"groups= needs a group for each of the {shape[axis]} values along axis {axis}, "
                f"got {inputs[-1].shape[0]}"
            )
        computation = reduction.computation(tuple([spec.dtype for spec in values]), shape[axis])
        result_shape = (*shape[:axis], *inputs[len(values)].shape, *shape[axis + 1 :])
        results = out or tuple(
            [TensorSpec.dense(result_shape, d, self.layout) for d in computation.result_dtypes]
        )
        if self.form == "unsorted":
            values += (_along(inputs[-1], len(shape) - axis),)
        by_tensor = [spec.broadcast_strides(shape, "where=") for spec in values]
        strides = [*zip(*by_tensor, *[spec.strides for spec in results], strict=True)]
        others = [Axis(size, strides[i]) for i, size in enumerate(shape) if i != axis]
        others.sort(key=lambda each: each.strides[largest(values)] or float("inf"))
        whole = Reduction(
            "outer",
            values,
            results,
            merge(others, len(strides[0])),
            (Axis(shape[axis], (*strides[axis][: len(values)], 1)),),
            computation.over(shape[axis]),
        )
        segments = Axis(result_shape[axis], strides[axis][len(values) :])
        if self.form == "unsorted":
            return FewGroupsProblem(whole, inputs, segments)
        return SegmentProblem(whole, inputs, segments, self.form == "sorted")

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        reduction, values = self.reduction.batched(inputs[: -self.index_count])
        return self._replace(reduction=reduction), [*values, *_unbatched(inputs[len(values) :])]

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        raise RuntimeError(
            f"segments need their whole axis on each rank, but axis {self.axis} is sharded: "
            "redistribute the input"
        )

    def recording(self, dtypes: Dtypes) -> Recording | None:
        if (recording := self.reduction.recording(dtypes[: -self.index_count])) is None:
            return None
        reduction: Any = recording.operation
        return recording._replace(operation=self._replace(reduction=reduction))

    def require_derivative(self, dtypes: Dtypes) -> None:
        self.reduction.require_derivative(dtypes[: -self.index_count])

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        count = len(dtypes) - self.index_count
        saved = self.reduction.saved(dtypes[:count], wanted[:count])
        return *saved[:count], *[True] * self.index_count, *saved[count:]

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        found = derivatives.pull_back(self, Spread(self), record, gradients, wanted)
        return *found, *[None] * self.index_count

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        return derivatives.push_forward(self, Spread(self), record, tangents)


@triton.jit
def _gathered(
    segment: tl.tensor, value: Value, index: tl.tensor, count: tl.tensor, a: tl.tensor, b: tl.tensor
) -> tl.tuple:
    return (value,)


class Spread(NamedTuple):
    """Gives each value its segment's number from a table, or 0 if it is in no segment.

    Its inputs are each value's segment, the table, and those that give the segments.
    """

    segments: Segment
    layout: Layout | None = None

    def laid_out(self, layout: Layout) -> Self:
        return self._replace(layout=layout)

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        segments, rank = self.segments, ranks[1]
        labels = (segments.axis,), segments.result_labels(rank), *segments.index_labels(rank)
        return Labelling(labels, tuple(range(rank)))

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> BroadcastProblem:
        (owners, table), axis = inputs[:2], self.segments.axis
        shape = (*table.shape[:axis], *owners.shape, *table.shape[axis + 1 :])
        result = TensorSpec.dense(shape, table.dtype, self.layout)
        strides = zip(
            _along(owners, len(shape) - axis).broadcast_strides(shape, ""),
            [stride * (i != axis) for i, stride in enumerate(table.strides)],
            [0] * len(shape),
            result.strides,
            strict=True,
        )
        axes = merge(sorted(map(Axis, shape, strides), key=lambda each: each.strides[-1]), 4)
        gather = Axis(table.shape[axis], (0, table.strides[axis]))
        fields = axes, False, 0, Numbers(), dtype_rules.accumulator(table.dtype).to_real(), gather
        return BroadcastProblem(_gathered, inputs[:2], (result,), *fields)

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        segments, (table, *indices) = self.segments.batched(inputs[1:])
        return type(self)(segments), [*_unbatched(inputs[:1]), table, *indices]

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        return self.segments.across_shards(inputs, shards, apply)

    def recording(self, dtypes: Dtypes) -> Recording | None:
        return None if dtype_rules.is_integral(dtypes[1]) else Recording(self, 1)

    def require_derivative(self, dtypes: Dtypes) -> None:
        pass

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return False, False, *[True] * self.segments.index_count, False

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        (gradient,), indices = gradients, record.inputs[2:]
        if gradient is not None:
            (gradient,) = record.graph.apply(self.segments.adding(), [gradient, *indices])
        return None, gradient, *[None] * len(indices)

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        if tangents[1] is None:
            return [None]
        return record.graph.apply(self, [record.inputs[0], tangents[1], *record.inputs[2:]])


def _along(index: TensorSpec, rank: int) -> TensorSpec:
    """As the first of so many axes."""
    return index._replace(
        shape=(*index.shape, *[1] * (rank - 1)), strides=(*index.strides, *[0] * (rank - 1))
    )


def _unbatched(indices: Sequence[Tensor]) -> list[Tensor]:
    if any(len(index) != 1 for index in indices):
        raise NotImplementedError("vmap cannot batch offsets= or groups=, only the values")
    return [torch.squeeze(index, 0) for index in indices]
