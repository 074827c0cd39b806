"""Reduces a tuple of tiles along one axis with a combiner that takes whole tuples.

`tl.reduce` hands its combiner the parts of both states as one flat list, and nothing else, so it
would need a combiner for each reducer and length of state. `reduce_parts(parts, axis, combine,
context)` calls `combine(a, b, context)` instead.
"""

from typing import Any

import triton
import triton.language as tl

from tritensor.compat.triton_internals import reduce_tuples
from tritensor.core.device import INTERPRETED


def _interpreted(parts: tl.tuple, axis: int, combine: triton.JITFunction, context: Any) -> tl.tuple:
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


reduce_parts = _interpreted if INTERPRETED else reduce_tuples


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
