"""Finds the rows and the columns of a reduction whose inputs broadcast against each other."""

import math
from collections import defaultdict
from typing import NamedTuple

from tritensor.core.layout import Axes, Axis, count, merge
from tritensor.ops.reduce.problem.reduction import Reduction

_LEAST_VALUES = 2**20  # Fewer take as long as a launch, whichever kernel runs.
_LEAST_REUSE = 8
_LEAST_TILE = 512


class Groups(NamedTuple):
    """Of the kept axes. Each input moves along all the axes of the rows or along none."""

    batch: Axes
    rows: Axes
    columns: Axes


def is_pairwise(reduction: Reduction) -> bool:
    """Whether many results use each value that is loaded."""
    values = count(reduction.kept) * count(reduction.reduced)
    if reduction.computation.is_invariant or values < _LEAST_VALUES:
        return False
    dtypes = [spec.dtype for spec in reduction.inputs]
    dtypes += [statistic.value_dtype for statistic in reduction.computation.statistics]
    loaded = max(spec.footprint // spec.dtype.itemsize for spec in reduction.inputs)
    is_reused = count(reduction.reduced) > 1 and values >= _LEAST_REUSE * loaded
    if not is_reused or any(dtype.is_complex for dtype in dtypes):
        return False
    _, rows, columns = groups_of(reduction)
    return count(rows + columns) >= _LEAST_TILE


def groups_of(reduction: Reduction) -> Groups:
    """The two largest sets of axes along which the same inputs stand still are tiled."""
    inputs, tensors = len(reduction.inputs), len(reduction.inputs + reduction.outputs)
    alike: dict[tuple[bool, ...], list[Axis]] = defaultdict(list)
    for axis in sorted(reduction.kept, key=lambda axis: axis.strides[inputs]):
        alike[tuple(map(bool, axis.strides[:inputs]))].append(axis)
    shared = sorted((moves for moves in alike if not all(moves)), key=lambda m: -count(alike[m]))
    tiled = [alike.pop(moves) for moves in shared[:2]]
    columns, rows = sorted(
        [*tiled, [], []], key=lambda axes: axes[0].strides[inputs] if axes else math.inf
    )[:2]
    batch = [axis for axes in alike.values() for axis in axes]
    return Groups(*(merge(axes, tensors) for axes in (batch, rows, columns)))
