"""The scan kernel. A thread's values are neighbours, so threads meet once for each piece.

States combine only as `combine(earlier, later)`. A reverse scan mirrors the order of pieces and of
lanes, and swaps the halves of each pair within a thread.
"""

import triton
import triton.language as tl

from tritensor.jit.elements import as_parts, convert
from tritensor.jit.folding import either, last_along, scan_parts
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static, static
from tritensor.ops.reduce.kernels.loading import (
    as_chunk,
    load_chunks,
    load_values,
    mapped,
    tile_range,
)
from tritensor.ops.slices.relay import Grid, pass_on, take_ticket
from tritensor.ops.slices.tiles import Walk, locate, slice_starts, store_chunks
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import (
    by_statistic,
    combine_rows,
    identity_states,
    in_a_row,
    lift,
    results_of,
)


class Order(Static):
    reverse: bool
    exclusive: bool
    is_seeded: bool
    """Whether the last input is the end of the first state, in place of the identity's."""
    stages: int
    """How many pieces a block has in flight."""


@triton.jit
def scan_kernel(
    inputs: tl.tuple,
    board: tl.tuple,
    outputs: tl.tuple,
    walk: Walk,
    grid: Grid,
    count: tl.tensor,
    parameters: Parameters,
    TILE: tl.constexpr,
    INPUTS: tl.constexpr,
    STORES: tl.constexpr,
    ORDER: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """A block walks its slices piece by piece, or in a relay has one piece."""
    await_previous_kernel(JOB.overlaps)
    if len(board) > 0:
        ticket = take_ticket(board)
        tile, first, steps = ticket % grid.tiles, ticket // grid.tiles, 1
    else:
        tile, first, steps = tl.program_id(0), 0, grid.pieces
    STATISTIC: tl.constexpr = JOB.statistics[0]
    IS_KEYED: tl.constexpr = JOB.statistics[-1].is_key
    carry = in_a_row(identity_states(static(TILE.one_slot.chunk_shape), JOB))
    if ORDER.is_seeded:
        SLOT: tl.constexpr = TILE.one_slot
        starts = slice_starts(walk, tile, TILE)
        seed = load_values(inputs[-1], starts, walk.run, SLOT, INPUTS, len(inputs) - 1)
        seed = convert(seed, static(STATISTIC.value_element))
        seed = as_parts(seed.to(carry[-1].dtype) if isinstance(seed, tl.tensor) else seed)
        carry, inputs = carry[: -len(seed)] + seed, inputs[:-1]

    for step in tl.range(steps, num_stages=ORDER.stages):
        piece = (first + step + tl.zeros((), tl.int32)).to(walk.slots.total.dtype)
        place = locate(walk, tile, _slots(walk, piece, TILE.unroll, TILE, ORDER), TILE, INPUTS)
        loaded = load_chunks(inputs, place.vectors, place.starts, walk.run, TILE, INPUTS)
        values, valid = mapped(loaded[: len(loaded) - IS_KEYED], tl.full((), True, tl.int1), INPUTS)
        # Padding comes last, where it changes no result. Only a window starts with strangers.
        valid = as_chunk(place.inside if TILE.windowed else valid, TILE)
        index = as_chunk(place.index.to(JOB.index_type), TILE)
        parts = lift(values, index, valid, parameters, STATISTIC)
        if IS_KEYED:
            parts += lift(loaded[-1], index, valid, parameters, static(JOB.statistics[-1]))

        earlier_halves, parts = _sweep_up(parts, ORDER.reverse, JOB)
        before, up_to = _scan_lanes(parts, JOB)
        total = last_along([tl.reshape(part, TILE.state_shape) for part in up_to], 1)
        if len(board) > 0:
            carry = _after(carry, pass_on(board, grid, tile, first, total, True, TILE, JOB), JOB)
        before, up_to = combine_rows(carry, before, JOB), combine_rows(carry, up_to, JOB)
        carry = _after(carry, total, JOB)
        before, up_to = _sweep_down(before, up_to, earlier_halves, ORDER.reverse, JOB)

        covered = count - 1 - index if ORDER.reverse else index
        if ORDER.exclusive:
            if IS_KEYED:
                before = either(
                    before[-1] == loaded[-1], before, in_a_row(identity_states((), JOB))
                )
            results = results_of(by_statistic(before, JOB), covered, parameters, JOB)
        else:
            results = results_of(by_statistic(up_to, JOB), covered + 1, parameters, JOB)
        slots = _slots(walk, piece, TILE.unroll, static(STORES.tile), ORDER)
        place = locate(walk, tile, slots, static(STORES.tile), INPUTS)
        store_chunks(results, outputs, walk, place, TILE, INPUTS, STORES)


@triton.jit
def _slots(
    walk: Walk, piece: tl.tensor, RUN: tl.constexpr, TILE: tl.constexpr, ORDER: tl.constexpr
) -> tl.tensor:
    """In reverse, they still rise within each RUN, which is one thread's."""
    position = tile_range(TILE.lanes, 2) * TILE.unroll + tile_range(TILE.unroll, 0)
    if ORDER.reverse:
        return walk.slots.total - (piece + 1) * TILE.slots + (position ^ (TILE.slots - RUN))
    else:
        return piece * TILE.slots + position


@triton.jit
def _after(carry: tl.tuple, later: tl.tuple, JOB: tl.constexpr) -> tl.tuple:
    """Every lane has a copy of the carry, while `later` is [rows, columns]."""
    spread = [tl.broadcast_to(part[None, :, None, :], carry[0].shape) for part in later]
    return combine_rows(carry, spread, JOB)


@triton.jit
def _sweep_up(parts: tl.tuple, REVERSE: tl.constexpr, JOB: tl.constexpr) -> tl.tuple:
    """Combine neighbours along axis 0 until one state is left, as Brent and Kung do.

    It returns each round's earlier halves, from the last round to the first, and that state.
    """
    earlier_halves: tl.tuple = ()
    for _ in tl.static_range(_halvings(parts[0].shape[0])):
        pairs = [_neighbours(part) for part in parts]
        earlier, later = (
            [pair[0 + REVERSE] for pair in pairs],
            [pair[1 - REVERSE] for pair in pairs],
        )
        earlier_halves, parts = (earlier,) + earlier_halves, combine_rows(earlier, later, JOB)
    return earlier_halves, parts


@triton.jit
def _sweep_down(
    before: tl.tuple,
    up_to: tl.tuple,
    earlier_halves: tl.tuple,
    REVERSE: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """From a thread's exclusive and inclusive state, those of each of its values."""
    for i in tl.static_range(len(earlier_halves)):
        middle = combine_rows(before, earlier_halves[i], JOB)
        before, up_to = _interleaved(before, middle, REVERSE), _interleaved(middle, up_to, REVERSE)
    return before, up_to


@triton.constexpr_function
def _halvings(size: int) -> int:
    return size.bit_length() - 1


@triton.jit
def _neighbours(part: tl.tensor) -> tl.tuple:
    pairs = tl.reshape(part, (part.shape[0] // 2, 2, part.shape[1], part.shape[2], part.shape[3]))
    return tl.split(tl.permute(pairs, (0, 2, 3, 4, 1)))


@triton.jit
def _interleaved(earlier: tl.tuple, later: tl.tuple, REVERSE: tl.constexpr) -> tl.tuple:
    SHAPE: tl.constexpr = earlier[0].shape
    parts: tl.tuple = ()
    for i in tl.static_range(len(earlier)):
        pairs = tl.join(later[i], earlier[i]) if REVERSE else tl.join(earlier[i], later[i])
        pairs = tl.permute(pairs, (0, 4, 1, 2, 3))
        parts += (tl.reshape(pairs, (2 * SHAPE[0], SHAPE[1], SHAPE[2], SHAPE[3])),)
    return parts


@triton.jit
def _scan_lanes(parts: tl.tuple, JOB: tl.constexpr) -> tl.tuple:
    """Triton's scan is inclusive only, so the exclusive state rides along."""
    both = in_a_row(identity_states(parts[0].shape, JOB)) + parts
    if parts[0].shape[2] > 1:
        both = scan_parts(both, 2, _combine_both, JOB)
    return both[: len(parts)], both[len(parts) :]


@triton.jit
def _combine_both(a: tl.tuple, b: tl.tuple, JOB: tl.constexpr) -> tl.tuple:
    HALF: tl.constexpr = len(a) // 2
    return combine_rows(a[HALF:], b[:HALF], JOB) + combine_rows(a[HALF:], b[HALF:], JOB)
