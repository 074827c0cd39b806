"""The arguments that scans and write-backs have in common, and the launch before a relay."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton

from tritensor.core.device import Device
from tritensor.core.layout import ceil_div, vector_width
from tritensor.core.program import Int32, Launch, Pointer, Program, Scratch, tensor_pointers
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.ops.reduce.launch.loads import in_windows, load_arguments
from tritensor.ops.slices.problem import SliceProblem
from tritensor.ops.slices.relay import HEAD_WORDS, Grid, clear_kernel
from tritensor.ops.slices.tiles import Stores, Walk
from tritensor.ops.slices.tiling import SliceSchedule

_CLEARING_THREADS, _CLEARED_WORDS = 256, 4


class Builder:
    def __init__(
        self, problem: SliceProblem, schedule: SliceSchedule, device: Device, has_neighbours: bool
    ) -> None:
        """With `has_neighbours`, each thread's slots follow each other."""
        self._transposes = has_neighbours and schedule.tile.reduces_vector
        self._problem, self._schedule, self._device = problem, schedule, device
        self.scratch = Scratch()
        inputs, results = tensor_pointers(problem.inputs, problem.results)
        walked = in_windows(inputs + results, schedule.reduction, schedule.access)
        self.inputs = walked[: len(inputs)]
        self.results = walked[len(inputs) :] + results[len(walked) - len(inputs) :]

    def program(
        self,
        kernel: triton.JITFunction,
        blocks: int,
        buffers: Sequence[tuple[Pointer, ...]],
        arguments: dict[str, Any],
        afterwards: Sequence[Launch] = (),
        resident_blocks: int = 0,
    ) -> Program:
        """`buffers` follow the inputs and the relay's board."""
        problem, schedule = self._problem, self._schedule
        relay = self._relay()
        main = Launch(
            kernel,
            (blocks, 1),
            (self.inputs, relay.board, *buffers),
            self._arguments() | {"grid": relay.grid} | arguments,
            schedule.threads,
            resident_blocks=resident_blocks,
        )
        has_work = any(spec.extent for spec in problem.results)
        launches = (*relay.clearing, main, *afterwards) if has_work else ()
        program = Program(launches, len(problem.inputs), problem.results, self.scratch.size)
        return program.without_fusing() if problem.rounds_alike else program

    def _arguments(self) -> dict[str, Any]:
        _, reduction, access, _, tile, _ = self._schedule
        first = len(self._problem.inputs)
        arguments = load_arguments(reduction, access, self._device)
        extents = [spec.extent for spec in reduction.inputs + reduction.outputs]
        kept = group_argument(reduction.kept, extents)
        widths = [
            vector_width(spec, i, reduction.run, reduction.other_axes)
            for i, spec in enumerate(reduction.inputs[first:], first)
        ]
        stores = Stores(
            tile.having(unroll=1, lanes=tile.slots) if self._transposes else tile,
            first,
            tuple([tile.vector if tile.windowed else min(tile.vector, each) for each in widths]),
        )
        walk = Walk(kept, arguments["slots"], arguments["run"])
        return arguments | {"walk": walk, "TILE": tile, "STORES": stores}

    def _relay(self) -> "_Relay":
        schedule = self._schedule
        nodes = level = schedule.pieces
        while schedule.is_relayed and level > 1:
            level = ceil_div(level, schedule.tile.lanes)
            nodes += level
        grid = Grid(Int32(schedule.tiles), Int32(schedule.pieces), Int32(nodes))
        if not schedule.is_relayed:
            return _Relay(grid)
        state_words = sum(state.words for state in schedule.reduction.computation.states)
        words = HEAD_WORDS.value + schedule.tiles * nodes * state_words * schedule.tile.slices
        board = (self.scratch.reserve(words, torch.int64),)
        arguments = {
            "count": sized_integer(words),
            "BLOCK_SIZE": _CLEARING_THREADS,
            "ELEMENTS_PER_THREAD": _CLEARED_WORDS,
            "OVERLAPS": self._device.overlaps_launches,
        }
        blocks = ceil_div(words, _CLEARING_THREADS * _CLEARED_WORDS)
        clearing = Launch(clear_kernel, (blocks, 1), (board,), arguments, _CLEARING_THREADS)
        return _Relay(grid, board, (clearing,))


class _Relay(NamedTuple):
    grid: Grid
    board: tuple[Pointer, ...] = ()
    clearing: tuple[Launch, ...] = ()
