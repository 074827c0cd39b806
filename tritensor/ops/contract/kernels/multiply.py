"""The contraction kernel."""

import triton
import triton.language as tl

from tritensor.jit.indexing import View
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import static
from tritensor.ops.contract.kernels.grid import Tiling, corner_of, steps_of, tile_count
from tritensor.ops.contract.kernels.summaries import chunks_of, least_margin, peaks_and_losses
from tritensor.ops.contract.kernels.tiles import accumulate, store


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

    `flags`, if given, gets a mark for each tile that a kernel of `repair.py` must look at.
    `summaries` are those of scaled operands.
    """
    await_previous_kernel(PRODUCT.overlaps)
    SHAPE: tl.constexpr = (BLOCK_SIZE * ELEMENTS_PER_THREAD // COLUMNS, COLUMNS, DEPTH)
    buffers, views = (a, b, outputs, flags, summaries), (a_view, b_view, output_view)
    first, split = tl.program_id(0), tl.program_id(1)
    if PERSISTENT_STAGES:
        for tile in tl.range(
            first,
            tile_count(tiling),
            tl.num_programs(0),
            num_stages=PERSISTENT_STAGES,
            flatten=True,
        ):
            compute(tile, split, buffers, views, tiling, SHAPE, PRODUCT)
    else:
        compute(first, split, buffers, views, tiling, SHAPE, PRODUCT)


@triton.jit
def compute(
    tile: tl.tensor,
    split: tl.tensor,
    buffers: tl.tuple,
    views: tl.tuple,
    tiling: Tiling,
    SHAPE: tl.constexpr,
    PRODUCT: tl.constexpr,
) -> None:
    a, b, outputs, flags, summaries = buffers
    corner = corner_of(tile, tiling, views[2], SHAPE[0], SHAPE[1] + PRODUCT.extra_columns)
    steps = (0, 1) if PRODUCT.is_one_step else steps_of(split, tiling, views[0], SHAPE[2])
    panels = accumulate((a, b), summaries, views, corner, steps, SHAPE, PRODUCT)
    enabled = True
    if len(flags) > 0:
        if len(summaries) > 0:
            is_flagged = _is_in_doubt(panels, summaries, views, corner, chunks_of(steps, SHAPE[2]))
        else:
            is_flagged = ~all_finite(panels)
            if PRODUCT.target.outputs.epilogue is not None:
                enabled = ~is_flagged  # The epilogue may read the result, so one store may count.
        tl.store(flags[0] + split * tile_count(tiling) + tile, tl.where(is_flagged, 1, 0))
    batch, row, column = corner
    for i in tl.static_range(len(panels)):
        place = batch, row, column + i * SHAPE[1]
        store(panels[i], outputs, views[2], place, split, enabled, static(PRODUCT.target))


@triton.jit
def _is_in_doubt(
    panels: tl.tuple, summaries: tl.tuple, views: tl.tuple, corner: tl.tuple, chunks: tl.tuple
) -> tl.tensor:
    """No sum of |a||b| is less than the result's magnitude, which nearly always settles it."""
    is_in_doubt = False
    for i in tl.static_range(len(panels)):
        sizes = tl.abs(panels[i][0])
        if len(panels[i]) == 2:
            sizes = tl.maximum(sizes, tl.abs(panels[i][1]))
        place = corner[0], corner[1], corner[2] + i * panels[0][0].shape[1]
        peaks, losses = peaks_and_losses(summaries, views, place, chunks, sizes.shape)
        is_in_doubt |= least_margin(sizes, peaks, losses) < 0
    return is_in_doubt


@triton.jit
def all_finite(panels: tl.tuple) -> tl.tensor:
    """Judged by the sum, whose own overflow does no more harm than a needless repair."""
    # The axis is kept, since for Blackwell, Triton 3.6 fails to compile a sum of a vector here.
    rows = [
        tl.sum(totals[0] + totals[1] if len(totals) == 2 else totals[0], 1, True)
        for totals in panels
    ]
    return tl.abs(tl.sum(rows[0] + rows[-1], 0, True).item()) < float("inf")
