"""Reduces segments, with the work shared by elements.

A segment is cut into *pieces* of a fixed length, counted from its own start. The segment kernel
folds each first piece. Every other piece is some block's item, and leaves a partial state. Those
states form segments one *level* up, which are cut in turn. So no block walks far, and a segment's
bits do not depend on its place.

A later piece follows a whole piece of its own segment, so no two start within one piece's length.
The start divided by that length thus numbers the items, with no prefix sum.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.compat.triton_internals import require
from tritensor.jit.folding import either, reduce_parts
from tritensor.jit.indexing import add_offsets, offsets
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static, static
from tritensor.ops.reduce.kernels.loading import (
    Inputs,
    Vectors,
    as_chunk,
    as_column,
    load_chunks,
    mapped,
    slots_from,
    tile_range,
)
from tritensor.ops.reduce.kernels.target import Target, write_tile
from tritensor.ops.reduce.plan.tiling import Tile
from tritensor.ops.segment.indices import BAD_GROUPS, BAD_OFFSETS
from tritensor.ops.slices.tiles import Walk
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import (
    absorb,
    by_statistic,
    combine_rows,
    identity_states,
    in_a_row,
    reduce_states,
    write,
)

_BAD_OFFSETS, _BAD_GROUPS = tl.constexpr(BAD_OFFSETS), tl.constexpr(BAD_GROUPS)


class Segments(NamedTuple):
    count: Any
    length: Any
    """Of the axis."""
    first_shift: Any
    """The base-2 logarithm of a piece's length among the values, and then among partial states."""
    shift: Any


class Partials(Static):
    tile: Tile
    inputs: Inputs


