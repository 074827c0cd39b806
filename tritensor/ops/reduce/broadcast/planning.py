"""A broadcast as a `Problem`: its tile and its launch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton

from tritensor.core.device import Device
from tritensor.core.keys import make_config
from tritensor.core.layout import (
    Axes,
    Axis,
    ceil_div,
    ceil_power_of_2,
    coarse_vector_width,
    count,
    floor_power_of_2,
    merge,
)
from tritensor.core.program import Launch, Program, tensor_pointers
from tritensor.core.rates import streaming_time
from tritensor.core.tensors import VECTOR_BYTES, TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View, group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.broadcast.kernel import Source, Task, broadcast_kernel
from tritensor.reducers.parameters import Numbers

_THREADS, _ELEMENTS_PER_THREAD = 128, 32
_SEGMENT_BYTES = 512  # Of a line, in one tile.
_WINDOWED_VECTORS = 32  # Of a line. In shorter ones, the two ends outweigh the vectors.


class BroadcastSchedule(NamedTuple):
    batch: Axes
    lines: Axes
    columns: Axes
    tile: tuple[int, int]
    window: int = 1

    @property
    def path(self) -> str:
        return "broadcast"

    @property
    def tiles(self) -> int:
        down = ceil_div(count(self.lines), self.tile[0] * self.window) * self.window
        across = ceil_div(count(self.columns) + self.window - 1, self.tile[1])
        return count(self.batch) * down * across

    def details(self) -> dict[str, str]:
        return {"tile": f"{self.tile} as (lines, columns)", "grid": f"{self.tiles} tiles"}


class BroadcastProblem(NamedTuple):
    function: triton.JITFunction
    operands: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    axes: Axes
    """In the first result's order. Strides are those of the inputs, the index and the results."""
    is_outer: bool
    """Whether neighbours in memory belong to different slices."""
    length: int
    """Of a slice."""
    numbers: Numbers
    dtype: torch.dtype
    gather: Axis | None = None
    """Of the second input, if the first picks along it."""

    @property
    def is_invariant(self) -> bool:
        return False

    def misfits(self) -> Sequence[int]:
        return ()

    def key(self, device: Device) -> None:
        """It is bound by memory under any tile that has a few vectors for each thread."""

    def heuristic(self, device: Device) -> triton.Config:
        per_thread = _ELEMENTS_PER_THREAD * 4 // self.dtype.itemsize
        return make_config(BLOCK_SIZE=_THREADS, ELEMENTS_PER_THREAD=per_thread)

    def candidates(self, device: Device) -> list[triton.Config]:
        return []

    def plan(self, config: triton.Config, device: Device) -> tuple[BroadcastSchedule, Program]:
        schedule = self._schedule(math.prod(config.kwargs.values()))
        launches = (self._launch(schedule, config, device),) if schedule.tiles else ()
        return schedule, Program(launches, len(self.operands), self.results, 0)

    def microseconds(self, device: Device) -> float:
        return streaming_time((*self.operands, *self.results), device)

    def microseconds_in_torch(self, device: Device) -> float:
        return self.microseconds(device)

    def _vector(self) -> int:
        results = enumerate(self.results, len(self.operands) + 1)
        return min(self._width(spec, i) for i, spec in results)

    def _width(self, spec: TensorSpec, tensor: int) -> int:
        gathered = (self.gather,) if self.gather and tensor == 1 else ()
        return coarse_vector_width(spec, tensor, self.axes[0], self.axes[1:] + gathered)

    def _schedule(self, area: int) -> BroadcastSchedule:
        columns, *lines = self.axes
        tensors, batch = len(columns.strides), []
        # What is known of a slice is the last input. A tile of few slices reads little of that.
        within = [axis for axis in lines if not axis.strides[len(self.operands) - 1]]
        if self.is_outer and 2 * count(within) * columns.size >= area:
            lines, batch = within, [axis for axis in lines if axis.strides[len(self.operands) - 1]]
        widest = max(
            _SEGMENT_BYTES // self.results[0].dtype.itemsize,
            area // ceil_power_of_2(count(lines)),
            # Along a slice, each thread then works for few slices, with little padding.
            1 if self.is_outer else floor_power_of_2(columns.size // 4),
        )
        width = min(ceil_power_of_2(columns.size), widest, area)
        schedule = BroadcastSchedule(
            merge(batch, tensors), merge(lines, tensors), (columns,), (area // width, width)
        )
        return schedule._replace(window=self._window(schedule))

    def _window(self, schedule: BroadcastSchedule) -> int:
        """Narrow stores hold back only a kernel that has next to nothing to read."""
        (result, *others), (lines, *slower), (columns,) = self.results, *schedule[1:3]
        widest = VECTOR_BYTES // result.dtype.itemsize
        is_narrow = 2 * self._vector() < widest and columns.strides[-1] == 1
        is_large = columns.size >= _WINDOWED_VECTORS * widest and lines.size >= widest
        reads = any(lines.strides[i] and columns.strides[i] for i in range(len(self.operands)))
        return widest if is_narrow and is_large and not (others or slower or reads) else 1

    def _launch(self, schedule: BroadcastSchedule, config: triton.Config, device: Device) -> Launch:
        vector = min(self._vector(), schedule.tile[1]) if schedule.window == 1 else 1

        def source(tensor: int, spec: TensorSpec | None) -> Source:
            by_line, by_column = (
                any(axis.strides[tensor] for axis in axes) for axes in schedule[1:3]
            )
            width = 1 if spec is None else min(self._width(spec, tensor), vector)
            return Source(spec and Element.of(spec, device), by_line, by_column, width)

        written = tuple(Element.of(spec, device) for spec in self.results)
        task = Task(
            self.function,
            tuple(source(*pair) for pair in enumerate((*self.operands, None))),
            Outputs(written, (max(vector, schedule.window),) * len(written)),
            schedule.window,
            Element(self.dtype),
            device.overlaps_launches,
        )
        extents = [spec.extent for spec in self.operands] + [self.length]
        extents += [spec.extent for spec in self.results]
        arguments = config.kwargs | {
            "view": View(*[group_argument(axes, extents) for axes in schedule[:3]]),
            "gather": ()
            if self.gather is None
            else (
                sized_integer(self.gather.size),
                sized_integer(self.gather.strides[1], extents[1]),
            ),
            "count": sized_integer(self.length),
            "numbers": self.numbers.for_formulas(),
            "COLUMNS": schedule.tile[1],
            "TASK": task,
        }
        buffers = tensor_pointers(self.operands, self.results)
        grid, threads = (schedule.tiles, 1), config.kwargs["BLOCK_SIZE"]
        # A map must give the bits that it gave the reduction.
        return Launch(broadcast_kernel, grid, buffers, arguments, threads, fuses=False)
