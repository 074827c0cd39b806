"""Turns a fused reduction's plan into kernel launches: pack, multiply and fold, repair, merge."""

import math
from typing import Any

import torch

from tritensor.core.device import Device
from tritensor.core.layout import Axes, Axis, ceil_div, coarse_vector_width, count, select
from tritensor.core.program import Int32, Launch, Pointer, Program, Scratch, tensor_pointers
from tritensor.core.tensors import TensorSpec
from tritensor.jit.indexing import Group, View, group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.ops.contract.kernels.grid import Tiling
from tritensor.ops.contract.kernels.tiles import Product, Target
from tritensor.ops.contract.launch import binding, packing
from tritensor.ops.contract.launch.binding import Bound
from tritensor.ops.contract.plan import planner
from tritensor.ops.contract.problem.arithmetic import IEEE
from tritensor.ops.contract.problem.contraction import A, B
from tritensor.ops.fuse.kernel import ByPairs, Extra, Fusion, OnTensorCores, fused_kernel
from tritensor.ops.fuse.planner import Cores, FusedSchedule, holds_a
from tritensor.ops.fuse.problem import OPERANDS
from tritensor.ops.reduce.launch.job import inputs_argument, job_arguments
from tritensor.ops.reduce.launch.target import destination
from tritensor.ops.reduce.pairwise.kernel import Pairs

_LANES, _RUN = 4, 2  # How tensor cores share a row of their accumulator among threads.
_UNSTORED = Outputs((), ())


def program(plan: FusedSchedule, device: Device) -> Program:
    builder, problem = _Builder(plan, device), plan.problem
    if plan.cores:
        builder.on_cores(plan.cores)
    elif plan.pairs:
        builder.by_pairs(plan.pairs)
    launches = *builder.launches, *builder.destination.merge
    return Program(launches, len(problem.inputs), problem.results, builder.scratch.size)


