"""Locates, loads and stores a reduction's tiles, where results have the inputs' shape.

A *piece* is one tile's worth of some slices. A tile has no rows on the outer path, where all kept
axes count as columns.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.elements import as_parts, as_value, encode
from tritensor.jit.indexing import Group, add_offsets, offsets
from tritensor.jit.memory import store
from tritensor.jit.static import Static, static
from tritensor.ops.reduce.kernels.loading import (
    Run,
    Vectors,
    as_chunk,
    as_column,
    in_run,
    phase,
    tile_range,
)
from tritensor.ops.reduce.plan.tiling import Tile


class Stores(Static):
    tile: Tile
    """If it is not the loaded one, a thread's slots were neighbours, and are now several threads'.
    Each store then fills whole sectors."""
    first: int
    """The first result's position among the tensors."""
    widths: tuple[int, ...]
    """For each result, that of its aligned stores."""


class Walk(NamedTuple):
    """Strides are those of the inputs, and then of the results."""

    kept: Group
    slots: Group
    run: Run


class Place(NamedTuple):
    """Where a tile lies."""

    vectors: Vectors
    starts: Vectors
    """Of its slices."""
    whole: Any
    """Which vectors are in the slices."""
    inside: Any
    """Which elements are."""
    index: Any


@triton.jit
def slice_starts(walk: Walk, tile: tl.tensor, TILE: tl.constexpr) -> Vectors:
    first = tile.to(walk.kept.total.dtype) * TILE.slices
    number = first + tile_range(TILE.rows, 1) + tile_range(TILE.columns, 3) * TILE.vector
    return Vectors(offsets(number, walk.kept), number < walk.kept.total)


@triton.jit
def locate(
    walk: Walk, tile: tl.tensor, slot: tl.tensor, TILE: tl.constexpr, INPUTS: tl.constexpr
) -> Place:
    starts, along = slice_starts(walk, tile, TILE), offsets(slot, walk.slots)
    at = add_offsets(along[:-1], starts.offsets)
    UNSIGNED: tl.constexpr = tl.uint64 if slot.dtype == tl.int64 else tl.uint32
    needed = starts.needed & (slot.to(UNSIGNED) < walk.slots.total.to(UNSIGNED))
    element = tile_range(TILE.vector if TILE.reduces_vector else 1, 4)
    shift = phase(at, walk.run, TILE, INPUTS)
    index = along[-1] + (element - shift) * walk.run.index_stride
    whole, inside = needed, needed
    if TILE.windowed:
        first = slot.to(walk.run.length.dtype) * TILE.vector - shift
        first = tl.where(needed, first, walk.run.length)
        whole = (first >= 0) & (first + TILE.vector <= walk.run.length)
        inside = in_run(first, element, walk.run, TILE)
    return Place(Vectors(at, needed), starts, whole, inside, index)


@triton.jit
def store_chunks(
    chunks: tl.tuple,
    outputs: tl.tuple,
    walk: Walk,
    place: Place,
    LOADED: tl.constexpr,
    INPUTS: tl.constexpr,
    STORES: tl.constexpr,
) -> None:
    """The chunks are of the LOADED tile, and the place is that of the stored one."""
    TILE: tl.constexpr = STORES.tile
    element, whole = tl.arange(0, TILE.vector)[None, :], as_column(place.whole, TILE)
    for i in tl.static_range(len(outputs)):
        at = as_column(place.vectors.offsets[STORES.first + i], TILE)
        parts = [as_matrix(part, LOADED, LOADED != TILE) for part in as_parts(chunks[i])]
        stored = encode(as_value(parts), static(INPUTS.elements[STORES.first + i]))
        if TILE.windowed:
            at = ((at + walk.run.skew) & -TILE.vector) + element
            is_end = as_matrix(as_chunk(place.inside, TILE), TILE, False) & ~whole
            store(outputs[i], at, stored, is_end, STORES.widths[i])
        elif INPUTS.is_dense[STORES.first + i] or TILE.vector == 1:
            at += element
        else:  # Only a fixed order has vectors that a result's strides do not allow.
            at += element * (walk.slots.strides[STORES.first + i][0] // TILE.vector)
        store(outputs[i], at, stored, whole, STORES.widths[i])


@triton.jit
def as_matrix(chunk: tl.tensor, TILE: tl.constexpr, UNROLL_IS_FASTEST: tl.constexpr) -> tl.tensor:
    """One row for each vector. Without UNROLL_IS_FASTEST, it is the inverse of `from_matrix`."""
    chunk = tl.broadcast_to(chunk, TILE.chunk_shape)
    if TILE.reduces_vector:
        chunk = tl.reshape(chunk, (TILE.unroll, TILE.vector, TILE.rows, TILE.lanes))
        chunk = tl.permute(chunk, (2, 3, 0, 1) if UNROLL_IS_FASTEST else (0, 2, 3, 1))
    return tl.reshape(chunk, (TILE.vectors, TILE.vector))
