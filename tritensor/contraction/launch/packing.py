"""Lays out an operand's packed copy, and builds the launches that measure and make it."""

import math
from typing import NamedTuple

import torch

from tritensor.contraction.kernels import probe
from tritensor.contraction.kernels.pack import Packing, pack_kernel
from tritensor.contraction.kernels.tiles import View
from tritensor.contraction.plan.operands import packed_matrix
from tritensor.contraction.problem.arithmetic import FLOAT16_SPLIT
from tritensor.contraction.problem.contraction import B, Contraction, Matrix
from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.layout import (
    Axes,
    Axis,
    TensorSpec,
    ceil_div,
    ceil_power_of_2,
    coarse_vector_width,
    count,
    dense_strides,
    merge,
)
from tritensor.reduction.launch import builder as reduction_launch
from tritensor.reduction.launch.merging import WIDEST, Partials, merge_launch
from tritensor.reduction.plan import planner as reduction_plan
from tritensor.reduction.plan import space as reduction_space
from tritensor.reduction.problem.reduction import Computation, arrange
from tritensor.runtime.device import Device
from tritensor.runtime.program import Launch, Pointer, Scratch

_BLOCK_SIZE = 256
_TILE_BYTES = 16384
_LINE = 64  # Elements side by side in a tile that is transposed.


class Copy(NamedTuple):
    """The axes of a copy: those along which the source is read, and all others."""

    along: Axes
    across: Axes


def pack_launch(
    problem: Contraction,
    side: int,
    source: Pointer,
    planes: tuple[Pointer, ...],
    figures: tuple[Pointer, ...],
    device: Device,
) -> Launch:
    operand, packed = problem.operand(side), packed_matrix(problem, side)
    along, across = _copy(operand, packed)
    transposes = across[0].strides[1] == 1
    stored = (across, along) if transposes else (along, across)
    packing = Packing(
        Element.of(operand.spec, device),
        coarse_vector_width(operand.spec, 0, along[0], along[1:] + across),
        coarse_vector_width(packed.spec, 1, stored[0][0], stored[0][1:] + stored[1]),
        0 if transposes else 1,
        problem.arithmetic,
        FLOAT16_SPLIT.like(problem.arithmetic) if figures else None,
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
    own_first = figures[::-1] if side == B else figures
    return Launch(pack_kernel, (tiles, 1), ((source,), planes, own_first), arguments, _BLOCK_SIZE)


def _copy(operand: Matrix, packed: Matrix) -> Copy:
    axes = [
        Axis(axis.size, (axis.strides[0], stride))
        for own, (whole,) in zip(operand[1:], packed[1:], strict=True)
        for axis, stride in zip(
            own, dense_strides([a.size for a in own], whole.strides[0]), strict=True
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
    """Where the probe's figures of an operand will be, and the reductions that put them there."""
    lines = sorted(operand.batch + operand.first, key=lambda axis: axis.strides[0])
    line_count = count(lines)
    per_line = scratch.reserve(probe.FIGURES * line_count, torch.float32)
    outputs = tuple(per_line.advanced(i) for i in range(probe.FIGURES))
    specs = (TensorSpec((line_count,), (probe.FIGURES,), torch.float32),) * probe.FIGURES
    strides = dense_strides([axis.size for axis in lines], probe.FIGURES)
    kept = [
        Axis(a.size, a.strides + (s,) * probe.FIGURES) for a, s in zip(lines, strides, strict=True)
    ]
    problem = arrange(
        (operand.spec,), specs, kept, operand.second, Computation((probe.LINE_FIGURES,))
    )
    plan = reduction_plan.plan(problem, reduction_space.heuristic(problem, device), device)
    of_lines = reduction_launch.launches(plan, (source,), outputs, scratch, device)

    # The lines' figures merge into the operand's just as a split reduction's partial states do.
    figures = scratch.reserve(probe.FIGURES, torch.float32)
    of_operand = merge_launch(
        Partials((per_line,), line_count, line_count),
        (figures,),
        (TensorSpec.dense((probe.FIGURES,), torch.float32),),
        [Axis(probe.FIGURES, (1,))],
        Computation((probe.WORST_LINE,)),
        device,
        WIDEST,
    )
    return figures, (*of_lines, of_operand)
