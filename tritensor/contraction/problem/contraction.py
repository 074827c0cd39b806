"""A contraction as plain data: its axes in four groups, each in the order that tiles walk it."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from tritensor.contraction.problem.arithmetic import Arithmetic
from tritensor.layout import CACHE_LINE_BYTES, Axes, TensorSpec, coarse_vector_width, count, select
from tritensor.reduction.problem.reduction import Computation

Role = Literal["batch", "rows", "columns", "depth"]

A, B, RESULT = 0, 1, 2  # Positions in an axis's strides; the epilogue's inputs follow.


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

    @property
    def cache_line_depth(self) -> int:
        return CACHE_LINE_BYTES // max(spec.dtype.itemsize for spec in self.inputs)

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

    def of_outputs(self, axes: Axes) -> Axes:
        """With the outputs' strides alone."""
        return select(axes, range(RESULT, RESULT + len(self.outputs)))

    @property
    def result(self) -> Matrix:
        groups = (self.batch, self.as_stored("rows"), self.as_stored("columns"))
        return Matrix(self.outputs[0], *(select(axes, [RESULT]) for axes in groups))
