"""The schedules of a reduction by segments, each as a `Problem`."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton

from tritensor.core.device import WARP_SIZE, Device
from tritensor.core.keys import Key, make_config
from tritensor.core.layout import ceil_div, ceil_power_of_2
from tritensor.core.program import Int32, Launch, Pointer, Program, Scratch, tensor_pointers
from tritensor.jit.elements import Element
from tritensor.jit.indexing import NARROW_LIMIT, sized_integer
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.kernels.loading import Inputs
from tritensor.ops.reduce.launch.job import job_arguments
from tritensor.ops.reduce.plan.access import Access, choose_access
from tritensor.ops.reduce.plan.splitting import split_count
from tritensor.ops.reduce.plan.tiling import Tile
from tritensor.ops.segment.few_groups import groups_kernel
from tritensor.ops.segment.kernels import (
    Partials,
    Segments,
    owners_kernel,
    pieces_kernel,
    segment_kernel,
)
from tritensor.ops.segment.problem import SegmentedProblem, SegmentSchedule

_SECTOR_LANES = 8
_MOST_LOADS = 16
_STEPS = 16  # Of a piece. Its block may be the last to finish.
_ONE_PIECE = 1024  # So short an axis is done sooner than the host makes more launches.
_SORTING, _SORTED_VALUES = 40, 1e4  # Microseconds, and values in each further one.
_GROUP_STATES = 32  # Of one thread.


def _configs(blocks_per_sm: int) -> list[triton.Config]:
    return [
        make_config(BLOCK_SIZE=threads, ELEMENTS_PER_THREAD=values, BLOCKS_PER_SM=blocks_per_sm)
        for threads, values in itertools.product((128, 256), (4, 8, 16, 32, 64))
    ]


@dataclass(frozen=True)
class SegmentProblem(SegmentedProblem):
    """Its tile does not depend on any length, so no length compiles a kernel."""

    is_sorted: bool

    def misfits(self) -> Sequence[int]:
        indices = enumerate(self.operands[len(self.reduction.inputs) :], len(self.reduction.inputs))
        return [i for i, spec in indices if spec.strides != (1,) and spec.shape[0] > 1]

    def key(self, device: Device) -> Key | None:
        return self.key_of("segment")

    def heuristic(self, device: Device) -> triton.Config:
        return make_config(BLOCK_SIZE=128, ELEMENTS_PER_THREAD=32, BLOCKS_PER_SM=1)

    def candidates(self, device: Device) -> list[triton.Config]:
        return _configs(1)

    def microseconds(self, device: Device) -> float:
        sorting = _SORTING + self.length / _SORTED_VALUES
        return super().microseconds(device) + sorting * self.is_sorted

    def plan(self, config: triton.Config, device: Device) -> tuple[SegmentSchedule, Program]:
        access = choose_access(self.reduction, False)
        access = access._replace(vector=1) if self.is_invariant else access
        builder = _Builder(self, self._tile(config, access), access, config, device)
        launches = builder.launches() if self.segments.size * self.width else ()
        program = Program(launches, len(self.operands), (*self.results,), builder.scratch.size)
        grid = f"pieces of {builder.piece} values, and {len(builder.sizes)} levels above"
        rounds_alike = self.reduction.computation.rounds_alike
        schedule = SegmentSchedule("segment", builder.tile, grid)
        return schedule, program.without_fusing() if rounds_alike else program

    def _tile(self, config: triton.Config, access: Access) -> Tile:
        threads, values = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
        columns = self.column_lanes(access.vector, WARP_SIZE)
        lanes = max(_SECTOR_LANES // columns, 1)
        if self.is_invariant:
            columns, lanes = _SECTOR_LANES, WARP_SIZE // _SECTOR_LANES
        loads = min(max(values // access.vector, 1), _MOST_LOADS)
        unroll = min(loads, 8 if lanes < _SECTOR_LANES else 4)
        rows = threads * loads // (unroll * lanes * columns)
        return Tile(unroll, rows, lanes, columns, access.vector, False, False, 1)


class _Builder:
    def __init__(
        self,
        problem: SegmentProblem,
        tile: Tile,
        access: Access,
        config: triton.Config,
        device: Device,
    ) -> None:
        self._problem, self.tile, self._device, self.scratch = problem, tile, device, Scratch()
        self._threads, computation = config.kwargs["BLOCK_SIZE"], problem.reduction.computation
        unroll = max(tile.unroll // ceil_power_of_2(computation.weight), 1)
        is_short = problem.length <= _ONE_PIECE and not problem.is_invariant
        self.piece = _ONE_PIECE if is_short else tile.slots * _STEPS
        shifts = self.piece.bit_length() - 1, (unroll * tile.lanes * _STEPS).bit_length() - 1
        self.sizes: list[int] = []
        """Of each level of partial states."""
        longest, last, shift = problem.length, problem.length, shifts[0]
        while longest > 1 << shift:
            longest, last, shift = (longest - 1) >> shift, last >> shift, shifts[1]
            self.sizes.append(last + 1)

        parts = computation.part_dtypes
        self._parts = tuple(map(Element, parts))
        flags = (True,) * len(parts), (False,) * len(parts)
        of_partials = Inputs(self._parts, False, (None,) * len(parts), None, None, *flags)
        lengths = sized_integer(problem.segments.size), sized_integer(problem.length)
        self._arguments = problem.walking(access, device) | {
            "segments": Segments(*lengths, *map(Int32, shifts)),
            "TILE": tile,
            "PARTIALS": Partials(tile.having(unroll=unroll), of_partials),
        }
        self._partials = tuple(
            self.scratch.reserve(sum(self.sizes) * problem.width, d) for d in parts
        )

    def launches(self) -> tuple[Launch, ...]:
        problem = self._problem
        inputs, outputs = tensor_pointers(problem.operands, problem.results)
        first = len(problem.reduction.inputs)
        sources = inputs[:first], inputs[first : first + 2], inputs[first + 3 :]
        written = problem.destination(outputs, 1, self.scratch, self._device)
        arguments = written.arguments | {"levels": Int32(len(self.sizes))}
        # Without levels no state is read, and there may be no scratch to point at.
        partials = (
            self._partials if self.sizes else tuple(Pointer(0, p.dtype) for p in self._partials)
        )
        last = self._launch(
            segment_kernel, problem.segments.size, (*sources, partials, outputs), arguments
        )
        return (*self._levels(sources), last) if self.sizes else (last,)

    def _levels(self, sources: tuple[tuple[Pointer, ...], ...]) -> list[Launch]:
        problem, device, count = self._problem, self._device, self._problem.segments.size
        owners = (
            self.scratch.reserve(
                self.sizes[0], torch.int32 if count < NARROW_LIMIT else torch.int64
            ),
        )
        arguments = {
            "segments": self._arguments["segments"],
            "halvings": Int32(count.bit_length()),
            "BLOCK_SIZE": self._threads,
            "OVERLAPS": device.overlaps_launches,
        }
        grid = ceil_div(self.sizes[0], self._threads), 1
        launches = [Launch(owners_kernel, grid, (sources[1][1:], owners), arguments, self._threads)]
        written = Outputs(self._parts, (1,) * len(self._parts))
        job = job_arguments(problem.reduction.computation, written, True, device)
        below: tuple[Pointer, ...] = ()
        above = self._partials
        for level, size in enumerate(self.sizes):
            buffers = *sources, owners, below, above
            launches.append(
                self._launch(pieces_kernel, size, buffers, job | {"level": Int32(level)})
            )
            below, above = above, tuple(part.advanced(size * problem.width) for part in above)
        return launches

    def _launch(
        self, kernel: triton.JITFunction, rows: int, buffers: Any, arguments: dict[str, Any]
    ) -> Launch:
        across = ceil_div(self._problem.width, self.tile.state_shape[-1])
        grid = ceil_div(rows, self.tile.rows) * across, 1
        return Launch(kernel, grid, buffers, self._arguments | arguments, self._threads)


@dataclass(frozen=True)
class FewGroupsProblem(SegmentedProblem):
    """The groups are its reduction's last input."""

    def misfits(self) -> Sequence[int]:
        return ()

    def key(self, device: Device) -> Key | None:
        return self.key_of("groups")

    def heuristic(self, device: Device) -> triton.Config:
        return make_config(BLOCK_SIZE=128, ELEMENTS_PER_THREAD=8, BLOCKS_PER_SM=3)

    def candidates(self, device: Device) -> list[triton.Config]:
        return [
            c for n in (2, 4) for c in _configs(n) if c.kwargs["ELEMENTS_PER_THREAD"] <= _MOST_LOADS
        ]

    def plan(self, config: triton.Config, device: Device) -> tuple[SegmentSchedule, Program]:
        threads, computation = config.kwargs["BLOCK_SIZE"], self.reduction.computation
        columns = self.column_lanes(1, WARP_SIZE)
        unroll = min(config.kwargs["ELEMENTS_PER_THREAD"], _MOST_LOADS)
        tile = Tile(unroll, 1, threads // columns, columns, 1, False, False, 1)
        most = max(_GROUP_STATES // ceil_power_of_2(computation.weight), 1)
        grouped = tile.having(rows=min(ceil_power_of_2(self.segments.size), most))
        tiles = ceil_div(self.segments.size, grouped.rows) * ceil_div(self.width, columns)
        blocks = device.sm_count * config.kwargs["BLOCKS_PER_SM"]
        split_bytes = self.segments.size * self.width * computation.state_bytes
        splits = split_count(
            tiles, ceil_div(self.length, tile.slots), 4, blocks, split_bytes, device
        )

        scratch, (inputs, outputs) = Scratch(), tensor_pointers(self.operands, self.results)
        written = self.destination(outputs, splits, scratch, device)
        arguments = self.walking(Access(1, 1), device) | written.arguments
        arguments |= {"TILE": tile, "GROUPED": grouped}
        buffers = inputs[:-2] + inputs[-1:], written.pointers
        launches = (
            Launch(groups_kernel, (tiles, splits), buffers, arguments, threads),
            *written.merge,
        )
        program = Program(launches if tiles else (), len(inputs), (*self.results,), scratch.size)
        schedule = SegmentSchedule("groups", grouped, f"{tiles} tiles x {splits} splits")
        return schedule, program.without_fusing() if computation.rounds_alike else program
