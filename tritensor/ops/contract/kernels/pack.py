"""The kernel that copies an operand into the tensor cores' own dtype and order."""

import triton
import triton.language as tl

from tritensor.jit import memory
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static, static
from tritensor.ops.contract.kernels.probe import verdict
from tritensor.ops.contract.kernels.terms import BFLOAT16_SCALE, to_planes
from tritensor.ops.contract.kernels.tiles import locate
from tritensor.ops.contract.problem.arithmetic import Arithmetic


class Packing(Static):
    element: Element
    load_vector: int
    store_vector: int
    store_axis: int
    """Of a tile, along which the copy is contiguous; the source is along axis 1."""
    arithmetic: Arithmetic
    probed: Arithmetic | None
    """The arithmetic to pack for instead, if the probe allows it."""
    overlaps: bool


@triton.jit
def pack_kernel(
    source: tl.tuple,
    planes: tl.tuple,
    summaries: tl.tuple,
    view: View,
    plane_stride: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    PACKING: tl.constexpr,
) -> None:
    """Copies an operand into planes of terms. `view` has the source's strides, then the copy's.

    `summaries`, if given, are the probe's for this operand and then for the other.
    """
    await_previous_kernel(PACKING.overlaps)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS)
    across = tl.cdiv(view.second.total, COLUMNS)
    tile = tl.program_id(0)
    corner = 0, (tile // across).to(view.first.total.dtype) * SHAPE[0], tile % across * COLUMNS
    at, inside = locate(view, corner, SHAPE, PACKING.load_vector, 1)
    stored = memory.load(source[0], at[0], inside, static(PACKING.element), PACKING.load_vector)
    place = locate(view, corner, SHAPE, PACKING.store_vector, PACKING.store_axis)
    target = place, plane_stride
    if PACKING.probed is not None:
        outcome = verdict(summaries)
        if outcome[0]:
            _store_planes(stored, outcome[1], planes[1], target, static(PACKING.probed), PACKING)
            return
    _store_planes(stored, BFLOAT16_SCALE, planes[0], target, static(PACKING.arithmetic), PACKING)


@triton.jit
def _store_planes(
    stored: tl.tensor,
    scale: tl.tensor,
    base: tl.tensor,
    target: tl.tuple,
    ARITHMETIC: tl.constexpr,
    PACKING: tl.constexpr,
) -> None:
    place, plane_stride = target
    at, inside = place
    planes = to_planes(stored, scale, static(PACKING.element), ARITHMETIC)
    for i in tl.static_range(len(planes)):
        plane = base + i * plane_stride
        memory.store(plane, at[1], planes[i], inside, PACKING.store_vector, PACKING.store_axis)
