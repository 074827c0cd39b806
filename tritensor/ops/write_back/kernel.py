"""The write-back kernel. It reads a slice that fits in a block's registers once.

A longer slice is relayed. A block then folds one piece and finishes an earlier one, which it reads
again while that is still in the L2 cache.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.elements import Element, convert
from tritensor.jit.folding import last_along
from tritensor.jit.indexing import offsets
from tritensor.jit.memory import store
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.results import store_results
from tritensor.jit.static import Static, static
from tritensor.ops.reduce.kernels.loading import (
    as_chunk,
    as_column,
    load_chunks,
    mapped,
    slots_from,
)
from tritensor.ops.reduce.plan.tiling import Tile
from tritensor.ops.slices.relay import Grid, pass_on, take_ticket, whole_state
from tritensor.ops.slices.tiles import Place, Walk, as_matrix, locate, store_chunks
from tritensor.reducers.parameters import as_floats
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import (
    absorb,
    by_statistic,
    identity_states,
    in_a_row,
    reduce_states,
    results_of,
)


class Task(Static):
    function: triton.JITFunction
    """Of the inputs, the statistics and the `NUMBERS`. It returns the results, the terms of the
    totals, and then what is stored for each slice."""
    read: int
    """How many of the inputs the statistics are of."""
    statistics: tuple[Element, ...]
    numbers: Element
    one_slice: Tile
    stages: int
    """How many tiles a block that adds totals has in flight."""


class Sources(NamedTuple):
    inputs: Any
    walk: Walk
    count: Any
    numbers: Any
    parameters: Parameters


@triton.jit
def write_back_kernel(
    inputs: tl.tuple,
    board: tl.tuple,
    outputs: tl.tuple,
    partial_totals: tl.tuple,
    summaries: tl.tuple,
    walk: Walk,
    grid: Grid,
    lag: tl.tensor,
    count: tl.tensor,
    numbers: tl.tuple,
    parameters: Parameters,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    STORES: tl.constexpr,
    TASK: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """In a relay, the piece that a block finishes lies `lag` tickets back."""
    await_previous_kernel(JOB.overlaps)
    sources, targets = Sources(inputs, walk, count, numbers, parameters), (outputs, summaries)
    if len(board) > 0:
        ticket = take_ticket(board)
        if ticket < grid.tiles * grid.pieces:
            tile, piece = ticket // grid.pieces, ticket % grid.pieces
            place, loaded = _load(sources, tile, piece, TILE, INPUTS, TASK)
            total = _fold(loaded, place, parameters, TILE, INPUTS, JOB)
            pass_on(board, grid, tile, piece, total, False, TILE, JOB)
        if ticket >= lag:
            tile, piece = (ticket - lag) // grid.pieces, (ticket - lag) % grid.pieces
            place, loaded = _load(sources, tile, piece, TILE, INPUTS, TASK)
            states = by_statistic(whole_state(board, grid, tile, TILE, JOB), JOB)
            work = tile, piece, place, loaded, states
            _finish(sources, targets, work, TILE, INPUTS, STORES, TASK, JOB)
    elif len(partial_totals) == 0:
        _whole_slices(sources, targets, tl.program_id(0), TILE, INPUTS, STORES, TASK, JOB)
    else:
        totals = [
            tl.zeros(static(TILE.chunk_shape), base.dtype.element_ty) for base in partial_totals
        ]
        block = tl.program_id(0)
        for step in tl.range(0, grid.tiles - block, tl.num_programs(0), num_stages=TASK.stages):
            tile = block + step
            terms = _whole_slices(sources, targets, tile, TILE, INPUTS, STORES, TASK, JOB)
            totals = _added(totals, terms)
        _store_totals(totals, partial_totals, walk, count, static(TASK.one_slice))


@triton.jit
def _whole_slices(
    sources: Sources,
    targets: tl.tuple,
    tile: tl.tensor,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    STORES: tl.constexpr,
    TASK: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    piece = tl.zeros((), tl.int32)
    place, loaded = _load(sources, tile, piece, TILE, INPUTS, TASK)
    parts = _fold(loaded, place, sources.parameters, TILE, INPUTS, JOB)
    in_lanes: tl.tuple = ()
    for i in tl.static_range(len(parts)):
        in_lanes += (parts[i][:, None, :],)
    work = tile, piece, place, loaded, by_statistic(in_lanes, JOB)
    return _finish(sources, targets, work, TILE, INPUTS, STORES, TASK, JOB)


@triton.jit
def _load(
    sources: Sources,
    tile: tl.tensor,
    piece: tl.tensor,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    TASK: tl.constexpr,
) -> tl.tuple:
    """The other inputs would only take up registers until the statistics are known."""
    inputs, place = sources.inputs[: TASK.read], _place(sources.walk, tile, piece, TILE, INPUTS)
    return place, load_chunks(inputs, place.vectors, place.starts, sources.walk.run, TILE, INPUTS)


@triton.jit
def _place(
    walk: Walk, tile: tl.tensor, piece: tl.tensor, TILE: tl.constexpr, INPUTS: tl.constexpr
) -> Place:
    slots = slots_from(piece.to(walk.slots.total.dtype) * TILE.slots, TILE)
    return locate(walk, tile, slots, TILE, INPUTS)


@triton.jit
def _fold(
    loaded: tl.tuple,
    place: Place,
    parameters: Parameters,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    values, selected = mapped(loaded, tl.full((), True, tl.int1), INPUTS)
    indices = tl.zeros((), tl.int32), as_chunk(place.index.to(JOB.index_type), TILE)
    states = identity_states(static(TILE.state_shape), JOB)
    valid = selected & as_chunk(place.inside, TILE)
    states = absorb(states, values, indices, valid, parameters, JOB)
    # Every lane uses its own copy, so all must have the same bits. Halving the lanes first would
    # lose the tile's layout, and so move all of it between threads.
    return in_a_row(reduce_states(states, 1, True, JOB))


@triton.jit
def _finish(
    sources: Sources,
    targets: tl.tuple,
    work: tl.tuple,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    STORES: tl.constexpr,
    TASK: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """Store a piece's results, and return its terms of the totals."""
    outputs, summaries, walk = targets[0], targets[1], sources.walk
    tile, piece, place, loaded, states = work
    loaded += load_chunks(
        sources.inputs, place.vectors, place.starts, walk.run, TILE, INPUTS, TASK.read
    )
    SHAPE: tl.constexpr = states[0][0].shape
    statistics = results_of(states, sources.count, sources.parameters, JOB)
    for i in tl.static_range(len(statistics)):
        statistic = tl.broadcast_to(convert(statistics[i], static(TASK.statistics[i])), SHAPE)
        loaded += (statistic[None, :, :, :],)
    loaded += (as_chunk(place.index, TILE), sources.count)
    results = TASK.function(*(loaded + as_floats(sources.numbers, static(TASK.numbers))))

    stored = _place(walk, tile, piece, static(STORES.tile), INPUTS)
    store_chunks(results[: len(outputs)], outputs, walk, stored, TILE, INPUTS, STORES)
    END: tl.constexpr = len(results) - len(summaries)
    if len(summaries) > 0:
        number = tile.to(walk.kept.total.dtype) * TILE.slices + tl.arange(0, TILE.slices)[None, :]
        at = offsets(number, walk.kept)[-len(summaries) :]
        is_due = number < tl.where(piece == 0, walk.kept.total, 0)
        values = [tl.reshape(value, (1, TILE.slices)) for value in last_along(results[END:], 2)]
        store_results(values, summaries, at, is_due, static(JOB.outputs))
    return [tl.where(as_chunk(place.inside, TILE), t, 0) for t in results[len(outputs) : END]]


@triton.jit
def _added(totals: tl.tuple, terms: tl.tuple) -> tl.tuple:
    sums: tl.tuple = ()
    for i in tl.static_range(len(totals)):
        sums += (totals[i] + terms[i].to(totals[i].dtype),)
    return sums


@triton.jit
def _store_totals(
    totals: tl.tuple, partials: tl.tuple, walk: Walk, count: tl.tensor, TILE: tl.constexpr
) -> None:
    """As [block, position in a slice], for `merge_kernel`."""
    slot = as_column(slots_from(0, TILE), TILE)
    at = tl.program_id(0).to(tl.int64) * count + slot * TILE.vector + tl.arange(0, TILE.vector)
    for i in tl.static_range(len(totals)):
        total = tl.sum(tl.sum(totals[i], 3, keep_dims=True), 1, keep_dims=True)
        store(partials[i], at, as_matrix(total, TILE, False), slot < walk.slots.total, 1)
