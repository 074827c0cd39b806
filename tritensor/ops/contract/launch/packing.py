"""Lays out an operand's packed copy, and builds the launches that measure and make it."""

import math
from typing import NamedTuple

import torch

from tritensor.core.device import Device
from tritensor.core.layout import (
    Axes,
    Axis,
    ceil_div,
    ceil_power_of_2,
    coarse_vector_width,
    count,
    dense_strides,
    merge,
)
from tritensor.core.program import Launch, Pointer, Scratch
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View, group_argument, sized_integer
from tritensor.ops.contract.kernels import probe
from tritensor.ops.contract.kernels.pack import Packing, pack_kernel
from tritensor.ops.contract.plan.operands import packed_matrix
from tritensor.ops.contract.problem.arithmetic import FLOAT16_SPLIT
from tritensor.ops.contract.problem.contraction import B, Contraction, Matrix
from tritensor.ops.reduce.launch import builder as reduction_launch
from tritensor.ops.reduce.launch.merging import WIDEST, Partials, merge_launch
from tritensor.ops.reduce.plan import planner as reduction_plan
from tritensor.ops.reduce.plan import space as reduction_space
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.reduce.problem.reduction import arrange

_BLOCK_SIZE = 256
_TILE_BYTES = 16384
_LINE = 64  # Elements side by side in a tile that is transposed.
_OF_LINES, _OF_OPERAND = Computation((probe.LINE_SUMMARY,)), Computation((probe.WORST_LINE,))


class Copy(NamedTuple):
    """The axes of a copy: those along which the source is read, and all others."""

    along: Axes
    across: Axes


def pack_launch(
    problem: Contraction,
    side: int,
    source: Pointer,
    planes: tuple[Pointer, ...],
    summaries: tuple[Pointer, ...],
    device: Device,
) -> Launch:
    operand, packed = problem.matrices[side], packed_matrix(problem, side)
    along, across = _copy(operand, packed)
    transposes = across[0].strides[1] == 1
    stored = (across, along) if transposes else (along, across)
    packing = Packing(
        Element.of(operand.spec, device),
        coarse_vector_width(operand.spec, 0, along[0], along[1:] + across),
        coarse_vector_width(packed.spec, 1, stored[0][0], stored[0][1:] + stored[1]),
        0 if transposes else 1,
        problem.arithmetic,
        FLOAT16_SPLIT.like(problem.arithmetic) if summaries else None,
        device.overlaps_launches,
    )
    values = _TILE_BYTES // max(operand.spec.dtype.itemsize, 4)
    columns = min(
        ceil_power_of_2(count(along)), max(_LINE, values // ceil_power_of_2(count(across)))
    )
    tiles = ceil_div(count(along), columns) * ceil_div(count(across), values // columns)
    extents = [operand.spec.extent, packed.spec.extent]
    arguments = {
        "view": View(*(group_argument(axes, extents) for axes in (merge((), 2), across, along))),
        "plane_stride": sized_integer(packed.spec.strides[0], packed.spec.extent),
        "BLOCK_SIZE": _BLOCK_SIZE,
        "ELEMENTS_PER_THREAD": values // _BLOCK_SIZE,
        "COLUMNS": columns,
        "PACKING": packing,
    }
    this_first = summaries[::-1] if side == B else summaries
    return Launch(pack_kernel, (tiles, 1), ((source,), planes, this_first), arguments, _BLOCK_SIZE)


def _copy(operand: Matrix, packed: Matrix) -> Copy:
    axes = [
        Axis(axis.size, (axis.strides[0], stride))
        for group, (whole,) in zip(operand.groups, packed.groups, strict=True)
        for axis, stride in zip(
            group, dense_strides([a.size for a in group], whole.strides[0]), strict=True
        )
    ]
    by_source = merge(sorted(axes, key=lambda axis: axis.strides[0] or math.inf), 2)
    if by_source[0].strides[1] == 1:
        return Copy(by_source, merge((), 2))
    # Short axes join up until the source's lines are long enough, or reach the copy's fastest.
    length = 1
    while length < len(by_source) and count(by_source[:length]) < 4 * _LINE:
        if by_source[length].strides[1] == 1:
            break
        length += 1
    others = sorted(by_source[length:], key=lambda axis: axis.strides[1])
    return Copy(by_source[:length], merge(others, 2))


def probe_launches(
    operand: Matrix, source: Pointer, scratch: Scratch, device: Device
) -> tuple[Pointer, tuple[Launch, ...]]:
    """Where the probe's summary of an operand will be, and the reductions that put it there."""
    lines = sorted(operand.batch + operand.first, key=lambda axis: axis.strides[0])
    line_count = count(lines)
    per_line = scratch.reserve(probe.SUMMARY_SIZE * line_count, torch.float32)
    outputs = tuple(per_line.advanced(i) for i in range(probe.SUMMARY_SIZE))
    specs = (TensorSpec((line_count,), (probe.SUMMARY_SIZE,), torch.float32),) * probe.SUMMARY_SIZE
    strides = dense_strides([axis.size for axis in lines], probe.SUMMARY_SIZE)
    kept = [
        Axis(a.size, a.strides + (s,) * probe.SUMMARY_SIZE)
        for a, s in zip(lines, strides, strict=True)
    ]
    problem = arrange((operand.spec,), specs, kept, operand.second, _OF_LINES)
    plan = reduction_plan.plan(problem, reduction_space.heuristic(problem), device)
    of_lines = reduction_launch.launches(plan, (source,), outputs, scratch, device)

    # The lines' summaries merge into the operand's just as a split reduction's partial states do.
    summary = scratch.reserve(probe.SUMMARY_SIZE, torch.float32)
    of_operand = merge_launch(
        Partials((per_line,), line_count, line_count),
        (summary,),
        (TensorSpec.dense((probe.SUMMARY_SIZE,), torch.float32),),
        [Axis(probe.SUMMARY_SIZE, (1,))],
        _OF_OPERAND,
        device,
        WIDEST,
    )
    return summary, (*of_lines, of_operand)
