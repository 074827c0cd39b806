"""Builds the launch that merges partial states, of split reductions, contractions and shards."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from tritensor.core.device import Device, describe
from tritensor.core.layout import Axis, ceil_div, count, merge
from tritensor.core.program import Launch, Pointer, Program, tensor_pointers
from tritensor.core.tensors import TensorSpec
from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.kernels.paths import merge_kernel
from tritensor.ops.reduce.launch.job import job_arguments
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.reduce.problem.reduction import Reduction
from tritensor.runtime import launcher

_MOST_PARTS = 16  # A thread holds one such state at most, and a kernel few copies of its code.


class Partials(NamedTuple):
    arrays: tuple[Pointer, ...]
    """One [split, result] array for each part of the state."""
    splits: int
    values_per_result: int


class Block(NamedTuple):
    size: int
    split_lanes: int
    """How many splits of one result it loads at once."""
    states_per_thread: int = 8


# Few shapes, so that few merges are ever compiled.
_FEW_SPLITS, _SOME_SPLITS, _MANY_SPLITS = Block(128, 4), Block(128, 64), Block(128, 1024)
_LARGE_STATES = Block(128, 4, 1)


def merge_launch(
    partials: Partials,
    outputs: tuple[Pointer, ...],
    specs: tuple[TensorSpec, ...],
    kept: Sequence[Axis],
    computation: Computation,
    device: Device,
) -> Launch:
    """Finishes results from partial states that lie in the order of `kept`."""
    results = 1 if computation.is_invariant else count(kept)
    block = _choose_block(partials.splits, results, computation.weight, device)
    elements = tuple(Element.of(spec, device) for spec in specs)
    written = Outputs(elements, (1,) * len(specs), computation.epilogue)
    arguments = {
        "kept": group_argument(merge(kept, len(specs)), [spec.extent for spec in specs]),
        "splits": sized_integer(partials.splits, partials.splits * count(kept)),
        "count": sized_integer(partials.values_per_result),
        "BLOCK_SIZE": block.size,
        "ELEMENTS_PER_THREAD": block.states_per_thread,
        "SPLIT_LANES": block.split_lanes,
        **job_arguments(computation, written, computation.is_unfinished, device),
    }
    tiles = ceil_div(count(kept), block.size * block.states_per_thread // block.split_lanes)
    return Launch(merge_kernel, (tiles, 1), (partials.arrays, outputs), arguments, block.size)


@functools.lru_cache(1024)
def prepare(whole: Reduction, shape: Sequence[int], device: torch.device) -> launcher.Runner:
    """Finishes a reduction of shards. Each input is one part of the states, as [shard, *result]."""
    computation, (shards, *result_shape) = whole.computation, shape
    parts = tuple(TensorSpec.dense(shape, dtype) for dtype in computation.part_dtypes)
    results = tuple(TensorSpec.dense(result_shape, dtype) for dtype in computation.result_dtypes)
    inputs, outputs = tensor_pointers(parts, results)
    kept = Axis(math.prod(result_shape), (1,) * len(results))
    partials = Partials(inputs, shards, count(whole.reduced))
    launch = merge_launch(partials, outputs, results, [kept], computation, describe(device))
    return launcher.prepare(Program((launch,) if kept.size else (), len(parts), results, 0), device)


def _choose_block(splits: int, results: int, parts: int, device: Device) -> Block:
    if parts > _MOST_PARTS:
        return _LARGE_STATES
    if splits <= 12 or results >= 256 * device.sm_count:
        return _FEW_SPLITS
    return _MANY_SPLITS if splits > 128 and results <= 4 * device.sm_count else _SOME_SPLITS
