"""The launch configurations of a contraction: its size bucket, the candidates, and a default."""

import itertools

import triton

from tritensor.autotuning.keys import Key, bucket, make_config
from tritensor.contraction import costs
from tritensor.contraction.plan import tile_shape
from tritensor.contraction.problem import Contraction
from tritensor.layout import ceil_div
from tritensor.runtime.device import Device

_REGISTERS = 128  # Of a thread's 255, those that accumulators may take.


def key(problem: Contraction, device: Device) -> Key:
    arithmetic = problem.arithmetic
    strategy = str(costs.choose_strategy(problem)).replace(" ", "-")
    family = f"contraction/{arithmetic.name}/{_registers_per_element(problem)}r/{strategy}"
    batch, m, n, depth = problem.sizes
    return Key(family, (bucket(batch * m * n), bucket(min(m, n, 1024)), bucket(min(depth, 2**14))))


def _registers_per_element(problem: Contraction) -> int:
    arithmetic = problem.arithmetic
    tiles = 1 + arithmetic.is_complex + arithmetic.promotes
    return tiles * (2 if arithmetic.name == "float64" else 1)


def _tile_sizes(problem: Contraction) -> list[tuple[int, int]]:
    """(BLOCK_SIZE, ELEMENTS_PER_THREAD) that fit the registers, largest tile first."""
    most = _REGISTERS // _registers_per_element(problem)
    sizes = ((256, 128), (128, 128), (256, 64), (128, 64), (256, 32), (128, 32), (128, 16))
    return [(threads, values) for threads, values in sizes if values <= most]


def heuristic(problem: Contraction, device: Device) -> triton.Config:
    batch, m, n, depth = problem.sizes
    for threads, values in _tile_sizes(problem):
        rows, columns = tile_shape(problem, threads * values, device)
        fills_device = batch * ceil_div(m, rows) * ceil_div(n, columns) >= 0.9 * device.sm_count
        # A short depth leaves no loop to hide a store behind, so several blocks share an SM.
        is_deep_enough = depth >= 512 or threads * values * _registers_per_element(problem) <= 8192
        if is_deep_enough and (fills_device or (depth >= 4096 and threads == 128)):
            break
    block_depth = 128 // max(spec.dtype.itemsize for spec in problem.inputs)
    return _config(threads, values, block_depth, 4, 1 if threads == 256 else 2, 0)


def candidates(problem: Contraction, device: Device) -> list[triton.Config]:
    block_depth = 128 // max(spec.dtype.itemsize for spec in problem.inputs)
    return [
        _config(threads, values, depth, stages, blocks_per_sm, tma)
        for threads, values in _tile_sizes(problem)
        for depth, stages in ((block_depth, 3), (block_depth, 4), (2 * block_depth, 3))
        for blocks_per_sm, tma in itertools.product((1, 2, 4), (0, 1))
    ]


def _config(
    threads: int, values: int, depth: int, stages: int, blocks_per_sm: int, tma: int
) -> triton.Config:
    return make_config(
        stages,
        BLOCK_SIZE=threads,
        ELEMENTS_PER_THREAD=values,
        BLOCK_DEPTH=depth,
        BLOCKS_PER_SM=blocks_per_sm,
        PERSISTENT=tma,
        TMA=1,
    )
