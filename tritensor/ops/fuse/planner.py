"""Settles a fused reduction's tile, pipeline and splits for a configuration and a device."""

import itertools
import math
from typing import Any, NamedTuple

import triton

from tritensor.core.device import Device
from tritensor.core.keys import make_config
from tritensor.core.layout import ceil_div, ceil_power_of_2, count, floor_power_of_2
from tritensor.ops.contract.plan import costs, planner
from tritensor.ops.contract.plan.costs import Strategy
from tritensor.ops.contract.plan.planner import WARP_GROUP, Pipeline
from tritensor.ops.contract.plan.tiling import Tile
from tritensor.ops.fuse.problem import OPERANDS, FusedReduction, UnstoredProduct
from tritensor.ops.reduce.pairwise.kernel import Pairs
from tritensor.ops.reduce.pairwise.tiling import Patch, Tiler
from tritensor.ops.reduce.plan.splitting import MOST_STEPS, split_count

_LEAST_COLUMNS, _MOST_COLUMNS = 16, 256
_ONE_STEP_BYTES, _MOST_PADDING = 512, 1.34  # Of a line's terms, for one step to cover the depth.
_SHARED_DEPTH = 128  # Longer steps leave no shared memory for a second block.
_DEEP = 1024  # Beyond this, folding a tile is so small a share that one block an SM does best.
_HEAVY_PARTS, _MOST_PARTS = 8, 32
_RESERVED_BYTES = 4096  # Barriers, and the extras' way to the accumulator's layout.
_BLOCK_COST = 2  # In turns: filling the pipeline, and merging the states.
_INVARIANT_PATCH = Patch(4, 4, 8)


class Cores(NamedTuple):
    """How tensor cores make the product."""

    product: UnstoredProduct
    strategy: Strategy
    pipeline: Pipeline


class FusedSchedule(NamedTuple):
    problem: FusedReduction
    block_size: int
    blocks_per_sm: int
    tile: Tile
    cores: Cores | None
    pairs: Pairs | None
    splits: int = 1
    path: str = "fused"

    @property
    def counts(self) -> tuple[int, int, int]:
        """Of tiles of results, along the batch, the rows and the columns."""
        batch, rows, columns, _, folds_columns, _ = self.problem.groups
        across = 1 if folds_columns else ceil_div(count(columns), self.tile.columns)
        return count(batch), ceil_div(count(rows), self.tile.rows), across

    @property
    def column_turns(self) -> int:
        groups = self.problem.groups
        return ceil_div(count(groups.columns), self.tile.columns) if groups.folds_columns else 1

    @property
    def turns(self) -> int:
        return self.column_turns * count(self.problem.groups.turns)

    def details(self) -> dict[str, str]:
        groups, tile = self.problem.groups, f"{self.tile.rows} x {self.tile.columns}"
        named = zip(
            ("batch", "M", "N", "turns", "K"), (*groups[:4], self.problem.depth), strict=True
        )
        if self.cores:
            product, strategy, (depth, stages) = self.cores
            tile += f" x {depth} in {stages} stages of {product.arithmetic.name}"
        return {
            "axes": ", ".join(f"{name} {count(axes)}" for name, axes in named),
            "strategy": str(strategy) if self.cores else "pairwise",
            "tile": tile + (", folded along its columns" if groups.folds_columns else ""),
            "grid": f"{math.prod(self.counts)} tiles x {self.splits} splits",
        }


def on_cores(problem: FusedReduction, device: Device) -> UnstoredProduct | None:
    """Nothing but the dtypes and the depth has a say, so any slice is multiplied alike."""
    if problem.arithmetic is None:
        return None
    product: Any = costs.on_device(problem.as_contraction(problem.arithmetic), device)
    if step_depth(product) < problem.sizes[3]:
        return product
    return product._replace(arithmetic=product.arithmetic.having(promotes=False))


def step_depth(product: UnstoredProduct) -> int:
    arithmetic, depth = product.arithmetic, product.sizes[3]
    whole = max(ceil_power_of_2(depth), planner.least_depth(arithmetic))
    step, itemsize = product.cache_line_depth, arithmetic.term_dtype.itemsize
    fits = itemsize <= 2 and whole * arithmetic.terms * max(itemsize, 2) <= _ONE_STEP_BYTES
    return whole if whole <= step or (fits and whole <= _MOST_PADDING * depth) else step


