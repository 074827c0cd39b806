"""Presents a contraction's operands and outputs as kernel arguments."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tritensor.contraction.kernels.tiles import Operand, Target, View
from tritensor.contraction.problem.contraction import A, B, Contraction, Matrix
from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument
from tritensor.jit.results import Outputs
from tritensor.layout import Axes, Axis, TensorSpec, coarse_vector_width
from tritensor.runtime.device import Device
from tritensor.runtime.program import (
    Descriptor,
    Pointer,
)


class Bound(NamedTuple):
    """An operand or the outputs, as the three kinds of argument that a kernel needs for it."""

    buffer: tuple[Pointer, ...] | Descriptor
    view: View
    static: Any


def operand(matrix: Matrix, side: int, pointer: Pointer, device: Device) -> Bound:
    """a's tiles are [free, depth], and b's are [depth, free]."""
    batch, free, depth = (group_argument(axes, [matrix.spec.extent]) for axes in matrix[1:])
    view = View(batch, free, depth) if side == A else View(batch, depth, free)
    axis = int(matrix.is_transposed == (side == B))
    element = Element.of(matrix.spec._replace(dtype=pointer.dtype), device)
    return Bound((pointer,), view, Operand(element, axis, matrix.vector))


def outputs(problem: Contraction, pointers: tuple[Pointer, ...], device: Device) -> Bound:
    stored = problem.batch, problem.as_stored("rows"), problem.as_stored("columns")
    groups = [problem.of_outputs(axes) for axes in stored]
    view, written = _written(problem, problem.outputs, groups, device)
    target = Target(replace(written, epilogue=problem.computation.epilogue))
    if problem.interleaved:
        target = replace(target, interleaves=problem.interleaved[0], pieces=problem.interleaved[1:])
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
    major, minor = (rows, columns) if problem.result.is_transposed else (columns, rows)
    others = major[1:] + minor + batch
    vectors = tuple(coarse_vector_width(spec, i, major[0], others) for i, spec in enumerate(specs))
    elements = tuple(Element.of(spec, device) for spec in specs)
    view = View(*(group_argument(axes, [spec.extent for spec in specs]) for axes in groups))
    return view, Outputs(elements, vectors, axis=int(not problem.result.is_transposed))


def through_tma(bound: Bound, matrix: Matrix, tile: tuple[int, int], planes: int = 1) -> Bound:
    assert isinstance(bound.buffer, tuple)
    (batch,), (minor,), (major,) = matrix.batch, matrix.minor, matrix.major
    pitch = minor.strides[0]
    descriptor = Descriptor(
        bound.buffer[0],
        shape=(planes * batch.size, minor.size, major.size),
        strides=(batch.strides[0] or minor.size * pitch, pitch, 1),
        block=(1, *(tile[::-1] if matrix.is_transposed else tile)),
    )
    return Bound(descriptor, bound.view, replace(bound.static, uses_tma=True))
