"""The statistics that have a name: which reducer computes each, and in which dtypes."""

import math
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch

from tritensor import dtypes
from tritensor.reduction.reducer import Parameters, Reducer, Statistic
from tritensor.reduction.reducers import extrema, logsumexp, moments, norms, products, sums
from tritensor.reduction.reducers.arithmetic import is_nonzero, magnitude
from tritensor.runtime.program import Integer

_FORMATS = {
    torch.float32: "<f",
    torch.float64: "<d",
    torch.int32: "<i",
    torch.int64: "<q",
    torch.uint64: "<Q",
}


class Request(NamedTuple):
    """What a call says about its statistics."""

    dtype: torch.dtype
    """Of the values, after any `dtype=`."""
    dtype_is_explicit: bool = False
    length: int = 0
    """How many values each result covers, at most."""
    masked: bool = False
    mapped: bool = False
    inexact: torch.dtype | None = None
    """What a map's integers count as where floats are needed, if its inputs are floats."""
    has_spread: bool = False
    """Whether a variance of the same values is wanted too."""
    correction: float = 1
    order: float = 2
    initial: float | None = None
    for_gradient: bool = False
    """Whether statistics also return what their derivatives need, in the accumulator's dtype."""


def simple(wanted: tuple[str | Reducer, ...]) -> tuple[str | Reducer, ...]:
    """Checks the names, and replaces those that stand for two statistics."""
    for one in wanted:
        if not isinstance(one, Reducer) and one not in _NAMED | _PAIRS:
            raise ValueError(
                f"unknown statistic {one!r}: expected a tritensor.Reducer or one of "
                + ", ".join(_NAMED | _PAIRS)
            )
    return tuple(each for one in wanted for each in _PAIRS.get(one, (one,)))


def resolve(wanted: tuple[str | Reducer, ...], request: Request) -> tuple[Statistic, ...]:
    """What to compute for simple names and users' reducers."""

    def one(statistic: str | Reducer) -> Statistic:
        if isinstance(statistic, Reducer):
            return _custom(statistic, _as_inexact(request))
        prefix = "nan" * statistic.startswith("nan")
        has_spread = f"{prefix}var" in wanted or f"{prefix}std" in wanted
        return (_NAMED | _INTERNAL)[statistic](statistic, request._replace(has_spread=has_spread))

    return tuple(map(one, wanted))


def parameters(statistics: tuple[Statistic, ...], request: Request) -> Parameters:
    def bits(statistic: Statistic) -> Integer:
        number, dtype = getattr(request, statistic.parameter), torch.float64
        if statistic.parameter == "initial":
            number, dtype = _initial(number, request.dtype), statistic.value_dtype
        data = struct.pack(_FORMATS[dtype], number)
        return Integer(int.from_bytes(data, "little", signed=True), f"i{8 * len(data)}")

    return Parameters(**{own.parameter: bits(own) for own in statistics if own.parameter})


def _initial(number: float, dtype: torch.dtype) -> float:
    """As a value of `dtype`."""
    if not dtypes.is_integral(dtype):
        with torch._C._DisableTorchDispatch():  # A tracer would take it for part of the graph.
            return torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not low <= number <= high or number % 1:
        raise ValueError(f"initial={number} is not a value of {dtype}")
    return int(number)


def _sum_dtype(request: Request) -> torch.dtype:
    return request.dtype if request.dtype_is_explicit else dtypes.arithmetic(request.dtype)


def _as_inexact(request: Request) -> Request:
    if request.inexact is None or not dtypes.is_integral(request.dtype):
        return request
    return request._replace(dtype=request.inexact)


def _require_inexact(name: str, request: Request) -> Request:
    request = _as_inexact(request)
    if dtypes.is_integral(request.dtype):
        raise RuntimeError(f"{name} needs a floating-point or complex dtype, got {request.dtype}")
    return request


def _custom(reducer: Reducer, request: Request) -> Statistic:
    results = tuple(dtype or _sum_dtype(request) for dtype in reducer.result_dtypes)
    return Statistic(reducer, dtypes.accumulator(request.dtype), results)


def _sum(name: str, request: Request) -> Statistic:
    if dtypes.is_integral(request.dtype) and request.dtype.itemsize <= 2:
        return _small_sum(256**request.dtype.itemsize, request, _sum_dtype(request))
    return _custom(sums.COMPLEX_SUM if request.dtype.is_complex else sums.SUM, request)


def _small_sum(bound: int, request: Request, result: torch.dtype) -> Statistic:
    """A sum of integers below `bound`, in int32 for as long as that cannot overflow."""
    reducer = sums.SUM if bound * request.length < 2**31 else sums.NARROW_SUM
    return Statistic(reducer, torch.int32, (result,))


