"""A reduction's arguments once they are checked, and all that follows from them and the dtypes."""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from tritensor.core import dtypes
from tritensor.core.labelling import Labelling
from tritensor.core.operation import Dtypes
from tritensor.core.tensors import Layout
from tritensor.jit.tracing.lowering import as_jit
from tritensor.ops.reduce.problem import maps
from tritensor.ops.reduce.problem.computation import INT32_INDICES, Computation
from tritensor.ops.reduce.problem.reduction import ShardRange
from tritensor.reducers import named
from tritensor.reducers.definition import Definition, Request
from tritensor.reducers.parameters import Numbers

# Definitions depend on a length only through which of these it stays within.
_LENGTH_LIMITS = (2**15 - 1, 2**23 - 1, INT32_INDICES - 1, 2**63)


class ReduceArguments(NamedTuple):
    statistics: named.Wanted
    axes: tuple[int, ...]
    """Those that are reduced, of the inputs' broadcast, in order."""
    keepdim: bool
    dtype: torch.dtype | None
    masked: bool
    """Whether the last input is the `where=` mask."""
    is_invariant: bool
    map: maps.Map | None = None
    numbers: Numbers = Numbers()
    saves: bool = False
    """Whether the results end with those that the derivatives read."""
    is_unfinished: bool = False
    """Whether the results are the parts of the states."""
    shard: ShardRange | None = None
    """Along the reduced axes, if the inputs are shards."""
    layout: Layout | None = None
    is_ragged: bool = False
    """Whether it is taken by segments, which differ in their counts as masked slices do."""

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        return _labelling(self.axes, self.keepdim, *ranks)

    def definitions(self, inputs: Dtypes, length: int = 0) -> tuple[Definition, ...]:
        return _definitions(self, inputs, length)

    def computation(self, inputs: Dtypes, length: int) -> Computation:
        limit = _LENGTH_LIMITS[bisect.bisect_left(_LENGTH_LIMITS, length)]
        return _computation(self, inputs, limit)

    def cast_of(self, operand: torch.dtype) -> torch.dtype | None:
        """What an input is cast to as it is loaded."""
        if self.map is None:
            return self.dtype
        return None if self.map.is_chain_rule else maps.widened(operand, self.dtype)

    def values_dtype(self, inputs: Dtypes) -> torch.dtype:
        operands = inputs[: len(inputs) - self.masked]
        return (self.map and self.map.dtype) or self.dtype or dtypes.promote(*operands)


@functools.lru_cache(1024)
def _labelling(axes: tuple[int, ...], keepdim: bool, *ranks: int) -> Labelling:
    most = max(ranks)
    output = [None if i in axes else i for i in range(most)]
    return Labelling(
        tuple(tuple(range(most - rank, most)) for rank in ranks),
        tuple(i for i in output if keepdim or i is not None),
    )


@functools.lru_cache(1024)
def _definitions(arguments: ReduceArguments, inputs: Dtypes, length: int) -> tuple[Definition, ...]:
    mapped = arguments.map and arguments.map.dtype
    operands = inputs[: len(inputs) - arguments.masked]
    request = Request(
        "",
        arguments.values_dtype(inputs),
        arguments.dtype is not None and mapped != torch.bool,
        length,
        arguments.masked or arguments.is_ragged,
        mapped=arguments.map is not None,
        inexact=maps.inexact(operands) if mapped and not arguments.dtype else None,
        beside=arguments.statistics,
        order=arguments.numbers.order,
        has_initial=arguments.numbers.initial is not None,
    )
    return tuple(named.define(statistic, request) for statistic in arguments.statistics)


@functools.lru_cache(1024)
def _computation(arguments: ReduceArguments, inputs: Dtypes, length: int) -> Computation:
    definitions, values = arguments.definitions(inputs, length), arguments.values_dtype(inputs)
    saved = [each for one in definitions for each in one.saved if arguments.saves]
    statistics = [*(definition.statistic for definition in definitions), *saved]
    map, operands = arguments.map, inputs[: len(inputs) - arguments.masked]
    casts = tuple(arguments.cast_of(operand) for operand in operands)
    if map is None and len(operands) > 1:  # A gate of 0.99 must not become a half.
        casts = tuple(cast and dtypes.working(cast) for cast in casts)
    seen = tuple(cast or operand for cast, operand in zip(casts, operands, strict=True))
    has_derivative = map is not None and (map.derivative is not None or map.is_traced)
    return Computation(
        tuple(
            replace(statistic, masked=arguments.masked or arguments.is_ragged)
            for statistic in statistics
        ),
        casts,
        map and as_jit(map.function, seen),
        arguments.masked,
        is_unfinished=arguments.is_unfinished,
        is_invariant=arguments.is_invariant,
        is_mapped_again=bool(map and map.is_chain_rule)
        or (has_derivative and any(d.compares_values for d in definitions)),
        # Floats are not rounded on their way from the map to the accumulator.
        mapped_cast=map and map.dtype if dtypes.is_integral(values) else None,
        parameters=arguments.numbers.read_by(statistics, values),
        saved=len(saved),
    )
