"""The full, inner and outer reduction kernels, and the merge of their partial states.

Grid axis 0 counts tiles of results. Grid axis 1 counts splits, which take turns along the
reduced axes and leave partial states that `merge_kernel` combines in a fixed order.
"""

import triton
import triton.language as tl

from tritensor.jit.folding import either
from tritensor.jit.indexing import (
    Group,
    add_offsets,
    coordinates,
    offsets,
    whole_vectors,
)
from tritensor.jit.memory import in_vectors
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import static
from tritensor.ops.reduce.kernels.loading import (
    Run,
    Vectors,
    as_chunk,
    in_run,
    load_chunks,
    mapped,
    phase,
    slots_from,
    tile_range,
)
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import (
    absorb,
    by_statistic,
    combine_rows,
    halve_states,
    identity_states,
    in_a_row,
    reduce_states,
    write,
)


@triton.jit
def full_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    slots: Group,
    run: Run,
    count: tl.tensor,
    parameters: Parameters,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Reduces every axis."""
    await_previous_kernel(JOB.overlaps, JOB.is_partial)
    origins = [tl.zeros((), tl.int32) for _ in inputs]
    PASSES: tl.constexpr = BLOCK_SIZE * ELEMENTS_PER_THREAD // TILE.values_per_pass
    states = _reduce_runs(
        inputs, origins, _everywhere(), slots, run, parameters, PASSES, TILE, INPUTS, JOB
    )
    split = tl.full((1, 1), tl.program_id(1), tl.int32)
    write(states, count, parameters, outputs, [split for _ in outputs], split >= 0, JOB)


@triton.jit
def inner_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    rows: Group,
    slots: Group,
    run: Run,
    count: tl.tensor,
    parameters: Parameters,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Reduces axes that include the fastest in memory. Each row gives one result."""
    await_previous_kernel(JOB.overlaps, JOB.is_partial)
    first_row = tl.program_id(0).to(rows.total.dtype) * TILE.rows
    row = first_row + tile_range(TILE.rows, 1)
    origins = offsets(row, rows)[: len(inputs)]
    PASSES: tl.constexpr = BLOCK_SIZE * ELEMENTS_PER_THREAD // TILE.values_per_pass
    states = _reduce_runs(
        inputs, origins, row < rows.total, slots, run, parameters, PASSES, TILE, INPUTS, JOB
    )

    row = first_row + tl.arange(0, TILE.rows)[:, None]
    targets = _in_split(offsets(row, rows)[len(inputs) :], rows.total, JOB)
    write(states, count, parameters, outputs, targets, row < rows.total, JOB)


@triton.jit
def outer_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    rows: Group,
    columns: Group,
    slots: Group,
    run: Run,
    count: tl.tensor,
    parameters: Parameters,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Keeps the fastest axis in memory, the columns. Each row gives a result for each column."""
    await_previous_kernel(JOB.overlaps, JOB.is_partial)
    column_tiles = tl.cdiv(columns.total, TILE.results_per_row)
    first_row = (tl.program_id(0) // column_tiles).to(rows.total.dtype) * TILE.rows
    first_column = (tl.program_id(0) % column_tiles) * TILE.results_per_row
    row = first_row + tile_range(TILE.rows, 1)
    column = first_column + tile_range(TILE.columns, 3) * TILE.vector
    row_origins = offsets(row, rows)[: len(inputs)]
    origins = add_offsets(row_origins, offsets(column, columns))

    # The plan spaces a lane's slots so that they all have the phase of its first.
    lane_origins = add_offsets(row_origins, offsets(tile_range(TILE.lanes, 2), slots))
    shift = phase(lane_origins, run, TILE, INPUTS)
    live = (row < rows.total) & (column - shift < run.length)
    member = 0
    if TILE.group > 1:
        member = (column + tile_range(TILE.vector, 4) - shift) // columns.total

    states = identity_states(static(TILE.state_shape), JOB)
    PASSES: tl.constexpr = BLOCK_SIZE * ELEMENTS_PER_THREAD // TILE.values_per_pass
    for step in range(_first_step(slots, PASSES, TILE), slots.total, _stride(slots, PASSES, TILE)):
        for turn in range(PASSES):
            start = step + turn * TILE.slots
            slot = slots_from(start, TILE)
            along = offsets(slot, slots)
            source = inputs, add_offsets(origins, along), Vectors(origins, live), run, parameters
            indices = tl.zeros((), tl.int32), along[-1] + member
            if (start + TILE.slots) * TILE.group <= count:
                states = _absorb(states, source, indices, live, _everywhere(), TILE, INPUTS, JOB)
            else:
                needed, inside = live & (slot < slots.total), member < count - slot * TILE.group
                states = _absorb(states, source, indices, needed, inside, TILE, INPUTS, JOB)
    if TILE.windowed:
        states = [_realign(parts, shift, columns.total, TILE) for parts in states]
    states = reduce_states(halve_states(states, TILE.halvings, JOB), 1, True, JOB)

    row = first_row + tl.arange(0, TILE.rows)[:, None]
    place = tl.arange(0, TILE.result_columns)[None, :]
    column = first_column + place
    if TILE.windowed:
        is_result = (column < columns.total) & (place < TILE.results_per_row)
    else:
        is_result = whole_vectors(column, columns.total, TILE.vector)
    targets = add_offsets(offsets(row, rows), offsets(column, columns))[len(inputs) :]
    targets = _in_split(targets, rows.total * columns.total, JOB)
    write(states, count, parameters, outputs, targets, (row < rows.total) & is_result, JOB)


@triton.jit
def merge_kernel(
    partials: tl.tuple,
    outputs: tl.tuple,
    kept: Group,
    splits: tl.tensor,
    count: tl.tensor,
    parameters: Parameters,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    SPLIT_LANES: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Combines arrays of [split, result] partial states, and finishes the results."""
    await_previous_kernel(JOB.overlaps, True)
    WIDTH: tl.constexpr = BLOCK_SIZE * ELEMENTS_PER_THREAD // SPLIT_LANES
    result = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)[None, :]
    states = identity_states((SPLIT_LANES, WIDTH), JOB)
    for first in range(0, splits, SPLIT_LANES):
        split = first + tl.arange(0, SPLIT_LANES)[:, None]
        present = (split < splits) & (result < kept.total)
        offset = split * kept.total + result
        loaded = [tl.load(in_vectors(base, offset, 1), present) for base in partials]
        parts = either(present, loaded, in_a_row(identity_states((), JOB)))
        states = by_statistic(combine_rows(in_a_row(states), parts, JOB), JOB)
    states = reduce_states(states, 0, True, JOB)
    write(states, count, parameters, outputs, offsets(result, kept), result < kept.total, JOB)