def _mean(name: str, request: Request) -> Statistic:
    request = _require_inexact(name, request)
    if request.has_spread:
        return _custom(moments.mean(request.dtype.is_complex), request)
    if request.dtype in (torch.float16, *dtypes.FLOAT8) and not request.mapped:
        return _custom(sums.NARROW_MEAN, request)
    return _custom(sums.COMPLEX_MEAN if request.dtype.is_complex else sums.MEAN, request)


def _prod(name: str, request: Request) -> Statistic:
    if dtypes.is_integral(request.dtype):
        return _custom(products.INTEGER_PRODUCT, request)
    return _custom(products.product(request.dtype.is_complex, is_scaled=False), request)


def _scaled_prod(name: str, request: Request) -> Statistic:
    reducer = products.product(request.dtype.is_complex, is_scaled=True)
    return Statistic(reducer, request.dtype, (request.dtype, torch.int32))


def _extremum(
    name: str,
    request: Request,
    largest: bool,
    value: bool = True,
    index: bool = False,
    skips_nan: bool = False,
) -> Statistic:
    dtype, has_initial = request.dtype, request.initial is not None
    if dtype.is_complex:
        raise RuntimeError(f"{name} needs values that have an order, got {dtype}")
    if value and request.masked and dtypes.is_integral(dtype) and not has_initial:
        raise RuntimeError(
            f"{name} of {dtype} with where= needs initial=, the result of a fully masked slice"
        )
    reducer = extrema.extremum(largest)
    if index:
        reducer = extrema.indexed_extremum(largest, value)
    elif skips_nan and not dtypes.is_integral(dtype):
        reducer = extrema.extreme_number(largest)
    return Statistic(
        reducer,
        dtypes.working(dtype),
        (dtype,) * value + (torch.int64,) * index,
        parameter="initial" * has_initial,
        picks_index=index,
        needs_values=not has_initial,
    )


def _logical(name: str, request: Request, any_is_enough: bool) -> Statistic:
    reducer = extrema.extremum(any_is_enough, bound=int(not any_is_enough))
    result = torch.uint8 if request.dtype == torch.uint8 else torch.bool  # As torch does.
    return Statistic(reducer, torch.int32, (result,), is_nonzero)


def _count_nonzero(name: str, request: Request) -> Statistic:
    return replace(_small_sum(1, request, torch.int64), prepare=is_nonzero)


def _spread(name: str, request: Request, takes_root: bool) -> Statistic:
    dtype = _require_inexact(name, request).dtype
    reducer = moments.spread(takes_root, dtype.is_complex, request.for_gradient)
    wide = dtypes.accumulator(dtype)
    hidden = (wide, wide) + (wide.to_real(),) * takes_root
    results = (dtypes.arithmetic(dtype).to_real(),) + hidden * request.for_gradient
    return Statistic(reducer, wide, results, parameter="correction")


def _vector_norm(name: str, request: Request) -> Statistic:
    order = float(request.order)
    result = dtypes.arithmetic(_require_inexact(name, request).dtype).to_real()
    if order == 0:
        return replace(_count_nonzero(name, request), result_dtypes=(result,))
    wide, needs_values = dtypes.working(result), order < 0 or order == math.inf
    norm = Statistic(sums.SUM, wide, (result,), magnitude, needs_values=needs_values)
    if order == 1:
        return norm
    if math.isinf(order):
        return replace(norm, reducer=extrema.extremum(order > 0, 0 if order > 0 else math.inf))
    norm = replace(norm, result_dtypes=(result,) + (wide, wide) * request.for_gradient)
    if order == 2:
        return replace(norm, reducer=norms.euclidean(request.for_gradient))
    return replace(norm, reducer=norms.power_norm(request.for_gradient), parameter="order")


def _logsumexp(name: str, request: Request) -> Statistic:
    if dtypes.is_integral(request.dtype):
        request = request._replace(dtype=request.inexact or torch.float32)
    reducer = logsumexp.logsumexp(request.dtype.is_complex, request.for_gradient)
    wide = dtypes.accumulator(request.dtype)
    hidden = (wide.to_real(), wide) * request.for_gradient
    return Statistic(reducer, wide, (_sum_dtype(request), *hidden))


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
_INTERNAL: dict[str, Maker] = {"scaled_prod": _scaled_prod}
_PAIRS: dict[Any, tuple[str, str]] = {
    "aminmax": ("amin", "amax"),
    "var_mean": ("var", "mean"),
    "std_mean": ("std", "mean"),
}
