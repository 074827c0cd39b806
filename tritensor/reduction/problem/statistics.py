"""The statistics that have a name: which reducer computes each, and in which dtypes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from tritensor import dtypes
from tritensor.reduction.reducer import Reducer, Statistic
from tritensor.reduction.reducers import extrema, logsumexp, moments, norms, sums
from tritensor.reduction.reducers.arithmetic import is_nonzero, magnitude


class Request(NamedTuple):
    """What a call says about its statistics."""

    dtype: torch.dtype
    """Of the values, after any `dtype=`."""
    dtype_is_explicit: bool = False
    length: int = 0
    """How many values each result covers, at most."""
    masked: bool = False
    mapped: bool = False
    correction: float = 1
    order: float = 2
    initial: float | None = None
    for_gradient: bool = False
    """Whether a spread also returns its mean, and logsumexp itself, in the accumulator's dtype."""


def simple(wanted: tuple[str | Reducer, ...]) -> tuple[str | Reducer, ...]:
    """Checks the names, and replaces those that stand for two statistics."""
    for one in wanted:
        if not isinstance(one, Reducer) and one not in _NAMED | _PAIRS:
            raise ValueError(
                f"unknown statistic {one!r}: expected a tritensor.Reducer or one of "
                + ", ".join(_NAMED | _PAIRS)
            )
    return tuple(each for one in wanted for each in _PAIRS.get(one, (one,)))


def resolve(statistic: str | Reducer, request: Request) -> Statistic:
    """What to compute for a simple name or a user's reducer."""
    if isinstance(statistic, Reducer):
        return _custom(statistic, request)
    return _NAMED[statistic](statistic, request)


def _sum_dtype(request: Request) -> torch.dtype:
    return request.dtype if request.dtype_is_explicit else dtypes.arithmetic(request.dtype)


def _require_inexact(name: str, dtype: torch.dtype) -> None:
    if dtypes.is_integral(dtype):
        raise RuntimeError(f"{name} needs a floating-point or complex dtype, got {dtype}")


def _custom(reducer: Reducer, request: Request) -> Statistic:
    results = tuple(dtype or _sum_dtype(request) for dtype in reducer.result_dtypes)
    return Statistic(reducer, dtypes.accumulator(request.dtype), results)


def _sum(name: str, request: Request) -> Statistic:
    if dtypes.is_integral(request.dtype) and request.dtype.itemsize <= 2 and not request.mapped:
        return _small_sum(256**request.dtype.itemsize, request, _sum_dtype(request))
    return _custom(sums.COMPLEX_SUM if request.dtype.is_complex else sums.SUM, request)


def _small_sum(bound: int, request: Request, result: torch.dtype) -> Statistic:
    """A sum of integers below `bound`, in int32 for as long as that cannot overflow."""
    reducer = sums.SUM if bound * request.length < 2**31 else sums.NARROW_SUM
    return Statistic(reducer, torch.int32, (result,))


def _mean(name: str, request: Request) -> Statistic:
    _require_inexact(name, request.dtype)
    return _custom(sums.COMPLEX_MEAN if request.dtype.is_complex else sums.MEAN, request)


def _prod(name: str, request: Request) -> Statistic:
    return _custom(sums.COMPLEX_PROD if request.dtype.is_complex else sums.PROD, request)


def _extremum(
    name: str,
    request: Request,
    largest: bool,
    value: bool = True,
    index: bool = False,
    skips_nan: bool = False,
) -> Statistic:
    dtype, initial = request.dtype, request.initial
    if dtype.is_complex:
        raise RuntimeError(f"{name} needs values that have an order, got {dtype}")
    if initial is not None:
        initial = torch.tensor(initial, dtype=dtype, device="cpu").item()
    elif value and request.masked and dtypes.is_integral(dtype):
        raise RuntimeError(
            f"{name} of {dtype} with where= needs initial=, the result of a fully masked slice"
        )
    reducer = extrema.extremum(largest, initial)
    if index:
        reducer = extrema.indexed_extremum(largest, value, initial)
    elif skips_nan and not dtypes.is_integral(dtype):
        reducer = extrema.extreme_number(largest, initial)
    return Statistic(
        reducer,
        dtypes.working(dtype),
        (dtype,) * value + (torch.int64,) * index,
        parameter=largest if index else None,
        picks_index=index,
        needs_values=initial is None,
    )


