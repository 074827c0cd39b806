"""A fused reduction as plain data: its axes in five groups, and how its product is made."""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tritensor.core.layout import Axes, Axis, count, merge, select
from tritensor.core.tensors import TensorSpec
from tritensor.ops.contract.problem.arithmetic import Arithmetic
from tritensor.ops.contract.problem.contraction import RESULT, A, B, Contraction, Matrix
from tritensor.ops.contract.problem.grouping import should_swap
from tritensor.ops.reduce.problem.computation import Computation

OPERANDS = 2
_FEW_COLUMNS = 32  # Fewer reduced ones than this are taken in turns, beside kept ones.


class UnstoredProduct(Contraction):
    """Each operand has only the batches that it moves along, so none is packed twice."""

    @functools.cached_property
    def matrices(self) -> tuple[Matrix, ...]:
        def matrix(side: int, free: Axes) -> Matrix:
            batch = merge([axis for axis in self.batch if axis.strides[side]], OPERANDS)
            groups = (select(axes, slice(side, side + 1)) for axes in (batch, free, self.depth))
            return Matrix(self.inputs[side], *groups)

        return matrix(A, self.rows), matrix(B, self.columns)


class Groups(NamedTuple):
    """Strides are those of the inputs, of the logical index, and of the results."""

    batch: Axes
    rows: Axes
    """Any that are reduced leave partial states."""
    columns: Axes
    turns: Axes
    """The reduced axes that a block walks, beside the columns."""
    folds_columns: bool
    is_swapped: bool
    """Whether the second operand gives the rows."""


class _Fields(NamedTuple):
    inputs: tuple[TensorSpec, ...]
    """The operands, the epilogue's inputs and the mask."""
    results: tuple[TensorSpec, ...]
    groups: Groups
    depth: Axes
    """With the operands' strides, and zeros for an index."""
    of_pairs: Computation
    """Makes an element of the product from pairs of values."""
    arithmetic: Arithmetic | None
    """By which tensor cores would make it instead."""
    computation: Computation
    values_per_result: int
    first_index: int


class FusedReduction(_Fields):
    @property
    def sides(self) -> tuple[int, int]:
        """The operands that give the rows and the columns."""
        return (B, A) if self.groups.is_swapped else (A, B)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        batch, rows, columns, turns = map(count, self.groups[:4])
        return batch * turns, rows, columns, count(self.depth)

    def as_contraction(self, arithmetic: Arithmetic) -> UnstoredProduct:
        def of_operands(axes: Axes) -> Axes:
            return tuple(Axis(n, operator.itemgetter(*self.sides)(steps)) for n, steps in axes)

        batch, rows, columns, turns = self.groups[:4]
        return UnstoredProduct(
            operator.itemgetter(*self.sides)(self.inputs),
            self.groups.is_swapped,
            self.results[:1],
            of_operands(batch + turns),
            of_operands(rows),
            of_operands(columns),
            of_operands(self.depth),
            None,
            arithmetic,
            self.of_pairs,
            False,
        )


def arrange(
    kept: Sequence[Axis], reduced: Sequence[Axis], inputs: int, is_invariant: bool
) -> Groups:
    """Axes come in logical order."""
    tensors = len([*kept, *reduced][0].strides)
    (*kept_of, batch), (*reduced_of, turns) = _by_operand(kept), _by_operand(reduced)
    is_swapped = count(reduced_of[A]) > count(reduced_of[B])
    if not (reduced_of[A] or reduced_of[B]):
        stored = ([Axis(n, (0,) * RESULT + s[inputs + 1 :]) for n, s in axes] for axes in kept_of)
        is_swapped = should_swap(next(stored), next(stored), False)
    first, second = (B, A) if is_swapped else (A, B)

    rows, columns = kept_of[first], reduced_of[second]
    least = _FEW_COLUMNS if is_invariant else min(_FEW_COLUMNS, count(kept_of[second]))
    if folds_columns := count(columns) >= max(least, 2):
        batch += kept_of[second]
    else:
        columns, turns = kept_of[second], turns + columns
    if folds_columns or not (rows or is_invariant):
        rows += reduced_of[first]
    else:
        turns += reduced_of[first]

    def ordered(axes: Sequence[Axis], side: int) -> Axes:
        by_memory = sorted(axes, key=lambda axis: axis.strides[side] or math.inf)
        return merge(axes if is_invariant else by_memory, tensors)

    groups = map(ordered, (batch, rows, columns, turns), (second, first, second, second))
    return Groups._make([*groups, folds_columns, is_swapped])


def _by_operand(axes: Sequence[Axis]) -> list[list[Axis]]:
    """Those along which only the first operand moves, only the second, and the rest."""
    found = defaultdict(list)
    for axis in reversed(axes):
        if axis.size != 1:
            found[bool(axis.strides[A]) - bool(axis.strides[B])].append(axis)
    return [found[1], found[-1], found[0]]
