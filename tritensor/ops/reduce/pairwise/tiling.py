"""Chooses a thread's patch, and how it reads each input."""

import math
from collections.abc import Sequence

from tritensor.core.layout import Axes, ceil_power_of_2, count, floor_power_of_2, vector_width
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.pairwise.kernel import RUN, Access, Pairs
from tritensor.ops.reduce.problem.computation import Computation

_LONGEST_SIDE = 8
_LOADED_REGISTERS = 80
_WIDEST_BLOCK = 8  # A warp then touches the fewest cache lines: 8 along columns, 4 along rows.


def step_of(computation: Computation) -> int:
    """Values are rounded alike for any tile, since this alone orders their additions.

    Combining heavier states costs more, so a longer step shares that out.
    """
    return RUN if computation.is_light else 2 * RUN


def choose_pairs(
    inputs: Sequence[TensorSpec],
    groups: Sequence[Axes],
    others: Axes,
    computation: Computation,
    block_size: int,
    area: int,
) -> Pairs:
    """`groups` are the depth, the rows and the columns. A patch has at most `area` results."""
    depth, rows, columns = map(count, groups)
    moves = [
        tuple(any(axis.strides[i] for axis in group) for group in groups)
        for i in range(len(inputs))
    ]
    step = step_of(computation)
    area = floor_power_of_2(area * 4 // max(computation.state_bytes, 4))

    def loaded(down: int, across: int) -> int:
        return sum(
            math.prod(n for n, m in zip((step, down, across), its, strict=True) if m)
            * max(spec.dtype.itemsize // 4, 1)
            for spec, its in zip(inputs, moves, strict=True)
        )

    def cost(sides: tuple[int, int, int]) -> tuple[float, int]:
        """Instructions for each value, the padding's included."""
        down, across, width = sides
        height = block_size // width
        padded = math.prod(n + -n % t for n, t in ((rows, down * height), (columns, across * width)))
        apart = abs(width.bit_length() - _WIDEST_BLOCK.bit_length())
        return padded * (2 + loaded(down, across) / (step * down * across)), apart

    sides = [2**n for n in range(_LONGEST_SIDE.bit_length())]
    down, across, width = min(
        (
            (down, across, 2**n)
            for down in sides
            for across in sides
            if down * across <= area
            and (loaded(down, across) <= _LOADED_REGISTERS or down * across == 1)
            for n in range(min(block_size, ceil_power_of_2(columns)).bit_length())
        ),
        key=cost,
    )
    runs = step, min(down, RUN), min(across, RUN)
    accesses = (_access(spec, i, moves[i], groups, others, runs) for i, spec in enumerate(inputs))
    threads = 1, block_size // width, width
    return Pairs((step, down, across), threads, tuple(accesses), depth % step != 0)


def _access(
    spec: TensorSpec,
    tensor: int,
    moves: tuple[bool, ...],
    groups: Sequence[Axes],
    others: Axes,
    runs: Sequence[int],
) -> Access:
    def width(axis: int) -> int:
        rest = [each for i, group in enumerate(groups) for each in group[i == axis :]]
        return min(vector_width(spec, tensor, groups[axis][0], [*rest, *others]), runs[axis])

    axis = max(range(len(groups)), key=width)
    return Access(moves, axis, width(axis))
