"""The public reductions.

Each takes the arguments of torch's function of the same name, several axes at once, and the
keywords of `Options`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import torch
import triton
from torch import Tensor

from tritensor import dtypes, operands, scalars
from tritensor.integration import routing
from tritensor.pinning import pinned
from tritensor.reduction.call.steps import ReductionCall
from tritensor.reduction.reducer import Reducer

Dim = int | Sequence[int] | None


class Options(TypedDict, total=False):
    where: Tensor | None
    """A bool or integer mask that broadcasts to the input; zeros do not take part."""
    out: Tensor | Sequence[Tensor] | None
    axis: Dim
    """NumPy's name for `dim`."""
    keepdims: bool
    """NumPy's name for `keepdim`."""


class TypedOptions(Options, total=False):
    dtype: torch.dtype | None
    """The input, or the result of its map, is cast to this, and the result has it."""


class ExtremumOptions(Options, total=False):
    initial: float | None
    """A value that takes part in every slice."""


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


_NO_PARAMETERS: tuple[tuple[str, Any], ...] = ()


def _reduce(
    inputs: tuple[Tensor, ...],
    wanted: tuple[str | Reducer, ...],
    dim: Dim,
    keepdim: bool,
    options: Any,
    parameters: tuple[tuple[str, Any], ...] = _NO_PARAMETERS,
) -> Sequence[Tensor]:
    where = out = dtype = None
    if options:
        dim, keepdim = _dim(dim, options), options.pop("keepdims", keepdim)
        where, out, dtype = (options.pop(name, None) for name in ("where", "out", "dtype"))
        if "initial" in options and wanted[0] in _TAKE_INITIAL:
            parameters += (("initial", scalars.optional(options.pop("initial"), "initial")),)
        if options:
            raise TypeError(f"got an unexpected keyword argument {next(iter(options))!r}")
        if where is not None:
            inputs += (where,)
        if isinstance(out, Tensor) and dtype is None and wanted[0] in _COMPUTE_IN_OUT_DTYPE:
            dtype = out.dtype
    if dim is not None and type(dim) is not int:
        dim = _axes(dim)
        dim = dim or _no_axes(wanted)
    arguments = (wanted, dim, bool(keepdim), dtype, where is not None, parameters)
    return routing.call(ReductionCall, arguments, inputs, out)


_TAKE_INITIAL = ("amax", "amin", "aminmax", "max", "min", "nanmax", "nanmin")
_READERS = {
    "initial": (*_TAKE_INITIAL, "argmax", "argmin", "nanargmax", "nanargmin"),
    "correction": ("var", "std", "var_mean", "std_mean", "nanvar", "nanstd"),
    "ord": ("vector_norm",),
}
_COMPUTE_IN_OUT_DTYPE = ("sum", "mean", "prod", "nansum", "nanmean", "nanprod")


def _dim(dim: Dim, options: Any) -> Dim:
    if dim is not None and "axis" in options:
        raise TypeError(f"got both dim={dim} and axis={options['axis']}")
    return options.pop("axis", dim)


def _axes(dim: Any) -> tuple[int, ...]:
    return operands.integers(dim if isinstance(dim, Sequence) else (dim,), "dim")


def _no_axes(wanted: tuple[str | Reducer, ...]) -> tuple[()] | None:
    """torch reads `dim=()` as all axes, except in any and all."""
    logical = [one in ("any", "all") for one in wanted]
    if True in logical and False in logical:
        raise ValueError(
            "dim=() is no axes to any and all, but every axis to the other statistics: "
            "name the axes, or pass dim=None"
        )
    return () if True in logical else None


def _require_reader(name: str, wanted: tuple[str | Reducer, ...]) -> None:
    if not [one for one in wanted if one in _READERS[name]]:
        raise TypeError(f"got {name}=, which only {', '.join(_READERS[name])} take")


