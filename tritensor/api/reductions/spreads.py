"""Variances, standard deviations and norms."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.api.docstrings import with_arguments
from tritensor.api.reductions.common import MEANINGS, Dim, documented, run
from tritensor.api.segments import Groups
from tritensor.core import dtypes, scalars


@documented
def var(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The variance, from one read. Neither a large mean nor an outlier costs it digits."""
    dim, numbers = _dim_and_numbers(dim, unbiased, correction)
    return run(
        (input,),
        ("var",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )[0]


@documented
def std(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The standard deviation, which is the square root of the variance."""
    dim, numbers = _dim_and_numbers(dim, unbiased, correction)
    return run(
        (input,),
        ("std",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )[0]


@documented
def var_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The variance and the mean, from one read."""
    dim, numbers = _dim_and_numbers(dim, unbiased, correction)
    spread, mean = run(
        (input,),
        ("var_mean",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )
    return spread, mean


@documented
def std_mean(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The standard deviation and the mean, from one read."""
    dim, numbers = _dim_and_numbers(dim, unbiased, correction)
    spread, mean = run(
        (input,),
        ("std_mean",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )
    return spread, mean


@documented
def nanvar(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The variance of the values that are not NaN."""
    dim, numbers = _dim_and_numbers(dim, unbiased, correction)
    return run(
        (input,),
        ("nanvar",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )[0]


@documented
def nanstd(
    input: Tensor,
    dim: Dim = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The standard deviation of the values that are not NaN."""
    dim, numbers = _dim_and_numbers(dim, unbiased, correction)
    return run(
        (input,),
        ("nanstd",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )[0]


@with_arguments(MEANINGS | {"x": MEANINGS["input"]})
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The norm of any order, as `torch.linalg.vector_norm`, but safe from overflow on the way."""
    if dtype is not None and isinstance(x, Tensor):
        narrows = dtypes.promote(x.dtype, dtype) != dtype and x.dtype not in dtypes.FLOAT8
        if narrows or dtype.is_complex != x.is_complex() or dtypes.is_integral(x.dtype):
            raise RuntimeError(f"dtype={dtype} is not a wider dtype of the same kind as {x.dtype}")
    numbers = 1, scalars.number(ord, "ord")
    return run(
        (x,),
        ("vector_norm",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        numbers,
    )[0]


def _dim_and_numbers(
    dim: Dim, unbiased: bool | None, correction: Any
) -> tuple[Dim, tuple[Any, ...]]:
    if isinstance(dim, bool):  # torch's var(input, unbiased)
        dim, unbiased = None, dim
    if unbiased is not None:
        if correction is not None:
            raise TypeError(f"got both unbiased={unbiased} and correction={correction}")
        correction = int(unbiased)
    return dim, () if correction is None else (scalars.number(correction, "correction"),)
