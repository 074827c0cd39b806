"""Plans attention's products, with one small and one large tile for all lengths and batches."""

import triton

from tritensor.core.device import Device
from tritensor.core.keys import make_config
from tritensor.core.layout import ceil_div, ceil_power_of_2
from tritensor.ops.contract.plan import costs, planner
from tritensor.ops.contract.plan.costs import Strategy
from tritensor.ops.contract.plan.operands import packed_matrix, suits_tma
from tritensor.ops.contract.plan.planner import ContractionSchedule, Pipeline
from tritensor.ops.contract.plan.tiling import Tile
from tritensor.ops.contract.problem.contraction import A, B, Contraction
from tritensor.ops.contract.problem.heads import HEAD_SIZES

_SMALL_TILE = Tile(64, 64)
_HEAD = HEAD_SIZES[-1]
_GROUPS_AREA = 64 * 128


def configuration(problem: Contraction, device: Device) -> triton.Config:
    tile, (depth, stages) = _shape(problem, device)
    area = tile.rows * tile.columns
    threads = planner.WARP_GROUP * ceil_div(area, _GROUPS_AREA)
    fields = {"BLOCK_SIZE": threads, "ELEMENTS_PER_THREAD": area // threads, "BLOCK_DEPTH": depth}
    return make_config(stages, **fields)


def plan(problem: Contraction, config: triton.Config, device: Device) -> ContractionSchedule:
    problem = costs.on_device(problem, device)
    tile, wanted = _shape(problem, device)
    _, m, _, k = problem.sizes
    is_large = _is_large(problem, device)
    # Splitting b into terms is slow, and several tiles of rows would each do it again.
    strategy = Strategy((False, is_large and problem.arithmetic.terms > 1 and m > _HEAD))
    strategy = strategy if costs.is_possible(problem, strategy, device) else Strategy()
    packs_b = strategy.packs[B]
    operands = (
        problem.matrices[A],
        packed_matrix(problem, B, problem.arithmetic) if packs_b else problem.matrices[B],
    )
    budget = planner.pipeline_bytes(problem, tile, device.has_tensor_memory, device)
    pipeline = planner.fit(wanted, problem, strategy, tile, budget, device)
    streams = device.has_tma and is_large and k > _HEAD
    return ContractionSchedule(
        problem,
        device,
        strategy,
        operands,
        (streams and suits_tma(operands[A]), streams and packs_b, False),
        config.kwargs["BLOCK_SIZE"],
        tile,
        pipeline,
        ceil_div(k, pipeline.depth) * pipeline.depth,
        persistent_blocks=0,
        carries=problem.arithmetic.promotes and k > _HEAD,
    )


def _is_large(problem: Contraction, device: Device) -> bool:
    _, m, n, k = problem.sizes
    if max(m, n, k) <= _HEAD or not _large_tile(problem).fits(problem, device):
        return False
    return problem.arithmetic.terms > 1 or _large_tile(problem).total(problem) >= device.sm_count


def _large_tile(problem: Contraction) -> Tile:
    """A second 64 rows share b's loads, where that leaves several blocks on an SM."""
    _, m, n, k = problem.sizes
    columns = max(min(ceil_power_of_2(n), _HEAD), HEAD_SIZES[0])
    is_wide_and_brief = columns == _HEAD and k <= problem.cache_line_depth
    is_low = m <= 64 or is_wide_and_brief or problem.arithmetic.promotes
    return Tile(64 if is_low else 128, columns)


def _shape(problem: Contraction, device: Device) -> tuple[Tile, Pipeline]:
    k, step = problem.sizes[3], problem.cache_line_depth
    if not _is_large(problem, device):
        return _SMALL_TILE, Pipeline(step, 3)
    if k > _HEAD:
        return _large_tile(problem), Pipeline(step, 3 if problem.arithmetic.promotes else 4)
    depth = min(ceil_power_of_2(k), step)
    return _large_tile(problem), Pipeline(depth, 1 if k <= depth else 3)
