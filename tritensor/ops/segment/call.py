"""Turns any call along one axis into one by segments: a reduction, a write-back or a scan."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tritensor.core.dtypes import is_integral
from tritensor.core.graph import Graph
from tritensor.core.operation import Call, Dtypes, under_autocast
from tritensor.core.tensors import Shape
from tritensor.ops.reduce.derivatives import rules
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.scan.operation import Scan
from tritensor.ops.segment.operation import Segment, Spread
from tritensor.ops.segment.steps import SegmentSteps
from tritensor.ops.write_back.operation import WriteBack

_SELECTIONS = ("running max", "running min")


class SegmentCall(NamedTuple):
    """Its last inputs are those that `SegmentSteps` describes."""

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
        axis = reduction.axes[0] - max(map(len, shapes[:count]))
        segments, operands = SegmentSteps(graph, axis, shapes, count), [values[i] for i in given]
        if isinstance(operation, Scan):
            _scan(segments, operation, operands, inputs[:count])
        elif isinstance(operation, WriteBack):
            _write_back(segments, operation, operands, inputs[: operation.read])
        else:
            _reduce(segments, reduction, operands, inputs[:count])
        return graph

    def under_autocast(
        self, shapes: tuple[Shape, ...], dtypes: Dtypes, device: str, lower: torch.dtype
    ) -> tuple[Self, Dtypes]:
        count = len(dtypes) - self.index_count
        call, cast = under_autocast(
            self.kind(*self.arguments), shapes[:count], dtypes[:count], device, lower
        )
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


def _reduce(
    segments: SegmentSteps, reduction: Reduce, inputs: Sequence[int], dtypes: Dtypes
) -> tuple[Segment, list[int], range]:
    """The operation, its inputs that give the segments, and its results."""
    reduction = reduction._replace(keepdim=True, is_ragged=True)
    computation = reduction.computation(dtypes, 0)
    form, given = segments.for_reduction(computation)
    operation, count = Segment(reduction, form), len(computation.result_dtypes)
    return operation, given, segments.graph.apply(operation, [*inputs, *given], count)


def _write_back(
    segments: SegmentSteps, operation: WriteBack, inputs: Sequence[int], dtypes: Dtypes
) -> None:
    graph, owners = segments.graph, segments.of_each_value()
    application = operation.function.application
    reduce, given, results = _reduce(segments, operation.reduction, inputs[: len(dtypes)], dtypes)
    varying = rules.differentiable_results(reduce.reduction, dtypes) - {*application.constants}
    statistics: list[int] = []
    for i in application.reads:
        table = results[i] if i in varying else graph.call(Tensor.detach, results[i])
        statistics += graph.apply(Spread(reduce.adding()), [owners, table, *given])
    graph.apply(operation.mapping(operation.dtypes[0]), [*inputs, *statistics])


def _scan(segments: SegmentSteps, operation: Scan, inputs: Sequence[int], dtypes: Dtypes) -> None:
    if operation.is_seeded:
        raise TypeError("initial= cannot go with offsets=, where each segment starts from 0")
    reduction = operation.reduction
    is_exact = is_integral(reduction.values_dtype(dtypes)) or reduction.statistics[0] in _SELECTIONS
    if reduction.is_invariant and not is_exact:
        raise NotImplementedError(
            "a float scan's last bits depend on where its segment lies, so it does not take "
            "offsets= inside batch_invariant(): give each segment a row of its own"
        )
    segments.graph.apply(operation._replace(is_keyed=True), [*inputs, segments.as_keys()])
