"""The launch configurations of a reduction: its size bucket, the candidates, and a default."""

import itertools

import triton

from tritensor.core.keys import POWERS_OF_2, TUNABLES, Key, Tunable, bucket, make_config
from tritensor.core.layout import count
from tritensor.ops.reduce.plan.access import choose_access
from tritensor.ops.reduce.problem.reduction import Reduction

_LARGE_BYTES = 2**26

TUNABLES["outer"] = Tunable({"COLUMN_LANES": POWERS_OF_2})


def key(problem: Reduction) -> Key:
    access = choose_access(problem)
    loads = "window" if access.windowed else "vector" if access.is_widest else "narrow"
    family = f"{problem.path}/{access.itemsize}B/{loads}/{weight_class(problem)}"
    sizes = (bucket(count(problem.reduced) * count(problem.kept)), bucket(count(problem.reduced)))
    return Key(family, sizes if problem.path != "outer" else (*sizes, bucket(problem.run.size)))


def weight_class(problem: Reduction) -> str:
    """How much state each value updates, which sets the registers and arithmetic it takes."""
    parts = problem.computation.weight
    return "light" if parts == 1 else "medium" if parts < 4 else "heavy" if parts < 7 else "many"


def heuristic(problem: Reduction) -> triton.Config:
    access = choose_access(problem)
    is_large = count(problem.reduced) * count(problem.kept) * access.itemsize > _LARGE_BYTES
    if problem.path == "outer":
        # A block ends by combining a whole line of states, so few long-lived blocks do best.
        if is_large and weight_class(problem) == "many":
            return make(problem, 256, 128, 1, 32)
        loads = 16 if access.vector == 1 else 8
        return make(problem, 128, min(loads * access.vector, 64), 4, 32 if is_large else 8)
    if is_large and problem.path == "inner" and weight_class(problem) == "many":
        return make(problem, 128, 64, 4, 0)  # Long chunks and few lanes leave little to combine.
    loads = 8 if problem.path == "full" and access.itemsize >= 4 else 4
    per_thread = max(loads * access.vector, 16)
    # Whole rows in a step or two where they fit; else one wave of blocks that share them out.
    blocks_per_sm = 64 if count(problem.reduced) <= 4 * 256 * per_thread else 4
    if not problem.computation.is_light and (
        problem.path == "full" or (blocks_per_sm == 4 and not is_large)
    ):
        blocks_per_sm = 2  # Combining each block's states is a large share of a short call.
    return make(problem, 256, per_thread, blocks_per_sm, 0)


def candidates(problem: Reduction) -> list[triton.Config]:
    vector = choose_access(problem).vector
    is_outer = problem.path == "outer"
    per_thread = [n * max(vector, 2) for n in (2, 4, 8, 16) if 8 <= n * max(vector, 2) <= 128]
    sizes = itertools.product((128, 256) if is_outer else (128, 256, 512), per_thread)
    return [
        make(problem, threads, values, blocks_per_sm, lanes)
        for threads, values in dict.fromkeys([*sizes, (256, 128)])
        for lanes in ((8, 32) if is_outer else (0,))
        for blocks_per_sm in ((2, 4, 8, 32) if is_outer else (2, 4, 8, 64))
    ]


def make(
    problem: Reduction, threads: int, per_thread: int, blocks_per_sm: int, column_lanes: int
) -> triton.Config:
    extra = {"COLUMN_LANES": column_lanes} if problem.path == "outer" else {}
    return make_config(
        BLOCK_SIZE=threads, ELEMENTS_PER_THREAD=per_thread, BLOCKS_PER_SM=blocks_per_sm, **extra
    )
