"""A reduction as plain data: its axes in memory order, merged, and the path that they imply."""

import math
import operator
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tritensor.core.layout import Axes, Axis, count, dense_strides, largest, merge
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.problem.computation import Computation

Path = Literal["full", "inner", "outer"]

_FEW_VALUES = 32


class FixedOrder(NamedTuple):
    """How a batch-invariant reduction reads its inputs, whatever their layout."""

    path: Path
    vector: int = 1
    loaded: tuple[int, ...] = ()
    """The inputs that the inner path needs as aligned rows."""


class ShardRange(NamedTuple):
    """Where a shard lies in the whole, along some axes."""

    sizes: tuple[int, ...]
    """Of the whole."""
    starts: tuple[int, ...]


class Reduction(NamedTuple):
    path: Path
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """The results, then the epilogue's inputs."""
    kept: Axes
    """Strides are those of the inputs, then of the outputs."""
    reduced: Axes
    """Strides are those of the inputs, then of the logical index."""
    computation: Computation
    fixed: FixedOrder | None = None
    first_index: int | None = None
    """In a shard, the logical index of the first value."""

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        return self.outputs[: len(self.computation.result_dtypes)]

    @property
    def run(self) -> Axis:
        """The axis that is fastest in memory."""
        return self.kept[0] if self.path == "outer" else self.reduced[0]

    @property
    def transposes(self) -> bool:
        """Whether the outer path has many results, contiguous along its rows, not its columns."""
        rows_are_fastest = [axis.strides[len(self.inputs)] for axis in self.kept[1:2]] == [1]
        return self.path == "outer" and rows_are_fastest and count(self.reduced) <= _FEW_VALUES

    @property
    def other_axes(self) -> Axes:
        if self.path == "outer":
            return self.kept[1:] + self.reduced
        return self.kept + self.reduced[1:]


def arrange(
    inputs: tuple[TensorSpec, ...],
    outputs: tuple[TensorSpec, ...],
    kept: Sequence[Axis],
    reduced: Sequence[Axis],
    computation: Computation,
    fixed: FixedOrder | None = None,
    shard: ShardRange | None = None,
) -> Reduction:
    """Put axes in memory order. `reduced` comes in logical order, with the inputs' strides."""
    whole = [axis.size for axis in reduced] if shard is None else shard.sizes
    index_strides = strides_of_index(whole, computation)
    first_index = None if shard is None else sum(map(operator.mul, shard.starts, index_strides))
    reduced = [
        Axis(axis.size, (*axis.strides, index_stride))
        for axis, index_stride in zip(reduced, index_strides, strict=True)
    ]
    fixed = fixed if count(reduced) > 1 else None
    fastest = _fastest(inputs, outputs, kept, reduced if fixed is None else ())
    path: Path = "outer" if any(axis is fastest for axis in kept) else "inner"
    # Where results are many, a tile spans their fastest axis too, or each store would be apart.
    spans_result = path == "outer" and count(reduced) <= _FEW_VALUES
    lead, result = largest(inputs), len(inputs)

    def kept_order(axis: Axis) -> tuple[bool, bool, int, int]:
        # An axis along which the largest input repeats goes early, so that one block reuses it.
        is_stored = spans_result and axis.strides[result] == 1
        return axis is not fastest, not is_stored, axis.strides[lead], axis.strides[result]

    def reduced_order(axis: Axis) -> tuple[bool, float, int]:
        return axis is not fastest, axis.strides[lead] or math.inf, axis.strides[-1]

    kept_axes = merge(sorted(kept, key=kept_order), len(inputs) + len(outputs))
    if fixed is not None:
        path, reduced = fixed.path, reduced[::-1]
    else:
        path, reduced = "full" if count(kept) == 1 else path, sorted(reduced, key=reduced_order)
    return Reduction(
        path,
        inputs,
        outputs,
        kept_axes,
        merge(reduced, len(inputs) + 1),
        computation.over(math.prod(whole)),
        fixed=fixed,
        first_index=first_index,
    )


def strides_of_index(sizes: Sequence[int], computation: Computation) -> list[int]:
    """Along the reduced axes in their logical order. They are zeros if no statistic reads it."""
    return dense_strides(sizes[::-1], int(computation.is_indexed))[::-1]


def _fastest(
    inputs: tuple[TensorSpec, ...],
    outputs: tuple[TensorSpec, ...],
    kept: Sequence[Axis],
    reduced: Sequence[Axis],
) -> Axis | None:
    """Best is an axis that allows vectors, and along which the most bytes are contiguous."""
    lead, best, least = largest(inputs), None, (True, 1, math.inf)
    footprints = [spec.footprint for spec in inputs + outputs]
    for axes, tensors in ((reduced, len(inputs)), (kept, len(footprints))):
        for axis in axes:
            has_vectors = max(axis.strides[: len(inputs)]) == 1
            contiguous = [
                footprints[i] for i in range(tensors * has_vectors) if axis.strides[i] == 1
            ]
            slowness = not has_vectors, -sum(contiguous), axis.strides[lead] or math.inf
            if axis.size > 1 and slowness < least:
                best, least = axis, slowness
    return best
