"""The fused kernel. A block makes tiles of the product in turns, and folds each into its states.

Where the tile's columns are reduced, each row has a state in every thread that holds a part of it.
Elsewhere each element has one, and only the turns are reduced.
"""

import triton
import triton.language as tl

from tritensor.jit.elements import INTERPRETED, decode
from tritensor.jit.indexing import Group, View, add_offsets, offsets, whole_vectors
from tritensor.jit.memory import load
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static, static
from tritensor.ops.contract.kernels.grid import Tiling, corner_of
from tritensor.ops.contract.kernels.multiply import all_finite
from tritensor.ops.contract.kernels.repair import where_finite
from tritensor.ops.contract.kernels.tiles import Product, accumulate, load_planes
from tritensor.ops.reduce.kernels.loading import Inputs, mapped
from tritensor.ops.reduce.kernels.target import Target, write_tile
from tritensor.ops.reduce.pairwise.kernel import Pairs, fold_pairs
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import Job, absorb, identity_states, reduce_states, results_of

_OPERANDS = tl.constexpr(2)
_LEAST_DEPTH = tl.constexpr(16)


class OnTensorCores(Static):
    product: Product
    depth: int
    holds_a: bool
    """Whether a's tile is the same in every turn, and so is loaded once."""
    plain: Product | None = None
    """In a repair, that which stands in for sums that are not finite."""


class ByPairs(Static):
    pairs: Pairs
    inputs: Inputs
    job: Job


class Extra(Static):
    """An input of the epilogue, or the mask."""

    has_rows: bool
    has_columns: bool
    is_dense: bool
    """Whether a column's offset is its number, which then takes no instruction to find."""
    vector: int
    is_halved: bool
    """Whether it is one line with a value for each thread. Triton would give such a load a layout
    of its own, and pass that on to the whole tile."""


class Fusion(Static):
    rows: int
    columns: int
    cores: OnTensorCores | None
    pairs: ByPairs | None
    lanes: int
    """How many threads share a row of the product, taking runs of columns in turn."""
    run: int
    folds_columns: bool
    extras: tuple[Extra, ...]
    is_one_turn: bool
    counts_columns: bool
    """Whether neighbouring columns have neighbouring indices."""
    masks_rows: bool
    """Whether the mask takes whole rows, so that a block may have nothing to do."""

    @property
    def loads_tiles(self) -> bool:
        """Whether an extra would pass its layout on to sums that tensor cores made."""
        is_whole = any(extra.has_rows and extra.has_columns for extra in self.extras)
        return is_whole and self.folds_columns and self.cores is not None

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        if self.folds_columns:
            return self.columns // self.lanes, self.rows, self.lanes, 1
        return 1, self.rows, self.columns

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.chunk_shape[1:]

    @property
    def shape_in_runs(self) -> tuple[int, ...]:
        return self.rows, self.columns // (self.lanes * self.run), self.lanes, self.run


