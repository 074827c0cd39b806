"""The scales of float16 terms, and what their narrow range may cost a result.

Each chunk of a line is scaled so that its peak lies in [2**14, 2**16). Two float16 terms then keep
23 bits of a value, unless it is under about 2**-17 of that peak. A chunk's *summary* is:

- `peak`, its largest finite magnitude;
- `loss`, 2**23 times the sum of what its small values lack, beyond their 23 bits;
- `mass`, the sum of its magnitudes.

So a result loses at most 2**-23 of its sum of |a||b| wherever that sum is at least
loss_a peak_b + peak_a loss_b.
"""

import triton
import triton.language as tl

from tritensor.jit.arithmetic import add
from tritensor.jit.indexing import View

CHUNK = tl.constexpr(1024)
SUMMARY_SIZE = tl.constexpr(3)


@triton.jit
def root_of_scale(peak: tl.tensor) -> tl.tensor:
    """Terms count in units of its square, which float32 could not always hold."""
    exponent = (peak.to(tl.int32, bitcast=True) >> 23) - 127
    return (((exponent >> 1) - 7 + 127) << 23).to(tl.float32, bitcast=True)


@triton.jit
def summary_offset(
    chunk: tl.tensor, FIELD: tl.constexpr, line: tl.tensor, lines: tl.tensor
) -> tl.tensor:
    return tl.cast(chunk * SUMMARY_SIZE + FIELD, tl.int64) * lines + line


@triton.jit
def _load(
    summaries: tl.tuple,
    views: tl.tuple,
    corner: tl.tuple,
    chunk: tl.tensor,
    FIELD: tl.constexpr,
    SHAPE: tl.constexpr,
) -> tl.tuple:
    """For a tile's rows, and for its columns."""
    found: tl.tuple = ()
    for side in tl.static_range(2):
        view: View = views[side]
        total = view.second.total if side else view.first.total
        line = corner[1 + side] + tl.arange(0, SHAPE[side])
        first, lines = corner[0].to(tl.int64) * total, view.batch.total.to(tl.int64) * total
        at = summary_offset(chunk, FIELD, first, lines)
        found += (tl.load(summaries[side] + at + line, line < total, 0),)
    return found


@triton.jit
def unscaled(
    totals: tl.tuple, summaries: tl.tuple, views: tl.tuple, corner: tl.tuple, chunk: tl.tensor
) -> tl.tuple:
    """A chunk's sums of products of terms, in the operands' own units."""
    rows, columns = _load(summaries, views, corner, chunk, 0, totals[0].shape)
    root = root_of_scale(rows)[:, None] * root_of_scale(columns)[None, :]
    return [total * root * root for total in totals]


@triton.jit
def peaks_and_losses(
    summaries: tl.tuple, views: tl.tuple, corner: tl.tuple, chunks: tl.tuple, SHAPE: tl.constexpr
) -> tl.tuple:
    """Of a tile's rows and of its columns, over a range of chunks."""
    peaks = tl.zeros((SHAPE[0],), tl.float32), tl.zeros((SHAPE[1],), tl.float32)
    losses, masses = peaks, peaks
    for chunk in tl.range(chunks[0], chunks[1], num_stages=1):
        peak = _load(summaries, views, corner, chunk, 0, SHAPE)
        peaks = tl.maximum(peaks[0], peak[0]), tl.maximum(peaks[1], peak[1])
        losses = add(losses, _load(summaries, views, corner, chunk, 1, SHAPE))
        masses = add(masses, _load(summaries, views, corner, chunk, 2, SHAPE))
    return peaks, (_loss(peaks[0], losses[0], masses[0]), _loss(peaks[1], losses[1], masses[1]))


@triton.jit
def _loss(peak: tl.tensor, loss: tl.tensor, mass: tl.tensor) -> tl.tensor:
    """A one-hot line picks a value, all of whose 24 bits are promised."""
    is_power_of_2 = (peak > 0) & (peak.to(tl.int32, bitcast=True) << 9 == 0)
    return tl.where(is_power_of_2 & (mass == peak), float("inf"), loss)


@triton.jit
def chunks_of(steps: tl.tuple, DEPTH: tl.constexpr) -> tl.tuple:
    return steps[0] * DEPTH // CHUNK, tl.cdiv(steps[1] * DEPTH, CHUNK)


@triton.jit
def least_margin(sums: tl.tensor, peaks: tl.tuple, losses: tl.tuple) -> tl.tensor:
    """By how much a tile's sums of |a||b| exceed those that vouch for its results, at worst.

    NaN is skipped. It comes from an operand's own, or from a line of zeros.
    """
    margins = tl.fma(-losses[0][:, None], peaks[1][None, :], sums)
    margins = tl.fma(-peaks[0][:, None], losses[1][None, :], margins)
    # The axes are kept, since for Blackwell, Triton 3.6 fails to reduce a vector here.
    return tl.min(tl.min(margins, 1, keep_dims=True), 0, keep_dims=True).item()
