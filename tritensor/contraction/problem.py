"""A contraction as plain data: its axes in four groups, each in the order that tiles walk it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tritensor.contraction.arithmetic import Arithmetic
from tritensor.layout import Axes, Axis, TensorSpec, coarse_vector_width, count, merge, select
from tritensor.reduction.problem import Computation

Role = Literal["batch", "rows", "columns", "depth"]

A, B, RESULT = 0, 1, 2  # Positions in an axis's strides; the epilogue's inputs follow.

_SMALL_SIDE = 128
_LOPSIDED = 8
# Of an operand's size to the result's. Outside this range the larger has the axis order to itself;
# scattered stores cost more than scattered loads, which packing can remove.
_COMPARABLE_RATIOS = (1 / 8, 64)
_PIECE_BYTES = 32  # One sector of memory.


class Matrix(NamedTuple):
    """One tensor seen as a batch of matrices, with its own strides alone."""

    spec: TensorSpec
    batch: Axes
    first: Axes
    """An operand's free axes, or the result's rows."""
    second: Axes
    """An operand's depth, or the result's columns."""

    @property
    def is_transposed(self) -> bool:
        """Whether neighbours in memory lie along `first`."""
        first, second = (axes[0].strides[0] or math.inf for axes in (self.first, self.second))
        return first < second

    @property
    def major(self) -> Axes:
        return self.first if self.is_transposed else self.second

    @property
    def minor(self) -> Axes:
        return self.second if self.is_transposed else self.first

    @property
    def vector(self) -> int:
        return coarse_vector_width(
            self.spec, 0, self.major[0], self.major[1:] + self.minor + self.batch
        )

    @property
    def run_bytes(self) -> int:
        """How much of a tile's line is in one piece."""
        fastest = self.major[0]
        return self.spec.dtype.itemsize * (fastest.size if fastest.strides[0] == 1 else 1)


@dataclass(frozen=True)
class Contraction:
    """In each batch, result[row, column] sums a[row, depth] b[column, depth] over the depth."""

    inputs: tuple[TensorSpec, ...]
    """a and b."""
    is_swapped: bool
    """Whether a is the call's second operand."""
    outputs: tuple[TensorSpec, ...]
    """The result, then the epilogue's inputs."""
    batch: Axes
    rows: Axes
    columns: Axes
    depth: Axes
    interleaved: tuple[Role, int, int] | None
    """A group whose two fastest axes, of these sizes, are pieces of its operand's fastest axis
    and of the result's. A tile is transposed between them before it is stored."""
    arithmetic: Arithmetic
    computation: Computation

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        return self.outputs[:1]

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return count(self.batch), count(self.rows), count(self.columns), count(self.depth)

    def free(self, side: int) -> Axes:
        return self.rows if side == A else self.columns

    def operand(self, side: int) -> Matrix:
        groups = (self.batch, self.free(side), self.depth)
        return Matrix(self.inputs[side], *(select(axes, [side]) for axes in groups))

    def as_stored(self, role: Role) -> Axes:
        """The rows or columns in the order in which a tile is stored."""
        axes = self.rows if role == "rows" else self.columns
        if self.interleaved and self.interleaved[0] == role:
            return axes[1], axes[0], *axes[2:]
        return axes

    def output(self, index: int) -> Matrix:
        groups = (self.batch, self.as_stored("rows"), self.as_stored("columns"))
        return Matrix(self.outputs[index], *(select(axes, [RESULT + index]) for axes in groups))


def arrange(
    inputs: tuple[TensorSpec, ...],
    outputs: tuple[TensorSpec, ...],
    axes: Sequence[tuple[Role, Axis]],
    arithmetic: Arithmetic,
    computation: Computation,
) -> Contraction:
    groups: dict[Role, list[Axis]] = {"batch": [], "rows": [], "columns": [], "depth": []}
    for role, axis in axes:
        if axis.size > 1:
            groups[role].append(axis)
    is_swapped = _should_swap(groups["rows"], groups["columns"])
    if is_swapped:
        inputs = inputs[::-1]
        groups["rows"], groups["columns"] = groups["columns"], groups["rows"]
        groups = {
            role: [Axis(size, (b, a, *rest)) for size, (a, b, *rest) in own]
            for role, own in groups.items()
        }
    specs = inputs + outputs

    def fastest_in(role: Role, tensor: int) -> bool:
        def least(axes: Sequence[Axis]) -> float:
            return min((axis.strides[tensor] or math.inf for axis in axes), default=math.inf)

        return least(groups[role]) == least([a for own in groups.values() for a in own]) < math.inf

    def ordered(role: Role, *tensors: int) -> Axes:
        """By the strides of the largest tensor that has its fastest axis in the group."""
        lead = max(tensors, key=lambda t: (fastest_in(role, t), specs[t].footprint))
        return merge(sorted(groups[role], key=lambda a: a.strides[lead] or math.inf), len(specs))

    free: dict[Role, Axes] = {}
    interleaved = None
    sides: tuple[tuple[Role, int], ...] = (("rows", A), ("columns", B))
    for role, side in sides:
        free[role] = ordered(role, side, RESULT)
        ratio = specs[side].footprint / specs[RESULT].footprint
        if (
            fastest_in(role, side)
            and fastest_in(role, RESULT)
            and _COMPARABLE_RATIOS[0] < ratio < _COMPARABLE_RATIOS[1]
        ):
            pieces = _interleave(ordered(role, side), side, specs)
            if pieces is not None:
                free[role], interleaved = pieces, (role, pieces[0].size, pieces[1].size)
    batch, depth = ordered("batch", A, B, RESULT), ordered("depth", A, B)
    return Contraction(
        inputs,
        is_swapped,
        outputs,
        batch,
        free["rows"],
        free["columns"],
        depth,
        interleaved,
        arithmetic,
        computation,
    )


def _should_swap(rows: Sequence[Axis], columns: Sequence[Axis]) -> bool:
    """Tensor cores take at least 64 rows but as few as 8 columns, and store best along columns."""
    m, n = count(rows), count(columns)
    if m != n and (min(m, n) < _SMALL_SIDE or max(m, n) > _LOPSIDED * min(m, n)):
        return n > m
    least = [min((a.strides[RESULT] for a in axes), default=math.inf) for axes in (rows, columns)]
    return least[0] < least[1]


def _interleave(axes: Axes, side: int, specs: tuple[TensorSpec, ...]) -> Axes | None:
    """Put a piece of the operand's fastest axis first, and a piece of the result's second."""
    loaded, stored = axes[0], min(axes, key=lambda axis: axis.strides[RESULT])
    pieces, remainders = [], []
    for axis, tensor in ((loaded, side), (stored, RESULT)):
        size = math.gcd(axis.size, min(_PIECE_BYTES // specs[tensor].dtype.itemsize, 16))
        pieces.append(Axis(size, axis.strides))
        remainders.append(Axis(axis.size // size, tuple(s * size for s in axis.strides)))
    if loaded is stored or 1 in (pieces[0].size, pieces[1].size):
        return None
    others = [axis for axis in axes[1:] if axis is not stored]
    if specs[RESULT].footprint > specs[side].footprint:
        remainders.reverse()
    return *pieces, *merge([*remainders, *others], len(specs))