def _logical(name: str, request: Request, any_is_enough: bool) -> Statistic:
    reducer = extrema.extremum(any_is_enough, initial=int(not any_is_enough))
    result = torch.uint8 if request.dtype == torch.uint8 else torch.bool  # As torch does.
    return Statistic(reducer, torch.int32, (result,), is_nonzero)


def _count_nonzero(name: str, request: Request) -> Statistic:
    return replace(_small_sum(1, request, torch.int64), prepare=is_nonzero)


def _spread(name: str, request: Request, takes_root: bool) -> Statistic:
    dtype = request.dtype
    _require_inexact(name, dtype)
    reducer = moments.spread(takes_root, dtype.is_complex, request.for_gradient)
    wide = dtypes.accumulator(dtype)
    results = (dtypes.arithmetic(dtype).to_real(),) + (wide,) * request.for_gradient
    return Statistic(reducer, wide, results, parameter=float(request.correction))


def _vector_norm(name: str, request: Request) -> Statistic:
    _require_inexact(name, request.dtype)
    order, result = float(request.order), dtypes.arithmetic(request.dtype).to_real()
    if order == 0:
        return replace(_count_nonzero(name, request), result_dtypes=(result,))
    plain = {
        1.0: sums.SUM,
        2.0: norms.EUCLIDEAN,
        math.inf: extrema.extremum(largest=True, initial=0),
        -math.inf: extrema.extremum(largest=False, initial=math.inf),
    }
    return Statistic(
        plain.get(order) or norms.power_norm(order),
        dtypes.working(result),
        (result,),
        magnitude,
        parameter=None if order in plain else order,
        needs_values=order < 0 or order == math.inf,
    )


def _logsumexp(name: str, request: Request) -> Statistic:
    if dtypes.is_integral(request.dtype):
        request = request._replace(dtype=torch.float32)
    reducer = logsumexp.logsumexp(request.dtype.is_complex, twice=request.for_gradient)
    wide = dtypes.accumulator(request.dtype)
    return Statistic(reducer, wide, (_sum_dtype(request),) + (wide,) * request.for_gradient)


Maker = Callable[[str, Request], Statistic]


def _skipping_nan(make: Maker) -> Maker:
    def skipping(name: str, request: Request) -> Statistic:
        return replace(make(name, request), skips_nan=not dtypes.is_integral(request.dtype))

    return skipping


_amax, _amin = partial(_extremum, largest=True), partial(_extremum, largest=False)
_argmax, _argmin = (partial(make, value=False, index=True) for make in (_amax, _amin))
_var, _std = partial(_spread, takes_root=False), partial(_spread, takes_root=True)

_NAMED: dict[str, Maker] = {
    "sum": _sum,
    "mean": _mean,
    "prod": _prod,
    "amax": _amax,
    "amin": _amin,
    "max": partial(_amax, index=True),
    "min": partial(_amin, index=True),
    "argmax": _argmax,
    "argmin": _argmin,
    "any": partial(_logical, any_is_enough=True),
    "all": partial(_logical, any_is_enough=False),
    "count_nonzero": _count_nonzero,
    "var": _var,
    "std": _std,
    "vector_norm": _vector_norm,
    "logsumexp": _logsumexp,
    "nansum": _skipping_nan(_sum),
    "nanmean": _skipping_nan(_mean),
    "nanprod": _skipping_nan(_prod),
    "nanmax": partial(_amax, skips_nan=True),
    "nanmin": partial(_amin, skips_nan=True),
    "nanargmax": _skipping_nan(_argmax),
    "nanargmin": _skipping_nan(_argmin),
    "nanvar": _skipping_nan(_var),
    "nanstd": _skipping_nan(_std),
}
_PAIRS: dict[Any, tuple[str, str]] = {
    "aminmax": ("amin", "amax"),
    "var_mean": ("var", "mean"),
    "std_mean": ("std", "mean"),
}
