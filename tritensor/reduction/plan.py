"""Shapes a reduction's tile and grid from a configuration and the device's properties."""

import math
from dataclasses import dataclass

import triton

from tritensor.jit.static import Static
from tritensor.layout import ceil_div, ceil_power_of_2, count, floor_power_of_2
from tritensor.reduction.access import Access, choose_access, slot_count, vectors_per_run
from tritensor.reduction.problem import Reduction
from tritensor.runtime.device import WARP_SIZE, Device
from tritensor.runtime.program import SCRATCH_ALIGNMENT

MAX_SCRATCH_BYTES = 16 * 2**20
MAX_SPLITS = 65535  # The limit of a grid's second axis.

# What one thread holds at once. ELEMENTS_PER_THREAD beyond that takes several passes.
_MAX_LOADS, _MAX_BYTES = 32, 256
_MAX_STEPS = 256  # Rounding errors grow with the length of a thread's running sum.
_MIN_STEPS_TO_SPLIT, _BRIEF_BYTES = 5, 2**17  # Less is done sooner than a second launch.
_SEGMENT_BYTES = 64  # Neighbouring threads should read at least this much in one piece.
_CACHE_LINE_BYTES = 128
_WHOLE_LINE_BYTES = 512  # Blocks that shared a line this short would each fetch its edges.
_LONG_ROW_SLOTS = 120
_FEWEST_BLOCKS = 256  # Rows share a block only if they still fill this many.
_MAX_PADDING = 1.2


