"""Decides how wide a reduction's loads are.

An aligned vector is the cheapest load. Where runs do not start on a vector's boundary, the
kernels load the aligned *window* around each run and drop the strangers in registers.
"""

import functools
import math
from typing import NamedTuple

from tritensor.core.layout import ceil_div, ceil_power_of_2, count, vector_width
from tritensor.core.tensors import VECTOR_BYTES
from tritensor.ops.reduce.problem.reduction import Reduction

_GOOD_BYTES = 8  # Loads this wide keep up with memory, without a window's masks.
_LONG_RUN_BYTES = 2048  # From here on, a window's two masked ends cost nothing.
_STATE_REGISTERS = 16
# Lines for each element of a vector. Fewer do not repay the realigning of a window's states.
_WINDOWED_LINES, _GROUPED_LINES = 16, 64
_NARROW_VECTORS = 4  # Fewer vectors than this across the columns leave a window mostly empty.


class Access(NamedTuple):
    vector: int
    itemsize: int
    """Of the widest input that is loaded in vectors."""
    is_widest: bool = False
    """Whether the layout allows all the width that the path could use."""
    windowed: bool = False
    skew: int = 0
    """Elements by which the inputs start after a vector's boundary."""
    group: int = 1
    """How many of the outer path's short lines are read as one long, aligned line."""


def dense_inputs(problem: Reduction) -> tuple[bool, ...]:
    return tuple([stride == 1 for stride in problem.run.strides[: len(problem.inputs)]])


@functools.lru_cache(4)  # The key, the heuristic and the plan all ask.
def choose_access(problem: Reduction, allows_windows: bool = True) -> Access:
    run = problem.run
    dense = [i for i, is_dense in enumerate(dense_inputs(problem)) if is_dense]
    if problem.fixed is not None and problem.path == "inner":
        loaded = [problem.inputs[i] for i in problem.fixed.loaded] or problem.inputs
        return Access(problem.fixed.vector, max(spec.dtype.itemsize for spec in loaded))
    if not dense or max(run.strides[: len(problem.inputs)]) > 1:
        return Access(1, max(spec.dtype.itemsize for spec in problem.inputs))
    itemsize = max(problem.inputs[i].dtype.itemsize for i in dense)
    widest = VECTOR_BYTES // itemsize
    if problem.path == "outer":
        # Each column of a vector has a state of its own in registers.
        parts = ceil_power_of_2(problem.computation.weight)
        widest = min(widest, max(_STATE_REGISTERS // parts, 4))
    widths = (vector_width(problem.inputs[i], i, run, problem.other_axes) for i in dense)
    width = math.gcd(widest, *widths)
    aligned = Access(width, itemsize, width == widest)
    if aligned.is_widest or itemsize >= _GOOD_BYTES or problem.fixed or not allows_windows:
        return aligned
    if (skew := _common_skew(problem, dense, widest)) is None:
        return aligned

    windowed = Access(widest, itemsize, is_widest=True, windowed=True, skew=skew)
    is_good = aligned.vector * itemsize >= _GOOD_BYTES
    if problem.path != "outer":
        # Among several runs every tile is masked, which beats only the narrowest plain loads.
        if len(problem.reduced) > 1 and (width > 1 or not problem.computation.is_light):
            return aligned
        shortest = _LONG_RUN_BYTES if is_good else 2 * VECTOR_BYTES
        return windowed if run.size * itemsize >= shortest else aligned
    lines, *slower = problem.reduced
    if is_good or slower or lines.size < _WINDOWED_LINES * widest:
        return aligned
    lines_touch = all(stride == run.size for stride in lines.strides[: len(problem.inputs)])
    can_group = lines_touch and len(dense) == len(problem.inputs) and lines.strides[-1] <= 1
    if run.size < _NARROW_VECTORS * widest and can_group:
        is_long = lines.size >= _GROUPED_LINES * widest
        return windowed._replace(group=widest) if is_long else aligned
    return windowed if run.size >= widest else aligned


def _common_skew(problem: Reduction, dense: list[int], vector: int) -> int | None:
    """The skew, if every dense input has the same windows and they start inside its storage."""
    specs = [problem.inputs[i] for i in dense]
    skews = {spec.misalignment // spec.dtype.itemsize % vector for spec in specs}
    same_strides = all(len({a.strides[i] for i in dense}) == 1 for a in problem.other_axes)
    if len(skews) > 1 or not same_strides or any(spec.storage_misalignment for spec in specs):
        return None
    return skews.pop()


def vectors_per_run(problem: Reduction, access: Access) -> int:
    """The most vectors that any run touches."""
    latest_start = 0
    if access.windowed:
        lead = dense_inputs(problem).index(True)
        period = math.gcd(access.vector, *(axis.strides[lead] for axis in problem.other_axes))
        latest_start = access.vector - period + access.skew % period
    return ceil_div(latest_start + problem.run.size, access.vector)


def slot_count(problem: Reduction, access: Access) -> int:
    """How many loads along the reduced axes one result takes."""
    if problem.path == "outer":
        return ceil_div(count(problem.reduced), access.group)
    return vectors_per_run(problem, access) * count(problem.reduced[1:])
