"""Differentiates a reduction by segments by a plain reduction's rules.

Its results and their gradients are first spread over the values, so those rules find them there.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritensor.core.graph import Graph
from tritensor.core.operation import Audience, Record
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.segment import indices
from tritensor.ops.segment.arguments import SegmentArguments


class _Spreading:
    def __init__(self, segment: SegmentArguments, spread: Any, record: Record) -> None:
        self._segment, self._record = segment, record
        self._spread = spread._replace(segments=segment.adding())
        self.count = len(record.inputs) - segment.index_count
        self.indices = record.inputs[self.count :]
        shapes = [spec.shape for spec in record.input_specs[: self.count]]
        labelling = segment.reduction.labelling([*map(len, shapes)])
        self._length = labelling.sizes(shapes)[segment.axis]
        self._trailing = (1,) * (len(labelling.output) - 1 - segment.axis)
        if segment.form == "offsets":
            owners = partial(indices.segments_of_values, length=self._length)
            self._owners = record.graph.call(owners, *self.indices)
        else:
            self._owners = self.indices[2 if segment.form == "sorted" else 1]

    def __call__(self, table: int) -> int:
        return self._record.graph.apply(self._spread, [self._owners, table, *self.indices])[0]

    def unsegmented(self) -> tuple[Reduce, Record]:
        """Its mask also leaves out the values that are in no segment."""
        record, reduction = self._record, self._segment.reduction
        saved = reduction.saved(record.dtypes[: self.count], [])[self.count :]
        results = [
            self(r) if is_read else r for r, is_read in zip(record.results, saved, strict=True)
        ]
        operands = self.count - reduction.masked
        masks = record.inputs[operands : self.count]
        mask = record.graph.call(self._mask, self._owners, self.indices[0], *masks)
        shape = (self._length, *self._trailing)
        specs = [*record.input_specs[:operands], TensorSpec(shape, (0,) * len(shape), torch.bool)]
        # The broadcast kernel would take the results to be one for the whole axis.
        audience = Audience.DISPATCHER if record.audience is Audience.NOBODY else record.audience
        inputs = [*record.inputs[:operands], mask]
        return reduction._replace(masked=True), Record(
            record.graph, audience, specs, inputs, results
        )

    def _mask(self, owners: Tensor, per_segment: Tensor, *given: Tensor) -> Tensor:
        is_covered = ((owners >= 0) & (owners < per_segment.shape[0])).view(-1, *self._trailing)
        return is_covered.logical_and(given[0]) if given else is_covered


class _SegmentingGraph(Graph):
    """Adds its steps to another graph, with each sum along the axis taken by segments."""

    def __init__(self, segment: SegmentArguments, graph: Graph, given: Sequence[int]) -> None:
        self._segment, self._graph, self._indices = segment, graph, given

    def apply(self, action: Any, inputs: Sequence[int], result_count: int = 1) -> range:
        if isinstance(action, Reduce):
            action = self._segment._replace(reduction=action._replace(is_ragged=True))
            inputs = [*inputs, *self._indices]
        return self._graph.apply(action, inputs, result_count)


def pull_back(
    segment: SegmentArguments,
    spread: Any,
    record: Record,
    gradients: Sequence[int | None],
    wanted: Sequence[bool],
) -> Sequence[int | None]:
    spreading, given = _Spreading(segment, spread, record), segment.reduction
    by_value = [None if gradient is None else spreading(gradient) for gradient in gradients]
    if given.statistics == ("sum",) and not (given.map or given.masked or given.dtype):
        return by_value
    reduction, unsegmented = spreading.unsegmented()
    operands = spreading.count - given.masked
    found = reduction.pull_back(unsegmented, by_value, [*wanted[:operands], False])
    return found[: spreading.count]


def push_forward(
    segment: SegmentArguments, spread: Any, record: Record, tangents: Sequence[int | None]
) -> Sequence[int | None]:
    spreading = _Spreading(segment, spread, record)
    reduction, unsegmented = spreading.unsegmented()
    graph = _SegmentingGraph(segment, record.graph, spreading.indices)
    return reduction.push_forward(unsegmented._replace(graph=graph), tangents)
