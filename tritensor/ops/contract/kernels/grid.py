"""Finds a block's tile of the result, and its steps along the depth."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.indexing import View

_BAND = tl.constexpr(8)  # Rows of tiles that run together, so that they share operands in L2.


class Tiling(NamedTuple):
    """How the result is cut into tiles, and the depth into splits."""

    batches: Any
    row_tiles: Any
    column_tiles: Any
    batch_run: Any
    """How many batches of one tile are neighbours in the grid: all of them, or one."""
    split_depth: Any


@triton.jit
def tile_count(tiling: Tiling) -> tl.tensor:
    return tiling.batches * tiling.row_tiles * tiling.column_tiles


@triton.jit
def corner_of(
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
def steps_of(split: tl.tensor, tiling: Tiling, view: View, DEPTH: tl.constexpr) -> tl.tuple:
    start = split * tiling.split_depth
    return start // DEPTH, tl.cdiv(tl.minimum(start + tiling.split_depth, view.second.total), DEPTH)
