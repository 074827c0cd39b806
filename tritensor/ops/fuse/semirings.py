"""Contractions that add and multiply in other ways, as reductions of broadcast operands."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.labelling import Labels
from tritensor.core.scalars import ExactFloat
from tritensor.jit.tracing.recording import Formula, record
from tritensor.ops.contract.operation import Contract
from tritensor.ops.contract.steps import as_view
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map
from tritensor.reducers.parameters import Numbers


class Semiring(NamedTuple):
    statistic: str
    times: Callable[[Tensor, Tensor], Tensor]
    zero: float | None = None
    """The sum of no terms, if the statistic has none."""
    distributes: bool = True
    """For all values, so that operands may meet in any order."""


def _squared_difference(x: Tensor, y: Tensor) -> Tensor:
    return (x - y) ** 2


SEMIRINGS = {
    "max-plus": Semiring("amax", operator.add, -math.inf),
    "min-plus": Semiring("amin", operator.add, math.inf),
    "max-times": Semiring("amax", operator.mul, 0, distributes=False),
    "log": Semiring("logsumexp", operator.add),
}
# No semirings, but they pair two operands as one does.
DISTANCES = {
    "squared distance": Semiring("sum", _squared_difference, distributes=False),
    "Euclidean distance": Semiring("root of sum", _squared_difference, distributes=False),
    "distance": Semiring("vector_norm", operator.sub, distributes=False),
}


def as_reduction(
    graph: Graph, step: Contract, inputs: Sequence[int], semiring: Semiring, numbers: Numbers
) -> tuple[Reduce, list[int]]:
    """A step's operands and factor as views with all its axes, and their reduction."""
    if step.dtype.is_complex:
        raise RuntimeError(f"a semiring needs real operands, got {step.dtype}")
    if semiring.statistic == "logsumexp" and dtypes.is_integral(step.dtype):
        raise RuntimeError(f"the log semiring needs a floating-point dtype, got {step.dtype}")
    terms, output = step.terms, step.equation.output
    labels = tuple(dict.fromkeys(sum(terms, output)))
    pairs = zip(terms, inputs, strict=False)
    views = [graph.call(partial(_aligned, term, labels), value) for term, value in pairs]
    map = Map(_formula(semiring.times, len(terms), dtypes.working(step.dtype)), None, step.dtype)
    axes = tuple(range(len(output), len(labels)))
    reduction = Reduce(
        (semiring.statistic,), axes, False, step.dtype, False, step.is_invariant, map
    )
    return reduction._replace(numbers=numbers, layout=step.layout), views


def numbers_of(semiring: Semiring, order: float, is_empty: bool) -> Numbers:
    has_initial = is_empty and semiring.zero is not None
    return Numbers(order=order, initial=ExactFloat(semiring.zero or 0) if has_initial else None)


def _aligned(labels: Labels, wanted: Labels, tensor: Tensor) -> Tensor:
    view = as_view(labels, tuple(label for label in wanted if label in labels), tensor)
    return view[tuple(slice(None) if label in labels else None for label in wanted)]


@functools.cache
def _formula(times: Callable[..., Tensor], count: int, dtype: torch.dtype) -> Formula:
    def term(*factors: Tensor) -> Tensor:
        return functools.reduce(times, [factor.to(dtype) for factor in factors])

    return record(term, count)[0]