def reduce(
    inputs: Tensor | Sequence[Tensor],
    statistics: str | Reducer | Sequence[str | Reducer],
    dim: Dim = None,
    keepdim: bool = False,
    *,
    map: triton.JITFunction | None = None,
    derivative: triton.JITFunction | None = None,
    correction: float = 1,
    ord: float = 2,
    initial: float | None = None,
    **options: Unpack[TypedOptions],
) -> Any:
    """Compute one or several statistics from one read of the inputs.

    A statistic is a `Reducer` or the name of a function here. `map` is a `@triton.jit` function
    that makes one value from one value of each of the inputs, which broadcast together.
    `derivative` takes the same arguments, and returns the map's derivative by each.
    Returns a tensor for one statistic with one result, and otherwise all results in a tuple.
    """
    tensors = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    several = isinstance(statistics, list | tuple)
    wanted: tuple[Any, ...] = (statistics,)
    if isinstance(statistics, list | tuple):
        wanted = tuple(statistics)
    if not wanted:
        raise ValueError("reduce needs at least one statistic")
    correction, ord = scalars.number(correction, "correction"), scalars.number(ord, "ord")
    given = {"initial": initial is not None, "correction": correction != 1, "ord": ord != 2}
    for name, is_given in given.items():
        if is_given:
            _require_reader(name, wanted)
    initial = scalars.optional(initial, "initial")
    parameters = (("correction", correction), ("order", ord), ("initial", initial))
    functions = (("map", pinned(map)), ("derivative", pinned(derivative)))
    wanted = tuple([pinned(one) for one in wanted])
    results = _reduce(tensors, wanted, dim, keepdim, options, parameters + functions)
    return tuple(results) if several or len(results) > 1 else results[0]


