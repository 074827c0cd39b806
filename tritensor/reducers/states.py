"""Applies reducers to tiles. This is all that the kernels know of what they compute.

`parts` is one statistic's state as a flat tuple, and `states` holds the parts of each statistic.
"""

import triton
import triton.language as tl

from tritensor.core import dtypes
from tritensor.jit.elements import Value, as_parts, as_value, convert, negate
from tritensor.jit.folding import count_true, either, place_along, reduce_parts
from tritensor.jit.results import Outputs, store_results
from tritensor.jit.static import Static, static
from tritensor.reducers.reducer import Parameters, State, Statistic


class Job(Static):
    """What a kernel computes from its states, and where that goes."""

    statistics: tuple[Statistic, ...]
    """One for each state."""
    finishers: tuple[Statistic, ...]
    """Those that give the results."""
    sources: tuple[int, ...]
    """For each finisher, the state that it reads."""
    outputs: Outputs
    is_partial: bool
    """Whether the outputs take the states themselves, for `merge_kernel` to finish."""
    overlaps: bool

    @property
    def index_type(self) -> tl.dtype:
        return dtypes.STORAGE[self.statistics[0].index_dtype]

    @property
    def state_words(self) -> int:
        """How many words of 32 bits hold all parts."""
        return sum(statistic.words for statistic in self.statistics)

    @property
    def first_parts(self) -> tuple[int, ...]:
        """Where each statistic starts when all parts are listed in a row, and where they end."""
        sizes = [len(statistic.part_dtypes) for statistic in self.statistics]
        return tuple(sum(sizes[:i]) for i in range(len(sizes) + 1))


@triton.jit
def identity_states(SHAPE: tl.constexpr, JOB: tl.constexpr) -> tl.tuple:
    states: tl.tuple = ()
    for i in tl.static_range(len(JOB.statistics)):
        states += (identity(SHAPE, static(JOB.statistics[i])),)
    return states


@triton.jit
def absorb(
    states: tl.tuple,
    values: Value,
    indices: tl.tuple,
    valid: tl.tensor,
    parameters: Parameters,
    JOB: tl.constexpr,
) -> tl.tuple:
    """Add a chunk, whose axis 0 lies within a thread, to the running states.

    A value's logical index is the sum of the pair `indices`: its thread's origin and its own step.
    """
    updated: tl.tuple = ()
    for i in tl.static_range(len(JOB.statistics)):
        if JOB.statistics[i].update is None:
            chunk = _fold(values, indices, valid, parameters, static(JOB.statistics[i]))
            updated += (combine(states[i], chunk, static(JOB.statistics[i])),)
        else:
            updated += (_update(states[i], values, indices, valid, static(JOB.statistics[i])),)
    return updated


@triton.jit
def _update(
    parts: tl.tuple, values: tl.tensor, indices: tl.tuple, valid: tl.tensor, STATISTIC: tl.constexpr
) -> tl.tuple:
    values = convert(values, static(STATISTIC.value_element))
    state = STATISTIC.update(_state_of(parts, STATISTIC), values, indices, valid)
    return _parts_of(state, parts[-1] + count_true(valid, values), STATISTIC)


@triton.jit
def reduce_states(
    states: tl.tuple, AXIS: tl.constexpr, COPIES_AGREE: tl.constexpr, JOB: tl.constexpr
) -> tl.tuple:
    """For COPIES_AGREE, each pair of states is combined in one order, in whichever thread.

    That is needed between warps, where Triton 3.8 lets every thread store its copy of each part to
    one address. An extremum and its index do not depend on the order.
    """
    reduced: tl.tuple = ()
    for i in tl.static_range(len(JOB.statistics)):
        parts = states[i]
        if COPIES_AGREE and len(parts) > 1 and not JOB.statistics[i].picks_index:
            numbered = parts + (place_along(parts[0], AXIS),)
            reduced += (reduce_parts(numbered, AXIS, _combine_in_order, JOB.statistics[i])[:-1],)
        else:
            reduced += (reduce_parts(parts, AXIS, combine, JOB.statistics[i]),)
    return reduced


@triton.jit
def _combine_in_order(a: tl.tuple, b: tl.tuple, STATISTIC: tl.constexpr) -> tl.tuple:
    """Each state's last part is its first lane."""
    earlier, later = either(a[-1] < b[-1], a[:-1], b[:-1]), either(a[-1] < b[-1], b[:-1], a[:-1])
    return combine(earlier, later, STATISTIC) + (tl.minimum(a[-1], b[-1]),)


