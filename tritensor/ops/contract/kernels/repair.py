"""The kernels that recompute flagged tiles of a float32 product, each in a safer arithmetic.

They seldom have work, so each block first reads all its flags at once.
"""

import triton
import triton.language as tl

from tritensor.jit.indexing import View
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import static
from tritensor.ops.contract.kernels.grid import Tiling, corner_of, steps_of, tile_count
from tritensor.ops.contract.kernels.multiply import compute
from tritensor.ops.contract.kernels.summaries import chunks_of, least_margin, peaks_and_losses
from tritensor.ops.contract.kernels.tiles import accumulate, store

MOST_TURNS = tl.constexpr(1024)
"""How many tiles or patches a block may have."""


@triton.jit
def review_kernel(
    a: tl.tuple,
    b: tl.tuple,
    outputs: tl.tuple,
    flags: tl.tuple,
    summaries: tl.tuple,
    a_view: View,
    b_view: View,
    output_view: View,
    tiling: Tiling,
    splits: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRODUCT: tl.constexpr,
    MAGNITUDES: tl.constexpr,
) -> None:
    """Clears a tile whose sums of |a||b| prove large enough, or recomputes it in bfloat16 terms."""
    await_previous_kernel(PRODUCT.overlaps, True)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS, DEPTH)
    EXTRA: tl.constexpr = (SHAPE[0], static(PRODUCT.extra_columns), DEPTH)
    views, total = (a_view, b_view, output_view), splits * tile_count(tiling)
    if _has_flags(flags, total, 1):
        for work in range(tl.program_id(0), total, tl.num_programs(0)):
            if tl.load(flags[0] + work) != 0:
                split, tile = work // tile_count(tiling), work % tile_count(tiling)
                corner = corner_of(tile, tiling, output_view, SHAPE[0], COLUMNS + EXTRA[1])
                steps = steps_of(split, tiling, a_view, DEPTH)
                is_short = _falls_short((a, b), summaries, views, corner, steps, SHAPE, MAGNITUDES)
                if EXTRA[1]:
                    corner = corner[0], corner[1], corner[2] + COLUMNS
                    is_short |= _falls_short(
                        (a, b), summaries, views, corner, steps, EXTRA, MAGNITUDES
                    )
                if is_short:
                    compute(tile, split, (a, b, outputs, flags, ()), views, tiling, SHAPE, PRODUCT)
                else:
                    tl.store(flags[0] + work, 0)


@triton.jit
def _falls_short(
    operands: tl.tuple,
    summaries: tl.tuple,
    views: tl.tuple,
    corner: tl.tuple,
    steps: tl.tuple,
    SHAPE: tl.constexpr,
    MAGNITUDES: tl.constexpr,
) -> tl.tensor:
    """Sums |a||b| along more and more of the depth, until that is enough for every element."""
    start, end = steps
    peaks, losses = peaks_and_losses(summaries, views, corner, chunks_of(steps, SHAPE[2]), SHAPE)
    sums, stride = tl.zeros((SHAPE[0], SHAPE[1]), tl.float32), 2
    margin = tl.full((), -1, tl.float32)
    while (margin < 0) & (margin > -float("inf")) & (start < end):
        stretch = start, tl.minimum(start + stride, end)
        sums += accumulate(operands, (), views, corner, stretch, SHAPE, MAGNITUDES)[0][0]
        margin, start, stride = least_margin(sums, peaks, losses), stretch[1], 2 * stride
    return margin < 0


@triton.jit
def repair_kernel(
    a: tl.tuple,
    b: tl.tuple,
    outputs: tl.tuple,
    flags: tl.tuple,
    a_view: View,
    b_view: View,
    output_view: View,
    tiling: Tiling,
    tile_shape: tl.tuple,
    splits: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PRODUCT: tl.constexpr,
    SPLIT_PRODUCT: tl.constexpr,
) -> None:
    """Recomputes in plain float32, patch by patch, the tiles whose bfloat16 sums were not finite.

    With SPLIT_PRODUCT, finite elements keep their split sum, so that no row changes another.
    """
    await_previous_kernel(PRODUCT.overlaps, True)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS, DEPTH)
    views, across = (a_view, b_view, output_view), tl.cdiv(tile_shape[1], COLUMNS)
    patches = tl.cdiv(tile_shape[0], SHAPE[0]) * across
    total = splits * tile_count(tiling) * patches
    if _has_flags(flags, total, patches):
        for turn in range(tl.program_id(0), total, tl.num_programs(0)):
            work, patch = turn // patches, turn % patches
            if tl.load(flags[0] + work) != 0:
                split, tile = work // tile_count(tiling), work % tile_count(tiling)
                batch, row, column = corner_of(tile, tiling, output_view, *tile_shape)
                left = patch % across * COLUMNS
                corner = batch, row + patch // across * SHAPE[0], column + left
                steps = steps_of(split, tiling, a_view, DEPTH)
                totals = accumulate((a, b), (), views, corner, steps, SHAPE, PRODUCT)[0]
                if SPLIT_PRODUCT is not None:
                    first = accumulate((a, b), (), views, corner, steps, SHAPE, SPLIT_PRODUCT)[0]
                    totals = where_finite(first, totals)
                in_tile = left + tl.arange(0, COLUMNS)[None, :] < tile_shape[1]
                store(totals, outputs, output_view, corner, split, in_tile, static(PRODUCT.target))


@triton.jit
def _has_flags(flags: tl.tuple, total: tl.tensor, turns_per_flag: tl.tensor) -> tl.tensor:
    turns = tl.program_id(0) + tl.num_programs(0) * tl.arange(0, MOST_TURNS)
    return tl.max(tl.load(flags[0] + turns // turns_per_flag, turns < total, 0)) != 0


@triton.jit
def where_finite(first: tl.tuple, plain: tl.tuple) -> tl.tuple:
    is_finite = (tl.abs(first[0]) < float("inf")) & (tl.abs(first[-1]) < float("inf"))
    chosen: tl.tuple = ()
    for i in tl.static_range(len(plain)):
        chosen += (tl.where(is_finite, first[i], plain[i]),)
    return chosen
