"""Loads a tile of every input and turns it into one chunk of values for the reducers.

A tile has the axes [unroll, rows, lanes, columns, vector]; `Tile` says what each is. A chunk has
the axes [within a thread, rows, lanes, kept columns].
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.elements import Element, Value, convert, decode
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


@triton.constexpr_function
def other_axes(axis: int, rank: int) -> tuple[int, ...]:
    return tuple(other for other in range(rank) if other != axis)


@triton.jit
def phase(offsets: tl.tuple, run: Run, TILE: tl.constexpr, INPUTS: tl.constexpr) -> tl.tensor:
    """How many elements before its offset each aligned vector starts."""
    if TILE.windowed:
        return ((offsets[INPUTS.is_dense.index(True)] + run.skew) & (TILE.vector - 1)).to(tl.int32)
    else:
        return 0


@triton.jit
def load_chunk(
    inputs: tl.tuple,
    offsets: tl.tuple,
    needed: tl.tensor,
    run: Run,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
) -> tl.tuple:
    """The mapped values at `offsets`, and which of them the `where=` mask selects."""
    values: tl.tuple = ()
    for i in tl.static_range(len(inputs)):
        stored = _load(inputs[i], offsets[i], needed, run, TILE, INPUTS, i)
        values += (_as_values(decode(stored, static(INPUTS.elements[i])), TILE),)
    return mapped(values, as_chunk(tl.full((), True, tl.int1), TILE), INPUTS)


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
        return values[0], selected
    elif INPUTS.mapped_cast is not None:
        return convert(INPUTS.map(*values), static(INPUTS.mapped_cast)), selected
    else:
        return INPUTS.map(*values), selected


@triton.jit
def _load(
    base: tl.tensor,
    offset: tl.tensor,
    needed: tl.tensor,
    run: Run,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    INDEX: tl.constexpr,
) -> tl.tensor:
    ELEMENT: tl.constexpr = INPUTS.elements[INDEX]
    WIDTH: tl.constexpr = TILE.vector if INPUTS.is_dense[INDEX] else 1
    # As a matrix of vectors: Triton's versions differ in how they spread threads over more axes.
    offset, needed = _as_column(offset, TILE), _as_column(needed, TILE)
    element = tl.arange(0, WIDTH)[None, :]
    if TILE.windowed and INPUTS.is_dense[INDEX]:
        offset = (offset + run.skew) & -WIDTH
        # A vector load would read past the end of the input's last, incomplete vector. That one
        # is read by elements, and stands in for every vector that is not loaded.
        last = run.end & -WIDTH
        tail = tl.load(base + last + element, last + element < run.end)
        return tl.load(in_vectors(base, offset + element, WIDTH), needed & (offset < last), tail)
    else:
        return load(base, offset + element, needed, ELEMENT, WIDTH)


@triton.jit
def _as_values(matrix: Value, TILE: tl.constexpr) -> Value:
    if isinstance(matrix, tl.tensor):
        return _from_matrix(matrix, TILE)
    else:
        return _from_matrix(matrix[0], TILE), _from_matrix(matrix[1], TILE)


@triton.jit
def _from_matrix(matrix: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    tile = tl.reshape(matrix, (TILE.unroll, TILE.rows, TILE.lanes, TILE.columns, matrix.shape[1]))
    return as_chunk(tile, TILE)


@triton.jit
def _as_column(tile: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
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
