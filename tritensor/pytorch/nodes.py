"""Computes the derivatives of a recorded operation, and keeps their launches ready."""

import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, is_grad_enabled

from tritensor.compat import torch_internals
from tritensor.compat.torch_internals import has_transform, is_legacy_batched
from tritensor.core.graph import Apply, Graph
from tritensor.core.operation import Audience, Operation, Record
from tritensor.core.tensors import TensorSpec, is_sharded
from tritensor.engine import dispatch
from tritensor.pytorch.context import is_recorded, is_traced, is_watched, plain_specs

_UNSAVED = sys.maxsize  # No graph has such a value, so reading it is an error.


class Node:
    """An operation on inputs of certain specs, and what has been worked out for its derivatives."""

    def __init__(self, operation: Operation, specs: Sequence[TensorSpec], apply: Apply) -> None:
        self.operation, self.specs, self._apply = operation, specs, apply
        self._saved: dict[tuple[bool, ...], Sequence[bool]] = {}
        self._prepared: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def save(self, ctx: Any, tensors: Sequence[Tensor]) -> None:
        """From the inputs and the results."""
        wanted = ctx.needs_input_grad
        if wanted not in self._saved:
            input_dtypes = tuple([spec.dtype for spec in self.specs])
            self._saved[wanted] = self.operation.saved(input_dtypes, wanted[1:])
        ctx.node = self
        ctx.save_for_backward(*itertools.compress(tensors, self._saved[wanted]))
        ctx.set_materialize_grads(False)

    def pull_back(self, values: list[Any], wanted: tuple[bool, ...]) -> Sequence[Tensor | None]:
        """From the saved tensors and then the gradients. Each is freed once it has been used."""
        present = tuple([value is not None for value in values])
        if False in present:
            values[:] = itertools.compress(values, present)
        if not (is_grad_enabled() or is_watched()) and (specs := plain_specs(values)):
            if (run := self._prepared.get((wanted, present, specs))) is None:
                graph = self._gradient_graph(present, wanted, Audience.NOBODY)
                run = self._prepared[wanted, present, specs] = dispatch.prepare_graph(graph, specs)
            return run(values)
        if not has_transform():
            values[:] = map(torch_internals.without_dead_wrapper, values)
        return self._gradient_graph(present, wanted, _audience(values)).run(self._apply, values)

    def push_forward(
        self, primals: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """`primals` are the inputs and then the results."""
        values = [*primals, *(tangent for tangent in tangents if tangent is not None)]
        graph, count, first = Graph(len(values)), len(self.specs), len(primals)
        record = Record(graph, _audience(values), self.specs, range(count), range(count, first))
        given = _numbered([tangent is not None for tangent in tangents], first, None)
        return graph.returning(self.operation.push_forward(record, given)).run(self._apply, values)

    def _gradient_graph(
        self, present: Sequence[bool], wanted: tuple[bool, ...], audience: Audience
    ) -> Graph:
        is_saved, count = self._saved[wanted], len(self.specs)
        graph, saved, first = Graph(sum(present)), _numbered(is_saved, 0, _UNSAVED), sum(is_saved)
        record = Record(graph, audience, self.specs, saved[:count], saved[count:])
        gradients = _numbered(present[first:], first, None)
        return graph.returning(self.operation.pull_back(record, gradients, wanted[1:]))


def _numbered(present: Sequence[bool], first: int, absent: Any) -> list[Any]:
    numbers = itertools.count(first)
    return [next(numbers) if is_present else absent for is_present in present]


def _audience(tensors: Sequence[Tensor]) -> Audience:
    if has_transform() or any(map(is_legacy_batched, tensors)) or is_recorded(tensors):
        return Audience.AUTOGRAD
    if not is_traced(tensors):
        return Audience.NOBODY
    return Audience.DISPATCHER if any(map(is_sharded, tensors)) else Audience.COMPILER
