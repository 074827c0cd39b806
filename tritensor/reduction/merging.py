"""Builds the launch that merges partial states, for split reductions and contractions alike."""

from collections.abc import Sequence
from typing import NamedTuple

from tritensor.jit.elements import Element
from tritensor.jit.indexing import group_argument, sized_integer
from tritensor.jit.results import Outputs
from tritensor.layout import Axis, TensorSpec, ceil_div, count, merge
from tritensor.reduction.kernels.paths import merge_kernel
from tritensor.reduction.kernels.states import Job
from tritensor.reduction.problem import Computation
from tritensor.runtime.device import Device
from tritensor.runtime.program import Launch, Pointer

_ELEMENTS_PER_THREAD = 8


class Partials(NamedTuple):
    arrays: tuple[Pointer, ...]
    """One [split, result] array for each part of the state."""
    splits: int
    values_per_result: int


class Block(NamedTuple):
    size: int
    split_lanes: int
    """How many splits of one result it loads at once."""


# Few shapes, so that few merges are ever compiled.
_FEW_SPLITS, _SOME_SPLITS, _MANY_SPLITS = Block(128, 4), Block(128, 64), Block(128, 1024)
WIDEST = Block(1024, 8192)


def merge_launch(
    partials: Partials,
    outputs: tuple[Pointer, ...],
    specs: tuple[TensorSpec, ...],
    kept: Sequence[Axis],
    computation: Computation,
    device: Device,
    block: Block | None = None,
) -> Launch:
    """Finishes results from partial states that lie in the order of `kept`."""
    block = block or _choose_block(partials.splits, count(kept), device)
    elements = tuple(Element.of(spec, device) for spec in specs)
    written = Outputs(elements, (1,) * len(specs), computation.epilogue)
    arguments = {
        "kept": group_argument(merge(kept, len(specs)), [spec.extent for spec in specs]),
        "splits": sized_integer(partials.splits, partials.splits * count(kept)),
        "count": sized_integer(partials.values_per_result),
        "BLOCK_SIZE": block.size,
        "ELEMENTS_PER_THREAD": _ELEMENTS_PER_THREAD,
        "SPLIT_LANES": block.split_lanes,
        "JOB": Job(computation.statistics, written, False, device.overlaps_launches),
    }
    tiles = ceil_div(count(kept), block.size * _ELEMENTS_PER_THREAD // block.split_lanes)
    return Launch(merge_kernel, (tiles, 1), (partials.arrays, outputs), arguments, block.size)


def _choose_block(splits: int, results: int, device: Device) -> Block:
    if splits <= 12 or results >= 256 * device.sm_count:
        return _FEW_SPLITS
    return _MANY_SPLITS if splits > 128 and results <= 4 * device.sm_count else _SOME_SPLITS
