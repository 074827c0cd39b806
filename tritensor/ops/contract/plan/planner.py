"""Settles a contraction's strategy, tile, pipeline and grid for a configuration and a device."""

import math
from typing import NamedTuple

import triton

from tritensor.core.device import SM_REGISTERS, Device
from tritensor.core.layout import ceil_div
from tritensor.ops.contract.kernels.summaries import CHUNK
from tritensor.ops.contract.plan import costs
from tritensor.ops.contract.plan.costs import Strategy
from tritensor.ops.contract.plan.operands import packed_matrix, suits_tma
from tritensor.ops.contract.plan.tiling import Tile, choose_tile, split_count
from tritensor.ops.contract.problem.arithmetic import FLOAT16_SPLIT, INT8, Arithmetic
from tritensor.ops.contract.problem.contraction import A, B, Contraction, Matrix

_TMA_PRODUCTS = 2**29  # Smaller problems end before the host has made the descriptors.
_SHARED_MEMORY_RESERVE = 2048  # Barriers and the like.
_MAX_DEPTH_PADDING, _MAX_SPLIT_DEPTH_PADDING = 1.4, 1.25
_LONE_BLOCK_STAGES = 8  # With one block an SM, nothing but its pipeline hides latency.
WARP_GROUP = 128
_OTHER_REGISTERS = 40  # Of a thread in the main loop, beside its sums.
# Adding n equal numbers in turn is off by up to n / 4 roundings, and float32 is promised 16.
UNCARRIED_STEPS, STEPS_PER_CARRY = 40, 32
_MOST_CHUNKS = 32  # Of a split. Their sums are added in turn too.


class Pipeline(NamedTuple):
    """How many tiles of the operands, of which depth, are in shared memory at once."""

    depth: int
    stages: int