def sum(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """The sum. Half types accumulate in float32, and integers in int64."""
    return _reduce((input,), ("sum",), dim, keepdim, options)[0]


def mean(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """The arithmetic mean."""
    return _reduce((input,), ("mean",), dim, keepdim, options)[0]


def prod(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """The product."""
    return _reduce((input,), ("prod",), dim, keepdim, options)[0]


def amax(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> Tensor:
    """The largest value, or NaN if there is one."""
    return _reduce((input,), ("amax",), dim, keepdim, options)[0]


def amin(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> Tensor:
    """The smallest value, or NaN if there is one."""
    return _reduce((input,), ("amin",), dim, keepdim, options)[0]


def aminmax(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> MinAndMax:
    """The smallest and the largest value, from one read."""
    return MinAndMax(*_reduce((input,), ("aminmax",), dim, keepdim, options))


def max(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> Any:
    """The largest value and its index, or without `dim` the value alone."""
    return _extremum("max", input, dim, keepdim, options)


def min(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> Any:
    """The smallest value and its index, or without `dim` the value alone."""
    return _extremum("min", input, dim, keepdim, options)


def _extremum(name: str, input: Tensor, dim: Dim, keepdim: bool, options: Any) -> Any:
    dim = _dim(dim, options)
    if dim is None:
        return _reduce((input,), ("a" + name,), dim, keepdim, options, (("nan_is_a_tie", True),))[0]
    return ValuesAndIndices(*_reduce((input,), (name,), dim, keepdim, options))


def argmax(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """The first index of the largest value, counted row-major within the reduced axes."""
    return _reduce((input,), ("argmax",), dim, keepdim, options)[0]


def argmin(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """The first index of the smallest value, counted row-major within the reduced axes."""
    return _reduce((input,), ("argmin",), dim, keepdim, options)[0]


def any(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """Whether any value is not zero."""
    return _reduce((input,), ("any",), dim, keepdim, options)[0]


def all(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """Whether no value is zero."""
    return _reduce((input,), ("all",), dim, keepdim, options)[0]


def count_nonzero(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """How many values are not zero."""
    return _reduce((input,), ("count_nonzero",), dim, keepdim, options)[0]


def var(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **options: Unpack[TypedOptions],
) -> Tensor:
    """The variance, with `count - correction` degrees of freedom (by default, one fewer)."""
    return _spread("var", input, dim, unbiased, keepdim, correction, options)[0]


def std(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **options: Unpack[TypedOptions],
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    return _spread("std", input, dim, unbiased, keepdim, correction, options)[0]


def var_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **options: Unpack[TypedOptions],
) -> tuple[Tensor, ...]:
    """`var` and `mean`, from one read."""
    return tuple(_spread("var_mean", input, dim, unbiased, keepdim, correction, options))


def std_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **options: Unpack[TypedOptions],
) -> tuple[Tensor, ...]:
    """`std` and `mean`, from one read."""
    return tuple(_spread("std_mean", input, dim, unbiased, keepdim, correction, options))


def _spread(
    name: str,
    input: Tensor,
    dim: Dim,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
    options: Any,
) -> Sequence[Tensor]:
    if isinstance(dim, bool):  # torch's var(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"got both unbiased={unbiased} and correction={correction}")
        correction = int(unbiased)
    parameters = _NO_PARAMETERS
    if correction is not None:
        parameters = (("correction", scalars.number(correction, "correction")),)
    return _reduce((input,), (name,), dim, keepdim, options, parameters)


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dim = None,
    keepdim: bool = False,
    **options: Unpack[TypedOptions],
) -> Tensor:
    """The norm of any order, as `torch.linalg.vector_norm`, but safe from overflow on the way."""
    dtype = options.get("dtype")
    if dtype is not None and isinstance(x, Tensor):
        narrows = dtypes.promote(x.dtype, dtype) != dtype and x.dtype not in dtypes.FLOAT8
        if narrows or dtype.is_complex != x.is_complex() or dtypes.is_integral(x.dtype):
            raise RuntimeError(f"dtype={dtype} is not a wider dtype of the same kind as {x.dtype}")
    parameters = (("order", scalars.number(ord, "ord")),)
    return _reduce((x,), ("vector_norm",), dim, keepdim, options, parameters)[0]


def logsumexp(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """The logarithm of the sum of exponentials, in one pass and safe from overflow."""
    if isinstance(input, Tensor) and dtypes.is_integral(input.dtype):
        options["dtype"] = options.get("dtype") or torch.get_default_dtype()
    return _reduce((input,), ("logsumexp",), dim, keepdim, options)[0]


def nansum(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """`sum` of the values that are not NaN."""
    return _reduce((input,), ("nansum",), dim, keepdim, options)[0]


def nanmean(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """`mean` of the values that are not NaN."""
    return _reduce((input,), ("nanmean",), dim, keepdim, options)[0]


def nanprod(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[TypedOptions]
) -> Tensor:
    """`prod` of the values that are not NaN."""
    return _reduce((input,), ("nanprod",), dim, keepdim, options)[0]


def nanmax(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> Tensor:
    """`amax` of the values that are not NaN, or NaN if there are none."""
    return _reduce((input,), ("nanmax",), dim, keepdim, options)[0]


def nanmin(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[ExtremumOptions]
) -> Tensor:
    """`amin` of the values that are not NaN, or NaN if there are none."""
    return _reduce((input,), ("nanmin",), dim, keepdim, options)[0]


def nanargmax(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """`argmax` of the values that are not NaN, or -1 if there are none."""
    return _reduce((input,), ("nanargmax",), dim, keepdim, options)[0]


def nanargmin(
    input: Tensor, dim: Dim = None, keepdim: bool = False, **options: Unpack[Options]
) -> Tensor:
    """`argmin` of the values that are not NaN, or -1 if there are none."""
    return _reduce((input,), ("nanargmin",), dim, keepdim, options)[0]


def nanvar(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **options: Unpack[TypedOptions],
) -> Tensor:
    """`var` of the values that are not NaN."""
    return _spread("nanvar", input, dim, unbiased, keepdim, correction, options)[0]


def nanstd(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    **options: Unpack[TypedOptions],
) -> Tensor:
    """`std` of the values that are not NaN."""
    return _spread("nanstd", input, dim, unbiased, keepdim, correction, options)[0]
