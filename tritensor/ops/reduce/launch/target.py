"""Tells a kernel whose tiles are matrices of results where to write them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tritensor.core.device import Device
from tritensor.core.layout import Axes, Axis, coarse_vector_width, count, merge
from tritensor.core.program import Launch, Pointer, Scratch
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import View, group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.kernels.target import Target
from tritensor.ops.reduce.launch.job import job_arguments
from tritensor.ops.reduce.launch.merging import Partials, merge_launch
from tritensor.ops.reduce.problem.computation import Computation


class Destination(NamedTuple):
    pointers: tuple[Pointer, ...]
    arguments: dict[str, Any]
    """Those that `write_tile` takes."""
    merge: tuple[Launch, ...]


def destination(
    pointers: tuple[Pointer, ...],
    specs: tuple[TensorSpec, ...],
    groups: Sequence[Axes],
    splits: int,
    values: int,
    computation: Computation,
    scratch: Scratch,
    device: Device,
) -> Destination:
    """`groups` are the batch, the rows and the columns, with the results' strides.

    Along an axis without any, each position leaves a partial state, as each split does.
    """
    axes = [axis for group in reversed(groups) for axis in group]
    kept = [axis for axis in axes if any(axis.strides)]
    pieces = splits * count(axis for axis in axes if not any(axis.strides))
    merges: tuple[Launch, ...] = ()
    if pieces > 1:
        elements, parts = pieces * count(kept), computation.part_dtypes
        partials = Partials(tuple(scratch.reserve(elements, d) for d in parts), pieces, values)
        merges = (merge_launch(partials, pointers, specs, kept, computation, device),)
        pointers, specs = partials.arrays, tuple(TensorSpec.dense([elements], d) for d in parts)
        groups = _packed(groups, count(kept), len(parts))

    groups = [merge(group, len(specs)) for group in groups]
    view, written = tiled_outputs(specs, groups, groups[1][0].strides[0] == 1, device)
    arguments = {
        "target": Target(view, sized_integer(count(axes), max(spec.extent for spec in specs))),
        "count": sized_integer(values),
        **job_arguments(computation, written, pieces > 1 or computation.is_unfinished, device),
    }
    return Destination(pointers, arguments, merges)


def tiled_outputs(
    specs: Sequence[TensorSpec], groups: Sequence[Axes], is_transposed: bool, device: Device
) -> tuple[View, Outputs]:
    """Vectors lie along the columns, or along the rows if the first output is transposed."""
    batch, rows, columns = groups
    major, minor = (rows, columns) if is_transposed else (columns, rows)
    others = major[1:] + minor + batch
    vectors = [coarse_vector_width(spec, i, major[0], others) for i, spec in enumerate(specs)]
    elements = tuple([Element.of(spec, device) for spec in specs])
    extents = [spec.extent for spec in specs]
    view = View(*[group_argument(axes, extents) for axes in groups])
    return view, Outputs(elements, tuple(vectors), axis=int(not is_transposed))


def _packed(groups: Sequence[Axes], results: int, parts: int) -> list[Axes]:
    """With the strides of arrays of [piece, result], in which the columns are fastest."""
    strides = {True: 1, False: results}
    packed: list[list[Axis]] = []
    for group in reversed(groups):
        packed.append([])
        for axis in group:
            packed[-1].append(Axis(axis.size, (strides[any(axis.strides)],) * parts))
            strides[any(axis.strides)] *= axis.size
    return [tuple(group) for group in reversed(packed)]