@triton.jit
def halve_states(states: tl.tuple, HALVINGS: tl.constexpr, JOB: tl.constexpr) -> tl.tuple:
    """Combine the two halves of axis 1 of [rows, lanes, columns], several times over.

    This compiles to one exchange through shared memory. With several states a thread, Triton
    3.6's own reduction across warps has 32-way bank conflicts, and takes microseconds a block.
    """
    for _ in tl.static_range(HALVINGS):
        halved: tl.tuple = ()
        for i in tl.static_range(len(JOB.statistics)):
            halves = [_halves(part) for part in states[i]]
            first, second = [pair[0] for pair in halves], [pair[1] for pair in halves]
            halved += (combine(first, second, static(JOB.statistics[i])),)
        states = halved
    return states


@triton.jit
def _halves(part: tl.tensor) -> tl.tuple:
    pairs = tl.reshape(part, (part.shape[0], 2, part.shape[1] // 2, part.shape[2]))
    return tl.split(tl.permute(pairs, (0, 2, 3, 1)))


@triton.jit
def write(
    states: tl.tuple,
    count: tl.tensor,
    parameters: Parameters,
    outputs: tl.tuple,
    offsets: tl.tuple,
    mask: tl.tensor,
    JOB: tl.constexpr,
) -> None:
    """Store the results of states that cover `count` values each, or else the states."""
    store_results(
        results_of(states, count, parameters, JOB), outputs, offsets, mask, static(JOB.outputs)
    )


@triton.jit
def results_of(
    states: tl.tuple, count: tl.tensor, parameters: Parameters, JOB: tl.constexpr
) -> tl.tuple:
    values: tl.tuple = ()
    if JOB.is_partial:
        values += in_a_row(states)
    else:
        for i in tl.static_range(len(JOB.finishers)):
            values += _finalise(states[JOB.sources[i]], count, parameters, static(JOB.finishers[i]))
    return values


@triton.jit
def in_a_row(states: tl.tuple) -> tl.tuple:
    """The parts of all statistics."""
    parts: tl.tuple = ()
    for i in tl.static_range(len(states)):
        for part in tl.static_range(len(states[i])):
            parts += (states[i][part],)
    return parts


@triton.jit
def by_statistic(parts: tl.tuple, JOB: tl.constexpr) -> tl.tuple:
    """The inverse of `in_a_row`."""
    states: tl.tuple = ()
    for i in tl.static_range(len(JOB.statistics)):
        states += (parts[JOB.first_parts[i] : JOB.first_parts[i + 1]],)
    return states


@triton.jit
def combine_rows(a: tl.tuple, b: tl.tuple, JOB: tl.constexpr) -> tl.tuple:
    """`combine` for the parts of all statistics in a row."""
    earlier, later = by_statistic(a, JOB), by_statistic(b, JOB)
    parts: tl.tuple = ()
    for i in tl.static_range(len(JOB.statistics)):
        parts += combine(earlier[i], later[i], static(JOB.statistics[i]))
    if JOB.statistics[-1].is_key:
        parts = either(parts[-1] == a[-1], parts, b)
    return parts


@triton.jit
def identity(SHAPE: tl.constexpr, STATISTIC: tl.constexpr) -> tl.tuple:
    parts: tl.tuple = ()
    for i in tl.static_range(len(STATISTIC.identities)):
        part = tl.full(SHAPE, STATISTIC.identities[i], STATISTIC.part_types[i])
        if STATISTIC.negative_zeros[i]:  # `tl.full` drops the sign.
            part = negate(tl.zeros_like(part))
        parts += (part,)
    return parts


@triton.jit
def combine(a: tl.tuple, b: tl.tuple, STATISTIC: tl.constexpr) -> tl.tuple:
    state = STATISTIC.reducer.combine(_state_of(a, STATISTIC), _state_of(b, STATISTIC))
    return _parts_of(state, a[-1] + b[-1], STATISTIC)


@triton.jit
def _fold(
    values: Value,
    indices: tl.tuple,
    valid: tl.tensor,
    parameters: Parameters,
    STATISTIC: tl.constexpr,
) -> tl.tuple:
    values, valid = _prepared(values, valid, STATISTIC)
    origin, steps = indices
    if STATISTIC.reducer.fold is None:
        parts = _lifted(values, origin + steps, valid, STATISTIC)
        return reduce_parts(parts, 0, combine, STATISTIC)
    else:
        if not STATISTIC.picks_index:
            steps += origin
        if STATISTIC.parameter == "order":
            state = STATISTIC.reducer.fold(values, steps, valid, _float64(parameters.order))
        else:
            state = STATISTIC.reducer.fold(values, steps, valid)
        if STATISTIC.picks_index:
            best, step = state
            state = best, tl.where(step == STATISTIC.identities[1], step, origin + step)
        count = count_true(valid, values if isinstance(values, tl.tensor) else values[0])
        return _parts_of(state, count, STATISTIC)


@triton.jit
def lift(
    values: Value,
    indices: tl.tensor,
    valid: tl.tensor,
    parameters: Parameters,
    STATISTIC: tl.constexpr,
) -> tl.tuple:
    """The state of each value alone."""
    if STATISTIC.lifts:
        values, valid = _prepared(values, valid, STATISTIC)
        return _lifted(values, indices, valid, STATISTIC)
    else:
        alone = as_value([tl.expand_dims(part, 0) for part in as_parts(values)])
        indices, valid = tl.expand_dims(indices, 0), tl.expand_dims(valid, 0)
        return _fold(alone, (tl.zeros((), tl.int32), indices), valid, parameters, STATISTIC)


@triton.jit
def _lifted(
    values: Value, indices: tl.tensor, valid: tl.tensor, STATISTIC: tl.constexpr
) -> tl.tuple:
    parts = _parts_of(STATISTIC.reducer.lift(values, indices), valid.to(tl.int32), STATISTIC)
    return either(valid, parts, identity((), STATISTIC))


@triton.jit
def _prepared(values: Value, valid: tl.tensor, STATISTIC: tl.constexpr) -> tl.tuple:
    if STATISTIC.skips_nan:
        valid &= ~_is_nan(values)
    if STATISTIC.prepare is not None:
        values = STATISTIC.prepare(values)
    if _is_one_value(values, STATISTIC):
        values = convert(values, static(STATISTIC.value_element))
    return values, valid


@triton.constexpr_function
def _is_one_value(values: Value, statistic: Statistic) -> bool:
    """Several values reach a reducer as they are, in a tuple."""
    is_complex = statistic.value_dtype.is_complex
    return isinstance(values, tl.tensor) or (is_complex and isinstance(values[0], tl.tensor))


@triton.jit
def _finalise(
    parts: tl.tuple, count: tl.tensor, parameters: Parameters, STATISTIC: tl.constexpr
) -> tl.tuple:
    if STATISTIC.counts:
        count = parts[-1]
    if STATISTIC.parameter == "initial":
        initial = parameters.initial.to(STATISTIC.part_types[0], bitcast=True)
        lifted = (tl.broadcast(initial, parts[0])[0],) + identity((), STATISTIC)[1:]
        parts = combine(parts, lifted, STATISTIC)
        count += 1
    state = _state_of(parts, STATISTIC)
    if STATISTIC.parameter == "correction":
        results = STATISTIC.reducer.finalise(state, count, _float64(parameters.correction))
    elif STATISTIC.parameter == "order":
        results = STATISTIC.reducer.finalise(state, count, _float64(parameters.order))
    else:
        results = STATISTIC.reducer.finalise(state, count)
    if len(STATISTIC.result_dtypes) == 1:
        results = (results,)
    tl.static_assert(
        len(results) == len(STATISTIC.result_dtypes),
        "finalise must return one result for each of the reducer's result_dtypes",
    )
    for i in tl.static_range(len(results)):
        _check_kind(results[i], static(STATISTIC.result_elements[i]))
    return results


@triton.jit
def _float64(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def _state_of(parts: tl.tuple, STATISTIC: tl.constexpr) -> State:
    if STATISTIC.is_tuple:
        return parts[: STATISTIC.size]
    else:
        return parts[0]


@triton.jit
def _parts_of(state: State, count: tl.tensor, STATISTIC: tl.constexpr) -> tl.tuple:
    if not STATISTIC.is_tuple:
        state = (state,)
    tl.static_assert(
        len(state) == STATISTIC.size, "a reducer's state must have as many parts as its identity"
    )
    if STATISTIC.counts:
        state += (count,)
    parts: tl.tuple = ()
    for i in tl.static_range(len(state)):
        tl.static_assert(
            STATISTIC.part_types[i].is_floating() or not state[i].dtype.is_floating(),
            "a reducer made a floating-point state for an integer part: set its state_dtypes",
        )
        parts += (tl.broadcast(state[i].to(STATISTIC.part_types[i]), count)[0],)
    return parts


@triton.jit
def _check_kind(value: Value, ELEMENT: tl.constexpr) -> None:
    """The host cannot see what a user's reducer returns, so a lossy cast is refused here."""
    if isinstance(value, tl.tensor):
        tl.static_assert(
            ELEMENT.working.is_floating() or not value.dtype.is_floating(),
            "a reducer returned floats where the dtype is an integer: pass dtype=",
        )
    else:
        tl.static_assert(
            ELEMENT.is_complex,
            "a reducer returned a tuple for one real value: set dtype= or result_dtypes",
        )


@triton.jit
def _is_nan(value: Value) -> tl.tensor:
    if isinstance(value, tl.tensor):
        return value != value
    else:
        return (value[0] != value[0]) | (value[1] != value[1])
