"""Arranges a block's threads over a reduction's axes.

Both functions get the `threads` of a block, the `loads` that each may have in flight, and the
`lanes` along the reduced axes that would give a block its share of the work.
"""

import functools
import math

from tritensor.core.device import WARP_SIZE
from tritensor.core.layout import (
    CACHE_LINE_BYTES,
    ceil_div,
    ceil_power_of_2,
    count,
    floor_power_of_2,
)
from tritensor.jit.static import Static
from tritensor.ops.reduce.plan.access import Access, slot_count, vectors_per_run
from tritensor.ops.reduce.problem.reduction import Reduction

_SEGMENT_BYTES = 64  # Neighbouring threads should read at least this much in one piece.
_WHOLE_LINE_BYTES = 512  # Blocks that shared a line this short would each fetch its edges.
_LONG_ROW_SLOTS = 120
_FEWEST_BLOCKS = 256  # Long rows share a block only if they still fill this many.
_MAX_PADDING = 1.2


class Tile(Static):
    """What one block loads at once. A *slot* is one position along the reduced axes."""

    unroll: int
    """Slots of one thread."""
    rows: int
    """Positions along the kept axes, other than the outer path's columns."""
    lanes: int
    """Threads side by side along the slots."""
    columns: int
    """Vectors side by side along the outer path's columns."""
    vector: int
    reduces_vector: bool
    windowed: bool
    group: int
    halves_all_lanes: bool = False
    """Whether lanes combine in an order of our own, where Triton's would follow the layout."""

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return self.unroll, self.rows, self.lanes, self.columns, self.vector

    @functools.cached_property
    def vectors(self) -> int:
        return math.prod(self.shape[:-1])

    @functools.cached_property
    def state_shape(self) -> tuple[int, ...]:
        return self.rows, self.lanes, 1 if self.reduces_vector else self.columns * self.vector

    @functools.cached_property
    def chunk_shape(self) -> tuple[int, ...]:
        return math.prod(self.shape) // math.prod(self.state_shape), *self.state_shape

    @functools.cached_property
    def slots(self) -> int:
        return self.unroll * self.lanes

    @functools.cached_property
    def slices(self) -> int:
        return self.rows * self.state_shape[-1]

    @functools.cached_property
    def one_slot(self) -> "Tile":
        """With one value for each of a thread's states."""
        return self.having(
            unroll=1, vector=1 if self.reduces_vector else self.vector, windowed=False
        )

    @functools.cached_property
    def spans_warps(self) -> bool:
        """Whether the lanes of one of the inner path's rows do."""
        return self.lanes > WARP_SIZE

    @functools.cached_property
    def result_columns(self) -> int:
        return self.state_shape[-1] // self.group

    @functools.cached_property
    def results_per_row(self) -> int:
        """Neighbouring windows overlap by a vector, so that each column is whole in one."""
        overlaps = self.windowed and self.group == 1 and not self.reduces_vector
        return self.result_columns - self.vector * overlaps

    @functools.cached_property
    def halvings(self) -> int:
        """How often the outer path can halve its lanes before threads run out of states."""
        most = self.lanes if self.halves_all_lanes else self.vector
        return min(self.lanes * self.group, most).bit_length() - 1

    @functools.cached_property
    def values_per_pass(self) -> int:
        return max(math.prod(self.shape), WARP_SIZE)


