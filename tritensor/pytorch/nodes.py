"""Computes the derivatives of a recorded operation, and keeps their launches ready."""

import itertools
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor, is_grad_enabled

from tritensor.compat import torch_internals
from tritensor.compat.torch_internals import has_transform, is_legacy_batched
from tritensor.core.graph import Apply, Graph
from tritensor.core.operation import Audience, Operation, Record
from tritensor.core.tensors import TensorSpec, is_sharded
from tritensor.engine import dispatch
from tritensor.pytorch import warm
from tritensor.pytorch.context import is_recorded, is_traced, is_watched, plain_specs

_UNSAVED = sys.maxsize  # No graph has such a value, so reading it is an error.


class Node:
    """An operation on inputs of certain specs, and what has been worked out for its derivatives."""

    def __init__(
        self,
        operation: Operation,
        specs: Sequence[TensorSpec],
        wanted: Sequence[bool],
        apply: Apply,
    ) -> None:
        self.operation, self.specs, self.wanted, self._apply = operation, specs, wanted, apply
        self._saved = operation.saved(tuple([spec.dtype for spec in specs]), wanted)
        self._prepared: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def save(self, ctx: Any, tensors: Sequence[Tensor]) -> None:
        """From the inputs and the results."""
        ctx.node = self
        ctx.set_materialize_grads(False)
        if True in self._saved:
            ctx.save_for_backward(*itertools.compress(tensors, self._saved))

    def gradient_function(self, values: list[Any], present: tuple[bool, ...]) -> Callable[..., Any]:
        """For a list of the saved tensors, and then the results' gradients that are present."""
        if not (is_grad_enabled() or is_watched()) and (specs := plain_specs(values)):
            if (run := self._prepared.get((present, specs))) is None:
                graph = self._gradient_graph(present, Audience.NOBODY)
                run = self._prepared[present, specs] = dispatch.prepare_graph(graph, specs)
            warm.remember((self, present), values, run)
            return run
        if not has_transform():
            values[:] = map(torch_internals.without_dead_wrapper, values)
        return partial(self._gradient_graph(present, _audience(values)).run, self._apply)

    def push_forward(
        self, primals: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """`primals` are the inputs and then the results."""
        values = [*primals, *(tangent for tangent in tangents if tangent is not None)]
        graph, count, first = Graph(len(values)), len(self.specs), len(primals)
        record = Record(graph, _audience(values), self.specs, range(count), range(count, first))
        given = _numbered([tangent is not None for tangent in tangents], first, None)
        return graph.returning(self.operation.push_forward(record, given)).run(self._apply, values)

    def _gradient_graph(self, present: Sequence[bool], audience: Audience) -> Graph:
        saved, first, count = _numbered(self._saved, 0, _UNSAVED), sum(self._saved), len(self.specs)
        graph, gradients = Graph(first + sum(present)), _numbered(present, first, None)
        record = Record(graph, audience, self.specs, saved[:count], saved[count:])
        return graph.returning(self.operation.pull_back(record, gradients, self.wanted))


def _numbered(present: Sequence[bool], first: int, absent: Any) -> list[Any]:
    numbers = itertools.count(first)
    return [next(numbers) if is_present else absent for is_present in present]


def _audience(tensors: Sequence[Tensor]) -> Audience:
    if has_transform() or any(map(is_legacy_batched, tensors)) or is_recorded(tensors):
        return Audience.AUTOGRAD
    if not is_traced(tensors):
        return Audience.NOBODY
    return Audience.DISPATCHER if any(map(is_sharded, tensors)) else Audience.COMPILER
