"""Loads a tile of every input and turns it into one chunk of values for the reducers.

A tile has the axes [unroll, rows, lanes, columns, vector]; `Tile` says what each is. A chunk has
the axes [within a thread, rows, lanes, kept columns].
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.elements import Element, Value, as_parts, as_value, broadcast, convert, decode
from tritensor.jit.folding import other_axes
from tritensor.jit.memory import in_vectors, load
from tritensor.jit.static import Static, static


class Inputs(Static):
    elements: tuple[Element, ...]
    has_mask: bool
    """Whether the last input is the `where=` mask."""
    casts: tuple[Element | None, ...]
    map: triton.JITFunction | None
    mapped_cast: Element | None
    is_dense: tuple[bool, ...] = ()
    """For each, whether it moves along the vector axis; otherwise it is broadcast there."""
    is_per_slice: tuple[bool, ...] = ()


class Vectors(NamedTuple):
    offsets: Any
    """For each tensor."""
    needed: Any


class Run(NamedTuple):
    """The axis along which vectors lie."""

    length: Any
    skew: Any
    """Elements from the aligned address that the kernel is given to the input's first."""
    end: Any
    """Elements from that address to just past the input's last."""
    index_stride: Any
    first_index: Any


@triton.jit
def tile_range(SIZE: tl.constexpr, AXIS: tl.constexpr) -> tl.tensor:
    return tl.expand_dims(tl.arange(0, SIZE), other_axes(AXIS, 5))


@triton.jit
def slots_from(start: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    return start + (tile_range(TILE.unroll, 0) * TILE.lanes + tile_range(TILE.lanes, 2))


@triton.jit
def phase(offsets: tl.tuple, run: Run, TILE: tl.constexpr, INPUTS: tl.constexpr) -> tl.tensor:
    """How many elements before its offset each aligned vector starts."""
    if TILE.windowed:
        return ((offsets[INPUTS.is_dense.index(True)] + run.skew) & (TILE.vector - 1)).to(tl.int32)
    else:
        return 0


@triton.jit
def in_run(first: tl.tensor, element: tl.tensor, run: Run, TILE: tl.constexpr) -> tl.tensor:
    """Which elements of a vector that starts at position `first` lie in the run.

    A bit mask would take one instruction fewer, but ptxas 12.8 miscompiles its tests.
    """
    begin = tl.maximum(-first, 0).to(tl.int32)
    end = tl.minimum(tl.maximum(run.length - first, begin), TILE.vector).to(tl.int32)
    return (element - begin).to(tl.uint32) < (end - begin).to(tl.uint32)


@triton.jit
def load_chunks(
    inputs: tl.tuple,
    vectors: Vectors,
    starts: Vectors,
    run: Run,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    FIRST: tl.constexpr = 0,
) -> tl.tuple:
    """Each input's, from FIRST on. One that is the same throughout a slice is read at its start.

    The compiler then works only once on what repeats within a thread.
    """
    chunks: tl.tuple = ()
    for i in tl.static_range(FIRST, len(inputs)):
        if INPUTS.is_per_slice[i]:
            value = load_values(inputs[i], starts, run, static(TILE.one_slot), INPUTS, i)
            chunks += (broadcast(value, static(TILE.chunk_shape)),)
        else:
            chunks += (load_values(inputs[i], vectors, run, TILE, INPUTS, i),)
    return chunks


@triton.jit
def mapped(loaded: tl.tuple, selected: tl.tensor, INPUTS: tl.constexpr) -> tl.tuple:
    """One value from those of the inputs, and their mask if there is one, or else `selected`."""
    values: tl.tuple = ()
    for i in tl.static_range(len(loaded)):
        value = loaded[i]
        if INPUTS.casts[i] is not None:
            value = convert(value, static(INPUTS.casts[i]))
        values += (value,)
    if INPUTS.has_mask:
        selected = values[-1] != 0
        values = values[:-1]
    if INPUTS.map is None:
        return values if len(values) > 1 else values[0], selected
    else:
        value = INPUTS.map(*values)
        if INPUTS.mapped_cast is not None and isinstance(value, tl.tensor):
            value = convert(value, static(INPUTS.mapped_cast))
        return value, selected


@triton.jit
def load_values(
    base: tl.tensor,
    vectors: Vectors,
    run: Run,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> Value:
    """One input's chunk."""
    ELEMENT: tl.constexpr = INPUTS.elements[INDEX]
    WIDTH: tl.constexpr = TILE.vector if INPUTS.is_dense[INDEX] else 1
    # As a matrix of vectors: Triton's versions differ in how they spread threads over more axes.
    offset, needed = as_column(vectors.offsets[INDEX], TILE), as_column(vectors.needed, TILE)
    element = tl.arange(0, WIDTH)[None, :]
    if TILE.windowed and INPUTS.is_dense[INDEX]:
        offset = (offset + run.skew) & -WIDTH
        # A vector load would read past the end of the input's last, incomplete vector. That one
        # is read by elements, and stands in for every vector that is not loaded.
        last = run.end & -WIDTH
        tail = tl.load(base + last + element, last + element < run.end)
        stored = tl.load(in_vectors(base, offset + element, WIDTH), needed & (offset < last), tail)
    else:
        stored = load(base, offset + element, needed, ELEMENT, WIDTH)
    return as_value([from_matrix(part, TILE) for part in as_parts(decode(stored, ELEMENT))])


@triton.jit
def from_matrix(matrix: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    tile = tl.reshape(matrix, (TILE.unroll, TILE.rows, TILE.lanes, TILE.columns, matrix.shape[1]))
    return as_chunk(tile, TILE)


@triton.jit
def as_column(tile: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    return tl.reshape(
        tl.broadcast_to(tile, (TILE.unroll, TILE.rows, TILE.lanes, TILE.columns, 1)),
        (TILE.vectors, 1),
    )


@triton.jit
def as_chunk(tile: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """Regroup a tile's axes, which moves no data between threads."""
    tile = tl.broadcast_to(tile, TILE.shape)
    if TILE.reduces_vector:
        tile = tl.permute(tile, (0, 4, 1, 2, 3))
    return tl.reshape(tile, TILE.chunk_shape)
