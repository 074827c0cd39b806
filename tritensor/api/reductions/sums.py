"""Sums, means, products and counts."""

import torch
from torch import Tensor

from tritensor.api.reductions.common import Dim, documented, run
from tritensor.api.segments import Groups
from tritensor.core import dtypes


@documented
def sum(
    input: Tensor,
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
    """The sum, which is 0 for no values.

    Half types accumulate in float32, and bools and integers give int64.

    Example:
        >>> tt.sum(x, (0, 2), where=x > 0)
    """
    return run(
        (input,),
        ("sum",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def mean(
    input: Tensor,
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
    """The arithmetic mean, which is NaN for no values. It does not overflow on the way."""
    return run(
        (input,),
        ("mean",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def prod(
    input: Tensor,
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
    """The product, which is 1 for no values. It does not overflow or vanish on the way."""
    return run(
        (input,),
        ("prod",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def logsumexp(
    input: Tensor,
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
    """The logarithm of the sum of exponentials, in one pass and safe from overflow."""
    if dtype is None and isinstance(input, Tensor) and dtypes.is_integral(input.dtype):
        dtype = torch.get_default_dtype()
    return run(
        (input,),
        ("logsumexp",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def count_nonzero(
    input: Tensor,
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
    """How many values are not zero, as int64."""
    return run(
        (input,),
        ("count_nonzero",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def any(
    input: Tensor,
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
    """Whether any value is not zero."""
    return run(
        (input,),
        ("any",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def all(
    input: Tensor,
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
    """Whether no value is zero."""
    return run(
        (input,),
        ("all",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def nansum(
    input: Tensor,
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
    """The sum of the values that are not NaN."""
    return run(
        (input,),
        ("nansum",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def nanmean(
    input: Tensor,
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
    """The mean of the values that are not NaN, or NaN if there are none."""
    return run(
        (input,),
        ("nanmean",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


@documented
def nanprod(
    input: Tensor,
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
    """The product of the values that are not NaN."""
    return run(
        (input,),
        ("nanprod",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]
