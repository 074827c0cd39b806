"""A contraction as plain data: its axes in four groups, each in the order that tiles walk it."""

import functools
import math
from typing import Literal, NamedTuple

from tritensor.core.layout import CACHE_LINE_BYTES, Axes, coarse_vector_width, count, select
from tritensor.core.tensors import TensorSpec
from tritensor.ops.contract.problem.arithmetic import Arithmetic
from tritensor.ops.reduce.problem.computation import Computation

Role = Literal["batch", "rows", "columns", "depth"]

A, B, RESULT = 0, 1, 2  # Positions in an axis's strides; the epilogue's inputs follow.


class Matrix:
    """One tensor seen as a batch of matrices, with its own strides alone."""

    def __init__(self, spec: TensorSpec, batch: Axes, first: Axes, second: Axes) -> None:
        """`first` is an operand's free axes or the result's rows, and `second` depth or columns."""
        self.spec, self.batch, self.first, self.second = spec, batch, first, second
        self.groups = batch, first, second
        self.is_transposed = (first[0].strides[0] or math.inf) < (second[0].strides[0] or math.inf)
        """Whether neighbours in memory lie along `first`."""
        self.major, self.minor = (first, second) if self.is_transposed else (second, first)
        fastest = self.major[0]
        self.vector = coarse_vector_width(spec, 0, fastest, self.major[1:] + self.minor + batch)
        self.run_bytes = spec.dtype.itemsize * (fastest.size if fastest.strides[0] == 1 else 1)
        """How much of a tile's line is in one piece."""


class _Fields(NamedTuple):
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
    is_per_head: bool
    """Whether it is one of attention's products."""


class Contraction(_Fields):
    """In each batch, result[row, column] sums a[row, depth] b[column, depth] over the depth."""

    @property
    def results(self) -> tuple[TensorSpec, ...]:
        return self.outputs[:1]

    @functools.cached_property
    def sizes(self) -> tuple[int, int, int, int]:
        return count(self.batch), count(self.rows), count(self.columns), count(self.depth)

    @property
    def may_read_result(self) -> bool:
        """Whether one of the epilogue's inputs may be `out=` itself."""
        return self.outputs[0] in self.outputs[1:]

    @property
    def cache_line_depth(self) -> int:
        return CACHE_LINE_BYTES // max(spec.dtype.itemsize for spec in self.inputs)

    @functools.cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        """Of a and b."""
        groups = [(self.batch, free, self.depth) for free in (self.rows, self.columns)]
        return tuple(
            [
                Matrix(self.inputs[i], *[select(axes, slice(i, i + 1)) for axes in groups[i]])
                for i in (A, B)
            ]
        )

    def as_stored(self, role: Role) -> Axes:
        """The rows or columns in the order in which a tile is stored."""
        axes = self.rows if role == "rows" else self.columns
        if self.interleaved and self.interleaved[0] == role:
            return axes[1], axes[0], *axes[2:]
        return axes

    def of_outputs(self, axes: Axes) -> Axes:
        """With the outputs' strides alone."""
        return select(axes, slice(RESULT, None))

    @functools.cached_property
    def result(self) -> Matrix:
        groups = (self.batch, self.as_stored("rows"), self.as_stored("columns"))
        return Matrix(
            self.outputs[0], *[select(axes, slice(RESULT, RESULT + 1)) for axes in groups]
        )
