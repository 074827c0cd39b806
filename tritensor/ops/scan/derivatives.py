"""Derivatives of scans, as scans.

Each scan's tangent is a linear recurrence over its inputs' weighted tangents. The gradient is the
transpose: the same recurrence, run the other way. Every step has derivatives in turn.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.operation import Dtypes, MissingDerivativeError, Record, in_kind_of
from tritensor.core.tensors import TensorSpec
from tritensor.ops.scan.arguments import ScanArguments
from tritensor.ops.scan.steps import Steps
from tritensor.reducers import logsumexp

_RECURRENCE, _RESTARTING = "linear recurrence", "restarting sum"


class _Linearised(NamedTuple):
    """The tangent is `recurrence(gates, sum of weigh(tangent, weight)) / divisor`."""

    statistic: str
    gates: int
    weights: Sequence[Callable[[], int] | None]
    """For each operand, how to get one, if it has any."""
    dtype: torch.dtype
    weigh: Callable[[Tensor, Tensor], Tensor] = torch.mul
    divisor: int | None = None


def _of_product(steps: Steps) -> _Linearised:
    """In float64, since either factor of a gradient may be out of range where that is not."""
    x, dtype = steps.values(), dtypes.promote(steps.dtype, torch.float64)
    earlier = partial(steps.scan, "prod", [x], dtype, exclusive=True)
    return _Linearised(_RECURRENCE, x, [earlier], dtype, _times_earlier)


def _times_earlier(factor: Tensor, earlier: Tensor) -> Tensor:
    return (factor * earlier).masked_fill(factor.isinf() & (earlier == 0), 0)


def _of_logsumexp(steps: Steps) -> _Linearised:
    """Sums are relative to the running peak, which counts as a constant."""
    x, dtype = steps.call(lambda x: x.to(steps.dtype), steps.values()), steps.dtype
    peak = steps.scan("amax", [steps.call(lambda x: x.detach().real, x)], dtype.to_real())
    gates = steps.call(_decay, steps.previous(peak, -math.inf), peak)
    terms = steps.call(lambda x, peak: logsumexp.gradient_of_sum(x, 1, peak), x, peak)
    total = steps.call(lambda t: t.where(t != 0, 1), steps.scan(_RECURRENCE, [gates, terms], dtype))
    return _Linearised(_RECURRENCE, gates, [lambda: terms], dtype, divisor=total)


def _decay(previous: Tensor, peak: Tensor) -> Tensor:
    return torch.where(previous == peak, 0, previous - peak).exp()


def _of_extremum(steps: Steps) -> _Linearised:
    index = steps.record.results[1]
    index = steps.next(index, -1) if steps.forward.exclusive else index
    stays = steps.call(torch.eq, index, steps.previous(index, -1))
    return _Linearised(_RESTARTING, stays, [lambda: stays], steps.dtype, _unless)


def _unless(factor: Tensor, stays: Tensor) -> Tensor:
    return torch.where(stays, 0, factor)


def _of_recurrence(steps: Steps) -> _Linearised:
    def previous_states() -> int:
        states, is_upwards = record.results[0], not steps.forward.reverse
        if steps.forward.is_seeded:
            return steps.call(partial(steps.shifted, is_upwards), record.inputs[2], states)
        return steps.previous(states, 0)

    record, statistic = steps.record, str(steps.forward.reduction.statistics[0])
    return _Linearised(statistic, record.inputs[0], [previous_states, None], steps.dtype)


_RULES: dict[object, Callable[[Steps], _Linearised]] = {
    "prod": _of_product,
    "logsumexp": _of_logsumexp,
    "running max": _of_extremum,
    "running min": _of_extremum,
    _RECURRENCE: _of_recurrence,
    _RESTARTING: _of_recurrence,
}


def has_derivative(scan: ScanArguments, inputs: Dtypes) -> bool:
    results = scan.reduction.computation(inputs, 0).result_dtypes
    return not any(map(dtypes.is_integral, (scan.reduction.values_dtype(inputs), results[0])))


def require_derivative(scan: ScanArguments, inputs: Dtypes) -> None:
    (statistic,) = scan.reduction.statistics
    if statistic != "sum" and statistic not in _RULES:
        name = repr(statistic) if isinstance(statistic, str) else "your own reducer"
        remedy = "write it with cumsum, cumprod, logcumsumexp, cummax or linear_recurrence"
        raise MissingDerivativeError(f"a scan by {name}", remedy)
    if scan.reduction.map:
        _mapping(scan).require_derivative(inputs)


def saved(scan: ScanArguments, inputs: Dtypes, wanted: Sequence[bool]) -> list[bool]:
    rule = _RULES.get(scan.reduction.statistics[0])
    if rule is _of_recurrence:
        return [True, False, *[wanted[0]] * (1 + scan.is_seeded)]
    reads_values = scan.reduction.map is not None or rule not in (None, _of_extremum)
    results = len(scan.reduction.computation(inputs, 0).result_dtypes)
    return [reads_values] * len(inputs) + [False] + [True] * (results - 1)


def pull_back(steps: Steps, gradient: int | None, wanted: Sequence[bool]) -> Sequence[int | None]:
    scan, record = steps.forward, steps.record
    require_derivative(scan, record.dtypes)
    if gradient is None:
        return [None] * len(wanted)
    if scan.reduction.map:
        unmapped, of_mapping = _through_stored_values(steps)
        by_values = pull_back(unmapped, gradient, [True])
        return _mapping(scan).pull_back(of_mapping, by_values, wanted)
    if scan.reduction.statistics == ("sum",):
        dtype = scan.reduction.dtype or dtypes.arithmetic(record.dtypes[0])
        order = {"reverse": not scan.reverse, "exclusive": scan.exclusive}
        found: list[int | None] = [steps.scan("sum", [gradient], dtype, **order)]
    else:
        found = _transposed(steps, gradient, wanted)
    return [
        None if each is None else steps.call(partial(_as_gradient_of, spec), each)
        for each, spec in zip(found, record.input_specs, strict=True)
    ]


def _transposed(steps: Steps, gradient: int, wanted: Sequence[bool]) -> list[int | None]:
    def next_gates(gates: Tensor) -> Tensor:
        """Gates that are broadcast along the axis are their own successors."""
        return (steps.shifted(scan.reverse, 0, gates) if steps.varies(gates) else gates).conj()

    def weighed(weight: Callable[[], int] | None) -> int:
        if weight is None:
            return total
        return steps.call(lambda t, w: rule.weigh(t, w.conj()), total, weight())

    scan = steps.forward
    rule = _RULES[scan.reduction.statistics[0]](steps)
    if scan.exclusive:
        gradient = steps.next(gradient, 0)
    if rule.divisor is not None:
        gradient = steps.call(lambda g, divisor: g / divisor.conj(), gradient, rule.divisor)
    gates = steps.call(next_gates, rule.gates)
    total = steps.scan(rule.statistic, [gates, gradient], rule.dtype, reverse=not scan.reverse)
    found = [
        weighed(w) if is_wanted else None
        for w, is_wanted in zip(rule.weights, wanted, strict=False)
    ]
    if scan.is_seeded:
        by_seed = steps.call(lambda t, a: steps.first(t) * steps.first(a).conj(), total, rule.gates)
        found.append(by_seed if wanted[-1] else None)
    return found


def _as_gradient_of(spec: TensorSpec, gradient: Tensor) -> Tensor:
    gradient = in_kind_of(gradient, spec.dtype)
    return gradient if gradient.shape == spec.shape else gradient.sum_to_size(spec.shape)


def push_forward(steps: Steps, tangents: Sequence[int | None]) -> int | None:
    scan, record = steps.forward, steps.record
    require_derivative(scan, record.dtypes)
    if scan.reduction.map:
        unmapped, of_mapping = _through_stored_values(steps)
        return push_forward(unmapped, _mapping(scan).push_forward(of_mapping, tangents))
    given = [t for t in tangents if t is not None]
    if scan.reduction.statistics == ("sum",) or not given:
        return steps.scan("sum", given, steps.dtype, exclusive=scan.exclusive) if given else None
    rule = _RULES[scan.reduction.statistics[0]](steps)
    terms = [
        tangent if weight is None else steps.call(rule.weigh, tangent, weight())
        for tangent, weight in zip(tangents, rule.weights, strict=False)
        if tangent is not None
    ]
    term = record.total(terms) if terms else steps.call(torch.zeros_like, record.results[0])
    assert term is not None
    seed = [tangent for tangent in tangents[len(rule.weights) :] if tangent is not None]
    term = steps.call(Tensor.expand_as, term, record.results[0])
    total = steps.scan(rule.statistic, [rule.gates, term, *seed], rule.dtype, is_seeded=bool(seed))
    if rule.divisor is not None:
        total = steps.call(torch.div, total, rule.divisor)
    return steps.previous(total, 0) if scan.exclusive else total


def _mapping(scan: ScanArguments) -> Any:
    """The operation that stores a map's values, unrounded."""
    map: Any = scan.reduction.map
    return scan.reduction._replace(
        statistics=("sum",), axes=(), map=map._replace(dtype=dtypes.working(map.dtype))
    )


def _through_stored_values(steps: Steps) -> tuple[Steps, Record]:
    """The scan of the stored values, and the record of the step that stores them."""
    scan, record = steps.forward, steps.record
    mapping, shapes = _mapping(scan), [spec.shape for spec in record.input_specs]
    stored = record.graph.apply(mapping, record.inputs)
    shape = mapping.labelling([*map(len, shapes)]).result_shape(shapes)
    spec = TensorSpec(shape, (0,) * len(shape), mapping.map.dtype)
    unmapped = scan._replace(reduction=scan.reduction._replace(map=None, dtype=None))
    of_values = record._replace(input_specs=[spec], inputs=stored)
    return Steps(unmapped, of_values, steps.keys), record._replace(results=stored)
