"""Runs an operation on DTensors. Only partial states and partial sums cross ranks."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from tritensor.compat.torch_internals import arrived
from tritensor.core.graph import Apply
from tritensor.core.labelling import Labelling, Labels, Output
from tritensor.core.layout import ceil_div
from tritensor.core.operation import Operation, Shards
from tritensor.core.tensors import TensorSpec
from tritensor.engine import dispatch

Splits = list[int | None]
"""For each axis of the mesh, the label that is sharded along it."""


def _combined(mesh: DeviceMesh, is_reduced: list[bool], how: Placement, tensor: Tensor) -> Tensor:
    placements = [how if along else Replicate() for along in is_reduced]
    return arrived(DTensor.from_local(tensor, mesh, placements).full_tensor())


def run(operation: Operation, inputs: Sequence[Tensor], execute: Apply) -> list[Tensor]:
    """A plain tensor among the inputs counts as the same on every rank."""
    mesh = _mesh(inputs)
    shapes = [tuple(tensor.shape) for tensor in inputs]
    labelling = operation.labelling([len(shape) for shape in shapes])
    # Described whole, so that all ranks refuse a bad call alike, before any of them waits.
    whole = tuple(TensorSpec.dense(tensor.shape, tensor.dtype) for tensor in inputs)
    dispatch.problem_of(operation, whole, None)
    sizes, splits = labelling.sizes(shapes), _splits(inputs, labelling, mesh)
    parts = _local_parts(splits, sizes, mesh)
    local = [
        _shard(tensor, labels, splits, parts, sizes)
        for tensor, labels in zip(inputs, labelling.inputs, strict=True)
    ]

    operation = operation.laid_out(tuple(reversed(range(len(labelling.output)))))
    independent = {None, *labelling.output} - {*labelling.spanned}
    is_reduced = [label not in independent for label in splits]
    if any(is_reduced):
        starts = {label: part.start for label, part in parts.items()}
        combined = partial(_combined, mesh, is_reduced)
        shards = Shards(
            whole, starts, lambda t: combined(Shard(0), t[None]), partial(combined, Partial())
        )
        results = operation.across_shards(local, shards, execute)
    else:
        results = execute(operation, local, None)

    def distributed(result: Tensor, output: Output) -> Tensor:
        axes = {label: axis for axis, label in enumerate(output) if label is not None}
        placements = [Shard(axes[label]) if label in axes else Replicate() for label in splits]
        shape = torch.Size(labelling.result_shape(shapes, output))
        strides = TensorSpec.dense(shape, torch.bool).strides
        return DTensor.from_local(result, mesh, placements, shape=shape, stride=strides)

    return [*map(distributed, results, labelling.outputs(len(results)))]


def _mesh(inputs: Sequence[Tensor]) -> DeviceMesh:
    meshes = list(dict.fromkeys(t.device_mesh for t in inputs if isinstance(t, DTensor)))
    if len(meshes) != 1:
        raise RuntimeError(f"expected DTensor inputs on one mesh, got the meshes {meshes}")
    if meshes[0].get_coordinate() is None:
        raise RuntimeError(f"this rank is not in the inputs' mesh {meshes[0]}")
    return meshes[0]


def _splits(inputs: Sequence[Tensor], labelling: Labelling, mesh: DeviceMesh) -> Splits:
    splits: Splits = []
    sharded = [
        (t, k) for t, k in zip(inputs, labelling.inputs, strict=True) if isinstance(t, DTensor)
    ]
    for axis in range(mesh.ndim):
        placed = [(tensor.placements[axis], labels) for tensor, labels in sharded]
        found = {labels[place.dim] for place, labels in placed if isinstance(place, Shard)}
        is_served = all(
            type(place) is Shard or place.is_replicate() or place.is_partial()
            for place, _ in placed
        )
        if len(found) > 1 or not is_served:
            raise RuntimeError(
                f"inputs with placements {' and '.join(str(t.placements) for t, _ in sharded)} "
                "would have to move between ranks: redistribute them, so that along each axis of "
                "the mesh they shard the same index or are replicated"
            )
        splits.append(found.pop() if found else None)
    return splits


def _local_parts(splits: Splits, sizes: dict[Any, int], mesh: DeviceMesh) -> dict[int, range]:
    """This rank's positions along each sharded label, cut as `torch.chunk` does."""
    parts: dict[int, range] = {}
    for axis, label in enumerate(splits):
        if label is not None:
            positions = parts.get(label, range(sizes[label]))
            length, rank = ceil_div(len(positions), mesh.size(axis)), mesh.get_local_rank(axis)
            parts[label] = positions[rank * length : (rank + 1) * length]
    return parts


def _shard(
    tensor: Tensor, labels: Labels, splits: Splits, parts: dict[int, range], sizes: dict[Any, int]
) -> Tensor:
    """The part of an input that this rank works on: its own shard, or a view of its replica."""
    held: dict[int, range] = {}
    shape = tensor.shape
    if isinstance(tensor, DTensor):
        mesh = tensor.device_mesh
        placements = [Replicate() if place.is_partial() else place for place in tensor.placements]
        held_splits = [place.dim if isinstance(place, Shard) else None for place in placements]
        held = _local_parts(held_splits, dict(enumerate(shape)), mesh)
        for axis in held:
            along = [i for i, split in enumerate(held_splits) if split == axis]
            wanted = [i for i, label in enumerate(splits) if label == labels[axis]]
            if shape[axis] != sizes[labels[axis]] or along != wanted[: len(along)]:
                raise RuntimeError(
                    f"axis {axis} of an input of shape {tuple(shape)} and placements "
                    f"{tensor.placements} is sharded unlike the others': redistribute it"
                )
        tensor = tensor.redistribute(placements=placements).to_local()
        expected = tuple(len(held.get(axis, range(size))) for axis, size in enumerate(shape))
        if tensor.shape != expected:
            raise RuntimeError(
                f"a DTensor of shape {tuple(shape)} should have a shard of shape {expected} on "
                f"this rank, but has one of shape {tuple(tensor.shape)}"
            )
    for axis, label in enumerate(labels):
        if label in parts and shape[axis] == sizes[label]:
            start = parts[label].start - held.get(axis, range(0)).start
            tensor = tensor[*[slice(None)] * axis, start : start + len(parts[label])]
    return arrived(tensor)
