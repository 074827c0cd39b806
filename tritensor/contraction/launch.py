"""Turns a contraction's plan into kernel launches: probe, pack, multiply, repair, merge."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from tritensor.contraction import kernels, packing
from tritensor.contraction.arithmetic import BFLOAT16_SPLIT, IEEE, Arithmetic
from tritensor.contraction.plan import ContractionPlan
from tritensor.contraction.problem import RESULT, A, B, Contraction, Matrix
from tritensor.contraction.tiles import Operand, Product, Target, View
from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.layout import Axes, Axis, TensorSpec, coarse_vector_width, count, select
from tritensor.reduction.merging import Partials, merge_launch
from tritensor.runtime.device import Device
from tritensor.runtime.program import (
    Descriptor,
    Integer,
    Launch,
    Pointer,
    Program,
    Scratch,
    slot_pointers,
)

_REPAIR_BLOCK_SIZE, _REPAIR_BLOCKS_PER_SM = 128, 4
_REPAIR_ROWS, _REPAIR_COLUMNS, _REPAIR_DEPTH = 64, 16, 16  # Divides every tile.


class _Bound(NamedTuple):
    """An operand or the outputs, as the three kinds of argument that a kernel needs for it."""

    buffer: tuple[Pointer, ...] | Descriptor
    view: View
    static: Any


def program(plan: ContractionPlan, device: Device) -> Program:
    problem, scratch = plan.problem, Scratch()
    sources, outputs = slot_pointers(
        problem.inputs[:: -1 if problem.is_swapped else 1], problem.outputs
    )
    sources = sources[:: -1 if problem.is_swapped else 1]
    launches: list[Launch] = []

    figures: tuple[Pointer, ...] = ()
    for side in (A, B) if plan.strategy.probes else ():
        own, probing = packing.probe_launches(problem.operand(side), sources[side], scratch, device)
        figures += (own,)
        launches += probing

    read = list(sources)
    for side in (A, B):
        if plan.strategy.packs[side]:
            spec = plan.operands[side].spec
            read[side] = scratch.reserve(spec.extent, spec.dtype)
            planes = tuple(
                replace(read[side], dtype=a.term_dtype) for a in reversed(plan.pipelines)
            )
            launches.append(
                packing.pack_launch(problem, side, sources[side], planes, figures, device)
            )

    written = outputs
    if plan.splits > 1:
        elements = plan.splits * math.prod(problem.sizes[:3])
        written = tuple(scratch.reserve(elements, d) for d in problem.computation.part_dtypes)
    flags: tuple[Pointer, ...] = ()
    if problem.arithmetic.name == BFLOAT16_SPLIT.name:
        flags = (scratch.reserve(plan.splits * plan.tiles, torch.uint8),)
    launches += [_multiply(plan, a, read, written, flags, figures, device) for a in plan.pipelines]
    if flags:
        launches.append(_repair(plan, sources, written, flags, device))
    if plan.splits > 1:
        # Partial sums lie in the result's orientation, so that the merge reads and writes lines.
        lines = (
            problem.rows + problem.columns
            if problem.output(0).is_transposed
            else problem.columns + problem.rows
        )
        kept = select(lines + problem.batch, _output_positions(problem))
        launches.append(
            merge_launch(
                Partials(written, plan.splits, problem.sizes[3]),
                outputs,
                problem.outputs,
                kept,
                problem.computation,
                device,
            )
        )
    return Program(tuple(launches), len(sources), problem.results, scratch.size)


def _multiply(
    plan: ContractionPlan,
    arithmetic: Arithmetic,
    sources: list[Pointer],
    outputs: tuple[Pointer, ...],
    flags: tuple[Pointer, ...],
    figures: tuple[Pointer, ...],
    device: Device,
) -> Launch:
    tile, (depth, stages) = plan.tile, plan.pipelines[arithmetic]
    bound = []
    for side, length in ((A, tile.rows), (B, tile.columns)):
        matrix, pointer, is_packed = plan.operands[side], sources[side], plan.strategy.packs[side]
        if is_packed:
            pointer = replace(pointer, dtype=arithmetic.term_dtype)
            matrix = matrix._replace(spec=matrix.spec._replace(dtype=arithmetic.term_dtype))
        operand = _operand(matrix, side, pointer, device)
        static = replace(operand.static, is_packed=is_packed, uses_tma=plan.uses_tma[side])
        if plan.uses_tma[side]:
            planes = arithmetic.planes if is_packed else 1
            operand = operand._replace(buffer=_descriptor(matrix, pointer, (length, depth), planes))
        bound.append(operand._replace(static=static))

    target = _target(plan, plan.problem, outputs, device)
    if plan.uses_tma[RESULT]:
        descriptor = _descriptor(plan.problem.output(0), outputs[0], (tile.rows, tile.columns), 1)
        target = _Bound(descriptor, target.view, replace(target.static, uses_tma=True))
    block_size = plan.block_size
    arguments: dict[str, Any] = _arguments(plan, bound[A], bound[B], target, arithmetic, device) | {
        "BLOCK_SIZE": block_size,
        "ELEMENTS_PER_THREAD": tile.rows * tile.columns // block_size,
        "COLUMNS": tile.columns,
        "DEPTH": depth,
        "PERSISTENT_STAGES": stages if plan.persistent_blocks else 0,
    }
    arguments["PRODUCT"] = replace(
        arguments["PRODUCT"],
        is_one_step=plan.problem.sizes[3] <= depth,
        extra_columns=tile.extra_columns,
    )
    grid = plan.persistent_blocks or plan.tiles, plan.splits
    buffers = bound[A].buffer, bound[B].buffer, target.buffer, flags, figures
    return Launch(kernels.contraction_kernel, grid, buffers, arguments, block_size, stages)


def _repair(
    plan: ContractionPlan,
    sources: tuple[Pointer, ...],
    outputs: tuple[Pointer, ...],
    flags: tuple[Pointer, ...],
    device: Device,
) -> Launch:
    # Scalar accesses and no interleaving: it seldom runs, so it should seldom be compiled.
    problem = replace(plan.problem, interleaved=None)
    a, b = (_operand(problem.operand(side), side, sources[side], device) for side in (A, B))
    a, b = (bound._replace(static=replace(bound.static, vector=1)) for bound in (a, b))
    target = _target(plan, problem, outputs, device)
    scalar = replace(target.static.outputs, vectors=(1,) * len(outputs))
    target = target._replace(static=replace(target.static, outputs=scalar))
    arguments = _arguments(plan, a, b, target, IEEE.like(problem.arithmetic), device) | {
        "tile_shape": (Integer(plan.tile.rows), Integer(plan.tile.width)),
        "splits": Integer(plan.splits),
        "BLOCK_SIZE": _REPAIR_BLOCK_SIZE,
        "ELEMENTS_PER_THREAD": _REPAIR_ROWS * _REPAIR_COLUMNS // _REPAIR_BLOCK_SIZE,
        "COLUMNS": _REPAIR_COLUMNS,
        "DEPTH": _REPAIR_DEPTH,
    }
    blocks = min(plan.splits * plan.tiles, _REPAIR_BLOCKS_PER_SM * device.sm_count)
    buffers = a.buffer, b.buffer, target.buffer, flags
    return Launch(kernels.repair_kernel, (blocks, 1), buffers, arguments, _REPAIR_BLOCK_SIZE, 2)


def _arguments(
    plan: ContractionPlan,
    a: _Bound,
    b: _Bound,
    target: _Bound,
    arithmetic: Arithmetic,
    device: Device,
) -> dict[str, Any]:
    batches, row_tiles, column_tiles = plan.tile.counts(plan.problem)
    # Where a tensor's fastest axis is a batch axis, neighbouring batches share its cache lines.
    matrices = (*plan.operands, plan.problem.output(0))
    batch_first = any(matrix.batch[0].strides[0] == 1 for matrix in matrices)
    schedule = kernels.Schedule(
        Integer(batches),
        Integer(row_tiles),
        Integer(column_tiles),
        Integer(batches if batch_first else 1),
        sized_integer(plan.split_depth, plan.problem.sizes[3]),
    )
    product = Product(a.static, b.static, target.static, arithmetic, device.overlaps_launches)
    views = {"a_view": a.view, "b_view": b.view, "output_view": target.view}
    return views | {"schedule": schedule, "PRODUCT": product}


def _operand(matrix: Matrix, side: int, pointer: Pointer, device: Device) -> _Bound:
    """a's tiles are [free, depth], and b's are [depth, free]."""
    batch, free, depth = (group_argument(axes, [matrix.spec.extent]) for axes in matrix[1:])
    view = View(batch, free, depth) if side == A else View(batch, depth, free)
    axis = int(matrix.is_transposed == (side == B))
    return _Bound((pointer,), view, Operand(Element.of(matrix.spec, device), axis, matrix.vector))


def _output_positions(problem: Contraction) -> range:
    return range(RESULT, RESULT + len(problem.outputs))


def _target(
    plan: ContractionPlan, problem: Contraction, pointers: tuple[Pointer, ...], device: Device
) -> _Bound:
    batch, m, n, _ = problem.sizes
    is_transposed = problem.output(0).is_transposed
    if plan.splits > 1:
        specs = tuple(TensorSpec.dense((plan.splits, batch, m, n), p.dtype) for p in pointers)
        steps = (m * n, 1, m) if is_transposed else (m * n, n, 1)
        groups: list[Axes] = [
            (Axis(size, (step,) * len(specs)),)
            for size, step in zip((batch, m, n), steps, strict=True)
        ]
        epilogue = interleaved = None
    else:
        specs, interleaved = problem.outputs, problem.interleaved
        stored = problem.batch, problem.as_stored("rows"), problem.as_stored("columns")
        groups = [select(axes, _output_positions(problem)) for axes in stored]
        epilogue = problem.computation.epilogue

    batches, minor, major = (groups[0], groups[2], groups[1]) if is_transposed else groups
    vectors = tuple(
        coarse_vector_width(spec, i, major[0], major[1:] + minor + batches)
        for i, spec in enumerate(specs)
    )
    outputs = Outputs(
        tuple(Element.of(spec, device) for spec in specs), vectors, epilogue, int(not is_transposed)
    )
    target = Target(outputs, is_partial=plan.splits > 1)
    if interleaved:
        target = replace(target, interleaves=interleaved[0], pieces=interleaved[1:])
    extents = [spec.extent for spec in specs]
    return _Bound(pointers, View(*(group_argument(axes, extents) for axes in groups)), target)


def _descriptor(matrix: Matrix, base: Pointer, tile: tuple[int, int], planes: int) -> Descriptor:
    (batch,), (minor,), (major,) = matrix.batch, matrix.minor, matrix.major
    pitch = minor.strides[0]
    shape = planes * count(matrix.batch), minor.size, major.size
    block = (1, *(tile[::-1] if matrix.is_transposed else tile))
    return Descriptor(base, shape, (batch.strides[0] or minor.size * pitch, pitch, 1), block)
