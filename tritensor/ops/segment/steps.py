"""Adds the steps that bring a call's offsets or groups into the form that an operation takes."""

import math

from torch import Tensor

from tritensor.compat.torch_internals import assert_on_device
from tritensor.core.graph import Graph
from tritensor.core.layout import broadcast_shapes
from tritensor.core.tensors import Shape
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.segment import indices

# Beyond these, in groups and in state for each position along the axis, a sort is quicker.
_FEW_GROUPS, _FEW_STATES = 64, 512


class SegmentSteps:
    def __init__(self, graph: Graph, axis: int, shapes: tuple[Shape, ...], first: int) -> None:
        """The axis counts from the end. The graph's inputs from `first` on are one of these:

        - offsets;
        - groups, and any tensor that is as long as their count;
        - groups, their sorted order, and its offsets.
        """
        self.graph, self._axis, self._shapes = graph, axis, shapes[:first]
        given = len(shapes) - first
        self._groups = first if given > 1 else None
        self._order = first + 1 if given == 3 else None
        self._offsets_or_count = len(shapes) - 1
        self._count = shapes[-1][0] - (given != 2)

    def for_reduction(self, computation: Computation) -> tuple[indices.Form, list[int]]:
        call, groups, order, last = (
            self.graph.call,
            self._groups,
            self._order,
            self._offsets_or_count,
        )
        if groups is None:
            return "offsets", self._bounds(last)
        if self._are_few(computation):
            return "unsorted", [
                call(_while_few, last if order is None else call(_ends, last)),
                groups,
            ]
        if order is None:
            keys = call(lambda index, like: indices.sort_keys(index, like.shape[0]), groups, last)
            order = call(indices.sorted_order, keys)
            last = call(
                lambda k, o, like: indices.sorted_offsets(k, o, like.shape[0]), keys, order, last
            )
        return "sorted", [*self._bounds(last), groups, order]

    def of_each_value(self) -> int:
        """Each value's segment. From then on, offsets cover the whole axis."""
        if self._groups is not None:
            return self._groups
        call, length = self.graph.call, self._length
        whole = max(range(len(self._shapes)), key=lambda i: length(self._shapes[i]) != 1)
        offsets = self._offsets_or_count = call(
            lambda given, x: indices.covering(given, length(x.shape)), self._offsets_or_count, whole
        )
        return call(
            lambda given, x: indices.segments_of_values(given[:-1], given[1:], length(x.shape)),
            offsets,
            whole,
        )

    def as_keys(self) -> int:
        """The same along the axis, for a scan. No kernel sees its offsets, so they are checked."""

        def checked(owners: Tensor, offsets: Tensor) -> Tensor:
            assert_on_device((offsets.diff() >= 0).all(), indices.BAD_OFFSETS)
            return owners.view(-1, *[1] * (-1 - self._axis))

        return self.graph.call(checked, self.of_each_value(), self._offsets_or_count)

    def _length(self, shape: Shape) -> int:
        return shape[self._axis] if len(shape) >= -self._axis else 1

    def _are_few(self, computation: Computation) -> bool:
        others = [*broadcast_shapes(self._shapes)]
        others.pop(self._axis)
        states = self._count * math.prod(others) * computation.weight
        return self._count <= _FEW_GROUPS and states <= _FEW_STATES and not computation.is_invariant

    def _bounds(self, offsets: int) -> list[int]:
        return [self.graph.call(_starts, offsets), self.graph.call(_ends, offsets)]


def _while_few(per_group: Tensor) -> Tensor:
    """A compiled graph then holds for few groups only, as the work grows with their count."""
    assert per_group.shape[0] <= _FEW_GROUPS
    return per_group


def _starts(offsets: Tensor) -> Tensor:
    return offsets[:-1]


def _ends(offsets: Tensor) -> Tensor:
    return offsets[1:]
