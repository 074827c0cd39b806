"""Cuts a contraction's result into tiles, and its depth into splits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from tritensor.core import dtypes
from tritensor.core.device import Device
from tritensor.core.layout import ceil_div, ceil_power_of_2
from tritensor.ops.contract.problem.arithmetic import BFLOAT16_SPLIT, INT8
from tritensor.ops.contract.problem.contraction import Contraction
from tritensor.ops.reduce.plan.planner import MAX_SPLITS
from tritensor.ops.reduce.plan.splitting import MAX_PARTIAL_BYTES

_SIDES = (256, 128, 64, 32, 16)  # TMA copies no more than 256.
_MIN_ROWS = 64
SMALL_TILE = 32
_TENSOR_MEMORY = 128 * 512  # Accumulators of an SM.
_INT32_SAFE = 2**30
_MAX_TRUNCATED_DEPTH = 2**16  # A tensor core's truncating adds lose half precision beyond this.
MAX_UNSPLIT_DEPTH = min(_MAX_TRUNCATED_DEPTH, _INT32_SAFE // 128**2)
_UNSPLIT_DEPTH, _FIXED_SPLIT_DEPTH = 16384, 4096  # Of a batch-invariant contraction.

# Loading one row or column of a tile takes as long as this many of its products.
_EDGE_COSTS = {"half": 64, BFLOAT16_SPLIT.name: 40, "float64": 12}
_TOLERANCE = 1.06  # Tiles whose estimated times are this close count as equals.
_MERGE_COST = 1.25
_EXTRA_PANEL_COST = 1.1  # It rules out TMA for b and the result.


class Tile(NamedTuple):
    rows: int
    columns: int
    extra_columns: int = 0
    """The width of a second, narrower panel beside the first."""

    @property
    def width(self) -> int:
        return self.columns + self.extra_columns

    def counts(self, problem: Contraction) -> tuple[int, int, int]:
        """How many tiles there are along the batch, the rows and the columns."""
        batch, m, n, _ = problem.sizes
        return batch, ceil_div(m, self.rows), ceil_div(n, self.width)

    def total(self, problem: Contraction) -> int:
        return math.prod(self.counts(problem))

    def fits(self, problem: Contraction, device: Device, copies: int = 1) -> bool:
        """In tensor memory, where each product of terms has its accumulator, and a its terms."""
        arithmetic = problem.arithmetic
        if not device.has_tensor_memory or arithmetic.name in ("float64", "ieee"):
            return True
        room = _TENSOR_MEMORY if arithmetic.products == 1 else _TENSOR_MEMORY * 3 // 4
        return copies * arithmetic.products * self.rows * self.width <= room


def choose_tile(
    problem: Contraction, area: int, blocks: int, device: Device, is_scaled: bool
) -> Tile:
    """The tile, of `area` or somewhat less, that the busiest SM finishes soonest with."""
    edge_cost = _EDGE_COSTS.get(problem.arithmetic.name, _EDGE_COSTS["half"])

    def time(tile: Tile) -> float:
        splits = split_count(problem, tile, blocks, device)
        rounds = ceil_div(tile.total(problem) * splits, device.sm_count) / splits
        step = tile.rows * tile.width + edge_cost * (tile.rows + tile.width)
        penalty = _EXTRA_PANEL_COST ** bool(tile.extra_columns) * _MERGE_COST ** (splits > 1)
        return rounds * step * penalty

    while not Tile(1, area).fits(problem, device):
        area //= 2
    tiles = list(_tiles(problem, area))
    if is_scaled and min(problem.sizes[1:3]) > _SIDES[0]:  # Its sizes then reach few kernels.
        tiles = [tile for tile in tiles if tile.width == tile.columns == _SIDES[1]] or tiles
    times = {tile: time(tile) for tile in [t for t in tiles if t.fits(problem, device)] or tiles}
    longest = _TOLERANCE * min(times.values())
    good = [tile for tile in times if times[tile] <= longest]
    # A fixed preference among near equals, so that a changing length compiles few kernels.
    return max(
        good,
        key=lambda t: (t.rows * t.columns, -abs(t.rows - t.columns), t.columns, -t.extra_columns),
    )


def _tiles(problem: Contraction, area: int) -> Iterator[Tile]:
    _, m, n, _ = problem.sizes
    is_half = problem.arithmetic.name == "half"
    # Only float64 is multiplied warp by warp on every GPU, and so can have fewer rows.
    is_small = problem.arithmetic.name == "float64" and area <= SMALL_TILE**2
    least = {"rows": SMALL_TILE if is_small else _MIN_ROWS, "columns": _SIDES[-1]}
    if problem.interleaved:
        role, first, second = problem.interleaved
        least[role] = max(least[role], first * second)
    least_rows, least_columns = least.values()
    area = max(area, least_rows * least_columns)
    most_columns = max(ceil_power_of_2(n), least_columns)
    most_rows = min(max(ceil_power_of_2(m), least_rows), _SIDES[0])
    # Half types multiply so fast that a second panel pays only where it saves a pass over a.
    has_panels = n <= (_SIDES[0] if is_half else 2 * _SIDES[0])
    for columns in _SIDES:
        if not least_columns <= columns <= most_columns:
            continue
        for rows in dict.fromkeys([min(area // share // columns, most_rows) for share in (1, 2)]):
            if rows < least_rows:
                continue
            yield Tile(rows, columns)
            for extra in (columns // 8, columns // 4, columns // 2) if has_panels else ():
                width = columns + extra
                fits = rows * width <= 1.25 * area and (n <= width or not is_half)
                if fits and extra >= least_columns and -n % width < -n % columns:
                    yield Tile(rows, columns, extra)


def split_count(problem: Contraction, tile: Tile, blocks: int, device: Device) -> int:
    """Enough splits for `blocks` blocks, while their partial sums cost little to write and read."""
    batch, m, n, depth = problem.sizes
    arithmetic = problem.arithmetic
    if problem.computation.is_invariant and arithmetic != INT8:
        return 1 if depth <= _UNSPLIT_DEPTH else min(depth // _FIXED_SPLIT_DEPTH, MAX_SPLITS)
    if (tiles := tile.total(problem)) > blocks // 2 and depth <= MAX_UNSPLIT_DEPTH:
        return 1
    partial_bytes = problem.computation.state_bytes
    step_bytes = (tile.rows + tile.width) * arithmetic.planes * arithmetic.term_dtype.itemsize
    shortest = max(6 * tile.rows * tile.width * partial_bytes // step_bytes, 128)
    split_bytes = batch * m * n * partial_bytes
    wanted = min(blocks // tiles, depth // shortest, device.scratch_limit // split_bytes)
    if arithmetic.name == "half" and not arithmetic.promotes:
        if tiles > device.sm_count // 2:
            wanted = 1  # With a deep pipeline, half of the SMs already keep memory busy.
        wanted = max(wanted, ceil_div(depth, _MAX_TRUNCATED_DEPTH))
    elif arithmetic.name == "float64" and tiles > device.sm_count:
        rounds = ceil_div(tiles, device.sm_count)
        if ceil_div(tiles * wanted, device.sm_count) == rounds * wanted:
            wanted = 1  # The busiest SM would have as much to do.
    affordable = MAX_PARTIAL_BYTES // split_bytes
    return max(min(wanted, affordable, MAX_SPLITS), _splits_against_overflow(problem))


def _splits_against_overflow(problem: Contraction) -> int:
    result = problem.results[0].dtype
    wraps = dtypes.is_integral(result) and result.itemsize <= 4 and result != torch.bool
    if problem.arithmetic != INT8 or (wraps and problem.computation.epilogue is None):
        return 1
    largest_product = math.prod(1 if spec.dtype == torch.bool else 128 for spec in problem.inputs)
    return ceil_div(problem.sizes[3] * largest_product, _INT32_SAFE)
