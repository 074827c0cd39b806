"""Plans a batch-invariant reduction, whose order of additions depends on the reduced size alone."""

import sys

import triton

from tritensor.core.device import WARP_SIZE, Device
from tritensor.core.layout import Axis, ceil_div, ceil_power_of_2, count
from tritensor.ops.reduce.plan import planner as plans
from tritensor.ops.reduce.plan import space
from tritensor.ops.reduce.plan.access import choose_access
from tritensor.ops.reduce.plan.planner import ReductionSchedule
from tritensor.ops.reduce.plan.tiling import Tile
from tritensor.ops.reduce.problem.reduction import Reduction

_NOMINAL_VALUES = 2**24
_OUTER_THREADS, _OUTER_UNROLL = 256, 8
_LINES_PER_SPLIT, _MAX_OUTER_SPLITS = 1024, 2048


def configuration(problem: Reduction) -> triton.Config:
    if problem.path == "inner":
        return space.heuristic(_nominal(problem))
    tile = _outer_tile(problem)
    threads = tile.vectors // tile.unroll  # Any more would share out what one thread must fold.
    return space.make(problem, threads, tile.unroll * tile.vector, 1, tile.columns)


def plan(problem: Reduction, config: triton.Config, device: Device) -> ReductionSchedule:
    if problem.path == "inner":
        unlimited = device._replace(scratch_limit=sys.maxsize)  # Fewer splits would change bits.
        nominal = plans.plan(_nominal(problem), config, unlimited)
        return nominal._replace(problem=problem, tiles=plans.tile_count(problem, nominal.tile))
    tile = _outer_tile(problem)
    splits = min(max(count(problem.reduced) // _LINES_PER_SPLIT, 1), _MAX_OUTER_SPLITS)
    tiles = plans.tile_count(problem, tile)
    return ReductionSchedule(problem, config, choose_access(problem), tile, 1, tiles, splits)


def _nominal(problem: Reduction) -> Reduction:
    """The same rows, packed, in a batch of middling size. Every batch runs that one's kernel."""
    length = count(problem.reduced)
    rows = Axis(ceil_div(_NOMINAL_VALUES, max(length, 1)), (length,) * len(problem.kept[0].strides))
    run = Axis(length, tuple(min(stride, 1) for stride in problem.run.strides))
    return problem._replace(kept=(rows,), reduced=(run,))


def _outer_tile(problem: Reduction) -> Tile:
    """Lanes and unroll are fixed. Rows, columns and vectors only place results side by side."""
    access, lines = choose_access(problem), count(problem.reduced)
    lanes = 1 if lines <= 32 else 4 if lines <= 256 else 16 if lines <= 2**16 else 32
    unroll = min(ceil_power_of_2(ceil_div(lines, lanes)), _OUTER_UNROLL)
    places = _OUTER_THREADS // lanes
    columns = min(ceil_power_of_2(ceil_div(problem.run.size, access.vector)), places)
    rows = min(places // columns, ceil_power_of_2(count(problem.kept[1:])))
    columns = max(columns, WARP_SIZE // (lanes * rows))
    return Tile(unroll, rows, lanes, columns, access.vector, False, False, 1, halves_all_lanes=True)
