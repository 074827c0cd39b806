"""The launch configurations of a contraction: its size bucket, the candidates, and a default."""

import triton

from tritensor.core.device import Device
from tritensor.core.keys import POWERS_OF_2, TUNABLES, Key, Tunable, bucket, make_config
from tritensor.ops.contract.kernels.summaries import CHUNK
from tritensor.ops.contract.plan import costs
from tritensor.ops.contract.plan.tiling import SMALL_TILE, Tile
from tritensor.ops.contract.problem.arithmetic import FLOAT64
from tritensor.ops.contract.problem.contraction import Contraction

_ACCUMULATOR_REGISTERS = 128  # Of a thread's 255.
_SM_ACCUMULATOR_REGISTERS = 32768  # Of an SM's 65536.
_BRIEF_TILES_PER_SM, _BRIEF_DEPTH = 5, 1024
_WIDE = 256
_TILE_SIZES = ((256, 128), (128, 128), (256, 64), (128, 64), (256, 32), (128, 32), (128, 16))

# A bucket hides more of a contraction's layout than of a reduction's, so it needs a wider margin.
TUNABLES["contraction"] = Tunable({"BLOCK_DEPTH": POWERS_OF_2, "PERSISTENT": (0, 1)}, 0.05)


def key(problem: Contraction, device: Device) -> Key:
    problem = costs.on_device(problem, device)
    name = costs.choose_strategy(problem, device).arithmetic(problem).name
    batch, m, n, depth = problem.sizes
    sizes = (
        bucket(min(max(batch * m * n, 2**14), 2**25)),
        bucket(min(m, n, 1024)),
        bucket(min(depth, 2**14)),
    )
    return Key(f"contraction/{name}/{_registers_per_element(problem)}R", sizes)


def _registers_per_element(problem: Contraction) -> int:
    arithmetic = problem.arithmetic
    tiles = 1 + arithmetic.is_complex + arithmetic.promotes
    return tiles * (2 if arithmetic.name == "float64" else 1)


def _tile_sizes(problem: Contraction) -> list[tuple[int, int]]:
    """(BLOCK_SIZE, ELEMENTS_PER_THREAD) that fit the registers, largest tile first."""
    most = _ACCUMULATOR_REGISTERS // _registers_per_element(problem)
    return [(threads, values) for threads, values in _TILE_SIZES if values <= most]


def heuristic(problem: Contraction, device: Device) -> triton.Config:
    problem = costs.on_device(problem, device)
    batch, m, n, depth = problem.sizes
    if _is_brief_float64(problem, device):
        return _config(128, SMALL_TILE**2 // 128, problem.cache_line_depth, 4, 1, False)
    registers = _registers_per_element(problem)
    if registers == 2 and min(m, n) > _WIDE and costs.choose_strategy(problem, device).scales:
        # Two shapes serve all sizes, since these products compile the most kernels.
        is_long = depth > CHUNK.value
        return _config(256, 64, 64, 3, 1, False) if is_long else _config(128, 64, 32, 3, 2, False)
    # Plain tensor-core work wants one large tile an SM. Work with gaps, for splitting or for
    # the store after a short depth, wants several blocks that fill each other's.
    is_long_and_packed = (
        registers == 2 and depth > 1024 and costs.choose_strategy(problem, device).scales
    )
    is_steady = is_long_and_packed or (registers == 1 and depth > 64)
    sizes = [size for size in _tile_sizes(problem) if is_steady or size[0] == 128]
    for threads, values in sizes:
        fills_device = batch * m * n * max(depth // 1024, 1) >= threads * values * device.sm_count
        if fills_device and (is_steady or values <= _most_values(problem)):
            break
    if problem.arithmetic.is_complex and not costs.suits_splits(device):
        # Plain multiply-adds hold both parts of both operands in registers too.
        values = min(values, 64 // problem.arithmetic.term_dtype.itemsize)
    blocks_per_sm = min(_SM_ACCUMULATOR_REGISTERS // (threads * values * registers), 4)
    step = problem.cache_line_depth * (2 if is_long_and_packed else 1)
    stages = 4 if registers == 1 else 3
    is_persistent = is_steady and not is_long_and_packed and min(m, n) > 64
    return _config(threads, values, step, stages, blocks_per_sm, is_persistent)


def _is_brief_float64(problem: Contraction, device: Device) -> bool:
    """Whether small tiles fill the device sooner than a split depth and its second launch."""
    tiles = Tile(SMALL_TILE, SMALL_TILE).total(problem)
    is_small = tiles <= _BRIEF_TILES_PER_SM * device.sm_count and problem.sizes[3] <= _BRIEF_DEPTH
    return is_small and problem.arithmetic == FLOAT64


def _most_values(problem: Contraction) -> int:
    """Splitting into terms stalls a block, so more blocks beat a tall or a ragged wide tile."""
    n, depth = problem.sizes[2:]
    if problem.arithmetic == FLOAT64.complex():
        return 16  # Both parts of both operands take registers too.
    if problem.arithmetic.terms == 1:
        return 64
    is_ragged = n > 128 and 0 < n % 128 <= 64 and depth > 64
    return 16 if n <= 16 else 32 if n <= 64 or is_ragged else 64


def candidates(problem: Contraction) -> list[triton.Config]:
    depth, registers = problem.cache_line_depth, _registers_per_element(problem)
    pipelines = [
        (depth, 3),
        (depth, 4),
        (depth // 2, 3) if problem.sizes[3] < 128 else (2 * depth, 3),
    ]
    configs = []
    for threads, values in _tile_sizes(problem):
        resident = _SM_ACCUMULATOR_REGISTERS // (threads * values * registers)
        if resident <= 8:
            configs += [
                _config(threads, values, *pipeline, blocks_per_sm, is_persistent)
                for pipeline in pipelines
                for blocks_per_sm in range(max(resident // 2, 1), min(resident, 4) + 1)
                for is_persistent in (False, True)
            ]
    return configs


def _config(
    threads: int, values: int, depth: int, stages: int, blocks_per_sm: int, is_persistent: bool
) -> triton.Config:
    return make_config(
        stages,
        BLOCK_SIZE=threads,
        ELEMENTS_PER_THREAD=values,
        BLOCK_DEPTH=depth,
        BLOCKS_PER_SM=blocks_per_sm,
        PERSISTENT=int(is_persistent),
    )
