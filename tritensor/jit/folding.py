"""Reduces or scans a tuple of tiles along one axis, with a combiner that takes whole tuples.

`tl.reduce` hands its combiner the parts of both states as one flat list, and nothing else, so it
would need a combiner for each reducer and length of state. `reduce_parts(parts, axis, combine,
context)` calls `combine(a, b, context)` instead, and so does `scan_parts`.
"""

from typing import Any

import triton
import triton.language as tl

from tritensor.compat.triton_internals import over_tuples
from tritensor.core.device import INTERPRETED


def _by_halving(parts: tl.tuple, axis: int, combine: triton.JITFunction, context: Any) -> tl.tuple:
    """Halves the axis repeatedly: the interpreter's `tl.reduce` goes one element at a time."""
    shape = [int(size) for size in parts[0].shape]
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    pairs_last = [*(i for i in range(len(shape) + 1) if i != axis), axis]
    while length > 1:
        length //= 2
        halves = [
            tl.split(tl.permute(tl.reshape(part, [*before, 2, length, *after]), pairs_last))
            for part in parts
        ]
        parts = combine(*zip(*halves, strict=True), context)
    return tuple(tl.reshape(part, [*before, *after]) for part in parts)


def _by_doubling(parts: tl.tuple, axis: int, combine: triton.JITFunction, context: Any) -> tl.tuple:
    """Likewise for its `tl.associative_scan`."""
    shape = [int(size) for size in parts[0].shape]
    along = [size if i == axis else 1 for i, size in enumerate(shape)]
    place = tl.broadcast_to(tl.reshape(tl.arange(0, shape[axis]), along), shape)
    for distance in (1 << n for n in range(shape[axis].bit_length() - 1)):
        earlier = tuple(tl.gather(part, tl.maximum(place - distance, 0), axis) for part in parts)
        pairs = zip(combine(earlier, parts, context), parts, strict=True)
        parts = tuple(tl.where(place < distance, old, new) for new, old in pairs)
    return parts


reduce_parts = _by_halving if INTERPRETED else over_tuples(tl.reduce)
scan_parts = _by_doubling if INTERPRETED else over_tuples(tl.associative_scan)


@triton.jit
def place_along(tile: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Each element's position along an axis."""
    places = tl.expand_dims(tl.arange(0, tile.shape[AXIS]), other_axes(AXIS, len(tile.shape)))
    return tl.broadcast_to(places, tile.shape)


@triton.constexpr_function
def other_axes(axis: int, rank: int) -> tuple[int, ...]:
    return tuple(other for other in range(rank) if other != axis)


@triton.jit
def last_along(parts: tl.tuple, AXIS: tl.constexpr) -> tl.tuple:
    """Of each part, with its bits as they are."""
    numbered: tl.tuple = (place_along(parts[0], AXIS),)
    for i in tl.static_range(len(parts)):
        numbered += (parts[i],)
    return reduce_parts(numbered, AXIS, _later, 0)[1:]


@triton.jit
def _later(a: tl.tuple, b: tl.tuple, _: tl.constexpr) -> tl.tuple:
    return either(a[0] > b[0], a, b)


@triton.jit
def either(takes_first: tl.tensor, a: tl.tuple, b: tl.tuple) -> tl.tuple:
    chosen: tl.tuple = ()
    for i in tl.static_range(len(a)):
        chosen += (tl.where(takes_first, a[i], b[i]),)
    return chosen


@triton.jit
def reduce_mask(tile: tl.tensor, beside: tl.tensor, COMBINE: tl.constexpr) -> tl.tensor:
    """Reduce along axis 0 a tile that was made from masks and indices, not from loaded data.

    Alone, it gets a layout of its own and goes through shared memory. Reduced together with
    loaded data it takes theirs, and the compiler drops the result that is not used.
    """
    return reduce_parts((tile, beside), 0, _combine_first, COMBINE)[0]


@triton.jit
def count_true(flags: tl.tensor, beside: tl.tensor) -> tl.tensor:
    return reduce_mask(flags.to(tl.int32), beside, _add)


@triton.jit
def _combine_first(a: tl.tuple, b: tl.tuple, COMBINE: tl.constexpr) -> tl.tuple:
    return COMBINE(a[0], b[0]), a[1]


@triton.jit
def _add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a + b
