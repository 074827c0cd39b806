"""The kernel that copies an operand into the tensor cores' own dtype and order."""

import triton
import triton.language as tl

from tritensor.jit import memory
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View, locate
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static, static
from tritensor.ops.contract.kernels.terms import to_planes
from tritensor.ops.contract.problem.arithmetic import Arithmetic


class Packing(Static):
    element: Element
    load_vector: int
    store_vector: int
    store_axis: int
    """Of a tile, along which the copy is contiguous; the source is along axis 1."""
    arithmetic: Arithmetic
    overlaps: bool


@triton.jit
def pack_kernel(
    source: tl.tuple,
    planes: tl.tuple,
    view: View,
    plane_stride: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    PACKING: tl.constexpr,
) -> None:
    """Copies an operand into planes of terms. `view` has the source's strides, then the copy's."""
    await_previous_kernel(PACKING.overlaps)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS)
    across = tl.cdiv(view.second.total, COLUMNS)
    tile = tl.program_id(0)
    corner = 0, (tile // across).to(view.first.total.dtype) * SHAPE[0], tile % across * COLUMNS
    at, inside = locate(view, corner, SHAPE, PACKING.load_vector, 1)
    stored = memory.load(source[0], at[0], inside, static(PACKING.element), PACKING.load_vector)
    at, inside = locate(view, corner, SHAPE, PACKING.store_vector, PACKING.store_axis)
    terms = to_planes(stored, static(PACKING.element), static(PACKING.arithmetic))
    for i in tl.static_range(len(terms)):
        plane = planes[0] + i * plane_stride
        memory.store(plane, at[1], terms[i], inside, PACKING.store_vector, PACKING.store_axis)
