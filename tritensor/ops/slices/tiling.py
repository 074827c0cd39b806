"""Arranges a block's threads over slices, with as much of each as they can hold."""

import itertools
from typing import NamedTuple

import triton

from tritensor.core.keys import make_config
from tritensor.core.layout import (
    CACHE_LINE_BYTES,
    SECTOR_BYTES,
    ceil_div,
    ceil_power_of_2,
    count,
)
from tritensor.ops.reduce.plan.access import Access, choose_access, slot_count, vectors_per_run
from tritensor.ops.reduce.plan.tiling import Tile, row_is_next
from tritensor.ops.reduce.problem.reduction import Reduction

_MOST_LOADS = 32
_OUTER_LINES = 16  # Of one thread, which share the work that it does for a slice.
_WORD_BYTES = 4


class SliceSchedule(NamedTuple):
    path: str
    reduction: Reduction
    access: Access
    threads: int
    tile: Tile
    is_relayed: bool = False
    """Whether each piece has a block of its own."""

    @property
    def tiles(self) -> int:
        return ceil_div(count(self.reduction.kept), self.tile.slices)

    @property
    def pieces(self) -> int:
        """Of one tile."""
        return ceil_div(slot_count(self.reduction, self.access), self.tile.slots)

    def details(self) -> dict[str, str]:
        kind = "windows" if self.access.windowed else "vectors"
        return {
            "slices": f"{count(self.reduction.kept)} of {count(self.reduction.reduced)} values",
            "loads": f"aligned {kind} of {self.access.vector}",
            "tile": f"{self.tile.shape} as (unroll, rows, lanes, columns, vector)",
            "grid": f"{self.tiles} tiles of {self.pieces} pieces" + ", relayed" * self.is_relayed,
        }


def schedule(
    path: str,
    reduction: Reduction,
    threads: int,
    per_thread: int,
    line_bytes: int = CACHE_LINE_BYTES,
    allows_windows: bool = True,
) -> SliceSchedule:
    """A tile has `line_bytes` of slices that lie side by side. With 0, it has as few as it can."""
    is_outer = reduction.path == "outer"
    access = choose_access(reduction, allows_windows and not is_outer and not reduction.reduced[1:])
    if is_outer:
        wanted = max(per_thread // _OUTER_LINES, _WORD_BYTES // _itemsize(reduction), 1)
        access = access._replace(vector=1 if reduction.fixed else min(access.vector, wanted))
    loads = min(max(per_thread // access.vector, 1), _MOST_LOADS)
    slots = ceil_power_of_2(slot_count(reduction, access))
    unroll = min(loads, slots)

    if is_outer:
        lanes = threads // _columns(reduction, access, line_bytes)
    else:
        lanes = _inner_lanes(reduction, access, threads) if line_bytes else threads
        sector_lanes = max(SECTOR_BYTES // (access.vector * access.itemsize), 1)
        if slots > min(2 * sector_lanes, loads):  # Otherwise a thread has a whole slice.
            unroll = max(min(unroll, slots // sector_lanes), 1)
    lanes = min(max(lanes, 2), slots // unroll)  # A relay's tree must branch.
    places = threads * loads // (unroll * lanes)
    rows, columns = (1, places) if is_outer else (places, 1)
    tile = Tile(unroll, rows, lanes, columns, access.vector, not is_outer, access.windowed, 1)
    return SliceSchedule(path, reduction, access, threads, tile)


def _itemsize(reduction: Reduction) -> int:
    """Of the values or of their results. What is known of a slice is wider, but little."""
    return min(reduction.inputs[0].dtype.itemsize, reduction.inputs[-1].dtype.itemsize)


def _columns(reduction: Reduction, access: Access, line_bytes: int) -> int:
    columns = max(line_bytes // (access.vector * _itemsize(reduction)), 1)
    present = ceil_power_of_2(count(reduction.kept) // access.vector)
    return columns if reduction.fixed else min(columns, present)


def _inner_lanes(reduction: Reduction, access: Access, threads: int) -> int:
    """Where short runs of several slices alternate in memory, a tile spans those slices."""
    is_short = reduction.run.size * access.itemsize < 2 * SECTOR_BYTES
    if reduction.fixed or not (is_short and row_is_next(reduction)):
        return threads
    rows = ceil_power_of_2(reduction.kept[0].size)
    return min(max(ceil_power_of_2(vectors_per_run(reduction, access)), threads // rows), threads)


def candidates(blocks_per_sm: tuple[int, ...]) -> list[triton.Config]:
    sizes = itertools.product((128, 256, 512), (16, 32, 64), blocks_per_sm)
    return [
        make_config(BLOCK_SIZE=threads, ELEMENTS_PER_THREAD=values, BLOCKS_PER_SM=blocks)
        for threads, values, blocks in sizes
    ]
