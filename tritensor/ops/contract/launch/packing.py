"""Builds the launches that make an operand's packed copy."""

import math
from typing import NamedTuple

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
from tritensor.core.program import Launch, Pointer
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View, group_argument, sized_integer
from tritensor.ops.contract.kernels.pack import Packing, pack_kernel
from tritensor.ops.contract.kernels.scaling import Scaling, scale_kernel
from tritensor.ops.contract.kernels.summaries import CHUNK
from tritensor.ops.contract.problem.arithmetic import Arithmetic
from tritensor.ops.contract.problem.contraction import Matrix

_BLOCK_SIZE = 256
_TILE_BYTES = 16384
_LINE = 64  # Elements side by side in a tile that is transposed.

# A tile of `scale_kernel` holds whole chunks. Across them, its lines fill two sectors.
_LEAST_THREADS, _PER_THREAD, _LEAST_COLUMNS, _LEAST_LINES = 128, 32, 256, 16


class Copy(NamedTuple):
    """The axes of a copy: those along which the source is read, and all others."""

    along: Axes
    across: Axes


def pack_launch(
    operand: Matrix,
    packed: Matrix,
    buffers: tuple[Pointer, ...],
    arithmetic: Arithmetic,
    device: Device,
) -> Launch:
    """`buffers` are the source and the copy."""
    along, across = _copy(operand, packed)
    transposes = across[0].strides[1] == 1
    stored = (across, along) if transposes else (along, across)
    packing = Packing(
        Element.of(operand.spec, device),
        coarse_vector_width(operand.spec, 0, along[0], along[1:] + across),
        coarse_vector_width(packed.spec, 1, stored[0][0], stored[0][1:] + stored[1]),
        0 if transposes else 1,
        arithmetic,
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
    return Launch(
        pack_kernel, (tiles, 1), tuple((each,) for each in buffers), arguments, _BLOCK_SIZE
    )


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


def scale_launch(
    operand: Matrix, packed: Matrix, buffers: tuple[Pointer, ...], is_complex: bool, device: Device
) -> Launch:
    """`buffers` are the source, the copy and the summaries."""
    lines = operand.first + operand.batch
    numbers = dense_strides([axis.size for axis in lines])
    lines = tuple(Axis(size, (*steps, n)) for (size, steps), n in zip(lines, numbers, strict=True))
    lines = merge(sorted(lines, key=lambda axis: axis.strides[0] or math.inf), 2)
    depth = tuple(Axis(size, (*steps, 0)) for size, steps in operand.second)
    is_along_depth = (depth[0].strides[0] or math.inf) < (lines[0].strides[0] or math.inf)
    along, across = (depth, lines) if is_along_depth else (lines, depth)
    columns = min(max(ceil_power_of_2(count(depth)), _LEAST_COLUMNS), CHUNK.value)
    threads = max(_LEAST_THREADS, 0 if is_along_depth else _LEAST_LINES * columns // _PER_THREAD)
    extents = [operand.spec.extent, count(lines)]
    scaling = Scaling(
        Element.of(operand.spec, device),
        int(is_along_depth),
        coarse_vector_width(operand.spec, 0, along[0], along[1:] + across),
        is_complex,
        device.overlaps_launches,
    )
    per_thread = _PER_THREAD // (1 + is_complex)
    arguments = {
        "view": View(*(group_argument(axes, extents) for axes in (merge((), 2), lines, depth))),
        "pitch": sized_integer(packed.spec.shape[-1], packed.spec.extent),
        "BLOCK_SIZE": threads,
        "ELEMENTS_PER_THREAD": per_thread,
        "COLUMNS": columns,
        "SCALING": scaling,
    }
    tiles = ceil_div(count(lines), threads * per_thread // columns) * ceil_div(
        count(depth), columns
    )
    return Launch(scale_kernel, (tiles, 1), tuple((each,) for each in buffers), arguments, threads)
