"""The pairwise kernel. A thread holds a patch of results, and uses each load for a line of it.

A tile has the axes [depth, rows, columns, threads], of which the first three lie within a thread.
Each thread loads its own values, so the kernel needs no shared memory and no barrier.
"""

import triton
import triton.language as tl

from tritensor.jit.elements import decode
from tritensor.jit.indexing import Group, View, offsets
from tritensor.jit.memory import in_vectors
from tritensor.jit.overlap import await_previous_kernel
from tritensor.jit.static import Static, static
from tritensor.ops.reduce.kernels.loading import mapped
from tritensor.ops.reduce.kernels.target import Target, write_tile
from tritensor.reducers.reducer import Parameters
from tritensor.reducers.states import absorb, identity_states

RUN = 4
"""How many of a thread's rows or columns are neighbours."""


class Access(Static):
    moves: tuple[bool, ...]
    """Whether an input does along the depth, the rows and the columns."""
    axis: int
    """The one of those along which its vectors lie."""
    vector: int


class Pairs(Static):
    patch: tuple[int, int, int]
    """A thread's depth, rows and columns."""
    threads: tuple[int, int, int]
    """Along each of those."""
    accesses: tuple[Access, ...]
    is_ragged: bool
    """Whether the depth may end within a step."""

    @property
    def block_size(self) -> int:
        return self.threads[1] * self.threads[2]

    @property
    def runs(self) -> tuple[int, ...]:
        return self.patch[0], *(min(size, RUN) for size in self.patch[1:])

    @property
    def shape(self) -> tuple[int, int]:
        """A block's rows and columns."""
        return self.patch[1] * self.threads[1], self.patch[2] * self.threads[2]


