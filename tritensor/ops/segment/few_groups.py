"""Reduces by few groups without sorting: each value meets every group's state, under a mask."""

import triton
import triton.language as tl

from tritensor.compat.triton_internals import require
from tritensor.jit.elements import broadcast
from tritensor.jit.indexing import add_offsets, offsets
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import static
from tritensor.ops.reduce.kernels.loading import Vectors, as_chunk, load_chunks, mapped, slots_from
from tritensor.ops.reduce.kernels.target import Target, write_tile
from tritensor.ops.segment.indices import BAD_GROUPS
from tritensor.ops.segment.kernels import column_starts
from tritensor.ops.slices.tiles import Walk
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import absorb, identity_states, reduce_states

_BAD_GROUPS = tl.constexpr(BAD_GROUPS)


@triton.jit
def groups_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    walk: Walk,
    target: Target,
    count: tl.tensor,
    parameters: Parameters,
    TILE: tl.constexpr,
    GROUPED: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """The last input is the groups. GROUPED is the TILE with a row for each group of a block."""
    await_previous_kernel(JOB.overlaps, JOB.is_partial)
    groups = target.view.first.total
    down = tl.cdiv(groups, GROUPED.rows)
    first_group = tl.program_id(0) % down * GROUPED.rows
    first_column = (tl.program_id(0) // down).to(walk.kept.total.dtype) * TILE.columns
    group = first_group + tl.arange(0, GROUPED.rows)[None, :, None, None]
    starts, length = column_starts(walk, first_column, TILE), walk.slots.total

    states = identity_states(static(GROUPED.state_shape), JOB)
    is_valid = tl.full(static(TILE.chunk_shape), True, tl.int1)
    first = tl.program_id(1).to(length.dtype) * TILE.slots
    for step in range(0, length - first, tl.num_programs(1) * TILE.slots):
        position = slots_from(first + step, TILE)
        at, inside = (
            add_offsets(offsets(position, walk.slots)[:-1], starts.offsets),
            position < length,
        )
        loaded = load_chunks(
            inputs, Vectors(at, inside & starts.needed), starts, walk.run, TILE, INPUTS
        )
        is_valid &= (loaded[-1] >= 0) & (loaded[-1] < groups)
        own = tl.where(as_chunk(inside, TILE), loaded[-1].to(tl.int32), -1)
        for_each_group = [broadcast(each, static(GROUPED.chunk_shape)) for each in loaded[:-1]]
        values, selected = mapped(for_each_group, tl.full((), True, tl.int1), INPUTS)
        index = tl.broadcast_to(as_chunk(position.to(JOB.index_type), TILE), GROUPED.chunk_shape)
        indices = tl.zeros((), tl.int32), index
        states = absorb(states, values, indices, selected & (own == group), parameters, JOB)
    require(is_valid, _BAD_GROUPS)
    corner = tl.zeros((), tl.int32), first_group, first_column
    states = reduce_states(states, 1, True, JOB)
    write_tile(states, count, parameters, outputs, target, corner, tl.program_id(1), JOB)