class _Builder:
    def __init__(self, plan: FusedSchedule, device: Device) -> None:
        self.plan, self.problem, self.device = plan, plan.problem, device
        self.launches: list[Launch] = []
        self.scratch, problem = Scratch(), plan.problem
        self.inputs, outputs = tensor_pointers(problem.inputs, problem.results)
        self.blocks = math.prod(plan.counts) * plan.splits
        batch, rows, columns, _, folds_columns, _ = problem.groups
        kept = batch, rows, (columns[0]._replace(size=1),) if folds_columns else columns
        first = len(self.inputs) + 1  # Of the results' strides.
        self.destination = destination(
            outputs,
            problem.results,
            [tuple(Axis(n, steps[first:]) for n, steps in axes) for axes in kept],
            plan.splits,
            problem.values_per_result,
            problem.computation,
            self.scratch,
            device,
        )

    def by_pairs(self, pairs: Pairs) -> None:
        problem, of_pairs = self.problem, self.problem.of_pairs
        specs, groups = problem.inputs[:OPERANDS], problem.groups
        extents = [spec.extent for spec in specs]
        views = (
            group_argument(problem.depth, [*extents, 0]),
            *(group_argument(select(axes, slice(OPERANDS)), extents) for axes in groups[1:3]),
        )
        job = job_arguments(of_pairs, _UNSTORED, False, self.device)
        producer = ByPairs(pairs, inputs_argument(specs, of_pairs, self.device), job["JOB"])
        fusion = self._fusion(None, producer, pairs.threads[2], pairs.runs[2])
        buffers = [(pointer,) for pointer in self.inputs[:OPERANDS]]
        walked = groups.batch, groups.turns
        self._launch(buffers, (views, job["parameters"]), walked, fusion, (), stages=1)

    def on_cores(self, cores: Cores) -> None:
        product, strategy, (depth, stages) = cores
        matrices, tile = planner.operands_of(product, strategy), self.plan.tile
        uses_tma = planner.tma_uses(product, matrices, tile, can_stage=False)
        sources = [self.inputs[side] for side in self.problem.sides]
        in_place, operands = [], []
        for side, matrix, pointer, length in zip((A, B), matrices, sources, tile, strict=False):
            source, is_packed = product.matrices[side], strategy.packs[side]
            in_place.append(binding.operand(product, source, side, pointer, self.device))
            if is_packed:
                buffers = pointer, self.scratch.reserve(matrix.spec.extent, matrix.spec.dtype)
                self.launches.append(
                    packing.pack_launch(source, matrix, buffers, product.arithmetic, self.device)
                )
                pointer = buffers[1]
            bound = binding.operand(product, matrix, side, pointer, self.device, is_packed)
            if uses_tma[side] and self.device.has_tma and stages > 1:
                planes = product.arithmetic.planes if is_packed else 1
                bound = binding.through_tma(bound, matrix, (length, depth), planes)
            operands.append(bound)

        is_split = product.arithmetic.terms > 1
        flags = (self.scratch.reserve(self.blocks, torch.uint8),) if is_split else ()
        first = OnTensorCores(self._product(cores, operands), depth, holds_a(self.problem, depth))
        self._multiply(operands, first, flags, stages)
        if is_split:
            in_place = [each._replace(static=each.static.having(vector=1)) for each in in_place]
            split = self._product(cores, in_place)
            plain = split.having(
                arithmetic=IEEE, is_one_step=False, steps_per_carry=planner.STEPS_PER_CARRY
            )
            self._multiply(in_place, OnTensorCores(split, depth, False, plain), flags, stages=1)

    def _product(self, cores: Cores, operands: list[Bound]) -> Product:
        arithmetic, steps = cores.product.arithmetic, self.problem.sizes[3] / cores.pipeline.depth
        is_long = arithmetic.promotes and steps > planner.UNCARRIED_STEPS
        return Product(
            operands[A].static,
            operands[B].static,
            Target(_UNSTORED),
            arithmetic,
            self.device.overlaps_launches,
            is_one_step=steps <= 1,
            steps_per_carry=planner.STEPS_PER_CARRY * is_long,
            mirrors=self.problem.groups.is_swapped,
        )

    def _multiply(
        self, operands: list[Bound], cores: OnTensorCores, flags: tuple[Pointer, ...], stages: int
    ) -> None:
        buffers, views, _ = zip(*operands, strict=True)
        fusion = self._fusion(cores, None, _LANES, _RUN)
        self._launch(buffers, views, self._with_matrix_numbers(), fusion, flags, stages)

    def _with_matrix_numbers(self) -> list[Axes]:
        """The batch and the turns, with strides that count each operand's matrices."""
        counts = [1] * OPERANDS
        groups: list[list[Axis]] = []
        for axes in self.problem.groups.batch, self.problem.groups.turns:
            groups.append([])
            for size, strides in axes:
                moves = [bool(strides[side]) for side in self.problem.sides]
                steps = [n * is_moving for n, is_moving in zip(counts, moves, strict=True)]
                counts = [n * size**is_moving for n, is_moving in zip(counts, moves, strict=True)]
                groups[-1].append(Axis(size, (*steps, *strides[OPERANDS:])))
        return [*map(tuple, groups)]

    def _fusion(
        self, cores: OnTensorCores | None, pairs: ByPairs | None, lanes: int, run: int
    ) -> Fusion:
        problem, tile, index = self.problem, self.plan.tile, len(self.inputs)
        batch, rows, columns, turns, folds_columns, _ = problem.groups

        def moves(axes: Axes, tensor: int) -> bool:
            return any(axis.strides[tensor] for axis in axes)

        def is_dense(tensor: int) -> bool:
            return [axis.strides[tensor] for axis in columns] == [1]

        def extra(i: int) -> Extra:
            others = columns[1:] + rows + batch + turns
            vector = coarse_vector_width(problem.inputs[i], i, columns[0], others)
            has_rows, has_columns = moves(rows, i), moves(columns, i)
            if pairs and has_columns and problem.computation.is_invariant:
                # A load's layout sets the order of folding, so it must be that of any batch.
                return Extra(True, True, False, 1, False)
            is_halved = has_columns and not has_rows and tile.columns >= self.plan.block_size
            return Extra(has_rows, has_columns, is_dense(i), vector, is_halved)

        is_one_turn = self.plan.turns == 1
        masks_rows = problem.computation.masked and not moves(columns + turns, index - 1)
        return Fusion(
            tile.rows,
            tile.columns,
            cores,
            pairs,
            lanes,
            run,
            folds_columns,
            tuple(map(extra, range(OPERANDS, index))),
            is_one_turn=is_one_turn and not masks_rows,
            counts_columns=folds_columns and is_dense(index),
            masks_rows=masks_rows,
        )

    def _launch(
        self,
        operands: Any,
        views: tuple[Any, ...],
        walked: Any,
        fusion: Fusion,
        flags: tuple[Pointer, ...],
        stages: int,
    ) -> None:
        """`walked` are the batch and the turns, with the strides by which operands are found."""
        plan, problem, (batch, turns) = self.plan, self.problem, walked
        rows, columns = problem.groups[1:3]
        across = Axis(plan.column_turns, (0,) * len(turns[0].strides))
        by_turn = [self._with_column(across, plan.tile.columns), *map(self._with_column, turns)]
        view = View(*(self._group(map(self._with_column, axes)) for axes in (batch, rows, columns)))
        batches, down, spans = plan.counts
        split_turns = sized_integer(ceil_div(plan.turns, plan.splits), plan.turns)
        product = TensorSpec.dense((), problem.of_pairs.result_dtypes[0])
        arguments = self.destination.arguments | {
            "operand_views": views,
            "view": view,
            "turns": self._group(by_turn),
            "tiling": Tiling._make(
                [*map(Int32, (batches, down, spans * plan.splits, 1)), split_turns]
            ),
            "splits": Int32(plan.splits),
            "first_index": sized_integer(problem.first_index),
            "FUSION": fusion,
            "INPUTS": inputs_argument(
                (product, *problem.inputs[OPERANDS:]), problem.computation, self.device
            ),
        }
        buffers = *operands, self.inputs[OPERANDS:], self.destination.pointers, flags
        is_repair = bool(fusion.cores and fusion.cores.plain)
        resident = 0 if is_repair else plan.blocks_per_sm
        self.launches.append(
            Launch(
                fused_kernel,
                (self.blocks, 1),
                buffers,
                arguments,
                plan.block_size,
                stages,
                resident,
            )
        )

    def _with_column(self, axis: Axis, step: int = 0) -> Axis:
        return Axis(axis.size, (*axis.strides[: len(self.inputs) + 1], step))

    def _group(self, axes: Any) -> Group:
        """A matrix's number has 32 bits, as TMA needs."""
        problem = self.problem
        extents = [spec.extent for spec in problem.inputs]
        if self.plan.cores:
            extents[:OPERANDS] = [problem.sizes[0]] * OPERANDS
        columns = count(problem.groups.columns)
        return group_argument(tuple(axes), [*extents, problem.values_per_result, columns])
