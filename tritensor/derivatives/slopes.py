"""Each statistic's derivative, with torch's conventions at ties and zeros."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor import dtypes
from tritensor.derivatives import formulas
from tritensor.derivatives.values import Slope, Values
from tritensor.reduction.reducer import Reducer

SlopeOf = Callable[[Values, Sequence[Tensor], Tensor], Slope]
"""From the values, the statistic's results, and any tensor on their device."""


class Rule(NamedTuple):
    slopes: tuple[SlopeOf | None, ...]
    """For each result, or None where it has no derivative."""
    needs_values: bool = True
    saved: tuple[int, ...] = ()
    """The results that the slopes read."""
    hidden: int = 0
    """How many results, at the end, are made only for the derivative."""


def _sum(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope()


def _mean(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    count = values.count(like)
    return Slope(divisor=count.clamp(min=1) if isinstance(count, Tensor) else count)


def _prod(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    regular = values.statistic("scaled_prod", formulas.regular_factor)
    if values.are_differentiated_again:
        singular = values.along_slices(_products_of_others, formulas.singular_factor, 1)
        return Slope(formulas.product_slope, (*regular, singular))
    counts = values.tally(formulas.is_zero), values.tally(formulas.is_infinite)
    return Slope(formulas.counted_product_slope, (*regular, *counts))


def _products_of_others(factors: Tensor) -> Tensor:
    """Along the last axis. It only multiplies, so its derivatives of every order hold at zeros."""
    length = factors.shape[-1]
    if length <= 1:
        return torch.ones_like(factors)
    padded = torch.cat((factors, torch.ones_like(factors[..., : length % 2])), -1)
    even, odd = padded[..., ::2], padded[..., 1::2]
    beyond = _products_of_others(even * odd)
    return torch.stack((beyond * odd, beyond * even), -1).flatten(-2)[..., :length]


def _mantissa(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formulas.quotient_slope, (results[0],))


def _extremum(name: str, values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    """Ties share the gradient evenly."""
    operation, peak = values.operation, results[0].detach()
    if operation.map is not None:  # The result was rounded, and the mapped values were not.
        (peak,) = values.statistic(name, formulas.itself, initial=operation.initial)
    if operation.nan_is_a_tie or operation.initial is not None or not values.are_all_present:
        ties = values.tally(formulas.attains, peak).clamp(min=1)
        return Slope(formulas.attained_slope, (peak,), ties)
    return Slope(formulas.equal_slope, (peak,), values.tally(formulas.equals, peak))


def _chosen(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formulas.chosen_slope, (values.indices(like), results[1]))


def _freedom(values: Values, like: Tensor) -> Any:
    count, correction = values.count(like), values.operation.correction
    if isinstance(count, Tensor):
        # An empty slice has no gradient, and a division by 0 would spoil its tangent.
        return (count - correction).clamp(min=0).masked_fill(count == 0, 1)
    return torch.sym_max(count - correction, 0)


def _var(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formulas.variance_slope, results[1:], _freedom(values, like) / 2, False)


def _std(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formulas.deviation_slope, results[1:], _freedom(values, like), False)


def _logsumexp(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formulas.softmax_slope, results[1:])


def _exponentials(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formulas.exponential_slope, results[1:2])


def _of_norm(formula: Any, values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    return Slope(formula, results[1:], is_holomorphic=False)


def _of_power(formula: Any, values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    exponent = results[1].new_full((), values.operation.order - 1)
    return Slope(formula, (*results[1:], exponent), is_holomorphic=False)


def _peak_norm(values: Values, results: Sequence[Tensor], like: Tensor) -> Slope:
    order, (norm,) = values.operation.order, results
    peak = norm.detach()
    if values.operation.map is not None or values.dtype.is_complex:
        (peak,) = values.statistic("amax" if order > 0 else "amin", formulas.magnitude)
    ties = values.tally(formulas.magnitude_attains, peak).clamp(min=1)
    return Slope(formulas.peak_slope, (peak,), ties, is_holomorphic=False)


def _custom(
    reducer: Reducer, result: int, values: Values, results: Sequence[Tensor], like: Tensor
) -> Slope:
    """The final state is computed again, so that the forward pass need not keep it."""
    record = values.record
    operation = values.operation._replace(
        wanted=(reducer,), keepdim=True, is_unfinished=True, for_gradient=False, layout=None
    )
    parts = list(record.apply(operation, [own.detach() for own in record.inputs], None))
    count = parts.pop() if operation.masked else parts[0].new_full((), values.length)
    state_size = len(parts) * isinstance(reducer.identity, tuple)
    fields = state_size, result if len(reducer.result_dtypes) > 1 else None
    extras = values.indices(like), count, *parts
    return Slope(reducer.derivative, extras, user_fields=fields)


_amax, _amin = (Rule((partial(_extremum, name),), saved=(0,)) for name in ("amax", "amin"))
_with_index = Rule((_chosen, None), needs_values=False, saved=(1,))

_RULES = {
    "sum": Rule((_sum,), needs_values=False),
    "mean": Rule((_mean,), needs_values=False),
    "prod": Rule((_prod,)),
    "amax": _amax,
    "amin": _amin,
    "max": _with_index,
    "min": _with_index,
    "scaled_prod": Rule((_mantissa, None), saved=(0,)),
    # An anchor, a peak or a scale counts as a constant, and the result beside it makes up for that.
    "var": Rule((_var, None, _mean), saved=(1, 2), hidden=2),
    "std": Rule((_std, None, _mean, _std), saved=(1, 2, 3), hidden=3),
    "logsumexp": Rule((_logsumexp, None, _exponentials), saved=(1, 2), hidden=2),
    "nanmax": _amax,
    "nanmin": _amin,
}
_RULES |= {
    f"nan{name}": _RULES[name]._replace(needs_values=True)
    for name in ("sum", "mean", "prod", "var", "std")
}
_CONSTANT = Rule((None,), needs_values=False)

_NORMS = {
    0.0: Rule((partial(_of_norm, formulas.zero_slope),)),
    1.0: Rule((partial(_of_norm, formulas.sign_slope),)),
    2.0: Rule(
        (partial(_of_norm, formulas.euclidean_slope), None, partial(_of_norm, formulas.root_slope)),
        saved=(1, 2),
        hidden=2,
    ),
    **dict.fromkeys((math.inf, -math.inf), Rule((_peak_norm,), saved=(0,))),
}
_POWER_NORM = Rule(
    (partial(_of_power, formulas.power_slope), None, partial(_of_power, formulas.excess_slope)),
    saved=(1, 2),
    hidden=2,
)


def rule(statistic: str | Reducer, order: float) -> Rule:
    if statistic == "vector_norm":
        return _NORMS.get(float(order), _POWER_NORM)
    if not isinstance(statistic, Reducer):
        return _RULES.get(statistic, _CONSTANT)
    return Rule(
        tuple(
            None if dtype and dtypes.is_integral(dtype) else partial(_custom, statistic, i)
            for i, dtype in enumerate(statistic.result_dtypes)
        )
    )
