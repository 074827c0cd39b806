"""The largest and smallest values, and their indices."""

from collections.abc import Sequence
from typing import Any, NamedTuple, overload

import torch
from torch import Tensor

from tritensor.api.reductions.common import Dim, documented, run
from tritensor.api.segments import Groups
from tritensor.core import scalars


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@documented
def amax(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The largest value, or NaN if there is one. Ties share the gradient evenly."""
    return run(
        (input,),
        ("amax",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        _numbers(initial),
    )[0]


@documented
def amin(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The smallest value, or NaN if there is one. Ties share the gradient evenly."""
    return run(
        (input,),
        ("amin",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        _numbers(initial),
    )[0]


@documented
def aminmax(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> MinAndMax:
    """The smallest and the largest value, from one read."""
    return MinAndMax(
        *run(
            (input,),
            ("aminmax",),
            dim,
            keepdim,
            dtype,
            where,
            out,
            axis,
            keepdims,
            (offsets, groups, group_count),
            _numbers(initial),
        )
    )


@overload
def max(
    input: Tensor,
    dim: None = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor: ...


@overload
def max(
    input: Tensor,
    dim: int | Sequence[int],
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> ValuesAndIndices: ...


@overload
def max(
    input: Tensor,
    *,
    axis: int | Sequence[int],
    keepdim: bool = False,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> ValuesAndIndices: ...


@documented
def max(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | Sequence[Tensor] | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor | ValuesAndIndices:
    """The largest value and its first index, or without `dim` the value alone.

    NaN wins. An index counts row-major within the reduced axes.
    """
    name = "max without dim" if dim is None and axis is None else "max"
    results = run(
        (input,),
        (name,),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        _numbers(initial),
    )
    return ValuesAndIndices(*results) if len(results) > 1 else results[0]


@overload
def min(
    input: Tensor,
    dim: None = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor: ...


@overload
def min(
    input: Tensor,
    dim: int | Sequence[int],
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> ValuesAndIndices: ...


@overload
def min(
    input: Tensor,
    *,
    axis: int | Sequence[int],
    keepdim: bool = False,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Sequence[Tensor] | None = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> ValuesAndIndices: ...


@documented
def min(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | Sequence[Tensor] | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor | ValuesAndIndices:
    """The smallest value and its first index, or without `dim` the value alone.

    NaN wins. An index counts row-major within the reduced axes.
    """
    name = "min without dim" if dim is None and axis is None else "min"
    results = run(
        (input,),
        (name,),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        _numbers(initial),
    )
    return ValuesAndIndices(*results) if len(results) > 1 else results[0]


@documented
def argmax(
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
    """The first index of the largest value, counted row-major within the reduced axes.

    NaN wins, and a slice with no values gives -1.
    """
    return run(
        (input,),
        ("argmax",),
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
def argmin(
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
    """The first index of the smallest value, counted row-major within the reduced axes.

    NaN wins, and a slice with no values gives -1.
    """
    return run(
        (input,),
        ("argmin",),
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
def nanmax(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The largest of the values that are not NaN, or NaN if there are none."""
    return run(
        (input,),
        ("nanmax",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        _numbers(initial),
    )[0]


@documented
def nanmin(
    input: Tensor,
    dim: Dim = None,
    keepdim: bool = False,
    *,
    initial: float | None = None,
    dtype: torch.dtype | None = None,
    where: Tensor | None = None,
    out: Tensor | None = None,
    axis: Dim = None,
    keepdims: bool | None = None,
    offsets: Tensor | None = None,
    groups: Tensor | Groups | None = None,
    group_count: int | None = None,
) -> Tensor:
    """The smallest of the values that are not NaN, or NaN if there are none."""
    return run(
        (input,),
        ("nanmin",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
        _numbers(initial),
    )[0]


@documented
def nanargmax(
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
    """The first index of the largest value that is not NaN, or -1 if there is none."""
    return run(
        (input,),
        ("nanargmax",),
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
def nanargmin(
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
    """The first index of the smallest value that is not NaN, or -1 if there is none."""
    return run(
        (input,),
        ("nanargmin",),
        dim,
        keepdim,
        dtype,
        where,
        out,
        axis,
        keepdims,
        (offsets, groups, group_count),
    )[0]


def _numbers(initial: Any) -> tuple[Any, ...]:
    return () if initial is None else (1, 2, scalars.number(initial, "initial"))
