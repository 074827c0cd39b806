"""The launch configurations of a reduction: its size bucket, the candidates, and a default."""

import itertools

import triton

from tritensor.autotuning.keys import Key, bucket, make_config
from tritensor.layout import ceil_power_of_2, count
from tritensor.reduction.access import choose_access
from tritensor.reduction.problem import Reduction
from tritensor.runtime.device import Device


def key(problem: Reduction, device: Device) -> Key:
    access = choose_access(problem)
    loads = "window" if access.windowed else "vector" if access.vector > 1 else "scalar"
    family = f"{problem.path}/{access.itemsize}B/{loads}/{_weight(problem)}"
    sizes = (bucket(count(problem.reduced) * count(problem.kept)), bucket(count(problem.reduced)))
    return Key(family, sizes if problem.path != "outer" else (*sizes, bucket(problem.run.size)))


def _weight(problem: Reduction) -> str:
    """How much state each value updates, which sets the registers and arithmetic it takes."""
    parts = len(problem.computation.part_dtypes)
    return "light" if parts == 1 else "medium" if parts < 4 else "heavy"


def heuristic(problem: Reduction, device: Device) -> triton.Config:
    access = choose_access(problem)
    values = count(problem.reduced) * count(problem.kept)
    per_thread = min(64 // access.itemsize, 32 if access.vector > 1 else 16)
    # A small input goes further when more SMs take a little of it each.
    per_thread = min(per_thread, max(ceil_power_of_2(values // (256 * device.sm_count)), 8))
    return _config(problem, 256, per_thread, 16, 32)


def candidates(problem: Reduction, device: Device) -> list[triton.Config]:
    itemsize = choose_access(problem).itemsize
    per_thread = [n for n in (8, 16, 32, 64) if 32 <= n * itemsize <= 256]
    shapes = [*itertools.product((128, 256, 512), per_thread), (256, 128)]
    column_lanes = (8, 32) if problem.path == "outer" else (0,)
    return [
        _config(problem, threads, values, blocks_per_sm, lanes)
        for (threads, values), lanes in itertools.product(shapes, column_lanes)
        for blocks_per_sm in (2, 4, 8, 16, 64)
    ]


def _config(
    problem: Reduction, threads: int, per_thread: int, blocks_per_sm: int, column_lanes: int
) -> triton.Config:
    extra = {"COLUMN_LANES": column_lanes} if problem.path == "outer" else {}
    return make_config(
        BLOCK_SIZE=threads, ELEMENTS_PER_THREAD=per_thread, BLOCKS_PER_SM=blocks_per_sm, **extra
    )
