"""The contraction kernel, and the kernel that repairs its float32 overflows."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.indexing import View
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import static
from tritensor.ops.contract.kernels.probe import verdict
from tritensor.ops.contract.kernels.terms import BFLOAT16_SCALE
from tritensor.ops.contract.kernels.tiles import accumulate, store

_BAND = tl.constexpr(8)  # Rows of tiles that run together, so that they share operands in L2.
_UNSCALE = tl.constexpr(BFLOAT16_SCALE.value**-2)


class Tiling(NamedTuple):
    """How the result is cut into tiles, and the depth into splits."""

    batches: Any
    row_tiles: Any
    column_tiles: Any
    batch_run: Any
    """How many batches of one tile are neighbours in the grid: all of them, or one."""
    split_depth: Any


@triton.jit
def contraction_kernel(
    a: tl.tuple,
    b: tl.tuple,
    outputs: tl.tuple,
    flags: tl.tuple,
    summaries: tl.tuple,
    a_view: View,
    b_view: View,
    output_view: View,
    tiling: Tiling,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    PERSISTENT_STAGES: tl.constexpr,
    PRODUCT: tl.constexpr,
) -> None:
    """Grid axis 0 counts tiles, or blocks that share them out, and axis 1 splits of the depth.

    `flags`, if given, gets a mark for each tile that needs `repair_kernel`. With `summaries`, the
    kernel runs only if its arithmetic is the one that the probe chose.
    """
    await_previous_kernel(PRODUCT.overlaps)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS, DEPTH)
    unscale = _UNSCALE
    if len(summaries) > 0:
        serves, a_scale, b_scale = verdict(summaries)
        if PRODUCT.arithmetic.name == "float16x3":
            unscale = 1 / (a_scale * b_scale)
        if serves != (PRODUCT.arithmetic.name == "float16x3"):
            return
    views = a_view, b_view, output_view
    if PERSISTENT_STAGES:
        first, stride = tl.program_id(0), tl.num_programs(0)
        for tile in tl.range(
            first, _tiles(tiling), stride, num_stages=PERSISTENT_STAGES, flatten=True
        ):
            _compute(tile, a, b, outputs, flags, views, tiling, unscale, SHAPE, PRODUCT)
    else:
        _compute(tl.program_id(0), a, b, outputs, flags, views, tiling, unscale, SHAPE, PRODUCT)


@triton.jit
def _compute(
    tile: tl.tensor,
    a: tl.tuple,
    b: tl.tuple,
    outputs: tl.tuple,
    flags: tl.tuple,
    views: tl.tuple,
    tiling: Tiling,
    unscale: tl.tensor,
    SHAPE: tl.constexpr,
    PRODUCT: tl.constexpr,
) -> None:
    a_view, b_view, output_view = views
    split = tl.program_id(1)
    corner = _corner(tile, tiling, output_view, SHAPE[0], SHAPE[1] + PRODUCT.extra_columns)
    steps = (0, 1) if PRODUCT.is_one_step else _steps(split, tiling, a_view, SHAPE[2])
    panels = accumulate(a, b, a_view, b_view, corner, steps, BFLOAT16_SCALE, SHAPE, PRODUCT)
    enabled = True
    if len(flags) > 0:
        # The probe vouches for the float16 split.
        is_finite = PRODUCT.arithmetic.name == "float16x3" or _all_finite(panels)
        tl.store(flags[0] + split * _tiles(tiling) + tile, tl.where(is_finite, 0, 1))
        if PRODUCT.target.outputs.epilogue is not None:
            enabled = is_finite  # The epilogue may read the result, so only one store may count.
    batch, row, column = corner
    for i in tl.static_range(len(panels)):
        totals = panels[i]
        if PRODUCT.arithmetic.terms > 1:
            totals = [total * unscale for total in totals]
        place = batch, row, column + i * SHAPE[1]
        store(totals, outputs, output_view, place, split, enabled, static(PRODUCT.target))


@triton.jit
def _all_finite(panels: tl.tuple) -> tl.tensor:
    """Judged by the sum, whose own overflow does no more harm than a needless repair."""
    # The axis is kept, since for Blackwell, Triton 3.6 fails to compile a sum of a vector here.
    rows = [
        tl.sum(totals[0] + totals[1] if len(totals) == 2 else totals[0], 1, True)
        for totals in panels
    ]
    return tl.abs(tl.sum(rows[0] + rows[-1], 0, True).item()) < float("inf")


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
    """Recomputes in plain float32, patch by patch, the tiles whose split sum was not finite.

    With SPLIT_PRODUCT, finite elements keep their split sum, so that no row changes another.
    """
    await_previous_kernel(PRODUCT.overlaps, True)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS, DEPTH)
    across = tl.cdiv(tile_shape[1], COLUMNS)
    patches = tl.cdiv(tile_shape[0], SHAPE[0]) * across
    total, stride = splits * _tiles(tiling), tl.num_programs(0)
    for first in range(tl.program_id(0), total, stride * BLOCK_SIZE):
        turns = first + stride * tl.arange(0, BLOCK_SIZE)
        if tl.max(tl.load(flags[0] + turns, turns < total, 0)) != 0:
            for work in range(first, tl.minimum(first + stride * BLOCK_SIZE, total), stride):
                split, tile = work // _tiles(tiling), work % _tiles(tiling)
                batch, row, column = _corner(tile, tiling, output_view, *tile_shape)
                steps = _steps(split, tiling, a_view, DEPTH)
                for patch in range(patches * tl.load(flags[0] + work)):
                    corner = (
                        batch,
                        row + patch // across * SHAPE[0],
                        column + patch % across * COLUMNS,
                    )
                    totals = accumulate(a, b, a_view, b_view, corner, steps, 1.0, SHAPE, PRODUCT)[0]
                    if SPLIT_PRODUCT is not None:
                        scaled = accumulate(
                            a,
                            b,
                            a_view,
                            b_view,
                            corner,
                            steps,
                            BFLOAT16_SCALE,
                            SHAPE,
                            SPLIT_PRODUCT,
                        )
                        totals = _where_finite(scaled[0], totals)
                    store(totals, outputs, output_view, corner, split, True, static(PRODUCT.target))


@triton.jit
def _where_finite(scaled: tl.tuple, plain: tl.tuple) -> tl.tuple:
    is_finite = (tl.abs(scaled[0]) < float("inf")) & (tl.abs(scaled[-1]) < float("inf"))
    chosen: tl.tuple = ()
    for i in tl.static_range(len(plain)):
        chosen += (tl.where(is_finite, scaled[i] * _UNSCALE, plain[i]),)
    return chosen


@triton.jit
def _tiles(tiling: Tiling) -> tl.tensor:
    return tiling.batches * tiling.row_tiles * tiling.column_tiles


@triton.jit
def _corner(
    tile: tl.tensor, tiling: Tiling, view: View, rows: tl.tensor, columns: tl.tensor
) -> tl.tuple:
    """The batch, first row and first column of a tile."""
    per_batch = tiling.row_tiles * tiling.column_tiles
    batch = tile % tiling.batch_run + tile // (tiling.batch_run * per_batch)
    place = tile // tiling.batch_run % per_batch
    band_start = place // (_BAND * tiling.column_tiles) * _BAND
    band_rows = tl.minimum(tiling.row_tiles - band_start, _BAND)
    place -= band_start * tiling.column_tiles
    row_tile, column_tile = band_start + place % band_rows, place // band_rows
    return (
        batch.to(view.batch.total.dtype),
        row_tile.to(view.first.total.dtype) * rows,
        column_tile.to(view.second.total.dtype) * columns,
    )


@triton.jit
def _steps(split: tl.tensor, tiling: Tiling, view: View, DEPTH: tl.constexpr) -> tl.tuple:
    start = split * tiling.split_depth
    return start // DEPTH, tl.cdiv(tl.minimum(start + tiling.split_depth, view.second.total), DEPTH)