@triton.jit
def fused_kernel(
    a: tl.tuple,
    b: tl.tuple,
    extras: tl.tuple,
    outputs: tl.tuple,
    flags: tl.tuple,
    operand_views: tl.tuple,
    view: View,
    turns: Group,
    tiling: Tiling,
    splits: tl.tensor,
    first_index: tl.tensor,
    target: Target,
    count: tl.tensor,
    parameters: Parameters,
    FUSION: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """`view` and `turns` have strides for the operands, the extras, the index and the column.

    `flags`, if given, marks the blocks that met a sum that is not finite, for a repair to redo.
    """
    await_previous_kernel(JOB.overlaps)
    CORES: tl.constexpr = FUSION.cores
    if CORES is not None and CORES.plain is not None:  # noqa: SIM102 - Settled by compiling.
        if tl.load(flags[0] + tl.program_id(0)) == 0:
            return
    batch, row, span = corner_of(tl.program_id(0), tiling, view, static(FUSION.rows), 1)
    split, first_column = span % splits, span // splits * FUSION.columns
    origins = offsets(batch, view.batch)
    start = split * tiling.split_depth
    end = tl.minimum(start + tiling.split_depth, turns.total)
    if FUSION.masks_rows:
        mask = _load_extra(
            extras, len(extras) - 1, (origins, row, first_column), view, FUSION, INPUTS
        )
        end = tl.where(tl.max(tl.where(mask != 0, 1, 0)) > 0, end, start)

    operands: tl.tuple = (a, b)
    if CORES is not None and CORES.holds_a:
        operands += (_load_a(a, operand_views[0], origins[0], row, FUSION),)
    states = identity_states(static(FUSION.state_shape), JOB)
    totals = tl.zeros(static(FUSION.state_shape), tl.float32)
    for turn in range(0 if FUSION.is_one_turn else start, 1 if FUSION.is_one_turn else end):
        at = add_offsets(origins, offsets(tl.cast(turn, turns.total.dtype), turns))
        column = tl.multiple_of(first_column + at[-1], static(FUSION.columns))
        product = _product(operands, operand_views, at, row, column, FUSION)
        if len(flags) > 0:
            totals += tl.sum(_as_chunk(product, FUSION), 0)
        loaded: tl.tuple = (product,)
        for i in tl.static_range(len(extras)):
            loaded += (_load_extra(extras, i, (at, row, column), view, FUSION, INPUTS),)
        values, selected = mapped(loaded, tl.full((), True, tl.int1), INPUTS)
        if FUSION.loads_tiles and values.dtype == tl.float32:
            values = _in_accumulator(values, FUSION)
        if FUSION.loads_tiles and INPUTS.has_mask:
            selected = _in_accumulator(selected.to(tl.float32), FUSION) != 0
        values = _as_chunk(values, FUSION)
        indices = _indices(at[-2] + first_index, view, row, column, FUSION, JOB)
        if FUSION.folds_columns and column + FUSION.columns > view.second.total:
            inside = column + tl.arange(0, FUSION.columns)[None, :] < view.second.total
            valid = _as_chunk(selected & inside, FUSION)
            states = absorb(states, values, indices, valid, parameters, JOB)
        else:
            states = absorb(states, values, indices, _as_chunk(selected, FUSION), parameters, JOB)

    if len(flags) > 0 and CORES.plain is None:
        is_finite = all_finite(((totals.reshape(FUSION.rows, totals.numel // FUSION.rows),),))
        tl.store(flags[0] + tl.program_id(0), tl.where(is_finite, 0, 1))
    if FUSION.folds_columns:
        states = reduce_states(states, 1, True, JOB)
    write_tile(states, count, parameters, outputs, target, (batch, row, first_column), split, JOB)


@triton.jit
def _load_a(
    a: tl.tuple, view: View, matrix: tl.tensor, row: tl.tensor, FUSION: tl.constexpr
) -> tl.tuple:
    PRODUCT: tl.constexpr = FUSION.cores.product
    SHAPE: tl.constexpr = (static(FUSION.rows), static(FUSION.cores.depth))
    corner = matrix, row, 0
    return load_planes(a, view, corner, SHAPE, static(PRODUCT.a), static(PRODUCT.arithmetic))


@triton.jit
def _product(
    operands: tl.tuple,
    views: tl.tuple,
    at: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    FUSION: tl.constexpr,
) -> tl.tensor:
    """An element has the same bits in any tile, since a derivative makes it again to compare it."""
    CORES: tl.constexpr = FUSION.cores
    if CORES is None:
        PAIRS: tl.constexpr = FUSION.pairs
        groups, parameters = views
        zero, depth = tl.zeros((), groups[0].total.dtype), groups[0].total
        states = fold_pairs(
            (operands[0] + operands[1], at, zero, parameters),
            groups,
            (zero, row, column),
            depth,
            static(PAIRS.pairs),
            static(PAIRS.inputs),
            static(PAIRS.job),
        )
        return results_of(states, depth, parameters, static(PAIRS.job))[0]
    else:
        corner, depth = ((at[0], at[1]), row, column), views[0].second.total
        ROWS: tl.constexpr = FUSION.rows
        COLUMNS: tl.constexpr = FUSION.columns
        DEPTH: tl.constexpr = CORES.depth
        steps = (0, 1) if CORES.product.is_one_step else (0, tl.cdiv(depth, DEPTH))
        SHAPE: tl.constexpr = (ROWS, COLUMNS, DEPTH)
        sums = accumulate(operands, (), views, corner, steps, SHAPE, static(CORES.product))[0]
        if CORES.plain is not None:
            PLAIN_SHAPE: tl.constexpr = (ROWS, COLUMNS, _LEAST_DEPTH)
            span = 0, tl.cdiv(depth, _LEAST_DEPTH)
            plain = accumulate(operands, (), views, corner, span, PLAIN_SHAPE, static(CORES.plain))
            sums = (_in_accumulator(where_finite(sums, plain[0])[0], FUSION),)
        product = _opaque(sums[0])
        return product.to(tl.int64) if product.dtype == tl.int32 else product


@triton.jit
def _in_accumulator(tile: tl.tensor, FUSION: tl.constexpr) -> tl.tensor:
    """Adding a product of zeros restores the layout in which a tile is folded."""
    ROWS: tl.constexpr = FUSION.rows
    COLUMNS: tl.constexpr = FUSION.columns
    a, b = tl.zeros((ROWS, _LEAST_DEPTH), tl.float16), tl.zeros((_LEAST_DEPTH, COLUMNS), tl.float16)
    return _opaque(tl.dot(a, b, tile.broadcast_to(ROWS, COLUMNS)))


@triton.jit
def _opaque(sums: tl.tensor) -> tl.tensor:
    """A move that costs nothing. Without it, Triton would start the sums from an epilogue's addend,
    which changes their bits, and 3.6 would fail to pipeline them."""
    if INTERPRETED:
        return sums
    else:
        return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [sums], sums.dtype, True, 1)


@triton.jit
def _load_extra(
    extras: tl.tuple,
    INDEX: tl.constexpr,
    place: tl.tuple,
    view: View,
    FUSION: tl.constexpr,
    INPUTS: tl.constexpr,
) -> tl.tensor:
    """A matrix, with size 1 where the input is broadcast. `place` has offsets, row and column."""
    COLUMNS: tl.constexpr = FUSION.columns
    if FUSION.extras[INDEX].is_halved:
        left = _load_columns(extras, INDEX, place, view, 0, COLUMNS // 2, FUSION, INPUTS)
        right = _load_columns(extras, INDEX, place, view, COLUMNS // 2, COLUMNS, FUSION, INPUTS)
        return tl.join(left, right).permute(0, 2, 1).reshape(1, COLUMNS)
    else:
        return _load_columns(extras, INDEX, place, view, 0, COLUMNS, FUSION, INPUTS)


@triton.jit
def _load_columns(
    extras: tl.tuple,
    INDEX: tl.constexpr,
    place: tl.tuple,
    view: View,
    START: tl.constexpr,
    END: tl.constexpr,
    FUSION: tl.constexpr,
    INPUTS: tl.constexpr,
) -> tl.tensor:
    EXTRA: tl.constexpr = FUSION.extras[INDEX]
    ELEMENT: tl.constexpr = INPUTS.elements[1 + INDEX]
    origins, row, column = place
    at, inside = origins[_OPERANDS + INDEX] + tl.zeros((1, 1), tl.int32), tl.full((), 1, tl.int1)
    if EXTRA.has_rows:
        rows = row + tl.arange(0, FUSION.rows)[:, None]
        at += offsets(rows, view.first)[_OPERANDS + INDEX]
        inside &= rows < view.first.total
    if EXTRA.has_columns:
        columns = column + tl.arange(START, END)[None, :]
        at += columns if EXTRA.is_dense else offsets(columns, view.second)[_OPERANDS + INDEX]
        inside &= whole_vectors(columns, view.second.total, static(EXTRA.vector))
    return decode(load(extras[INDEX], at, inside, ELEMENT, static(EXTRA.vector)), ELEMENT)


@triton.jit
def _indices(
    first: tl.tensor,
    view: View,
    row: tl.tensor,
    column: tl.tensor,
    FUSION: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """As `absorb` takes them. Steps that are constants take no registers."""
    origin = first + offsets(row + tl.arange(0, FUSION.rows), view.first)[-2]
    if FUSION.counts_columns:
        origin = origin[:, None, None] + column + tl.arange(0, FUSION.lanes)[:, None] * FUSION.run
        own = tl.arange(0, FUSION.chunk_shape[0])[:, None, None, None]
        steps = own // FUSION.run * (FUSION.run * FUSION.lanes) + own % FUSION.run
        steps = steps.broadcast_to(FUSION.chunk_shape)
    else:
        columns = column + tl.arange(0, FUSION.columns)[None, :]
        steps = _as_chunk(origin[:, None] + offsets(columns, view.second)[-2], FUSION)
        origin = tl.zeros((), tl.int32)
    return origin.to(JOB.index_type), steps.to(JOB.index_type)


@triton.jit
def _as_chunk(tile: tl.tensor, FUSION: tl.constexpr) -> tl.tensor:
    """Regroup a matrix, which moves no data between threads."""
    tile = tl.broadcast_to(tile, FUSION.rows, FUSION.columns)
    if FUSION.folds_columns:
        tile = tile.reshape(FUSION.shape_in_runs).permute(1, 3, 0, 2)
    return tile.reshape(FUSION.chunk_shape)
