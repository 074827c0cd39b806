"""The chain rule as a map, so that a derivative never stores the broadcast of its inputs."""

from dataclasses import dataclass

import triton
import triton.language as tl

from tritensor.jit.static import Static, static


@dataclass(frozen=True, repr=False)
class Chain(Static):
    """`formula(map(*operands), *extras)`, times the map's derivative by one operand."""

    formula: triton.JITFunction
    operands: int
    map: triton.JITFunction | None
    derivative: triton.JITFunction | None
    by_operand: int | None
    """Which of the derivative's results to take, if it has several."""
    skipped: int | None
    """What stands for a NaN, if those are skipped."""
    state_size: int | None = None
    """If the formula is a user's reducer's derivative: its state's parts, or 0 for no tuple.
    The extras are then the gradient, the index, the count and those parts."""
    of_result: int | None = None


@triton.jit
def chained(values: tl.tuple, CHAIN: tl.constexpr) -> tl.tensor:
    operands, extras = values[: CHAIN.operands], values[CHAIN.operands :]
    value = operands[0] if CHAIN.map is None else CHAIN.map(*operands)
    if CHAIN.state_size is None:
        term = CHAIN.formula(value, *extras)
    else:
        state = extras[3:] if CHAIN.state_size else extras[3]
        slopes = CHAIN.formula(value, extras[1], state, extras[2])
        term = extras[0] * _pick(slopes, static(CHAIN.of_result))
    if CHAIN.derivative is not None:
        term = term * _pick(CHAIN.derivative(*operands), static(CHAIN.by_operand))
    if CHAIN.skipped is not None:
        term = tl.where(value != value, CHAIN.skipped, term)
    return term


@triton.jit
def _pick(slopes: tl.tuple, POSITION: tl.constexpr) -> tl.tensor:
    if POSITION is None:
        return slopes
    else:
        return slopes[POSITION]
