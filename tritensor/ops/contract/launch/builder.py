"""Turns a contraction's plan into kernel launches: pack, multiply, review, repair, merge."""

import math
from typing import Any

import torch

from tritensor.core.device import Device
from tritensor.core.layout import ceil_div, count
from tritensor.core.program import (
    Int32,
    Launch,
    Pointer,
    Program,
    Scratch,
    tensor_pointers,
)
from tritensor.jit.indexing import sized_integer
from tritensor.ops.contract.kernels.grid import Tiling
from tritensor.ops.contract.kernels.multiply import contraction_kernel
from tritensor.ops.contract.kernels.repair import MOST_TURNS, repair_kernel, review_kernel
from tritensor.ops.contract.kernels.summaries import CHUNK, SUMMARY_SIZE
from tritensor.ops.contract.kernels.tiles import Product
from tritensor.ops.contract.launch import binding, packing
from tritensor.ops.contract.launch.binding import Bound
from tritensor.ops.contract.plan.planner import STEPS_PER_CARRY, WARP_GROUP, ContractionSchedule
from tritensor.ops.contract.problem.arithmetic import BFLOAT16_SPLIT, IEEE, MAGNITUDES, Arithmetic
from tritensor.ops.contract.problem.contraction import RESULT, A, B, Contraction
from tritensor.ops.reduce.launch.merging import Partials, merge_launch

_REPAIR_BLOCK_SIZE, _REPAIR_BLOCKS_PER_SM = 128, 4
_PATCH, _REPAIR_DEPTH = 64, 16


def program(plan: ContractionSchedule, device: Device) -> Program:
    builder = _Builder(plan, device)
    operands = [builder.pack(side) for side in (A, B)]
    builder.multiply(operands)
    if builder.summaries:
        builder.review()
    if builder.flags:
        builder.repair()
    if plan.splits > 1:
        builder.merge()
    return Program(
        tuple(builder.launches), len(operands), plan.problem.results, builder.scratch.size
    )


