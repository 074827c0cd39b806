"""Reducers that do not commute, and so serve scans alone."""

import math
from dataclasses import replace
from functools import partial

import torch
import triton
import triton.language as tl

from tritensor.core import dtypes
from tritensor.jit.arithmetic import add, frexp, is_infinite, is_nonzero, ldexp, multiply
from tritensor.jit.elements import Value, as_parts, as_value
from tritensor.jit.folding import either
from tritensor.reducers.definition import BuiltIn, Definition, Request
from tritensor.reducers.products import bounded
from tritensor.reducers.reducer import Reducer, State, Statistic


@triton.jit
def _with_index(value: tl.tensor, index: tl.tensor) -> State:
    return value, index


@triton.jit
def _latest_largest(a: State, b: State) -> State:
    return either((b[1] >= 0) & ((b[0] >= a[0]) | (b[0] != b[0])), b, a)


@triton.jit
def _latest_smallest(a: State, b: State) -> State:
    return either((b[1] >= 0) & ((b[0] <= a[0]) | (b[0] != b[0])), b, a)


def _define_running_extremum(largest: bool, request: Request) -> Definition:
    """As in torch, NaN wins and ties go to the latest."""
    if (dtype := request.dtype).is_complex:
        raise RuntimeError(f"a {request.name} needs values that have an order, got {dtype}")
    worst = -math.inf if largest else math.inf
    if dtypes.is_integral(dtype):  # The state's dtype has other limits.
        limits = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        worst = limits[not largest]
    reducer = Reducer(
        identity=(worst, -1),
        lift=_with_index,
        combine=_latest_largest if largest else _latest_smallest,
        state_dtypes=(None, "index"),
    )
    return Definition(Statistic(reducer, dtypes.working(dtype), (dtype, torch.int64)))


@triton.jit
def _combine_steps(a: State, b: State) -> State:
    """A state is the map h -> gate * h + term. A gate that overflows must still keep 0 at 0."""
    gate = a[0] * b[0]
    if gate.dtype == tl.float64:
        has_overflowed = is_infinite(gate) & ~is_infinite(a[0]) & ~is_infinite(b[0])
        gate = (gate.to(tl.int64, bitcast=True) - has_overflowed).to(tl.float64, bitcast=True)
    return gate, b[0] * a[1] + b[1]


@triton.jit
def _lift_scaled_step(step: tl.tuple, index: tl.tensor) -> State:
    mantissa, exponent = frexp(step[0])
    return as_parts(mantissa) + (exponent,) + as_parts(step[1])


@triton.jit
def _combine_scaled_steps(a: State, b: State) -> State:
    """The same, where a gate is a mantissa and an exponent."""
    EXPONENT: tl.constexpr = len(a) // 2
    gate = as_value(b[:EXPONENT])
    mantissa, exponent = frexp(multiply(as_value(a[:EXPONENT]), gate))
    scaled = as_value([ldexp(part, b[EXPONENT]) for part in a[EXPONENT + 1 :]])
    term = add(multiply(gate, scaled), as_value(b[EXPONENT + 1 :]))
    return as_parts(mantissa) + (bounded(a[EXPONENT] + b[EXPONENT] + exponent),) + as_parts(term)


@triton.jit
def _term(state: State, count: tl.tensor) -> Value:
    return as_value(state[(len(state) + 1) // 2 :])


def _define_recurrence(request: Request) -> Definition:
    """Its values are pairs of a gate and a term.

    A product of gates may be out of range where no h is. For float32, float64 has range enough, and
    takes a third of the instructions that an exponent apart does.
    """
    dtype = request.dtype
    reducer = Reducer(identity=(1, 0), combine=_combine_steps, finalise=_term)
    if dtype.is_floating_point and dtype.itemsize <= 4:
        reducer = replace(reducer, state_dtypes=(torch.float64,) * 2)
    elif not dtypes.is_integral(dtype):
        zero, number = (0,) * dtype.is_complex, (None,) * (1 + dtype.is_complex)
        reducer = Reducer(
            identity=(1, *zero, 0, 0, *zero),
            lift=_lift_scaled_step,
            combine=_combine_scaled_steps,
            finalise=_term,
            state_dtypes=(*number, torch.int32, *number),
        )
    return Definition(request.like_a_sum(reducer))


@triton.jit
def _lift_link(link: tl.tuple, index: tl.tensor) -> State:
    return is_nonzero(link[0]), link[1]


@triton.jit
def _combine_links(a: State, b: State) -> State:
    return a[0] & b[0], tl.where(b[0] != 0, a[1] + b[1], b[1])


def _define_restarting_sum(request: Request) -> Definition:
    """A recurrence whose gates are 0 or 1, and where not even NaN passes a 0."""
    reducer = Reducer(
        identity=(1, 0),
        lift=_lift_link,
        combine=_combine_links,
        finalise=_term,
        state_dtypes=(torch.int32, None),
    )
    return Definition(request.like_a_sum(reducer))


@triton.jit
def _latest_key(a: State, b: State) -> State:
    return tl.where(b < 0, a, b)


@triton.jit
def _no_results(state: State, count: tl.tensor) -> tl.tuple:
    return ()


KEY = Statistic(
    Reducer(identity=-1, combine=_latest_key, finalise=_no_results), torch.int32, (), is_key=True
)

BUILT_INS = {
    "running max": BuiltIn(partial(_define_running_extremum, True)),
    "running min": BuiltIn(partial(_define_running_extremum, False)),
    "linear recurrence": BuiltIn(_define_recurrence),
    "restarting sum": BuiltIn(_define_restarting_sum),
}
