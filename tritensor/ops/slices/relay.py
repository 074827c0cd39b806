"""Hands states between the blocks that share a slice, within one launch.

Pieces are the leaves of a fixed tree, so the order of additions never varies. A node has a child
for each of a tile's lanes, and the last child combines its siblings and publishes the node. Blocks
take their pieces by ticket, and wait only for earlier tickets, whose blocks have therefore started.

Every 32 bits of a state go into one 64-bit word, beside a mark. A word is read whole or not at all,
so no fence is needed.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.jit.folding import last_along, scan_parts
from tritensor.jit.memory import in_vectors
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import static
from tritensor.ops.reduce.kernels.loading import as_column, tile_range
from tritensor.reducers.states import combine_rows, identity_states, in_a_row

HEAD_WORDS = tl.constexpr(2)
"""The board starts with the ticket counter, padded to a vector. Then come [node, word, slice]."""

_MARK = tl.constexpr(1 << 32)


class Grid(NamedTuple):
    tiles: Any
    pieces: Any
    """Of one tile."""
    nodes: Any
    """Of one tile's tree."""


@triton.jit
def clear_kernel(
    board: tl.tuple,
    count: tl.tensor,
    BLOCK_SIZE: tl.constexpr,
    ELEMENTS_PER_THREAD: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    await_previous_kernel(OVERLAPS, True)
    WORDS: tl.constexpr = BLOCK_SIZE * ELEMENTS_PER_THREAD
    word = tl.program_id(0).to(count.dtype) * WORDS + tl.arange(0, WORDS)
    tl.store(board[0] + word, 0, word < count)


@triton.jit
def take_ticket(board: tl.tuple) -> tl.tensor:
    return tl.atomic_add(board[0], 1, sem="relaxed").to(tl.int32)


@triton.jit
def pass_on(
    board: tl.tuple,
    grid: Grid,
    tile: tl.tensor,
    piece: tl.tensor,
    total: tl.tuple,
    LOOKS_BACK: tl.constexpr,
    TILE: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """Enter a piece's `total`, as parts of [rows, columns].

    With LOOKS_BACK, return the state of all earlier pieces. Without, `whole_state` will find that
    of all pieces.
    """
    prefix = in_a_row(identity_states(total[0].shape, JOB))
    level, node, count = tile.to(tl.int64) * grid.nodes, piece, grid.pieces
    is_last = count > 0
    while (count > 1) & (is_last | LOOKS_BACK):
        if is_last:
            _publish(board, level + node, total, TILE, JOB)
        earlier = node % TILE.lanes
        is_last &= (earlier == TILE.lanes - 1) | (node == count - 1)
        if (earlier > 0) & (is_last | LOOKS_BACK):
            sibling = tile_range(TILE.lanes, 2)
            parts = _await(board, level + node - earlier + sibling, sibling < earlier, TILE, JOB)
            # Unlike Triton's reductions, its scans keep the order.
            siblings = last_along(scan_parts(parts, 1, combine_rows, JOB), 1)
            prefix, total = combine_rows(siblings, prefix, JOB), combine_rows(siblings, total, JOB)
        level, node, count = level + count, node // TILE.lanes, tl.cdiv(count, TILE.lanes)
    if is_last & (not LOOKS_BACK):
        _publish(board, level, total, TILE, JOB)
    return prefix


@triton.jit
def whole_state(
    board: tl.tuple, grid: Grid, tile: tl.tensor, TILE: tl.constexpr, JOB: tl.constexpr
) -> tl.tuple:
    """Parts of [rows, lanes, columns]. The caller's ticket must not precede the last piece's."""
    root = (tile + 1).to(tl.int64) * grid.nodes - 1
    return _await(board, root, tl.full((), True, tl.int1), TILE, JOB)


@triton.jit
def _first_word(node: tl.tensor, TILE: tl.constexpr, JOB: tl.constexpr) -> tl.tensor:
    return HEAD_WORDS + node * (JOB.state_words * TILE.slices)


@triton.jit
def _publish(
    board: tl.tuple, node: tl.tensor, parts: tl.tuple, TILE: tl.constexpr, JOB: tl.constexpr
) -> None:
    pointers = board[0] + _first_word(node, TILE, JOB) + tl.arange(0, TILE.slices)
    for i in tl.static_range(len(parts)):
        bits = tl.reshape(parts[i], (TILE.slices,)).to(_unsigned(parts[i].dtype), bitcast=True)
        for word in tl.static_range(_words(parts[i].dtype)):
            marked = (bits.to(tl.uint64) >> 32 * word) & (_MARK - 1) | _MARK
            tl.atomic_xchg(pointers, marked.to(tl.int64), sem="relaxed")
            pointers += TILE.slices


@triton.jit
def _await(
    board: tl.tuple, nodes: tl.tensor, wanted: tl.tensor, TILE: tl.constexpr, JOB: tl.constexpr
) -> tl.tuple:
    """Each lane's node as parts of [rows, lanes, columns], or else the identity.

    They are read as a tile is, so that the compiler lays them out alike. No two threads then share
    an element, which they could read at different times, and disagree on whether to go on.
    """
    SLOT: tl.constexpr = TILE.one_slot
    first = _first_word(nodes, TILE, JOB) + tile_range(SLOT.rows, 1)
    at = as_column(first + tile_range(SLOT.columns, 3) * SLOT.vector, SLOT)
    at, wanted = at + tl.arange(0, SLOT.vector)[None, :], as_column(wanted, SLOT)
    words, is_missing = _read(board, at, wanted, TILE, JOB)
    while is_missing:
        words, is_missing = _read(board, at, wanted, TILE, JOB)
    nothing = in_a_row(identity_states((), JOB))
    parts: tl.tuple = ()
    for i in tl.static_range(len(nothing)):
        bits = words[0] & (_MARK - 1)
        if _words(nothing[i].dtype) == 2:
            bits |= words[1] << 32
        part = bits.to(_unsigned(nothing[i].dtype)).to(nothing[i].dtype, bitcast=True)
        parts += (tl.reshape(tl.where(wanted, part, nothing[i]), TILE.state_shape),)
        words = words[_words(nothing[i].dtype) :]
    return parts


@triton.jit
def _read(
    board: tl.tuple, at: tl.tensor, wanted: tl.tensor, TILE: tl.constexpr, JOB: tl.constexpr
) -> tl.tuple:
    words: tl.tuple = ()
    marks = tl.full(at.shape, _MARK, tl.int64)
    for i in tl.static_range(static(JOB.state_words)):
        pointers = in_vectors(board[0], at + i * TILE.slices, min(at.shape[1], HEAD_WORDS))
        words += (tl.load(pointers, wanted, _MARK, volatile=True),)
        marks &= words[i]
    return words, tl.min(tl.min((marks >> 32).to(tl.int32), 1), 0) == 0


@triton.constexpr_function
def _words(dtype: tl.dtype) -> int:
    return -(-dtype.primitive_bitwidth // 32)


@triton.constexpr_function
def _unsigned(dtype: tl.dtype) -> tl.dtype:
    return getattr(tl, f"uint{dtype.primitive_bitwidth}")
