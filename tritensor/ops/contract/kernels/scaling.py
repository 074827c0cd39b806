"""The kernel that measures an operand, scales it and splits it into float16 terms, in one read."""

import triton
import triton.language as tl

from tritensor.jit import memory
from tritensor.jit.arithmetic import binade, larger_number
from tritensor.jit.elements import Element, decode
from tritensor.jit.indexing import View, locate, offsets, whole_vectors
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static
from tritensor.ops.contract.kernels.summaries import root_of_scale, summary_offset

_VECTOR = tl.constexpr(8)  # Of terms.
_LARGEST, _SMALLEST = tl.constexpr(65504.0), tl.constexpr(2.0**-24)  # Of float16.
_KEPT = tl.constexpr(2.0**-23)
_DROPPED = tl.constexpr(2.0**-10)  # Bounds a second term, by which no second term is multiplied.
_SIGN = tl.constexpr(-(2**31))


class Scaling(Static):
    element: Element
    axis: int
    """Of a tile, along which the source is contiguous."""
    vector: int
    is_complex: bool
    overlaps: bool


@triton.jit
def scale_kernel(
    source: tl.tuple,
    planes: tl.tuple,
    summaries: tl.tuple,
    view: View,
    pitch: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    SCALING: tl.constexpr,
) -> None:
    """A tile is a chunk of some lines. `view` has the source's strides, then a line's number."""
    await_previous_kernel(SCALING.overlaps)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS)
    lines, depth = view.first.total, view.second.total
    down = tl.cdiv(lines, SHAPE[0])
    chunk = tl.program_id(0) // down
    corner = (
        0,
        (tl.program_id(0) % down).to(lines.dtype) * SHAPE[0],
        chunk.to(depth.dtype) * COLUMNS,
    )
    at, inside = locate(view, corner, SHAPE, SCALING.vector, SCALING.axis)
    ELEMENT: tl.constexpr = SCALING.element
    parts = decode(
        memory.load(source[0], at[0], inside, ELEMENT, SCALING.vector, SCALING.axis), ELEMENT
    )
    if not ELEMENT.is_complex:
        parts = (parts.to(tl.float32),)
        if SCALING.is_complex:
            parts += (tl.zeros_like(parts[0]),)

    sizes = [tl.where(tl.abs(part) < float("inf"), tl.abs(part), 0) for part in parts]
    peak = tl.max(tl.maximum(sizes[0], sizes[-1]), 1, keep_dims=True)
    mass = tl.sum(sizes[0] + sizes[1] if len(parts) == 2 else sizes[0], 1, True)
    root = root_of_scale(peak)
    splits = [_split(part, binade(root)[1]) for part in parts]

    line, column = (
        corner[1] + tl.arange(0, SHAPE[0])[:, None],
        corner[2] + tl.arange(0, COLUMNS)[None, :],
    )
    number, has_line = offsets(line, view.first)[1], line < lines
    in_pitch = has_line & whole_vectors(column, pitch, _VECTOR)
    for plane in tl.static_range(2 * len(parts)):
        place = (plane * lines + number).to(pitch.dtype) * pitch + column
        memory.store(planes[0], place, splits[plane // 2][plane % 2], in_pitch, _VECTOR)
    loss = tl.sum(splits[0][2] + splits[1][2] if len(parts) == 2 else splits[0][2], 1, True)
    summary = peak, loss / _KEPT * root * root, mass
    for field in tl.static_range(len(summary)):
        tl.store(
            summaries[0] + summary_offset(chunk, field, number, lines), summary[field], has_line
        )


@triton.jit
def _split(value: tl.tensor, inverse_root: tl.tensor) -> tl.tuple:
    """Two terms, and the value's loss.

    The first term is finite, and zero only for zero. An inf stands in the second, where it meets
    the other operand's first terms alone, and so gives what it gives in plain float32.
    """
    scaled = value * inverse_root * inverse_root
    least = tl.where(value == 0, 0, _SMALLEST)
    size = tl.minimum(tl.maximum(tl.abs(scaled), least), _LARGEST).to(tl.int32, bitcast=True)
    signed = size | value.to(tl.int32, bitcast=True) & _SIGN
    first = signed.to(tl.float32, bitcast=True).to(tl.float16)
    remainder = scaled - first.to(tl.float32)
    second = remainder.to(tl.float16)
    error = tl.maximum(tl.abs(remainder - second.to(tl.float32)), least * _DROPPED)
    return first, second, larger_number(error - tl.abs(scaled) * _KEPT, tl.zeros_like(error))
