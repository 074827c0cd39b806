"""A reduction as plain data: its axes in memory order, merged, and the path that they imply."""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import triton

from tritensor.jit.static import Static
from tritensor.layout import Axes, Axis, TensorSpec, count, dense_strides, largest, merge
from tritensor.reduction.reducer import Parameters, Statistic

Path = Literal["full", "inner", "outer"]

# Padding lanes number positions past the last, and the largest int32 means "no index".
_INT32_INDICES = 2**31 - 2**24
_FEW_VALUES = 32
_NO_PARAMETERS = Parameters()


@dataclass(frozen=True)
class Computation:
    """What happens to the values, in order: casts, map, mask, statistics, epilogue."""

    statistics: tuple[Statistic, ...]
    casts: tuple[torch.dtype | None, ...] = ()
    """Of the first inputs."""
    map: triton.JITFunction | None = None
    masked: bool = False
    epilogue: triton.JITFunction | None = None
    context: Static | None = None
    """If given, the map is called as `map(values, context)`."""
    is_unfinished: bool = False
    """Whether the results are the parts of the states."""
    is_invariant: bool = False
    is_mapped_again: bool = False
    """Whether a derivative will subtract the state's peak from values that it maps itself."""
    mapped_cast: torch.dtype | None = None
    """Of what the map returns."""
    parameters: Parameters = _NO_PARAMETERS

    @property
    def rounds_alike(self) -> bool:
        """Whether different kernels must round alike. A derivative compares what two computed."""
        return self.is_invariant or self.is_mapped_again or self.context is not None

    @functools.cached_property
    def states(self) -> tuple[Statistic, ...]:
        """The statistics that are folded. Those with the same state, as var and std, share one."""
        if len(self.statistics) == 1:
            return self.statistics
        return tuple(dict.fromkeys(statistic.unfinished for statistic in self.statistics))

    @property
    def sources(self) -> tuple[int, ...]:
        """The position of each statistic's state."""
        if len(self.statistics) == 1:
            return (0,)
        return tuple(self.states.index(statistic.unfinished) for statistic in self.statistics)

    @functools.cached_property
    def part_dtypes(self) -> tuple[torch.dtype, ...]:
        return tuple(dtype for state in self.states for dtype in state.part_dtypes)

    @property
    def is_light(self) -> bool:
        """Whether the whole state is one number."""
        return len(self.part_dtypes) == 1

    @property
    def result_dtypes(self) -> tuple[torch.dtype, ...]:
        if self.is_unfinished:
            return self.part_dtypes
        return tuple(dtype for statistic in self.statistics for dtype in statistic.result_dtypes)

    def over(self, length: int) -> "Computation":
        """With the statistics' counts and indices settled, for this many values a result."""
        index_dtype = torch.int32 if length < _INT32_INDICES else torch.int64
        statistics = tuple(
            dataclasses.replace(statistic, masked=self.masked, index_dtype=index_dtype)
            for statistic in self.statistics
        )
        return dataclasses.replace(self, statistics=statistics)


class FixedOrder(NamedTuple):
    """How a batch-invariant reduction reads its inputs, whatever their layout."""

    path: Path
    vector: int = 1
    loaded: tuple[int, ...] = ()
    """The inputs that the inner path needs as aligned rows."""


class Window(NamedTuple):
    """Where a shard lies in the whole, along some axes."""

    sizes: tuple[int, ...]
    """Of the whole."""
    starts: tuple[int, ...]


@dataclass(frozen=True)
class Reduction:
    path: Path
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """The results, then the epilogue's inputs."""
    kept: Axes
    """Strides are those of the inputs, then of the outputs."""
    reduced: Axes
    """Strides are those of the inputs, then of the logical index."""
    computation: Computation
    estimates: str = ""
    """For a contraction that is computed as a reduction, the costs that decided so."""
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
    window: Window | None = None,
) -> Reduction:
    """Put axes in memory order. `reduced` comes in logical order, with the inputs' strides."""
    indexed = any(statistic.reducer.indexed for statistic in computation.statistics)
    whole = [axis.size for axis in reduced] if window is None else window.sizes
    index_strides = dense_strides(whole[::-1], int(indexed))[::-1]
    first_index = None if window is None else sum(map(operator.mul, window.starts, index_strides))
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


def _fastest(
    inputs: tuple[TensorSpec, ...],
    outputs: tuple[TensorSpec, ...],
    kept: Sequence[Axis],
    reduced: Sequence[Axis],
) -> Axis | None:
    """Best is an axis that allows vectors, and along which the most bytes are contiguous."""
    lead = largest(inputs)

    def slowness(axis: Axis) -> tuple[bool, int, float]:
        tensors = inputs + outputs if any(axis is own for own in kept) else inputs
        pairs = zip(tensors, axis.strides, strict=False)
        contiguous_bytes = sum(spec.footprint for spec, stride in pairs if stride == 1)
        has_vectors = max(axis.strides[: len(inputs)]) == 1
        return not has_vectors, -contiguous_bytes * has_vectors, axis.strides[lead] or math.inf

    return min((axis for axis in (*reduced, *kept) if axis.size > 1), key=slowness, default=None)
