"""Chooses a thread's patch, and how it reads each input."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tritensor.core.layout import Axes, ceil_power_of_2, count, vector_width
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.pairwise.kernel import RUN, Access, Pairs
from tritensor.ops.reduce.problem.computation import Computation

_SIDES = (1, 2, 4, 8)
_LOADED_REGISTERS = 80
_BEST_WIDTH = 8  # A warp then touches the fewest cache lines: 8 along columns, and 4 along rows.
_INSTRUCTIONS = 2  # For one value, at least.


class Patch(NamedTuple):
    rows: int
    columns: int
    width: int
    """How many threads lie side by side along the columns."""


def step_of(computation: Computation) -> int:
    """Values are rounded alike for any tile, since this alone orders their additions.

    Combining heavier states costs more, so a longer step shares that out.
    """
    return RUN if computation.is_light else 2 * RUN


class Tiler:
    def __init__(
        self, inputs: Sequence[TensorSpec], groups: Sequence[Axes], computation: Computation
    ) -> None:
        """`groups` are the depth, the rows and the columns."""
        self._inputs, self._groups, self._step = inputs, groups, step_of(computation)
        self._state_registers = computation.state_bytes // 4
        self._moves = [
            tuple(any(axis.strides[i] for axis in group) for group in groups)
            for i in range(len(inputs))
        ]

    def best_patch(self, threads: int, registers: int, most_rows: int = _SIDES[-1]) -> Patch:
        """Of those whose states take no more registers than these."""
        _, rows, columns = map(count, self._groups)

        def cost(patch: Patch) -> tuple[float, float]:
            tile = patch.rows * threads // patch.width, patch.columns * patch.width
            padded = math.prod(n + -n % side for n, side in zip((rows, columns), tile, strict=True))
            loads = self._loaded(*patch[:2]) / (self._step * patch.rows * patch.columns)
            return padded * (_INSTRUCTIONS + loads), abs(math.log2(patch.width / _BEST_WIDTH))

        shapes = [
            shape
            for shape in itertools.product(_SIDES, repeat=2)
            if math.prod(shape) * self._state_registers <= registers
            and shape[0] <= most_rows
            and self._loaded(*shape) <= _LOADED_REGISTERS
        ]
        widths = [2**n for n in range(min(threads, ceil_power_of_2(columns)).bit_length())]
        return min(
            (Patch._make((*shape, n)) for shape in shapes or [(1, 1)] for n in widths), key=cost
        )

    def pairs(self, patch: Patch, threads: int, other_axes: Axes) -> Pairs:
        pairs = Pairs(
            (self._step, patch.rows, patch.columns),
            (1, threads // patch.width, patch.width),
            count(self._groups[0]) % self._step != 0,
        )
        accesses = (self._access(i, pairs, other_axes) for i in range(len(self._inputs)))
        return pairs.having(accesses=tuple(accesses))

    def _loaded(self, rows: int, columns: int) -> int:
        """The registers that a step's values take."""
        return sum(
            math.prod(itertools.compress((self._step, rows, columns), moves))
            * max(spec.dtype.itemsize // 4, 1)
            for spec, moves in zip(self._inputs, self._moves, strict=True)
        )

    def _access(self, tensor: int, pairs: Pairs, other_axes: Axes) -> Access:
        def width(axis: int) -> int:
            rest = [each for i, group in enumerate(self._groups) for each in group[i == axis :]]
            along = self._groups[axis][0]
            widest = vector_width(self._inputs[tensor], tensor, along, [*rest, *other_axes])
            return min(widest, pairs.runs[axis])

        moves = self._moves[tensor]
        shape = (n if is_moving else 1 for n, is_moving in zip(pairs.patch, moves, strict=True))
        axis = max(range(len(moves)), key=width)
        return Access(moves, (*shape, pairs.block_size), axis, width(axis))
