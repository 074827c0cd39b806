"""Settles a reduction's tile and grid for a configuration and a device."""

from collections.abc import Callable
from typing import NamedTuple

import triton

from tritensor.core.device import WARP_SIZE, Device
from tritensor.core.keys import bucket
from tritensor.core.layout import Axes, Axis, ceil_div, count, floor_power_of_2, largest
from tritensor.core.program import SCRATCH_ALIGNMENT
from tritensor.ops.reduce.plan.access import Access, choose_access, slot_count
from tritensor.ops.reduce.plan.tiling import Tile, inner_tile, outer_tile
from tritensor.ops.reduce.problem.reduction import Reduction

MAX_SCRATCH_BYTES = 16 * 2**20
MAX_SPLITS = 65535  # The limit of a grid's second axis.

# What one thread holds at once. ELEMENTS_PER_THREAD beyond that takes several passes.
_MAX_LOADS, _MAX_BYTES = 32, 256
_MAX_STEPS = 256  # Rounding errors grow with the length of a thread's running sum.
_MIN_STEPS_TO_SPLIT, _BRIEF_BYTES = 5, 2**17  # Less is done sooner than a second launch.
_FEW_STEPS, _SMALL_BYTES = 8, 2**23  # These are done sooner than the host makes one.
_TINY_BYTES, _TINY_ROWS = 2**20, 64  # Any tile is done sooner than the host.


class ReductionSchedule(NamedTuple):
    problem: Reduction
    config: triton.Config
    access: Access
    tile: Tile
    passes: int
    """How many tiles a block loads in one step."""
    tiles: int
    splits: int
    notes: Callable[[], dict[str, str]] | None = None
    """Further rows for `explain`."""

    @property
    def path(self) -> str:
        return self.problem.path

    @property
    def block_size(self) -> int:
        """The configuration's, unless the problem leaves threads nothing to load."""
        return min(self.config.kwargs["BLOCK_SIZE"], max(self.tile.vectors, WARP_SIZE))

    @property
    def elements_per_thread(self) -> int:
        return self.passes * self.tile.values_per_pass // self.block_size

    def details(self) -> dict[str, str]:
        lead = largest(self.problem.inputs)
        kept, reduced = (
            ", ".join(f"{axis.size} (stride {axis.strides[lead]})" for axis in axes)
            for axes in (self.problem.kept, self.problem.reduced)
        )
        kind = "windows" if self.access.windowed else "vectors"
        return {
            "kept axes": kept if self.path != "full" else "none",
            "reduced axes": reduced,
            "loads": f"aligned {kind} of {self.access.vector}",
            "tile": f"{self.tile.shape} as (unroll, rows, lanes, columns, vector)",
            "grid": f"{self.tiles} tiles x {self.splits} splits",
        } | (self.notes() if self.notes else {})


def plan(problem: Reduction, config: triton.Config, device: Device) -> ReductionSchedule:
    access = choose_access(problem)
    threads, per_thread = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
    blocks = device.sm_count * config.kwargs["BLOCKS_PER_SM"]
    input_bytes = sum(spec.dtype.itemsize for spec in problem.inputs)
    if count(problem.reduced) == 1 and not problem.transposes:
        # With no loop to hide it in, a block's one load is hidden only by many small blocks.
        per_thread = min(per_thread, 2 * max(access.vector, 4))
    values = min(per_thread, floor_power_of_2(_MAX_BYTES // input_bytes))
    loads = min(max(values // access.vector, 1), _MAX_LOADS)
    total = count(problem.kept) * count(problem.reduced)
    steps_per_block = total // (blocks * threads * values)

    is_tiny = total * input_bytes <= _TINY_BYTES and problem.path != "outer"
    shaped = _rounded_up(problem) if is_tiny else problem
    slots = slot_count(shaped, access)
    # As many lanes as give a block its share of the work. Splits make up for what does not fit.
    lanes = floor_power_of_2(slots // (loads * max(steps_per_block, 1)))
    if problem.path == "outer":
        tile = outer_tile(problem, access, threads, loads, lanes, config.kwargs["COLUMN_LANES"])
    else:
        tile = inner_tile(shaped, access, threads, loads, lanes)
    tiles = tile_count(problem, tile)

    chunks = ceil_div(slot_count(problem, access), tile.slots)
    passes = min(
        max(per_thread // (loads * access.vector), 1),
        floor_power_of_2(slots // tile.slots if is_tiny else chunks),
    )
    passes = passes if tile.vectors >= threads else 1
    is_short_of_blocks = lanes > tile.lanes and (tile.rows == 1 or tiles < device.sm_count)
    to_fill_device = blocks // max(tiles, 1) if is_short_of_blocks else 1
    is_brief = (
        chunks < _MIN_STEPS_TO_SPLIT and chunks * tile.values_per_pass * input_bytes <= _BRIEF_BYTES
    )
    is_brief |= chunks <= _FEW_STEPS and total * input_bytes <= _SMALL_BYTES
    splits = 1 if is_brief else _splits(problem, chunks, passes, to_fill_device, device)
    return ReductionSchedule(problem, config, access, tile, passes, tiles, splits)


def _rounded_up(problem: Reduction) -> Reduction:
    """To a few sizes, which then share their tiles."""

    def rounded(axes: Axes, least: int) -> Axes:
        (size, strides), *slower = axes
        return Axis(max(4 ** ceil_div(bucket(size), 2), least), strides), *slower

    kept = problem.kept if problem.path == "full" else rounded(problem.kept, _TINY_ROWS)
    return problem._replace(kept=kept, reduced=rounded(problem.reduced, 1))


def tile_count(problem: Reduction, tile: Tile) -> int:
    if problem.path != "outer":
        return ceil_div(count(problem.kept), tile.rows)
    column_tiles = ceil_div(problem.run.size, tile.results_per_row)
    return ceil_div(count(problem.kept[1:]), tile.rows) * column_tiles


def _splits(
    problem: Reduction, chunks: int, passes: int, to_fill_device: int, device: Device
) -> int:
    parts = problem.computation.part_dtypes
    split_bytes = max(count(problem.kept), 1) * problem.computation.state_bytes
    affordable = (
        min(MAX_SCRATCH_BYTES, device.scratch_limit) - len(parts) * SCRATCH_ALIGNMENT
    ) // split_bytes
    steps = max(ceil_div(chunks, passes), 1)
    # Whole waves of blocks: the few blocks of a last, partial one would not keep memory busy.
    wave = max(to_fill_device, 1)
    wanted = wave * ceil_div(chunks, wave * _MAX_STEPS)
    splits = max(min(wanted, steps, affordable, MAX_SPLITS), 1)
    return ceil_div(steps, ceil_div(steps, splits))  # No more than the longest split needs.
