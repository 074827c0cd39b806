"""Turns any call along one axis into one by segments: a reduction, a write-back or a scan."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tritensor.compat.torch_internals import assert_on_device
from tritensor.core.graph import Graph
from tritensor.core.layout import broadcast_shapes
from tritensor.core.operation import Call, Dtypes
from tritensor.core.tensors import Shape
from tritensor.ops.reduce.derivatives import rules
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.scan.operation import Scan
from tritensor.ops.segment import indices
from tritensor.ops.segment.operation import Segment, Spread
from tritensor.ops.write_back.operation import WriteBack

# Beyond these, in groups and in state for each position along the axis, a sort is quicker.
_FEW_GROUPS, _FEW_STATES = 64, 512


class SegmentCall(NamedTuple):
    """Its last inputs are offsets; or groups and a tensor as long as their count; or groups, their
    sorted order and its offsets."""

    kind: Callable[..., Call]
    arguments: tuple[Any, ...]
    index_count: int

    def graph(self, shapes: tuple[Shape, ...], inputs: Dtypes, is_invariant: bool) -> Graph:
        count = len(inputs) - self.index_count
        role = "offsets" if self.index_count == 1 else "groups"
        if self.index_count < 3:
            check_index(role, shapes[count], inputs[count])
        plain = self.kind(*self.arguments).graph(shapes[:count], inputs[:count], is_invariant)
        graph, values = Graph(len(inputs)), [*range(count)]
        *earlier, (operation, given, _) = plain.steps
        for action, step_inputs, _ in earlier:
            values += graph.apply(action, [values[i] for i in step_inputs])

        reduction: Any = getattr(operation, "reduction", operation)
        if len(reduction.axes) != 1:
            raise ValueError(f"{role}= needs one axis as dim, got {len(reduction.axes)}")
        steps = _Steps(graph, [values[i] for i in given], reduction.axes[0], shapes, count)
        if isinstance(operation, Scan):
            steps.scan(operation)
        elif isinstance(operation, WriteBack):
            steps.write_back(operation, inputs[: operation.read])
        else:
            steps.reduce(reduction, steps.inputs, inputs[:count])
        return graph

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        count = len(dtypes) - self.index_count
        call: Any = self.kind(*self.arguments)
        call, cast = call.under_autocast(shapes[:count], dtypes[:count], device, lower)
        return self._replace(arguments=tuple(call)), cast + dtypes[count:]


def check_index(role: str, shape: Sequence[int], dtype: torch.dtype) -> None:
    if dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{role}= must be int32 or int64, got {dtype}")
    if len(shape) != 1 or (role == "offsets" and not shape[0]):
        wanted = (
            "one more position than there are segments"
            if role == "offsets"
            else "each value's group"
        )
        raise RuntimeError(f"{role}= must be a vector of {wanted}, got the shape {tuple(shape)}")


class _Steps:
    def __init__(
        self, graph: Graph, inputs: Sequence[int], axis: int, shapes: tuple[Shape, ...], count: int
    ) -> None:
        self._graph, self.inputs, self._given = graph, inputs, [*range(count, len(shapes))]
        rank = max(map(len, shapes[:count]))
        self._axis, self._shapes = axis - rank, shapes[:count]
        self._segment_count = shapes[-1][0] - (len(self._given) != 2)
        self._is_ragged = len(self._given) == 1

    def reduce(
        self, reduction: Reduce, inputs: Sequence[int], dtypes: Dtypes
    ) -> tuple[Segment, list[int], range]:
        """The operation, its inputs that give the segments, and its results."""
        reduction = reduction._replace(keepdim=True, is_ragged=True)
        computation = reduction.computation(dtypes, 0)
        form, given = self._indices(computation.weight, reduction.is_invariant)
        operation = Segment(reduction, form)
        return (
            operation,
            given,
            self._graph.apply(operation, [*inputs, *given], len(computation.result_dtypes)),
        )

    def write_back(self, operation: WriteBack, dtypes: Dtypes) -> None:
        graph, application = self._graph, operation.function.application
        owners = self._cover() if self._is_ragged else self._given[0]
        segment, given, results = self.reduce(
            operation.reduction, self.inputs[: operation.read], dtypes
        )
        varying = rules.differentiable_results(segment.reduction, dtypes) - {*application.constants}
        statistics: list[int] = []
        for i in application.reads:
            table = results[i] if i in varying else graph.call(Tensor.detach, results[i])
            statistics += graph.apply(Spread(segment.adding()), [owners, table, *given])
        graph.apply(operation.mapping(operation.dtypes[0]), [*self.inputs, *statistics])

    def scan(self, operation: Scan) -> None:
        def keys(owners: Tensor, offsets: Tensor) -> Tensor:
            is_valid = (offsets.diff() >= 0).all()
            assert_on_device(is_valid, "offsets= must not fall, and must lie within the axis")
            return owners.view(-1, *[1] * (-1 - self._axis))

        if operation.is_seeded:
            raise TypeError("initial= cannot go with offsets=, where each segment starts from 0")
        keyed = self._graph.call(keys, self._cover(), self._given[0])
        self._graph.apply(operation._replace(is_keyed=True), [*self.inputs, keyed])

    def _cover(self) -> int:
        """Make the offsets cover the whole axis, and return each value's segment."""
        graph, axis = self._graph, self._axis
        full = max(range(len(self._shapes)), key=lambda i: _size(self._shapes[i], axis) != 1)
        self._given = [
            graph.call(lambda o, x: indices.covering(o, _size(x.shape, axis)), *self._given, full)
        ]
        return graph.call(
            lambda o, x: indices.segments_of_values(o[:-1], o[1:], _size(x.shape, axis)),
            *self._given,
            full,
        )

    def _indices(self, weight: int, is_invariant: bool) -> tuple[indices.Form, list[int]]:
        graph, (groups, *others) = self._graph, self._given
        if self._is_ragged:
            return "offsets", self._bounds(groups)
        shape = [*broadcast_shapes(self._shapes)]
        shape.pop(self._axis)
        states = self._segment_count * math.prod(shape) * weight
        if self._segment_count <= _FEW_GROUPS and states <= _FEW_STATES and not is_invariant:
            return "unsorted", [
                others[0] if len(others) == 1 else self._bounds(others[1])[0],
                groups,
            ]
        if len(others) == 1:
            keys = graph.call(
                lambda index, like: indices.sort_keys(index, like.shape[0]), groups, others[0]
            )
            order = graph.call(indices.sorted_order, keys)
            offsets = graph.call(
                lambda keys, order, like: indices.sorted_offsets(keys, order, like.shape[0]),
                keys,
                order,
                others[0],
            )
            others = [order, offsets]
        return "sorted", [*self._bounds(others[1]), groups, others[0]]

    def _bounds(self, offsets: int) -> list[int]:
        return [
            self._graph.call(lambda o: o[:-1], offsets),
            self._graph.call(lambda o: o[1:], offsets),
        ]


def _size(shape: Sequence[int], axis: int) -> int:
    return shape[axis] if len(shape) >= -axis else 1