class ContractionSchedule(NamedTuple):
    problem: Contraction
    device: Device
    strategy: Strategy
    operands: tuple[Matrix, ...]
    """As the contraction kernel reads them: packed or in place."""
    uses_tma: tuple[bool, ...]
    """For a, b and the result."""
    block_size: int
    tile: Tile
    pipeline: Pipeline
    split_depth: int
    persistent_blocks: int
    """How many blocks share out the tiles, or 0 for one block a tile."""
    carries: bool = False
    """Whether sums are carried even where this depth does not need it."""

    @property
    def path(self) -> str:
        return "contraction"

    @property
    def tiles(self) -> int:
        return self.tile.total(self.problem)

    @property
    def splits(self) -> int:
        return ceil_div(self.problem.sizes[3], self.split_depth)

    @property
    def arithmetic(self) -> Arithmetic:
        return self.strategy.arithmetic(self.problem)

    @property
    def resident_blocks(self) -> int:
        """For a scaled product of one chunk, whose last lines would take a block's registers."""
        if not self.strategy.scales or self.problem.sizes[3] > CHUNK.value:
            return 0
        sums = self.tile.rows * self.tile.width * (2 + self.arithmetic.is_complex)
        return min(SM_REGISTERS // (sums + _OTHER_REGISTERS * self.block_size), 3)

    @property
    def review_pipeline(self) -> Pipeline:
        """For the tiles of a scaled product that are computed again, from the operands in place."""
        problem, tile, device = self.problem, self.tile, self.device
        wanted = Pipeline(min(problem.cache_line_depth, self.pipeline.depth), 3)
        budget = pipeline_bytes(problem, tile, device.has_tensor_memory, device)
        return fit(wanted, problem, Strategy(), tile, budget, device)

    def steps_per_carry(self, arithmetic: Arithmetic, depth: int) -> int:
        """For a kernel whose steps have this depth."""
        if arithmetic.name == FLOAT16_SPLIT.name:
            return CHUNK.value // depth if self.problem.sizes[3] > CHUNK.value else 0
        is_long = self.split_depth > UNCARRIED_STEPS * depth and arithmetic.promotes
        return STEPS_PER_CARRY if is_long or self.carries else 0

    def details(self) -> dict[str, str]:
        problem, (rows, columns, extra) = self.problem, self.tile
        groups = {
            "batch": problem.batch,
            "M": problem.rows,
            "N": problem.columns,
            "K": problem.depth,
        }
        tma = [name for name, used in zip(("a", "b", "result"), self.uses_tma, strict=True) if used]
        depth, stages = self.pipeline
        width = f"({columns} + {extra})" if extra else columns
        return {
            "axes": ", ".join(
                f"{name} {' x '.join(str(axis.size) for axis in reversed(axes))}"
                for name, axes in groups.items()
            ),
            "strategy": f"{self.strategy}" + (f", TMA for {', '.join(tma)}" if tma else ""),
            "estimates": costs.summary(problem, self.device),
            "tile": f"{rows} x {width} x {depth} in {stages} stages of {self.arithmetic.name}",
            "grid": f"{self.tiles} tiles x {self.splits} splits"
            + (f" on {self.persistent_blocks} blocks" if self.persistent_blocks else ""),
        }


def plan(problem: Contraction, config: triton.Config, device: Device) -> ContractionSchedule:
    problem = costs.on_device(problem, device)
    strategy = costs.choose_strategy(problem, device)
    operands = operands_of(problem, strategy)
    threads, per_thread = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
    blocks = device.sm_count * config.kwargs["BLOCKS_PER_SM"]
    tile = choose_tile(problem, threads * per_thread, blocks, device, strategy.scales)
    tiles, splits = tile.total(problem), split_count(problem, tile, blocks, device)
    if strategy.scales:
        splits = max(splits, _splits_of_scaled(problem))
    # A second group of warps needs 64 rows of its own, or else half of a full tile.
    if tile.rows < 128 and tile.rows * tile.columns < threads * per_thread:
        threads = WARP_GROUP

    can_stage = splits == 1 and _staged_bytes(problem, tile) <= device.shared_memory // 3
    is_persistent = bool(config.kwargs["PERSISTENT"]) and can_stage and tiles > blocks
    is_persistent &= tile.fits(problem, device, copies=2) and not strategy.scales
    # A persistent block loads its next tile while it stores, so the two cannot share memory.
    # Nor do they where the result comes from tensor memory.
    budget = pipeline_bytes(problem, tile, is_persistent or device.has_tensor_memory, device)

    depth, stages = _tile_depth(problem, config.kwargs["BLOCK_DEPTH"]), config.num_stages
    if problem.computation.is_invariant:  # The depth of a step is where sums are rounded.
        depth = _tile_depth(problem, problem.cache_line_depth)
    if strategy.scales:
        # A chunk is summed without a carry. A lone group of warps leaves room for other blocks.
        least = CHUNK.value // STEPS_PER_CARRY
        depth = min(max(depth, least), least * min(threads // WARP_GROUP, 2))
    if tiles * splits <= device.sm_count:
        stages = _LONE_BLOCK_STAGES
    steps = ceil_div(problem.sizes[3], splits * depth)
    if not is_persistent:
        stages = min(stages, steps + (steps > 1))
    # TMA pays by running ahead, which a block with a single step has no room for.
    may_use_tma = device.has_tma and stages > 1
    uses_tma = tma_uses(problem, operands, tile, can_stage) if may_use_tma else (False,) * 3
    return ContractionSchedule(
        problem,
        device,
        strategy,
        operands,
        uses_tma,
        threads,
        tile,
        fit(Pipeline(depth, stages), problem, strategy, tile, budget, device),
        steps * depth,
        blocks * is_persistent,
    )


def operands_of(problem: Contraction, strategy: Strategy) -> tuple[Matrix, ...]:
    return tuple(
        packed_matrix(problem, side, strategy.arithmetic(problem))
        if strategy.packs[side]
        else problem.matrices[side]
        for side in (A, B)
    )


def _splits_of_scaled(problem: Contraction) -> int:
    """A reviewed tile is stored twice, so an epilogue that reads it must wait for the merge."""
    return max(ceil_div(problem.sizes[3], _MOST_CHUNKS * CHUNK.value), 1 + problem.may_read_result)


def pipeline_bytes(problem: Contraction, tile: Tile, stages_apart: bool, device: Device) -> int:
    """The shared memory for operands, if the result is or is not staged apart from them."""
    staged = _staged_bytes(problem, tile) * stages_apart
    return device.shared_memory - _SHARED_MEMORY_RESERVE - staged


def _staged_bytes(problem: Contraction, tile: Tile) -> int:
    return tile.rows * tile.width * problem.results[0].dtype.itemsize


def tma_uses(
    problem: Contraction, operands: tuple[Matrix, ...], tile: Tile, can_stage: bool
) -> tuple[bool, ...]:
    if math.prod(problem.sizes) < _TMA_PRODUCTS:
        return (False,) * 3
    is_one_panel = not tile.extra_columns  # A descriptor has one shape of block.
    is_plain = problem.computation.epilogue is None and problem.interleaved is None
    stores = is_one_panel and can_stage and is_plain and suits_tma(problem.result, True)
    return suits_tma(operands[A]), is_one_panel and suits_tma(operands[B]), stores


def least_depth(arithmetic: Arithmetic) -> int:
    return 32 if arithmetic == INT8 else 16


def _tile_depth(problem: Contraction, most: int) -> int:
    total, least = problem.sizes[3], least_depth(problem.arithmetic)
    depth = max(most, least)
    padding = _MAX_SPLIT_DEPTH_PADDING if problem.arithmetic.terms > 1 else _MAX_DEPTH_PADDING
    while ceil_div(total, depth) * depth > padding * ceil_div(total, least) * least:
        depth //= 2
    return depth


def fit(
    wanted: Pipeline,
    problem: Contraction,
    strategy: Strategy,
    tile: Tile,
    budget: int,
    device: Device,
) -> Pipeline:
    """Shorten a pipeline until it fits in `budget` bytes of shared memory."""
    arithmetic = strategy.arithmetic(problem)
    *per_side, converted = shared_bytes(problem, strategy, tile, device)
    (depth, stages), least, per_stage = wanted, least_depth(arithmetic), sum(per_side)
    if problem.computation.is_invariant and arithmetic.promotes:
        least = depth
    while depth * (stages * per_stage + converted) > budget and (stages > 1 or depth > least):
        if stages > 3 or depth == least:
            stages -= 1
        else:
            depth //= 2
    return Pipeline(depth, stages)


def shared_bytes(problem: Contraction, strategy: Strategy, tile: Tile, device: Device) -> list[int]:
    """For one unit of depth: in a stage of a, in one of b, and in terms beside the stages."""
    arithmetic, staged, converted = strategy.arithmetic(problem), [], 0
    sides = tile.rows, tile.width
    for spec, is_packed, length in zip(problem.inputs, strategy.packs, sides, strict=True):
        planes = length * arithmetic.planes * arithmetic.term_dtype.itemsize
        staged.append(planes if is_packed else length * spec.dtype.itemsize)
        is_ready = spec.dtype == arithmetic.term_dtype and not spec.negated
        if not is_packed and (not is_ready or arithmetic.needs_depth_major):
            converted += planes
        elif device.has_tensor_memory:
            # There each product of terms is a stage later than the last, and its planes wait.
            converted += planes * (arithmetic.terms * (arithmetic.terms + 1) // 4)
    return [*staged, converted]