@triton.jit
def _reduce_runs(
    inputs: tl.tuple,
    origins: tl.tuple,
    live: tl.tensor,
    slots: Group,
    run: Run,
    parameters: Parameters,
    PASSES: tl.constexpr,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """This split's state of each row, where a row is one or more runs and a slot is a vector."""
    first_shift = phase(origins, run, TILE, INPUTS)
    states = identity_states(static(TILE.state_shape), JOB)
    for step in range(_first_step(slots, PASSES, TILE), slots.total, _stride(slots, PASSES, TILE)):
        for turn in range(PASSES):
            start = step + turn * TILE.slots
            slot = slots_from(start, TILE)
            along = offsets(slot, slots)
            places = add_offsets(origins, along)
            shift = phase(places, run, TILE, INPUTS)
            element = tile_range(TILE.vector, 4)
            if len(slots.divisors) == 0:
                origin = (start + tile_range(TILE.lanes, 2)).to(JOB.index_type) * TILE.vector
                steps = tile_range(TILE.unroll, 0) * (TILE.lanes * TILE.vector) + element
                indices = origin - first_shift, steps
            else:
                indices = tl.zeros((), tl.int32), along[-1] + (element - shift) * run.index_stride
            if TILE.windowed:
                is_whole = (start > 0) & (start + TILE.slots <= run.length // TILE.vector)
            else:
                is_whole = start + TILE.slots <= slots.total
            source = inputs, places, Vectors(origins, live), run, parameters
            if is_whole:
                states = _absorb(states, source, indices, live, _everywhere(), TILE, INPUTS, JOB)
            else:
                inside = slot < slots.total
                needed = live & inside
                if TILE.windowed:
                    first = coordinates(slot, slots)[0].to(run.length.dtype) * TILE.vector - shift
                    inside = in_run(tl.where(inside, first, run.length), element, run, TILE)
                states = _absorb(states, source, indices, needed, inside, TILE, INPUTS, JOB)
    return reduce_states(states, 1, TILE.spans_warps, JOB)


@triton.jit
def _everywhere() -> tl.tensor:
    return tl.full((), True, tl.int1)


@triton.jit
def _first_step(slots: Group, PASSES: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    return tl.program_id(1).to(slots.total.dtype) * (PASSES * TILE.slots)


@triton.jit
def _stride(slots: Group, PASSES: tl.constexpr, TILE: tl.constexpr) -> tl.tensor:
    return tl.num_programs(1).to(slots.total.dtype) * (PASSES * TILE.slots)


@triton.jit
def _absorb(
    states: tl.tuple,
    source: tl.tuple,
    indices: tl.tuple,
    needed: tl.tensor,
    inside: tl.tensor,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """Load the `needed` vectors of a tile, and add the elements that are `inside` to the states.

    Callers branch on whether a tile has padding, since narrow values leave no time to mask each
    of them. Loaded before that branch, each would cross it in a register of its own.
    """
    inputs, places, starts, run, parameters = source
    loaded = load_chunks(inputs, Vectors(places, needed), starts, run, TILE, INPUTS)
    values, selected = mapped(loaded, as_chunk(_everywhere(), TILE), INPUTS)
    origin, steps = indices
    if TILE.reduces_vector:
        origin = tl.broadcast_to(origin, (1, TILE.rows, TILE.lanes, 1, 1))
        origin = tl.reshape(origin, TILE.state_shape)
    origin = (origin.to(JOB.index_type) + run.first_index).to(JOB.index_type)
    indices = origin, as_chunk(steps.to(JOB.index_type), TILE)
    return absorb(states, values, indices, selected & as_chunk(inside, TILE), parameters, JOB)


@triton.jit
def _realign(parts: tl.tuple, shift: tl.tensor, width: tl.tensor, TILE: tl.constexpr) -> tl.tuple:
    """Move each lane's states from their place in its window to their column."""
    WINDOW: tl.constexpr = TILE.columns * TILE.vector
    place = tl.arange(0, WINDOW)
    source = place // TILE.result_columns * width.to(tl.int32) + place % TILE.result_columns
    source = tl.reshape(shift, (TILE.rows, TILE.lanes, 1)) + source
    source = tl.minimum(source, WINDOW - 1)
    return [
        tl.reshape(
            tl.gather(part, source, 2), (TILE.rows, TILE.lanes * TILE.group, TILE.result_columns)
        )
        for part in parts
    ]


@triton.jit
def _in_split(targets: tl.tuple, results: tl.tensor, JOB: tl.constexpr) -> tl.tuple:
    if JOB.is_partial:
        targets = [target + tl.program_id(1) * results for target in targets]
    return targets
