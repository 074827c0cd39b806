"""The arguments that all reductions share, and their way to a `ReductionCall`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.api.docstrings import with_arguments
from tritensor.api.functions import Applied
from tritensor.api.segments import MEANINGS as OF_SEGMENTS
from tritensor.api.segments import Segments, call_by_segments
from tritensor.core import scalars
from tritensor.ops.reduce.call import ReductionCall
from tritensor.ops.write_back.call import ApplyCall
from tritensor.pytorch.routing import call, constant
from tritensor.reducers import named
from tritensor.reducers.reducer import Reducer

Dim = int | Sequence[int] | None
Statistics = str | Reducer | Sequence[str | Reducer]
Out = Tensor | Sequence[Tensor] | None

MEANINGS = {
    "input": "A tensor of any strides, or an array with `__dlpack__`.",
    "dim": "The axis or axes to reduce. None is all of them, and so is `()`, except in `any` and "
    "`all`.",
    "keepdim": "Whether the reduced axes stay, with size 1.",
    "unbiased": "True is `correction=1`, and False `correction=0`.",
    "correction": "How many fewer degrees of freedom than values there are. By default, 1.",
    "ord": "The order of a norm: any number, or an infinity.",
    "initial": "A value that takes part in every slice. Integers need it with `where`.",
    "dtype": "Each value is cast to this as it is loaded.",
    "where": "A bool or integer mask that broadcasts to the input. Where it is zero, values take "
    "no part.",
    "out": "Where to write: a tensor of any layout for each result. An empty one is resized.",
    "axis": "NumPy's name for `dim`.",
    "keepdims": "NumPy's name for `keepdim`.",
} | OF_SEGMENTS
documented = with_arguments(MEANINGS)

_IN_OUT_DTYPE = tuple(name for name, one in named.BUILT_INS.items() if one.computes_in_out_dtype)


def run(
    inputs: tuple[Tensor, ...],
    statistics: named.Wanted,
    dim: Dim,
    keepdim: bool,
    dtype: torch.dtype | None,
    where: Tensor | None,
    out: Out,
    axis: Dim,
    keepdims: bool | None,
    segments: Segments,
    *others: Any,
    applied: Applied | None = None,
) -> Sequence[Tensor]:
    """`others` are the later fields of `ReductionCall`."""
    if axis is not None:
        if dim is not None:
            raise TypeError(f"got both dim={dim} and axis={axis}")
        dim = axis
    if dim is not None and type(dim) is not int:
        dim = checked_dim(dim, statistics)
    if where is not None:
        inputs += (where,)
    if (
        out is not None
        and isinstance(out, Tensor)
        and statistics[0] in _IN_OUT_DTYPE
        and not applied
    ):
        dtype = dtype or out.dtype
    keeps = bool(keepdim if keepdims is None else keepdims)
    arguments = statistics, dim, keeps, dtype, where is not None, *others
    if applied is not None:
        fields = arguments, len(inputs), applied.function, applied.python_numbers
        return call_by_segments(ApplyCall, fields, inputs + applied.inputs, out, segments)
    offsets, groups, count = segments
    if offsets is None and groups is None and count is None:  # A warm call has no time for a frame.
        return call(ReductionCall, arguments, inputs, out)
    return call_by_segments(ReductionCall, arguments, inputs, out, segments)


def wanted(statistics: Any) -> named.Wanted:
    """As they stand among a call's arguments."""
    return tuple([one if isinstance(one, str) else constant(one) for one in _listed(statistics)])


def result_count(statistics: Statistics) -> int:
    """An unknown name counts as one, and is refused later."""
    counts = [
        len(one.result_dtypes) if isinstance(one, Reducer) else named.RESULT_COUNTS.get(one, 1)
        for one in _listed(statistics)
    ]
    return sum(counts)


def _listed(statistics: Any) -> Sequence[Any]:
    listed = statistics if isinstance(statistics, list | tuple) else [statistics]
    if not listed:
        raise ValueError("reduce needs at least one statistic")
    return listed


def as_returned(results: Sequence[Tensor], statistics: Statistics) -> Tensor | tuple[Tensor, ...]:
    is_tuple = isinstance(statistics, list | tuple) or len(results) > 1
    return tuple(results) if is_tuple else results[0]


def checked_dim(dim: int | Sequence[int], statistics: named.Wanted) -> tuple[int, ...] | None:
    axes = scalars.integers(dim if isinstance(dim, Sequence) else (dim,), "dim")
    return axes or _no_axes(statistics)


def _no_axes(statistics: named.Wanted) -> tuple[()] | None:
    """torch reads `dim=()` as all axes, except in any and all."""
    logical = [one in ("any", "all") for one in statistics]
    if True in logical and False in logical:
        raise ValueError(
            "dim=() is no axes to any and all, but every axis to the other statistics: "
            "name the axes, or pass dim=None"
        )
    return () if True in logical else None
