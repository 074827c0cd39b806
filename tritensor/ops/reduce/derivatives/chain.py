"""The chain rule as one map, so that a derivative never stores the broadcast of its inputs."""

import triton
import triton.language as tl

from tritensor.jit.elements import Element, convert
from tritensor.jit.static import Static, static


class Term(Static):
    """One result's derivative by a value, times a gradient or a tangent."""

    formula: triton.JITFunction
    arguments: tuple[int, ...]
    """Where that factor, and then what the formula reads, lie among the chain's values."""
    skips_nan: bool
    state_size: int | None = None
    """If the formula is a user's reducer's derivative: its state's parts, or 0 for no tuple."""
    of_result: int | None = None
    """Which of that derivative's results to take, if it has several."""


class Chain(Static):
    """The sum of the terms at `map(*operands)`, times the map's derivative by each wanted operand.

    Its values start with the operands, unless no term reads them.
    """

    terms: tuple[Term, ...]
    casts: tuple[Element | None, ...]
    """One for each operand."""
    mapped: Element
    mask: int | None
    map: triton.JITFunction | None
    derivative: triton.JITFunction | None
    wanted: tuple[int | None, ...]
    """Which of the derivative's results to take, or None if it has only one."""


@triton.jit
def chain_rule(values: tl.tuple, CHAIN: tl.constexpr) -> tl.tuple:
    operands: tl.tuple = ()
    for i in tl.static_range(len(CHAIN.casts)):
        operands += (_cast(values[i], static(CHAIN.casts[i])),)
    if CHAIN.map is not None:
        value = convert(CHAIN.map(*_of_one_shape(operands)), static(CHAIN.mapped))
    else:
        value = operands[0] if len(operands) > 0 else values[0]
    results: tl.tuple = ()
    for j in tl.static_range(len(CHAIN.wanted)):
        partial = 1
        if CHAIN.map is not None:
            partial = _pick(CHAIN.derivative(*_of_one_shape(operands)), static(CHAIN.wanted[j]))
        total = _term(value, partial, values, static(CHAIN.terms[0]))
        for i in tl.static_range(1, len(CHAIN.terms)):
            total = total + _term(value, partial, values, static(CHAIN.terms[i]))
        if CHAIN.mask is not None:
            total = tl.where(values[CHAIN.mask] != 0, total, 0)
        results += (total,)
    return results


@triton.jit
def chain_rule_for_one(values: tl.tuple, CHAIN: tl.constexpr) -> tl.tensor:
    return chain_rule(values, CHAIN)[0]


@triton.jit
def _term(value: tl.tensor, partial: tl.tensor, values: tl.tuple, TERM: tl.constexpr) -> tl.tensor:
    arguments: tl.tuple = (value,)
    for i in tl.static_range(len(TERM.arguments)):
        arguments += (values[TERM.arguments[i]],)
    if TERM.state_size is None:
        term = TERM.formula(*arguments) * partial
    else:
        arguments = _of_one_shape(arguments)
        state = arguments[4:] if TERM.state_size else arguments[4]
        partials = TERM.formula(arguments[0], arguments[2], state, arguments[3])
        term = arguments[1] * _pick(partials, static(TERM.of_result)) * partial
    return tl.where(value != value, 0, term) if TERM.skips_nan else term


@triton.jit
def _of_one_shape(tiles: tl.tuple) -> tl.tuple:
    """A user's function gets whole tiles. A formula's run once for all that share them."""
    whole = tiles[0]
    for i in tl.static_range(1, len(tiles)):
        whole = tl.broadcast(whole, tiles[i])[0]
    return [tl.broadcast(tile, whole)[0] for tile in tiles]


@triton.jit
def _cast(value: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    if ELEMENT is None:
        return value
    else:
        return convert(value, ELEMENT)


@triton.jit
def _pick(partials: tl.tuple, POSITION: tl.constexpr) -> tl.tensor:
    if POSITION is None:
        return partials
    else:
        return partials[POSITION]
