"""The pairwise kernel. A thread holds a patch of results, and uses each load for a line of it.

A tile has the axes [depth, rows, columns, threads], of which the first three lie within a thread.
Each thread loads its own values, so the kernel needs no shared memory and no barrier.
"""

import triton
import triton.language as tl

from tritensor.jit.elements import decode
from tritensor.jit.folding import other_axes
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
    shape: tuple[int, ...]
    """Of its tile, with size 1 where it does not."""
    axis: int
    """Along which its vectors lie."""
    vector: int

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(self.vector if axis == self.axis else 1 for axis in range(len(self.shape)))

    @property
    def shape_as_loaded(self) -> tuple[int, ...]:
        return *(n // width for n, width in zip(self.shape, self.widths, strict=True)), self.vector

    @property
    def order(self) -> tuple[int, ...]:
        """Moves the vector, which is loaded as a last axis, to its place."""
        return *range(self.axis + 1), len(self.shape), *range(self.axis + 1, len(self.shape))


class Pairs(Static):
    patch: tuple[int, int, int]
    """A thread's depth, rows and columns."""
    threads: tuple[int, int, int]
    """Along each of those."""
    is_ragged: bool
    """Whether the depth ends within a step."""
    accesses: tuple[Access, ...] = ()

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

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return *self.patch, self.block_size

    @property
    def state_shape(self) -> tuple[int, ...]:
        return self.chunk_shape[1:]

    @property
    def state_in_runs(self) -> tuple[int, ...]:
        (_, rows, columns), (_, down, across) = self.patch, self.runs
        return rows // down, down, columns // across, across, *self.threads[1:]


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
    down = tl.cdiv(view.first.total, PAIRS.shape[0])
    across = tl.cdiv(view.second.total, PAIRS.shape[1])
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
    states = identity_states(static(PAIRS.state_shape), JOB)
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
    SHAPE: tl.constexpr = PAIRS.chunk_shape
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
    """Padding repeats the last values, so that no load needs a mask."""
    ACCESS: tl.constexpr = PAIRS.accesses[INPUT]
    offset = tl.zeros((1, 1, 1, static(PAIRS.block_size)), tl.int32)
    for axis in tl.static_range(3):
        if ACCESS.moves[axis]:
            position = corner[axis] + _positions(axis, static(ACCESS.widths[axis]), PAIRS)
            if axis > 0 or IS_LAST:
                position = tl.minimum(position, groups[axis].total - ACCESS.widths[axis])
            offset += offsets(position, groups[axis])[INPUT]
    vectors = tl.reshape(offset, (offset.numel, 1)) + tl.arange(0, ACCESS.vector)[None, :]
    stored = tl.load(in_vectors(base, vectors, ACCESS.vector))
    return stored.reshape(ACCESS.shape_as_loaded).permute(ACCESS.order).reshape(ACCESS.shape)


@triton.jit
def _positions(AXIS: tl.constexpr, WIDTH: tl.constexpr, PAIRS: tl.constexpr) -> tl.tensor:
    """In a tile, of the first of every WIDTH values that a thread has along an axis."""
    RUN: tl.constexpr = PAIRS.runs[AXIS]
    own = tl.arange(0, PAIRS.patch[AXIS] // WIDTH) * WIDTH
    own = tl.expand_dims(own // RUN * (RUN * PAIRS.threads[AXIS]) + own % RUN, other_axes(AXIS, 4))
    if AXIS > 0:
        thread = tl.arange(0, PAIRS.block_size)[None, None, None, :]
        own += (thread // PAIRS.threads[2] if AXIS == 1 else thread % PAIRS.threads[2]) * RUN
    return own


@triton.jit
def _as_matrix(part: tl.tensor, PAIRS: tl.constexpr) -> tl.tensor:
    """This moves no data between threads."""
    return part.reshape(PAIRS.state_in_runs).permute(0, 4, 1, 2, 5, 3).reshape(PAIRS.shape)
