"""Presents a contraction's operands and outputs as kernel arguments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tritensor.core.device import Device
from tritensor.core.layout import Axes, Axis, coarsened
from tritensor.core.program import (
    Descriptor,
    Pointer,
)
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View, group_argument
from tritensor.jit.results import Outputs
from tritensor.ops.contract.kernels.tiles import Operand, Target
from tritensor.ops.contract.problem.contraction import A, B, Contraction, Matrix
from tritensor.ops.reduce.launch.target import tiled_outputs


class Bound(NamedTuple):
    """An operand or the outputs, as the three kinds of argument that a kernel needs for it."""

    buffer: tuple[Pointer, ...] | Descriptor
    view: View
    static: Any


def operand(
    problem: Contraction,
    matrix: Matrix,
    side: int,
    pointer: Pointer,
    device: Device,
    is_packed: bool = False,
) -> Bound:
    """a's tiles are [free, depth], and b's are [depth, free]."""
    extents = [matrix.spec.extent]
    batch = group_argument(_batch_axes(problem, matrix.batch), extents)
    free, depth = group_argument(matrix.first, extents), group_argument(matrix.second, extents)
    view = View(batch, free, depth) if side == A else View(batch, depth, free)
    axis = int(matrix.is_transposed == (side == B))
    element = Element.of(matrix.spec, device)
    return Bound(
        (pointer,),
        view,
        Operand(element, axis, _vector(problem, matrix.spec, matrix.vector), is_packed),
    )


def _batch_axes(problem: Contraction, axes: Axes) -> Axes:
    """A batch of one sequence has the same kernel as any other."""
    if not problem.is_per_head or len(axes) > 1:
        return axes
    size, strides = axes[0]
    return *axes, Axis(1, tuple([size * stride for stride in strides]))


def _vector(problem: Contraction, spec: TensorSpec, width: int) -> int:
    return coarsened(width, spec.dtype.itemsize) if problem.is_per_head else width


def outputs(problem: Contraction, pointers: tuple[Pointer, ...], device: Device) -> Bound:
    stored = problem.batch, problem.as_stored("rows"), problem.as_stored("columns")
    groups = [problem.of_outputs(axes) for axes in stored]
    view, written = _written(problem, problem.outputs, groups, device)
    target = Target(written.having(epilogue=problem.computation.epilogue))
    if problem.interleaved:
        target = target.having(interleaves=problem.interleaved[0], pieces=problem.interleaved[1:])
    return Bound(pointers, view, target)


def partials(
    problem: Contraction, splits: int, pointers: tuple[Pointer, ...], device: Device
) -> Bound:
    """Partial sums lie in the result's orientation, so that the merge reads and writes lines."""
    batch, m, n, _ = problem.sizes
    specs = tuple(TensorSpec.dense((splits, batch, m, n), pointer.dtype) for pointer in pointers)
    steps = (m * n, 1, m) if problem.result.is_transposed else (m * n, n, 1)
    groups = [
        (Axis(size, (step,) * len(specs)),) for size, step in zip((batch, m, n), steps, strict=True)
    ]
    view, written = _written(problem, specs, groups, device)
    return Bound(pointers, view, Target(written, is_partial=True))


def _written(
    problem: Contraction, specs: tuple[TensorSpec, ...], groups: Sequence[Axes], device: Device
) -> tuple[View, Outputs]:
    batch, rows, columns = groups
    groups = _batch_axes(problem, batch), rows, columns
    view, written = tiled_outputs(specs, groups, problem.result.is_transposed, device)
    vectors = [_vector(problem, *pair) for pair in zip(specs, written.vectors, strict=True)]
    return view, written.having(vectors=tuple(vectors))


def through_tma(bound: Bound, matrix: Matrix, tile: tuple[int, int], planes: int = 1) -> Bound:
    assert not isinstance(bound.buffer, Descriptor)
    (batch,), (minor,), (major,) = matrix.batch, matrix.minor, matrix.major
    pitch = minor.strides[0]
    descriptor = Descriptor(
        bound.buffer[0],
        shape=(planes * batch.size, minor.size, major.size),
        strides=(batch.strides[0] or minor.size * pitch, pitch, 1),
        block=(1, *(tile[::-1] if matrix.is_transposed else tile)),
    )
    return Bound(descriptor, bound.view, bound.static.having(uses_tma=True))
