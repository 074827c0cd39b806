"""Computes and stores one tile of a contraction's result."""

import triton
import triton.language as tl

from tritensor.jit.arithmetic import add
from tritensor.jit.elements import Element, encode
from tritensor.jit.indexing import View, locate
from tritensor.jit.memory import load
from tritensor.jit.results import Outputs, store_results
from tritensor.jit.static import Static, static
from tritensor.ops.contract.kernels.summaries import CHUNK, unscaled
from tritensor.ops.contract.kernels.terms import BFLOAT16_SCALE, multiply_add, to_planes
from tritensor.ops.contract.problem.arithmetic import Arithmetic

_UNSCALE = tl.constexpr(BFLOAT16_SCALE.value**-2)


class Operand(Static):
    element: Element
    axis: int
    """Of its tile, along which it is contiguous."""
    vector: int
    is_packed: bool = False
    """Whether it holds ready planes, each a whole batch after the last."""
    uses_tma: bool = False


class Target(Static):
    outputs: Outputs
    uses_tma: bool = False
    is_partial: bool = False
    """Whether the outputs take the parts of each split's accumulator."""
    interleaves: str = ""
    """The group, if any, in which the two fastest axes, of sizes `pieces`, change places."""
    pieces: tuple[int, int] = (1, 1)


class Product(Static):
    a: Operand
    b: Operand
    target: Target
    arithmetic: Arithmetic
    overlaps: bool
    is_one_step: bool = False
    """Whether one tile covers the depth, so that there is no loop over it."""
    extra_columns: int = 0
    """The width of a second, narrower panel. Triton's tiles are powers of two, so 72 columns
    would otherwise be padded to 128, not 64 + 16."""
    steps_per_carry: int = 0
    """How often the accumulator is emptied into a second one, if at all. Rounding errors then
    grow with this many steps, however long the depth. For scaled operands, it is a chunk."""
    mirrors: bool = False
    """Whether terms are multiplied in the order that they would be with a and b exchanged."""


@triton.jit
def accumulate(
    operands: tl.tuple,
    summaries: tl.tuple,
    views: tl.tuple,
    corner: tl.tuple,
    steps: tl.tuple,
    SHAPE: tl.constexpr,
    PRODUCT: tl.constexpr,
) -> tl.tuple:
    """Sum a range of steps along the depth, for the tile at (batch, row, column) `corner`.

    Returns the sums of each of the tile's panels. `summaries` are those of scaled operands. The
    batch may be a pair, one for each operand. A third of the `operands` is a's one step, loaded.
    """
    ARITHMETIC: tl.constexpr = PRODUCT.arithmetic
    A: tl.constexpr = PRODUCT.a
    B: tl.constexpr = PRODUCT.b
    ROWS: tl.constexpr = SHAPE[0]
    DEPTH: tl.constexpr = SHAPE[2]
    batch, row, column = corner
    batches = (batch, batch) if isinstance(batch, tl.tensor) else batch
    zeros: tl.tuple = (_zeros((ROWS, SHAPE[1]), ARITHMETIC),)
    if PRODUCT.extra_columns:
        zeros += (_zeros((ROWS, static(PRODUCT.extra_columns)), ARITHMETIC),)
    carried, panels = zeros, zeros
    tl.assume(steps[0] < steps[1])
    for step in range(steps[0], steps[1]):
        if len(operands) > 2:
            left = operands[2]
        else:
            place = batches[0], row, step * DEPTH
            left = load_planes(operands[0], views[0], place, (ROWS, DEPTH), A, ARITHMETIC)
        rights: tl.tuple = ()
        for i in tl.static_range(len(panels)):
            place = batches[1], step * DEPTH, column + i * SHAPE[1]
            rights += (
                load_planes(
                    operands[1], views[1], place, (DEPTH, panels[i][0].shape[1]), B, ARITHMETIC
                ),
            )
        updated: tl.tuple = ()
        for i in tl.static_range(len(panels)):
            updated += (multiply_add(panels[i], left, rights[i], i, PRODUCT),)
        panels = updated
        if PRODUCT.steps_per_carry and len(summaries) > 0:
            if (step + 1) % PRODUCT.steps_per_carry == 0 and step + 1 < steps[1]:
                carried = _add_chunk(carried, panels, summaries, views, corner, step * DEPTH)
                panels = zeros
        elif PRODUCT.steps_per_carry:  # noqa: SIM102 - Only the outer test is settled by compiling.
            if (step - steps[0] + 1) % PRODUCT.steps_per_carry == 0:
                carried, panels = _carry(carried, panels)
    if len(summaries) > 0:
        if PRODUCT.steps_per_carry:
            return _add_chunk(carried, panels, summaries, views, corner, (steps[1] - 1) * DEPTH)
        else:
            return _add_chunk((), panels, summaries, views, corner, 0)
    else:
        if PRODUCT.steps_per_carry:
            panels = _carry(carried, panels)[0]
        if ARITHMETIC.terms > 1:
            panels = [[total * _UNSCALE for total in totals] for totals in panels]
        return panels