class _Builder:
    def __init__(self, plan: ContractionSchedule, device: Device) -> None:
        self.plan, self.problem, self.device = plan, plan.problem, device
        self.launches: list[Launch] = []
        self.scratch = Scratch()

        order = -1 if self.problem.is_swapped else 1
        sources, self.outputs = tensor_pointers(self.problem.inputs[::order], self.problem.outputs)
        self.sources = sources[::order]
        partial_count = plan.splits * math.prod(self.problem.sizes[:3])
        parts = self.problem.computation.part_dtypes if plan.splits > 1 else ()
        self.partials = tuple(self.scratch.reserve(partial_count, dtype) for dtype in parts)
        self.summaries: tuple[Pointer, ...] = ()
        self.flags: tuple[Pointer, ...] = ()
        if self.problem.arithmetic.name == BFLOAT16_SPLIT.name:
            self.flags = (self.scratch.reserve(plan.splits * plan.tiles, torch.uint8),)

    def pack(self, side: int) -> Pointer:
        """Where the operand is to be read, which is in place unless the strategy packs it."""
        plan, source = self.plan, self.sources[side]
        if not plan.strategy.packs[side]:
            return source
        operand, packed = self.problem.matrices[side], plan.operands[side]
        copy = self.scratch.reserve(packed.spec.extent, packed.spec.dtype)
        if plan.strategy.scales:
            chunks = count(operand.batch + operand.first) * ceil_div(
                count(operand.second), CHUNK.value
            )
            self.summaries += (self.scratch.reserve(SUMMARY_SIZE.value * chunks, torch.float32),)
            buffers, is_complex = (source, copy, self.summaries[-1]), plan.arithmetic.is_complex
            launch = packing.scale_launch(operand, packed, buffers, is_complex, self.device)
        else:
            launch = packing.pack_launch(
                operand, packed, (source, copy), plan.arithmetic, self.device
            )
        self.launches.append(launch)
        return copy

    def multiply(self, operands: list[Pointer]) -> None:
        plan, (rows, columns, _), (depth, stages) = self.plan, self.plan.tile, self.plan.pipeline
        a = self._operand(A, operands[A], (rows, depth))
        b = self._operand(B, operands[B], (columns, depth))
        target = self._target(self.problem)
        if plan.uses_tma[RESULT]:
            target = binding.through_tma(target, self.problem.result, (rows, columns))
        is_one_step = self.problem.sizes[3] <= depth and (
            stages == 1 or not self.problem.is_per_head
        )
        arguments = self._tile_arguments(a, b, target, plan.arithmetic, depth, is_one_step)
        arguments["PERSISTENT_STAGES"] = stages if plan.persistent_blocks else 0
        grid = plan.persistent_blocks or plan.tiles, plan.splits
        buffers = a.buffer, b.buffer, target.buffer, self.flags, self.summaries
        launch = Launch(contraction_kernel, grid, buffers, arguments, plan.block_size, stages)
        self.launches.append(launch._replace(resident_blocks=plan.resident_blocks))

    def review(self) -> None:
        plan, (depth, stages) = self.plan, self.plan.review_pipeline
        a, b, target = self._in_place(A), self._in_place(B), self._target(self.problem)
        arguments = self._tile_arguments(a, b, target, self.problem.arithmetic, depth)
        arguments["splits"] = Int32(plan.splits)
        arguments["MAGNITUDES"] = arguments["PRODUCT"].having(
            arithmetic=MAGNITUDES, extra_columns=0, steps_per_carry=0
        )
        grid = self._flag_grid(1, 2 * WARP_GROUP // plan.block_size)
        buffers = a.buffer, b.buffer, target.buffer, self.flags, self.summaries
        self.launches.append(
            Launch(review_kernel, grid, buffers, arguments, plan.block_size, stages)
        )

    def repair(self) -> None:
        """With scalar accesses and no interleaving: it seldom runs, so it should seldom compile."""
        plan, problem = self.plan, self.problem
        problem = problem._replace(interleaved=None) if problem.interleaved else problem
        a, b = self._in_place(A), self._in_place(B)
        a, b = (each._replace(static=each.static.having(vector=1)) for each in (a, b))
        target = self._target(problem)
        written = target.static.outputs
        scalar = written.having(vectors=(1,) * len(written.vectors))
        target = target._replace(static=target.static.having(outputs=scalar))
        is_invariant = problem.computation.is_invariant
        depth = plan.pipeline.depth if is_invariant else _REPAIR_DEPTH
        arguments = self._arguments(a, b, target, IEEE.like(problem.arithmetic), depth)
        split = None
        if is_invariant:
            split = arguments["PRODUCT"].having(arithmetic=problem.arithmetic)
        else:
            arguments["PRODUCT"] = arguments["PRODUCT"].having(steps_per_carry=STEPS_PER_CARRY)
        arguments |= {
            "tile_shape": (Int32(plan.tile.rows), Int32(plan.tile.width)),
            "splits": Int32(plan.splits),
            "BLOCK_SIZE": _REPAIR_BLOCK_SIZE,
            "ELEMENTS_PER_THREAD": _PATCH * _PATCH // _REPAIR_BLOCK_SIZE,
            "COLUMNS": _PATCH,
            "DEPTH": depth,
            "SPLIT_PRODUCT": split,
        }
        patches = ceil_div(plan.tile.rows, _PATCH) * ceil_div(plan.tile.width, _PATCH)
        grid = self._flag_grid(patches, _REPAIR_BLOCKS_PER_SM)
        buffers = a.buffer, b.buffer, target.buffer, self.flags
        self.launches.append(
            Launch(repair_kernel, grid, buffers, arguments, _REPAIR_BLOCK_SIZE, stages=2)
        )

    def merge(self) -> None:
        problem = self.problem
        major, minor = (problem.columns, problem.rows)[:: -1 if problem.result.is_transposed else 1]
        kept = problem.of_outputs(major + minor + problem.batch)
        partials = Partials(self.partials, self.plan.splits, problem.sizes[3])
        self.launches.append(
            merge_launch(
                partials, self.outputs, problem.outputs, kept, problem.computation, self.device
            )
        )

    def _flag_grid(self, turns_per_tile: int, blocks_per_sm: int) -> tuple[int, int]:
        turns = self.plan.splits * self.plan.tiles * turns_per_tile
        resident = min(turns, blocks_per_sm * self.device.sm_count)
        return max(resident, ceil_div(turns, MOST_TURNS.value)), 1

    def _in_place(self, side: int) -> Bound:
        matrix = self.problem.matrices[side]
        return binding.operand(self.problem, matrix, side, self.sources[side], self.device)

    def _operand(self, side: int, pointer: Pointer, tile: tuple[int, int]) -> Bound:
        matrix, is_packed = self.plan.operands[side], self.plan.strategy.packs[side]
        bound = binding.operand(self.problem, matrix, side, pointer, self.device, is_packed)
        if self.plan.uses_tma[side]:
            planes = self.plan.arithmetic.planes if is_packed else 1
            return binding.through_tma(bound, matrix, tile, planes)
        return bound

    def _target(self, problem: Contraction) -> Bound:
        if self.partials:
            return binding.partials(problem, self.plan.splits, self.partials, self.device)
        return binding.outputs(problem, self.outputs, self.device)

    def _tile_arguments(
        self,
        a: Bound,
        b: Bound,
        target: Bound,
        arithmetic: Arithmetic,
        depth: int,
        is_one_step: bool = False,
    ) -> dict[str, Any]:
        """For a kernel that computes the plan's own tiles."""
        threads, (rows, columns, extra_columns) = self.plan.block_size, self.plan.tile
        return self._arguments(a, b, target, arithmetic, depth, is_one_step, extra_columns) | {
            "BLOCK_SIZE": threads,
            "ELEMENTS_PER_THREAD": rows * columns // threads,
            "COLUMNS": columns,
            "DEPTH": depth,
        }

    def _arguments(
        self,
        a: Bound,
        b: Bound,
        target: Bound,
        arithmetic: Arithmetic,
        depth: int,
        is_one_step: bool = False,
        extra_columns: int = 0,
    ) -> dict[str, Any]:
        counts = self.plan.tile.counts(self.problem)
        # Where a tensor's fastest axis is a batch axis, neighbouring batches share its cache lines.
        matrices = (*self.plan.operands, self.problem.result)
        batch_run = counts[0] if any(matrix.batch[0].strides[0] == 1 for matrix in matrices) else 1
        split_depth = sized_integer(self.plan.split_depth, self.problem.sizes[3])
        overlaps = self.device.overlaps_launches
        return {
            "a_view": a.view,
            "b_view": b.view,
            "output_view": target.view,
            "tiling": Tiling._make([*map(Int32, (*counts, batch_run)), split_depth]),
            "PRODUCT": Product(
                a.static,
                b.static,
                target.static,
                arithmetic,
                overlaps,
                is_one_step,
                extra_columns,
                self.plan.steps_per_carry(arithmetic, depth),
            ),
        }