@dataclass(frozen=True, repr=False)
class Tile(Static):
    """What one block loads at once. A *slot* is one position along the reduced axes."""

    depth: int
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

    @property
    def shape(self) -> tuple[int, ...]:
        return self.depth, self.rows, self.lanes, self.columns, self.vector

    @property
    def vectors(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.rows, self.lanes, 1 if self.reduces_vector else self.columns * self.vector

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return math.prod(self.shape) // math.prod(self.state_shape), *self.state_shape

    @property
    def slots(self) -> int:
        return self.depth * self.lanes

    @property
    def result_columns(self) -> int:
        return self.state_shape[-1] // self.group

    @property
    def results_per_row(self) -> int:
        """Neighbouring windows overlap by a vector, so that each column is whole in one."""
        overlaps = self.windowed and self.group == 1 and not self.reduces_vector
        return self.result_columns - self.vector * overlaps

    @property
    def halvings(self) -> int:
        """How often the outer path can halve its lanes before threads run out of states."""
        return min(self.lanes * self.group, self.vector).bit_length() - 1

    @property
    def values_per_pass(self) -> int:
        return max(math.prod(self.shape), WARP_SIZE)


@dataclass(frozen=True)
class ReductionPlan:
    problem: Reduction
    config: triton.Config
    access: Access
    tile: Tile
    passes: int
    """How many tiles a block loads in one step."""
    tiles: int
    splits: int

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
        lead = max(range(len(self.problem.inputs)), key=lambda i: self.problem.inputs[i].footprint)
        kept, reduced = (
            ", ".join(f"{axis.size} (stride {axis.strides[lead]})" for axis in axes)
            for axes in (self.problem.kept, self.problem.reduced)
        )
        kind = "windows" if self.access.windowed else "vectors"
        return {
            "kept axes": kept if self.path != "full" else "none",
            "reduced axes": reduced,
            "loads": f"aligned {kind} of {self.access.vector}",
            "tile": f"{self.tile.shape} as (depth, rows, lanes, columns, vector)",
            "grid": f"{self.tiles} tiles x {self.splits} splits",
        } | ({"estimates": self.problem.estimates} if self.problem.estimates else {})


def plan(problem: Reduction, config: triton.Config, device: Device) -> ReductionPlan:
    access = choose_access(problem)
    threads, per_thread = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
    blocks = device.sm_count * config.kwargs["BLOCKS_PER_SM"]
    input_bytes = sum(spec.dtype.itemsize for spec in problem.inputs)
    values = min(per_thread, floor_power_of_2(_MAX_BYTES // input_bytes))
    loads = min(max(values // access.vector, 1), _MAX_LOADS)
    steps_per_block = count(problem.kept) * count(problem.reduced) // (blocks * threads * values)

    slots = slot_count(problem, access)
    # As many lanes as give a block its share of the work. Splits make up for what does not fit.
    lanes = floor_power_of_2(slots // (loads * max(steps_per_block, 1)))
    if problem.path == "outer":
        tile = _outer_tile(problem, access, threads, loads, lanes, config.kwargs["COLUMN_LANES"])
        column_tiles = ceil_div(problem.run.size, tile.results_per_row)
        tiles = ceil_div(count(problem.kept[1:]), tile.rows) * column_tiles
    else:
        tile = _inner_tile(problem, access, threads, loads, lanes)
        tiles = ceil_div(count(problem.kept), tile.rows)

    chunks = ceil_div(slots, tile.slots)
    passes = min(max(per_thread // (loads * access.vector), 1), floor_power_of_2(chunks))
    passes = passes if tile.vectors >= threads else 1
    is_short_of_blocks = lanes > tile.lanes and (tile.rows == 1 or tiles < device.sm_count)
    to_fill_device = blocks // max(tiles, 1) if is_short_of_blocks else 1
    is_brief = (
        chunks < _MIN_STEPS_TO_SPLIT and chunks * tile.values_per_pass * input_bytes <= _BRIEF_BYTES
    )
    splits = 1 if is_brief else _splits(problem, chunks, passes, to_fill_device)
    return ReductionPlan(problem, config, access, tile, passes, tiles, splits)


def _depth(problem: Reduction, access: Access, loads: int, lanes: int) -> int:
    """Slots a thread loads at once: the number that makes least work, with padding counted."""
    per_lane = ceil_div(slot_count(problem, access), lanes)
    values_per_slot = 1 if problem.path == "outer" else access.vector
    per_chunk = 1 + len(problem.computation.part_dtypes)  # Merging a chunk, in values' worth.
    depths = [1 << i for i in reversed(range(loads.bit_length()))]
    return min(
        depths, key=lambda d: ceil_div(per_lane, d) * (d * values_per_slot + per_chunk) + d / 64
    )


def _inner_tile(problem: Reduction, access: Access, threads: int, loads: int, lanes: int) -> Tile:
    slots, results = slot_count(problem, access), ceil_power_of_2(count(problem.kept))
    run_bytes = problem.run.size * access.itemsize
    # A few steps along a row make the padded last one, and combining the lanes, cost little.
    is_light = len(problem.computation.part_dtypes) == 1
    if slots >= _LONG_ROW_SLOTS or not is_light:
        lanes = min(lanes, floor_power_of_2(slots // (loads * (2 if is_light else 3))))
    if run_bytes < _SEGMENT_BYTES and _row_is_next(problem):
        lanes = min(lanes, ceil_power_of_2(vectors_per_run(problem, access)))
    elif slots >= _LONG_ROW_SLOTS:
        # Fewer choices than below, since a long row's length may change at every call.
        lanes = min(max(lanes, WARP_SIZE // 2 if slots < WARP_SIZE * loads else WARP_SIZE), threads)
        lanes = max(
            lanes, min(_FEWEST_BLOCKS * threads // results, threads, ceil_power_of_2(slots))
        )
        rows = min(threads // lanes, results)
        depth = min(loads, ceil_power_of_2(slots) // min(lanes, WARP_SIZE))
        return Tile(depth, rows, lanes, 1, access.vector, True, access.windowed, 1)

    # Threads that each walk a row of under two sectors share cache lines well enough.
    segment_lanes = _SEGMENT_BYTES // (access.vector * access.itemsize)
    lanes = max(lanes, min(segment_lanes, floor_power_of_2(run_bytes // 16)))
    lanes = min(lanes, threads, ceil_power_of_2(slots))
    rows = min(threads * loads // (_depth(problem, access, loads, lanes) * lanes), results)
    lanes = max(lanes, min(threads // rows, ceil_power_of_2(slots)))
    depth = _depth(problem, access, loads, lanes)
    return Tile(depth, rows, lanes, 1, access.vector, True, access.windowed, 1)


def _row_is_next(problem: Reduction) -> bool:
    """Whether a run is followed in memory by another row's, not by another of its own row."""
    slower_runs = problem.reduced[1:]
    return bool(slower_runs) and 0 < problem.kept[0].strides[0] < slower_runs[0].strides[0]


def _outer_tile(
    problem: Reduction, access: Access, threads: int, loads: int, lanes: int, column_lanes: int
) -> Tile:
    slots = ceil_power_of_2(slot_count(problem, access))
    width, vector_bytes = problem.run.size, access.vector * access.itemsize
    segment_lanes = min(_CACHE_LINE_BYTES // vector_bytes, WARP_SIZE)
    column_lanes = segment_lanes if problem.transposes else max(column_lanes, segment_lanes)
    if access.group > 1:
        # Each line of the group gets a power of two of columns, and one spare for the phase.
        fewest_lanes, narrowest = 1, ceil_power_of_2(width + 1)
        widest = narrowest
    else:
        # Slots a whole vector apart have the same phase.
        fewest_lanes = access.vector if access.windowed else 1
        widest = ceil_power_of_2(ceil_div(width, access.vector) + access.windowed)
        if (
            widest * vector_bytes <= _WHOLE_LINE_BYTES
            and width * access.itemsize % _CACHE_LINE_BYTES
        ):
            column_lanes = widest
        narrowest = min(widest, column_lanes, max(threads // fewest_lanes, 2))
    if problem.reduced[0].strides[0] == width:
        lanes = max(lanes, floor_power_of_2(_SEGMENT_BYTES // (width * access.itemsize)))
    lanes = max(min(lanes, threads // narrowest, slots), fewest_lanes)
    depth = _depth(problem, access, loads, lanes)

    places = threads * loads // (depth * lanes)
    columns = max(min(places, widest), narrowest)
    if access.group == 1:

        def padded(columns: int) -> float:
            useful = (columns - access.windowed) * access.vector
            return ceil_div(width, useful) * columns * access.vector / max(width, 1)

        least = min(columns, narrowest if narrowest == widest else segment_lanes)
        choices = [columns >> i for i in range((columns // least).bit_length())]
        columns = next(c for c in choices if padded(c) <= _MAX_PADDING * min(map(padded, choices)))
    if problem.transposes:
        columns = narrowest
    rows = min(max(places // columns, 1), ceil_power_of_2(count(problem.kept[1:])))
    lanes = max(lanes, min(threads // (rows * columns), slots))
    depth = _depth(problem, access, loads, lanes)
    return Tile(depth, rows, lanes, columns, access.vector, False, access.windowed, access.group)


def _splits(problem: Reduction, chunks: int, passes: int, to_fill_device: int) -> int:
    parts = problem.computation.part_dtypes
    split_bytes = max(count(problem.kept), 1) * sum(dtype.itemsize for dtype in parts)
    affordable = (MAX_SCRATCH_BYTES - len(parts) * SCRATCH_ALIGNMENT) // split_bytes
    steps = max(ceil_div(chunks, passes), 1)
    wanted = max(to_fill_device, ceil_div(chunks, _MAX_STEPS))
    splits = max(min(wanted, steps, affordable, MAX_SPLITS), 1)
    return ceil_div(steps, ceil_div(steps, splits))  # No more than the longest split needs.
