"""Tells a kernel how to load tiles of a reduction's inputs."""

from typing import Any

from tritensor.core.device import Device
from tritensor.core.layout import Axes, Axis, ceil_div, count
from tritensor.core.program import Int32, Pointer
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.ops.reduce.kernels.loading import Run
from tritensor.ops.reduce.launch.job import inputs_argument
from tritensor.ops.reduce.plan.access import Access, dense_inputs, vectors_per_run
from tritensor.ops.reduce.problem.reduction import Reduction


def in_windows(
    inputs: tuple[Pointer, ...], problem: Reduction, access: Access
) -> tuple[Pointer, ...]:
    """Moved back to the start of their first window."""
    pairs = zip(inputs, dense_inputs(problem), strict=False)
    return tuple([pointer.advanced(-access.skew * is_dense) for pointer, is_dense in pairs])


def load_arguments(problem: Reduction, access: Access, device: Device) -> dict[str, Any]:
    is_dense, extents = dense_inputs(problem), [spec.extent for spec in problem.inputs]
    values = count(problem.reduced)
    indices = max(values, sum((axis.size - 1) * axis.strides[-1] for axis in problem.reduced))
    end = access.skew + extents[is_dense.index(True)] if access.windowed else 0
    inputs = inputs_argument(problem.inputs, problem.computation, device)
    return {
        "slots": group_argument(_slot_axes(problem, access), [*extents, indices]),
        "run": Run(
            sized_integer(problem.run.size * access.group),
            Int32(access.skew),
            sized_integer(end),
            sized_integer(problem.reduced[0].strides[-1], indices),
            0 if problem.first_index is None else sized_integer(problem.first_index),
        ),
        "count": sized_integer(values),
        "INPUTS": inputs.having(is_dense=is_dense, is_per_slice=_per_slice(problem, access)),
    }


def _per_slice(problem: Reduction, access: Access) -> tuple[bool, ...]:
    """A fixed order must not depend on strides, and the outer path's windows shift by line."""
    is_excluded = problem.fixed or (access.windowed and problem.path == "outer")
    if is_excluded or count(problem.reduced) <= 1:
        return (False,) * len(problem.inputs)
    by_input = zip(*[axis.strides[:-1] for axis in problem.reduced], strict=True)
    return tuple([not any(strides) for strides in by_input])


def _slot_axes(problem: Reduction, access: Access) -> Axes:
    """The reduced axes, with the fastest counted in vectors, or in groups of lines."""
    fastest, *slower = problem.reduced
    if problem.path != "outer":
        size, step = vectors_per_run(problem, access), access.vector
    else:
        size, step = ceil_div(fastest.size, access.group), access.group
    if fastest.strides[-1] > 1 and not slower:
        # The kernels take a lone run's positions for its indices, which a shard's need not be.
        slower = [fastest._replace(size=1)]
    return Axis(size, tuple(stride * step for stride in fastest.strides)), *slower
