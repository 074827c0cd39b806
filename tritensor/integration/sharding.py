"""Runs an operation on DTensors. Only partial states and partial sums cross ranks."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

from tritensor import operands
from tritensor.contraction.call.equation import Equation
from tritensor.contraction.problem.operation import Contract, accumulator
from tritensor.layout import TensorSpec, ceil_div
from tritensor.operation import Apply, Labelling, Labels
from tritensor.reduction.launch import merging
from tritensor.reduction.problem.operation import Reduce
from tritensor.reduction.problem.reduction import Reduction, Window
from tritensor.runtime import device as devices
from tritensor.runtime import launcher

Splits = list[int | None]
"""For each axis of the mesh, the label that is sharded along it."""


def run(operation: Any, inputs: Sequence[Tensor], execute: Apply) -> list[Tensor]:
    """A plain tensor among the inputs counts as the same on every rank."""
    mesh = _mesh(inputs)
    shapes = [tuple(own.shape) for own in inputs]
    labelling = operation.labelling([len(shape) for shape in shapes])
    # Described whole, so that all ranks refuse a bad call alike, before any of them waits.
    specs = tuple(TensorSpec.dense(own.shape, own.dtype) for own in inputs)
    whole = _describe(operation, specs)
    sizes, splits = labelling.sizes(shapes), _splits(inputs, labelling, mesh)
    parts = _own_parts(splits, sizes, mesh)
    shards = [
        _shard(own, labels, splits, parts, sizes)
        for own, labels in zip(inputs, labelling.inputs, strict=True)
    ]

    shape = labelling.result_shape(shapes)
    operation = operation._replace(layout=tuple(reversed(range(len(shape)))))
    is_reduced = [label is not None and label not in labelling.output for label in splits]
    if not any(is_reduced):
        results = execute(operation, shards, None)
    elif isinstance(operation, Reduce):
        starts = (parts[axis].start if axis in parts else 0 for axis in operation.reduced)
        window = Window(tuple(sizes[axis] for axis in operation.reduced), tuple(starts))
        states = execute(operation._replace(window=window, is_unfinished=True), shards, None)
        gathered = [_combine(own[None], mesh, is_reduced, Shard(0)) for own in states]
        merge = _merger(whole, gathered[0].shape, gathered[0].device)
        results = merge(gathered, None)
    else:
        results = _contract(operation, shards, mesh, is_reduced, execute)

    placements = [
        Replicate() if label is None or gone else Shard(labelling.output.index(label))
        for label, gone in zip(splits, is_reduced, strict=True)
    ]
    strides = TensorSpec.dense(shape, torch.bool).strides
    return [
        DTensor.from_local(own, mesh, placements, shape=torch.Size(shape), stride=strides)
        for own in results
    ]


@functools.lru_cache(1024)
def _describe(operation: Any, specs: tuple[TensorSpec, ...]) -> Any:
    return operation.describe(tuple(map(operands.checked, specs)), None)


def _mesh(inputs: Sequence[Tensor]) -> DeviceMesh:
    meshes = list(dict.fromkeys(own.device_mesh for own in inputs if isinstance(own, DTensor)))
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
        placed = [(own.placements[axis], labels) for own, labels in sharded]
        found = {labels[place.dim] for place, labels in placed if isinstance(place, Shard)}
        is_served = all(
            type(place) is Shard or place.is_replicate() or place.is_partial()
            for place, _ in placed
        )
        if len(found) > 1 or not is_served:
            raise RuntimeError(
                f"inputs with placements {' and '.join(str(own.placements) for own, _ in sharded)} "
                "would have to move between ranks: redistribute them, so that along each axis of "
                "the mesh they shard the same index or are replicated"
            )
        splits.append(found.pop() if found else None)
    return splits


def _own_parts(splits: Splits, sizes: dict[Any, int], mesh: DeviceMesh) -> dict[int, range]:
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
        placements = [Replicate() if own.is_partial() else own for own in tensor.placements]
        own_splits = [own.dim if isinstance(own, Shard) else None for own in placements]
        held = _own_parts(own_splits, dict(enumerate(shape)), mesh)
        for axis in held:
            along = [i for i, own in enumerate(own_splits) if own == axis]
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
    return _arrived(tensor)


def _contract(
    operation: Contract,
    shards: Sequence[Tensor],
    mesh: DeviceMesh,
    is_reduced: list[bool],
    execute: Apply,
) -> Sequence[Tensor]:
    """Partial sums are added in the accumulator's dtype, before the epilogue and the rounding."""
    terms, output = operation.equation
    wide = accumulator([own.dtype for own in shards[: len(terms)]], operation.dtype)
    partial = operation._replace(dtype=wide, epilogue=None, derivative=None, factor_labels=None)
    (own_sum,) = execute(partial, shards[: len(terms)], None)
    # Not every back end adds complex numbers.
    bits = torch.view_as_real(own_sum) if wide.is_complex else own_sum
    total = _combine(bits, mesh, is_reduced, Partial())
    total = torch.view_as_complex(total) if wide.is_complex else total
    if operation.epilogue is None:
        return [total.to(operation.dtype)]
    finish = operation._replace(equation=Equation((output,), output))
    return execute(finish, [total, *shards[len(terms) :]], None)


def _combine(own: Tensor, mesh: DeviceMesh, is_reduced: list[bool], how: Placement) -> Tensor:
    """Gather or add along the mesh's reduced axes alone."""
    placements = [how if along else Replicate() for along in is_reduced]
    return _arrived(DTensor.from_local(own, mesh, placements).full_tensor())


def _arrived(tensor: Any) -> Tensor:
    """A collective's result is a wrapper until it is waited for."""
    return tensor.wait() if isinstance(tensor, AsyncCollectiveTensor) else tensor


@functools.lru_cache(1024)
def _merger(whole: Reduction, shape: torch.Size, device: torch.device) -> launcher.Runner:
    return launcher.prepare(merging.program(whole, shape, devices.describe(device)), device)