@triton.jit
def pairwise_kernel(
    inputs: tl.tuple,
    outputs: tl.tuple,
    view: View,
    depth: Group,
    split_depth: tl.tensor,
    first_index: tl.tensor,
    target: Target,
    count: tl.tensor,
    parameters: Parameters,
    PAIRS: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> None:
    """Grid axis 0 counts tiles, and axis 1 splits of the depth."""
    await_previous_kernel(JOB.overlaps, JOB.is_partial)
    down, across = (
        tl.cdiv(view.first.total, PAIRS.shape[0]),
        tl.cdiv(view.second.total, PAIRS.shape[1]),
    )
    tile, split = tl.program_id(0), tl.program_id(1)
    row, column = tile // across % down * PAIRS.shape[0], tile % across * PAIRS.shape[1]
    batch, start = tile // (across * down), split * split_depth
    states = fold_pairs(
        (inputs, offsets(batch, view.batch), first_index, parameters),
        (depth, view.first, view.second),
        (start, row, column),
        tl.minimum(start + split_depth, depth.total),
        PAIRS,
        INPUTS,
        JOB,
    )
    write_tile(states, count, parameters, outputs, target, (batch, row, column), split, JOB)


@triton.jit
def fold_pairs(
    source: tl.tuple,
    groups: tl.tuple,
    corner: tl.tuple,
    end: tl.tensor,
    PAIRS: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    """The states of a tile, as [rows, columns], from its corner's depth up to `end`.

    `groups` and `corner` have the depth, the rows and the columns. `source` has the inputs, their
    offsets in this batch, the index of the first value, and the statistics' parameters.
    """
    STEP: tl.constexpr = PAIRS.patch[0]
    start, row, column = corner
    states = identity_states(PAIRS.patch[1:] + (PAIRS.block_size,), JOB)
    whole = end - (end - start) % STEP
    for first in range(start, whole, STEP):
        states = _step(states, source, groups, (first, row, column), False, PAIRS, INPUTS, JOB)
    if PAIRS.is_ragged:  # noqa: SIM102 - Only the outer test is settled by compiling.
        if whole < end:
            states = _step(states, source, groups, (whole, row, column), True, PAIRS, INPUTS, JOB)
    return [[_as_matrix(part, PAIRS) for part in parts] for parts in states]


@triton.jit
def _step(
    states: tl.tuple,
    source: tl.tuple,
    groups: tl.tuple,
    corner: tl.tuple,
    IS_LAST: tl.constexpr,
    PAIRS: tl.constexpr,
    INPUTS: tl.constexpr,
    JOB: tl.constexpr,
) -> tl.tuple:
    SHAPE: tl.constexpr = PAIRS.patch + (PAIRS.block_size,)
    inputs, origins, first_index, parameters = source
    loaded: tl.tuple = ()
    for i in tl.static_range(len(inputs)):
        stored = _load(inputs[i] + origins[i], groups, corner, i, IS_LAST, PAIRS)
        loaded += (decode(stored, static(INPUTS.elements[i])),)
    values, selected = mapped(loaded, tl.full((), True, tl.int1), INPUTS)
    position = corner[0] + _positions(0, 1, PAIRS)
    if IS_LAST:
        selected &= position < groups[0].total
    indices = (offsets(position, groups[0])[-1] + first_index).to(JOB.index_type)
    return absorb(
        states,
        tl.broadcast_to(values, SHAPE),
        (tl.zeros((), JOB.index_type), tl.broadcast_to(indices, SHAPE)),
        tl.broadcast_to(selected, SHAPE),
        parameters,
        JOB,
    )


@triton.jit
def _load(
    base: tl.tensor,
    groups: tl.tuple,
    corner: tl.tuple,
    INPUT: tl.constexpr,
    IS_LAST: tl.constexpr,
    PAIRS: tl.constexpr,
) -> tl.tensor:
    """With size 1 where the input does not move. Padding repeats the last values."""
    ACCESS: tl.constexpr = PAIRS.accesses[INPUT]
    offset = tl.zeros((1, 1, 1, PAIRS.block_size), tl.int32)
    for axis in tl.static_range(3):
        if ACCESS.moves[axis]:
            position = corner[axis] + _positions(axis, _width(ACCESS, axis), PAIRS)
            if axis > 0 or IS_LAST:
                position = tl.minimum(position, groups[axis].total - _width(ACCESS, axis))
            offset += offsets(position, groups[axis])[INPUT]
    vectors = tl.reshape(offset, (offset.numel, 1)) + tl.arange(0, ACCESS.vector)[None, :]
    stored = tl.load(in_vectors(base, vectors, ACCESS.vector))
    stored = tl.reshape(stored, _with_vector(offset.shape, ACCESS))
    return tl.reshape(tl.permute(stored, _vector_in_place(ACCESS)), _joined(offset.shape, ACCESS))


@triton.jit
def _positions(AXIS: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr) -> tl.tensor:
    """In a tile, of the first of every WIDTH values that a thread has along an axis."""
    RUN: tl.constexpr = PAIRS.runs[AXIS]
    own = tl.arange(0, PAIRS.patch[AXIS] // WIDTH) * WIDTH
    own = tl.expand_dims(own // RUN * (RUN * PAIRS.threads[AXIS]) + own % RUN, _others(AXIS))
    if AXIS > 0:
        thread = tl.arange(0, PAIRS.block_size)[None, None, None, :]
        own += (thread // PAIRS.threads[2] if AXIS == 1 else thread % PAIRS.threads[2]) * RUN
    return own


@triton.jit
def _as_matrix(part: tl.tensor, PAIRS: tl.constexpr) -> tl.tensor:
    """This moves no data between threads."""
    DOWN: tl.constexpr = (PAIRS.patch[1] // PAIRS.runs[1], PAIRS.runs[1])
    ACROSS: tl.constexpr = (PAIRS.patch[2] // PAIRS.runs[2], PAIRS.runs[2])
    pieces = tl.reshape(part, DOWN + ACROSS + PAIRS.threads[1:])
    return tl.reshape(tl.permute(pieces, (0, 4, 1, 2, 5, 3)), PAIRS.shape)


@triton.constexpr_function
def _width(access: Access, axis: int) -> int:
    return access.vector if axis == access.axis else 1


@triton.constexpr_function
def _others(axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(4) if other != axis)


@triton.constexpr_function
def _with_vector(shape: tl.tuple, access: Access) -> tuple[int, ...]:
    return *map(int, shape), access.vector


@triton.constexpr_function
def _vector_in_place(access: Access) -> tuple[int, ...]:
    return *range(access.axis + 1), 4, *range(access.axis + 1, 4)


@triton.constexpr_function
def _joined(shape: tl.tuple, access: Access) -> tuple[int, ...]:
    return tuple(int(n) * (access.vector if i == access.axis else 1) for i, n in enumerate(shape))