@triton.jit
def owners_kernel(
    ends: tl.tuple,
    owners: tl.tuple,
    segments: Segments,
    halvings: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    """Finds the segment of one value in each piece's length, by bisection."""
    await_previous_kernel(OVERLAPS, True)
    item = tl.program_id(0).to(segments.length.dtype) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    position, passed = item << segments.first_shift, tl.zeros((BLOCK_SIZE,), segments.count.dtype)
    for step in range(halvings):
        tried = passed + (tl.full((), 1, passed.dtype) << (halvings - 1 - step))
        is_within = tried < segments.count
        passed = tl.where(
            is_within & (tl.load(ends[0] + tried - 1, is_within) <= position), tried, passed
        )
    tl.store(owners[0] + item, passed, position <= segments.length)


@triton.jit
def pieces_kernel(
    inputs: tl.tuple,
    bounds: tl.tuple,
    order: tl.tuple,
    owners: tl.tuple,
    below: tl.tuple,
    above: tl.tuple,
    walk: Walk,
    segments: Segments,
    level: tl.tensor,
    parameters: Parameters,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    PARTIALS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Folds later pieces: of the values, or else of the partial states `below`."""
    await_previous_kernel(JOB.overlaps, True)
    first_item, first_column = _corner(walk, segments.length, TILE)
    item, spacing = first_item + tile_range(TILE.rows, 1), level * segments.shift
    is_live = item <= segments.length >> (segments.first_shift + spacing)
    owner = _gather(owners[0], item << spacing, is_live, static(TILE.one_slot))
    start, end = _clamped(_bounds(bounds, owner, is_live, TILE), segments)
    shift = segments.first_shift
    for _ in range(level):
        start, end = _level_above(start, end, shift)
        shift = segments.shift
    first, last = _level_above(start, end, shift)
    is_piece = (first <= item) & (item < last)
    start = tl.where(is_piece, start + ((item - first + 1) << shift), end)

    states, span = identity_states(static(TILE.state_shape), JOB), _first_piece(start, end, shift)
    if len(below) > 0:
        states = _fold_partials(states, below, 0, walk, first_column, span, PARTIALS, JOB)
    else:
        source = inputs, order, walk, parameters
        states = _fold_values(states, source, first_column, span, TILE, INPUTS, JOB)
    states = reduce_states(states, 1, True, JOB)
    item = first_item + tl.arange(0, TILE.rows)[:, None]
    column = first_column + tl.arange(0, TILE.state_shape[2])[None, :]
    is_live = item <= segments.length >> (segments.first_shift + spacing)
    at = item.to(tl.int64) * walk.kept.total + column
    write(
        states, 0, parameters, above, [at for _ in above], is_live & (column < walk.kept.total), JOB
    )


@triton.jit
def segment_kernel(
    inputs: tl.tuple,
    bounds: tl.tuple,
    order: tl.tuple,
    partials: tl.tuple,
    outputs: tl.tuple,
    walk: Walk,
    segments: Segments,
    levels: tl.tensor,
    target: Target,
    count: tl.tensor,
    parameters: Parameters,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    PARTIALS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Folds each segment's first piece at every level, and finishes its results."""
    await_previous_kernel(JOB.overlaps)
    first, first_column = _corner(walk, segments.count, TILE)
    segment = first + tile_range(TILE.rows, 1)
    start, end = _bounds(bounds, segment, segment < segments.count, TILE)
    if len(order) > 0:
        is_whole = ((segment > 0) | (start == 0)) & (
            (segment != segments.count - 1) | (end == segments.length)
        )
        require(is_whole, _BAD_GROUPS)
    else:
        is_valid = (start >= 0) & (start <= end) & (end <= segments.length)
        require(is_valid, _BAD_OFFSETS)
    start, end = _clamped((start, end), segments)

    states, shift = identity_states(static(TILE.state_shape), JOB), segments.first_shift
    source, span = (inputs, order, walk, parameters), _first_piece(start, end, shift)
    states = _fold_values(states, source, first_column, span, TILE, INPUTS, JOB)
    base, size = tl.zeros_like(segments.length), segments.length
    for _ in range(levels):
        start, end = _level_above(start, end, shift)
        size, shift = size >> shift, segments.shift
        span = _first_piece(start, end, shift)
        states = _fold_partials(states, partials, base, walk, first_column, span, PARTIALS, JOB)
        base += size + 1
    corner = tl.zeros((), tl.int32), first, first_column
    states = reduce_states(states, 1, True, JOB)
    write_tile(states, count, parameters, outputs, target, corner, 0, JOB)


@triton.jit
def _corner(walk: Walk, rows: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    WIDTH: tl.constexpr = TILE.state_shape[2]
    across = tl.cdiv(walk.kept.total, WIDTH)
    return (tl.program_id(0) // across).to(rows.dtype) * TILE.rows, tl.program_id(
        0
    ) % across * WIDTH


@triton.jit
def column_starts(walk: Walk, first_column: tl.tensor, TILE: tl.constexpr) -> Vectors:
    column = first_column + tile_range(TILE.columns, 3) * TILE.vector
    return Vectors(offsets(column, walk.kept), column < walk.kept.total)


@triton.jit
def _gather(base: tl.tensor, at: tl.tensor, wanted: tl.tensor, TILE: tl.constexpr) -> tl.tensor:
    """A number for each vector, read as the tile is so that the compiler lays both out alike."""
    numbers = tl.load(base + as_column(at, TILE), as_column(wanted, TILE), 0)
    return tl.reshape(numbers, (TILE.unroll, TILE.rows, TILE.lanes, TILE.columns, 1))


@triton.jit
def _bounds(
    bounds: tl.tuple, segment: tl.tensor, is_live: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    return [_gather(base, segment, is_live, static(TILE.one_slot)) for base in bounds]


@triton.jit
def _clamped(span: tl.tuple, segments: Segments) -> tl.tuple:
    """Bad offsets must read nothing stray before their assertion ends the launch."""
    start = tl.minimum(tl.maximum(span[0], 0), segments.length)
    end = tl.minimum(tl.maximum(span[1], start), segments.length)
    return start.to(segments.length.dtype), end.to(segments.length.dtype)


@triton.jit
def _level_above(start: tl.tensor, end: tl.tensor, shift: tl.tensor) -> tl.tuple:
    """Where the later pieces' states lie."""
    first = (start >> shift) + 1
    return first, first + (tl.maximum(end - start - 1, 0) >> shift)


@triton.jit
def _first_piece(start: tl.tensor, end: tl.tensor, shift: tl.tensor) -> tl.tuple:
    """Its start and its length."""
    return start, tl.minimum(end - start, tl.full((), 1, tl.int32) << shift).to(tl.int32)


@triton.jit
def _longest(lengths: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(tl.max(tl.max(tl.max(lengths, 4), 3), 2), 1), 0)


@triton.jit
def _where_unfinished(
    is_unfinished: tl.tensor, new: tl.tuple, old: tl.tuple, TILE: tl.constexpr, JOB: tl.constexpr
) -> tl.tuple:
    """Even a step without values may round a state, and neighbours set how many there are."""
    chosen = tl.reshape(as_chunk(is_unfinished, static(TILE.one_slot)), static(TILE.state_shape))
    return by_statistic(either(chosen, new, in_a_row(old)), JOB)


@triton.jit
def _fold_values(
    states: tl.tuple,
    source: tl.tuple,
    first_column: tl.tensor,
    span: tl.tuple,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    inputs, order, walk, parameters = source
    start, length = span
    starts = column_starts(walk, first_column, TILE)
    for step in range(0, _longest(length), TILE.slots):
        position, inside = start + slots_from(step, TILE), slots_from(step, TILE) < length
        if len(order) > 0:
            position = _gather(order[0], position, inside, TILE).to(position.dtype)
        at = add_offsets(offsets(position, walk.slots)[:-1], starts.offsets)
        loaded = load_chunks(
            inputs, Vectors(at, inside & starts.needed), starts, walk.run, TILE, INPUTS
        )
        values, selected = mapped(loaded, tl.full((), True, tl.int1), INPUTS)
        indices = tl.zeros((), tl.int32), as_chunk(position.to(JOB.index_type), TILE)
        new = absorb(states, values, indices, selected & as_chunk(inside, TILE), parameters, JOB)
        states = _where_unfinished(length > step, in_a_row(new), states, TILE, JOB)
    return states


@triton.jit
def _fold_partials(
    states: tl.tuple,
    partials: tl.tuple,
    base: tl.tensor,
    walk: Walk,
    first_column: tl.tensor,
    span: tl.tuple,
    PARTIALS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """They lie as [item, column], and this level's start at `base`."""
    TILE: tl.constexpr = PARTIALS.tile
    start, length = span
    column = first_column + tile_range(TILE.columns, 3) * TILE.vector
    for step in range(0, _longest(length), TILE.slots):
        inside = slots_from(step, TILE) < length
        at = (base + start + slots_from(step, TILE)).to(tl.int64) * walk.kept.total + column
        vectors = Vectors([at for _ in partials], inside & (column < walk.kept.total))
        loaded = load_chunks(partials, vectors, vectors, walk.run, TILE, static(PARTIALS.inputs))
        parts = either(as_chunk(inside, TILE), loaded, in_a_row(identity_states((), JOB)))
        new = combine_rows(in_a_row(states), reduce_parts(parts, 0, combine_rows, JOB), JOB)
        states = _where_unfinished(length > step, new, states, TILE, JOB)
    return states