@triton.jit
def _add_chunk(
    carried: tl.tuple,
    panels: tl.tuple,
    summaries: tl.tuple,
    views: tl.tuple,
    corner: tl.tuple,
    depth: tl.tensor,
) -> tl.tuple:
    """`panels` are the sums of terms in the chunk at this depth. `carried` may be empty."""
    sums: tl.tuple = ()
    for i in tl.static_range(len(panels)):
        place = corner[0], corner[1], corner[2] + i * panels[0][0].shape[1]
        chunk = unscaled(panels[i], summaries, views, place, depth // CHUNK)
        if len(carried) > 0:
            chunk = add(carried[i], chunk) if len(chunk) == 2 else (carried[i][0] + chunk[0],)
        sums += (chunk,)
    return sums


@triton.jit
def _carry(carried: tl.tuple, panels: tl.tuple) -> tl.tuple:
    """Their sums, and what rounding left out of those."""
    sums: tl.tuple = ()
    remainders: tl.tuple = ()
    for i in tl.static_range(len(panels)):
        pairs: tl.tuple = ()
        for part in tl.static_range(len(panels[i])):
            earlier, recent = carried[i][part], panels[i][part]
            total = earlier + recent
            lost = tl.where(tl.abs(total) < float("inf"), recent - (total - earlier), 0)
            pairs += ((total, lost),)
        sums += ([pair[0] for pair in pairs],)
        remainders += ([pair[1] for pair in pairs],)
    return sums, remainders


@triton.jit
def _zeros(SHAPE: tl.constexpr, ARITHMETIC: tl.constexpr) -> tl.tuple:
    zeros = tl.zeros(SHAPE, ARITHMETIC.accumulator)
    return (zeros, zeros) if ARITHMETIC.is_complex else (zeros,)


@triton.jit
def load_planes(
    source: tl.tuple,
    view: View,
    corner: tl.tuple,
    SHAPE: tl.constexpr,
    OPERAND: tl.constexpr,
    ARITHMETIC: tl.constexpr,
) -> tl.tuple:
    """The planes of a tile of a, as [rows, depth], or of b, as [depth, columns]."""
    ELEMENT: tl.constexpr = OPERAND.element
    batch, first, second = corner
    planes: tl.tuple = ()
    for plane in tl.static_range(static(ARITHMETIC.planes if OPERAND.is_packed else 1)):
        matrix = batch + plane * view.batch.total
        if not OPERAND.uses_tma:
            at, inside = locate(view, (matrix, first, second), SHAPE, OPERAND.vector, OPERAND.axis)
            block = load(source[0], at[0], inside, ELEMENT, OPERAND.vector, OPERAND.axis)
        elif OPERAND.axis == 1:
            block = tl.reshape(source.load([matrix, first, second]), SHAPE)
        else:
            block = tl.trans(tl.reshape(source.load([matrix, second, first]), (SHAPE[1], SHAPE[0])))
        planes += (block,)
    if not OPERAND.is_packed:
        planes = to_planes(planes[0], ELEMENT, ARITHMETIC)
    return planes


@triton.jit
def store(
    totals: tl.tuple,
    outputs: tl.tuple,
    view: View,
    corner: tl.tuple,
    split: tl.tensor,
    enabled: tl.tensor,
    TARGET: tl.constexpr,
) -> None:
    SHAPE: tl.constexpr = totals[0].shape
    batch, row, column = corner
    totals = [_as_stored(total, TARGET) for total in totals]
    if TARGET.uses_tma:
        block = encode(totals[0], static(TARGET.outputs.elements[0]))
        if TARGET.outputs.axis == 0:
            block, row, column = tl.trans(block), column, row
        outputs.store([batch, row, column], tl.reshape(block, (1, block.shape[0], block.shape[1])))
    else:
        if TARGET.is_partial:
            batch += split * view.batch.total
        elif len(totals) == 2:
            totals = (totals,)
        VECTOR: tl.constexpr = TARGET.outputs.widest_vector
        at, inside = locate(view, (batch, row, column), SHAPE, VECTOR, TARGET.outputs.axis)
        store_results(totals, outputs, at, tl.where(enabled, inside, False), static(TARGET.outputs))


@triton.jit
def _as_stored(tile: tl.tensor, TARGET: tl.constexpr) -> tl.tensor:
    ROWS: tl.constexpr = tile.shape[0]
    COLUMNS: tl.constexpr = tile.shape[1]
    FIRST: tl.constexpr = TARGET.pieces[0]
    SECOND: tl.constexpr = TARGET.pieces[1]
    if TARGET.interleaves == "rows":
        pieces = tl.reshape(tile, (ROWS // (FIRST * SECOND), SECOND, FIRST, COLUMNS))
        tile = tl.reshape(tl.permute(pieces, (0, 2, 1, 3)), (ROWS, COLUMNS))
    elif TARGET.interleaves == "columns":
        pieces = tl.reshape(tile, (ROWS, COLUMNS // (FIRST * SECOND), SECOND, FIRST))
        tile = tl.reshape(tl.permute(pieces, (0, 1, 3, 2)), (ROWS, COLUMNS))
    if tile.dtype == tl.int32:
        tile = tile.to(tl.int64)  # As an epilogue sees it on the reduction kernels.
    return tile