def heuristic(problem: FusedReduction, device: Device) -> triton.Config:
    """Several blocks on an SM, so that one multiplies while another folds."""
    product, weight = on_cores(problem, device), problem.computation.weight
    _, rows, _, depth = problem.sizes
    if product is None or problem.computation.is_invariant or weight > _MOST_PARTS:
        return _config(WARP_GROUP, 32, 2, 3)
    if weight > _HEAVY_PARTS or rows <= WARP_GROUP // 2:
        return _config(WARP_GROUP, 64, 2, 3)
    if product.arithmetic.promotes or step_depth(product) > _SHARED_DEPTH:
        return _config(2 * WARP_GROUP, 64, 1, 4)
    if depth > _DEEP and problem.groups.folds_columns:
        return _config(2 * WARP_GROUP, 128, 1, 4)
    return _config(2 * WARP_GROUP, 64, 2, 3)


def candidates() -> list[triton.Config]:
    return [
        _config(threads, values, blocks_per_sm, stages)
        for threads, values, blocks_per_sm, stages in itertools.product(
            (WARP_GROUP, 2 * WARP_GROUP), (32, 64, 128), (1, 2, 3), (2, 4)
        )
        if 2**13 <= threads * values * blocks_per_sm <= 2**15
    ]


def _config(threads: int, values: int, blocks_per_sm: int, stages: int) -> triton.Config:
    return make_config(
        stages, BLOCK_SIZE=threads, ELEMENTS_PER_THREAD=values, BLOCKS_PER_SM=blocks_per_sm
    )


def plan(problem: FusedReduction, config: triton.Config, device: Device) -> FusedSchedule:
    """Saved statistics have no say, so that autograd changes no result's bits."""
    threads, values = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
    blocks_per_sm, groups = config.kwargs["BLOCKS_PER_SM"], problem.groups
    computation = problem.computation
    if not groups.folds_columns and count(groups.turns) > 1:  # Each element has a state.
        values = floor_power_of_2(values // (1 + computation.weight))
    if product := on_cores(problem, device):
        columns = min(max(2 * values, _LEAST_COLUMNS), _MOST_COLUMNS)
        tile = Tile(max(threads, WARP_GROUP) // 2, _narrowed(columns, count(groups.columns)))
        tile, cores = _fitted(problem, product, tile, config, device)
        schedule = FusedSchedule(problem, 2 * tile.rows, blocks_per_sm, tile, cores, None)
    else:
        pairs = _pairs(problem, threads, values)
        schedule = FusedSchedule(problem, threads, blocks_per_sm, Tile(*pairs.shape), None, pairs)

    turns, states = schedule.turns, count(groups.batch + groups.rows)
    states *= 1 if groups.folds_columns else count(groups.columns)
    state_bytes = computation.weight * computation.part_dtypes[0].itemsize
    splits = ceil_div(turns, MOST_STEPS)
    if not computation.is_invariant:
        tiles, blocks = math.prod(schedule.counts), blocks_per_sm * device.sm_count
        splits = split_count(tiles, turns, _BLOCK_COST, blocks, states * state_bytes, device)
    return schedule._replace(splits=ceil_div(turns, ceil_div(turns, splits)))


def _narrowed(columns: int, total: int) -> int:
    while columns > _LEAST_COLUMNS and -total % columns > max(total // 3, columns // 2 - 1):
        columns //= 2
    return columns


def _fitted(
    problem: FusedReduction,
    product: UnstoredProduct,
    tile: Tile,
    config: triton.Config,
    device: Device,
) -> tuple[Tile, Cores]:
    """Narrows the tile until two stages fit in a block's share of shared memory."""
    strategy, depth = costs.choose_strategy(product, device), step_depth(product)
    budget = device.shared_memory // config.kwargs["BLOCKS_PER_SM"] - _RESERVED_BYTES
    is_held = holds_a(problem, depth)
    while True:
        of_a, of_b, beside = planner.shared_bytes(product, strategy, tile, device)
        stages = (budget // depth - beside - of_a * is_held) // (of_b + of_a * (not is_held))
        fits = stages >= 2 and tile.fits(product, device, copies=2)
        if fits or tile.columns == _LEAST_COLUMNS or problem.computation.is_invariant:
            pipeline = Pipeline(depth, min(max(stages, 1), config.num_stages))
            return tile, Cores(product, strategy, pipeline)
        tile = tile._replace(columns=tile.columns // 2)


def holds_a(problem: FusedReduction, step: int) -> bool:
    moves = any(axis.strides[problem.sides[0]] for axis in problem.groups.turns)
    return step >= problem.sizes[3] and not moves


def _pairs(problem: FusedReduction, threads: int, area: int) -> Pairs:
    batch, rows, columns, turns = problem.groups[:4]
    tiler = Tiler(problem.inputs[:OPERANDS], (problem.depth, rows, columns), problem.of_pairs)
    is_invariant = problem.computation.is_invariant
    most_rows = max(2 * _MOST_PARTS // problem.computation.weight, 1)  # Each has a state.
    patch = _INVARIANT_PATCH if is_invariant else tiler.best_patch(threads, area, most_rows)
    return tiler.pairs(patch, threads, batch + turns)
