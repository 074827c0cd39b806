"""A write-back as a `Problem`: whether a block holds whole slices, and its launches."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import triton

from tritensor.core.device import Device
from tritensor.core.keys import Key, make_config
from tritensor.core.layout import CACHE_LINE_BYTES, Axis, ceil_div, count
from tritensor.core.operation import Dtypes
from tritensor.core.program import Int32, Launch, Pointer, Program
from tritensor.jit.elements import Element
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.launch.job import job_arguments
from tritensor.ops.reduce.launch.merging import Partials, merge_launch
from tritensor.ops.reduce.plan import space
from tritensor.ops.reduce.plan.splitting import MOST_STEPS
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.slices import tiling
from tritensor.ops.slices.launch import Builder
from tritensor.ops.slices.problem import SliceProblem
from tritensor.ops.slices.tiling import SliceSchedule
from tritensor.ops.write_back.kernel import Task, write_back_kernel
from tritensor.reducers import sums
from tritensor.reducers.parameters import Numbers
from tritensor.reducers.reducer import Statistic

MOST_TOTALLED = 8192
"""The longest slice whose block has registers to spare for totals."""

_MOST_HELD = 2**14  # Values of a block that leaves room on its SM for another.
_TOTALS_STAGES = 2
_ORDINARY_ROWS = range(256, 4097)
_TORCHS_SLOWDOWN = 2


@dataclass(frozen=True)
class WriteBackProblem(SliceProblem):
    function: triton.JITFunction
    read: int
    totals: int
    numbers: Numbers
    dtype: torch.dtype
    """Of the function's arithmetic."""

    def key(self, device: Device) -> Key | None:
        work = "several" if self._operands > 1 else space.weight_class(self.reduction)
        return self.key_of("write_back", "totals" if self.totals else work)

    @property
    def _operands(self) -> int:
        return self.read - self.reduction.computation.masked

    def heuristic(self, device: Device) -> triton.Config:
        values = 128 // self.dtype.itemsize // min(self._operands, 2)
        config = make_config(BLOCK_SIZE=256, ELEMENTS_PER_THREAD=values, BLOCKS_PER_SM=2)
        schedule = self._schedule(config)
        is_half = self.inputs[0].dtype.itemsize <= 2
        if is_half and schedule.is_relayed and schedule.access.vector > 2:
            # Half types leave too little time to combine the lanes as often.
            return make_config(**config.kwargs | {"ELEMENTS_PER_THREAD": 2 * values})
        return config

    def candidates(self, device: Device) -> list[triton.Config]:
        return tiling.candidates((1, 2, 4))

    def plan(self, config: triton.Config, device: Device) -> tuple[SliceSchedule, Program]:
        schedule = self._schedule(config)
        blocks, lag = self._grid(schedule, device.sm_count * config.kwargs["BLOCKS_PER_SM"])
        builder = Builder(self, schedule, device, has_neighbours=schedule.tile.lanes == 1)
        end = len(self.reduction.inputs) - len(self.inputs)
        first = end - self.totals
        totals, elements = builder.results[first:end], blocks * count(self.reduction.reduced)
        partials = tuple([builder.scratch.reserve(elements, self.dtype) for _ in totals])
        merges = [self._merge(Partials(partials, blocks, 0), totals, device)] if totals else []

        summaries = tuple([Element.of(spec, device) for spec in self.results[end:]])
        written = Outputs(summaries, (1,) * len(summaries))
        arguments = job_arguments(self.reduction.computation, written, False, device) | {
            "lag": Int32(lag),
            "numbers": self.numbers.for_formulas(),
            "TASK": self._task(schedule),
        }
        buffers = builder.results[:first], partials, builder.results[end:]
        # With totals, ptxas would take a few registers too many for a second block.
        resident = 2 if totals and math.prod(schedule.tile.shape) <= _MOST_HELD // 4 else 0
        program = builder.program(write_back_kernel, blocks, buffers, arguments, merges, resident)
        return schedule, program

    def microseconds_in_torch(self, device: Device) -> float:
        """It is near the limit along contiguous rows of ordinary length."""
        run, *others = self.reduction.reduced
        is_ordinary = self.reduction.path == "inner" and run.size in _ORDINARY_ROWS
        is_quick = is_ordinary and not (others or self.totals)
        return self.microseconds(device) * (1 if is_quick else _TORCHS_SLOWDOWN)

    def _grid(self, schedule: SliceSchedule, wave: int) -> tuple[int, int]:
        """The blocks, and a relay's lag. A `wave` adds the totals, or runs ahead in a relay."""
        tiles, pieces = schedule.tiles, schedule.pieces
        if self.totals:
            return max(min(tiles, wave * ceil_div(tiles, wave * MOST_STEPS)), 1), 0
        lag = min(pieces - 1 + wave, tiles * pieces) if schedule.is_relayed else 0
        return tiles * max(pieces, 1) + lag, lag

    def _schedule(self, config: triton.Config) -> SliceSchedule:
        schedules = self._growing(config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"])
        first = next(schedules)
        held = (each for each in schedules if each.pieces <= 1)
        return first if first.pieces <= 1 else next(held, first._replace(is_relayed=True))

    def _growing(self, threads: int, values: int) -> Iterator[SliceSchedule]:
        """Tiles that hold more and more of a slice. With totals, it must fit at any price."""
        tiled = functools.partial(tiling.schedule, "write_back", self.reduction)
        narrow = CACHE_LINE_BYTES // 2
        more = 2 * threads if threads * values <= _MOST_HELD // 2 and threads < 1024 else threads
        shapes = [
            (threads, values, CACHE_LINE_BYTES),
            (threads, values, narrow),
            (more, values, narrow),
        ]
        if self.totals:
            shapes += [(256, 16, 0), (512, 16, 0), (1024, 32, 0)]
        return (tiled(*shape, allows_windows=not self.totals) for shape in shapes)

    def _task(self, schedule: SliceSchedule) -> Task:
        tile = schedule.tile
        vector = tile.vector if tile.reduces_vector else 1
        return Task(
            self.function,
            self.read,
            tuple(map(Element, self.reduction.computation.result_dtypes)),
            Element(self.dtype),
            tile.having(rows=1, columns=1, vector=vector),
            _TOTALS_STAGES,
        )

    def _merge(self, partials: Partials, outputs: tuple[Pointer, ...], device: Device) -> Launch:
        specs = self.reduction.inputs[-self.totals :]
        axes = [
            Axis(size, strides[-self.totals - 1 : -1]) for size, strides in self.reduction.reduced
        ]
        computation = _sums(self.dtype, tuple([spec.dtype for spec in specs]))
        return merge_launch(partials, outputs, specs, axes, computation, device)


@functools.cache
def _sums(dtype: torch.dtype, results: Dtypes) -> Computation:
    return Computation((Statistic(sums.several(results), dtype, results),))