def inner_tile(problem: Reduction, access: Access, threads: int, loads: int, lanes: int) -> Tile:
    slots, results = slot_count(problem, access), ceil_power_of_2(count(problem.kept))
    run_bytes = problem.run.size * access.itemsize
    is_long, is_light = slots >= _LONG_ROW_SLOTS, problem.computation.is_light
    if is_long or not is_light:
        # A few steps along a row make the padded last one, and combining the lanes, cost little.
        lanes = min(lanes, floor_power_of_2(slots // (loads * (2 if is_light else 3))))
    if run_bytes < _SEGMENT_BYTES and row_is_next(problem):
        lanes, is_long = min(lanes, ceil_power_of_2(vectors_per_run(problem, access))), False
    most_lanes = min(threads, ceil_power_of_2(slots))

    if is_long:
        # Few shapes, since a long row's length may change at every call.
        lanes = min(max(lanes, WARP_SIZE // 2 if slots < WARP_SIZE * loads else WARP_SIZE), threads)
        lanes = max(lanes, min(_FEWEST_BLOCKS * threads // results, most_lanes))
        rows = min(threads // lanes, results)
        unroll = min(loads, ceil_power_of_2(slots) // min(lanes, WARP_SIZE))
    else:
        # Threads that each walk a row of under two sectors share cache lines well enough.
        segment_lanes = _SEGMENT_BYTES // (access.vector * access.itemsize)
        lanes = min(max(lanes, min(segment_lanes, floor_power_of_2(run_bytes // 16))), most_lanes)
        rows = min(threads * loads // (_unroll(problem, access, loads, lanes) * lanes), results)
        lanes = max(lanes, min(threads // rows, most_lanes))
        unroll = _unroll(problem, access, loads, lanes)
    return Tile(unroll, rows, lanes, 1, access.vector, True, access.windowed, 1)


def row_is_next(problem: Reduction) -> bool:
    """Whether a run is followed in memory by another row's, not by another of its own row."""
    slower_runs = problem.reduced[1:]
    return bool(slower_runs) and 0 < problem.kept[0].strides[0] < slower_runs[0].strides[0]


def outer_tile(
    problem: Reduction, access: Access, threads: int, loads: int, lanes: int, column_lanes: int
) -> Tile:
    slots, width = ceil_power_of_2(slot_count(problem, access)), max(problem.run.size, 1)
    # Windows need a lane's slots a whole vector apart, where they have the same phase.
    fewest_lanes = access.vector if access.windowed and access.group == 1 else 1
    narrowest, widest = _column_range(problem, access, column_lanes, threads // fewest_lanes)
    if problem.reduced[0].strides[0] == width:
        lanes = max(lanes, floor_power_of_2(_SEGMENT_BYTES // (width * access.itemsize)))
    lanes = max(min(lanes, threads // narrowest, slots), fewest_lanes)

    places = threads * loads // (_unroll(problem, access, loads, lanes) * lanes)
    columns = narrowest if problem.transposes else max(min(places, widest), narrowest)
    if narrowest < widest and not problem.transposes:
        columns = _with_little_padding(columns, width, access)
    rows = min(max(places // columns, 1), ceil_power_of_2(count(problem.kept[1:])))
    lanes = max(lanes, min(threads // (rows * columns), slots))
    unroll = _unroll(problem, access, loads, lanes)
    return Tile(unroll, rows, lanes, columns, access.vector, False, access.windowed, access.group)


def _column_range(problem: Reduction, access: Access, wanted: int, room: int) -> tuple[int, int]:
    """The fewest and the most vectors that a tile should have side by side."""
    width = problem.run.size
    if access.group > 1:
        # Each line of the group gets a power of two of columns, and one spare for the phase.
        return ceil_power_of_2(width + 1), ceil_power_of_2(width + 1)
    widest = ceil_power_of_2(ceil_div(width, access.vector) + access.windowed)
    narrowest = max(_cache_line_lanes(access), 0 if problem.transposes else wanted)
    is_short = widest * access.vector * access.itemsize <= _WHOLE_LINE_BYTES
    if is_short and width * access.itemsize % CACHE_LINE_BYTES:
        narrowest = widest
    return min(narrowest, widest, max(room, 2)), widest


def _cache_line_lanes(access: Access) -> int:
    return min(CACHE_LINE_BYTES // (access.vector * access.itemsize), WARP_SIZE)


def _with_little_padding(columns: int, width: int, access: Access) -> int:
    """The most vectors, up to `columns`, that cover the width with nearly the least waste."""
    halvings = max(columns // _cache_line_lanes(access), 1).bit_length()
    padded = {
        n: ceil_div(width, (n - access.windowed) * access.vector) * n
        for n in (columns >> i for i in range(halvings))
    }
    return next(n for n in padded if padded[n] <= _MAX_PADDING * min(padded.values()))


def _unroll(problem: Reduction, access: Access, loads: int, lanes: int) -> int:
    """Slots a thread loads at once: the number that makes least work, with padding counted."""
    per_lane = ceil_div(slot_count(problem, access), lanes)
    values_per_slot = 1 if problem.path == "outer" else access.vector
    per_chunk = 1 + problem.computation.weight  # Merging a chunk, in values' worth.
    unrolls = [1 << i for i in range(loads.bit_length())]
    return min(unrolls, key=lambda d: ceil_div(per_lane, d) * (d * values_per_slot + per_chunk))
