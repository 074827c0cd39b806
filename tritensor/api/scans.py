"""A reducer's result for every prefix along an axis."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from tritensor.api.docstrings import with_arguments
from tritensor.api.functions import Function, Input, applied, as_tensors
from tritensor.api.reductions.common import MEANINGS, Out
from tritensor.api.reductions.extrema import ValuesAndIndices
from tritensor.api.reductions.general import MAPPING
from tritensor.api.segments import call_by_segments
from tritensor.core import scalars
from tritensor.ops.scan.call import RecurrenceCall, ScanCall
from tritensor.pytorch.routing import constant
from tritensor.reducers.reducer import Reducer

_MEANINGS = MEANINGS | {
    "dim": "The axis to scan along.",
    "reverse": "Whether to start from the axis's end.",
    "exclusive": "Whether each result leaves out its own value.",
}
_documented = with_arguments(_MEANINGS)


def _axis(dim: int) -> int:
    return dim if type(dim) is int else scalars.integers((dim,), "dim")[0]


def _named(
    name: str,
    statistic: str,
    input: Tensor,
    dim: int,
    reverse: bool,
    exclusive: bool,
    dtype: torch.dtype | None,
    out: Out,
    offsets: Tensor | None,
) -> Sequence[Tensor]:
    arguments = name, statistic, _axis(dim), bool(reverse), bool(exclusive), dtype
    return call_by_segments(ScanCall, arguments, (input,), out, (offsets, None, None))


@_documented
def cumsum(
    input: Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The running sum, as `torch.cumsum`. Integers and bools give int64.

    Example:
        >>> offsets = tt.cumsum(lengths, 0, exclusive=True)
    """
    dtype = out.dtype if dtype is None and isinstance(out, Tensor) else dtype
    return _named("cumsum", "sum", input, dim, reverse, exclusive, dtype, out, offsets)[0]


@_documented
def cumprod(
    input: Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The running product, as `torch.cumprod`. A product out of range spoils no later one."""
    dtype = out.dtype if dtype is None and isinstance(out, Tensor) else dtype
    return _named("cumprod", "prod", input, dim, reverse, exclusive, dtype, out, offsets)[0]


@_documented
def logcumsumexp(
    input: Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The logarithm of the running sum of exponentials, as `torch.logcumsumexp`."""
    return _named("logcumsumexp", "logsumexp", input, dim, reverse, exclusive, dtype, out, offsets)[
        0
    ]


@_documented
def cummax(
    input: Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Out = None,
    offsets: Tensor | None = None,
) -> ValuesAndIndices:
    """The running maximum and its index, as `torch.cummax`: NaN wins, and ties go to the latest.

    With `exclusive`, the first result is the dtype's lowest value, at index -1.
    """
    return ValuesAndIndices(
        *_named("cummax", "running max", input, dim, reverse, exclusive, dtype, out, offsets)
    )


@_documented
def cummin(
    input: Tensor,
    dim: int,
    *,
    dtype: torch.dtype | None = None,
    reverse: bool = False,
    exclusive: bool = False,
    out: Out = None,
    offsets: Tensor | None = None,
) -> ValuesAndIndices:
    """The running minimum and its index. See `cummax`."""
    return ValuesAndIndices(
        *_named("cummin", "running min", input, dim, reverse, exclusive, dtype, out, offsets)
    )


@with_arguments(
    _MEANINGS
    | {
        "a": "The gates: a tensor or a number. They broadcast with the terms.",
        "b": "The terms.",
        "initial": "The state before the first step, with `dim` left out. By default, 0.",
    }
)
def linear_recurrence(
    a: Input,
    b: Input,
    dim: int,
    initial: Input | None = None,
    reverse: bool = False,
    *,
    out: Tensor | None = None,
    offsets: Tensor | None = None,
) -> Tensor:
    """The states `h[t] = a[t] * h[t - 1] + b[t]`, or with `reverse` from `h[t + 1]`.

    Example:
        >>> returns = tt.linear_recurrence(0.99, rewards, 0, reverse=True)
    """
    inputs, numbers = as_tensors((a, b) if initial is None else (a, b, initial), "recurrence")
    return call_by_segments(
        RecurrenceCall, (_axis(dim), bool(reverse), numbers), inputs, out, (offsets, None, None)
    )[0]


@with_arguments(
    _MEANINGS
    | MAPPING
    | {
        "inputs": "A tensor, or several tensors and numbers that broadcast together.",
        "reducer": "A `Reducer`, or the name of a reduction. If its state has several parts, "
        "several inputs or results of `map` reach its `lift` as a tuple.",
    }
)
def scan(
    inputs: Tensor | Sequence[Input],
    reducer: str | Reducer,
    dim: int,
    map: Function | None = None,
    reverse: bool = False,
    *,
    exclusive: bool = False,
    derivative: triton.JITFunction | None = None,
    dtype: torch.dtype | None = None,
    out: Out = None,
    offsets: Tensor | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """A reducer's results for every prefix. `combine(earlier, later)` need not commute.

    With `reverse`, "earlier" is nearer to the axis's end.

    Example:
        >>> running_variance = tt.scan(x, "var", 0)
    """
    given: Any = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
    if map is None:
        tensors, numbers = as_tensors(given, "scan")
    else:
        map, tensors, numbers = applied(map, "map", given)
    statistic = reducer if isinstance(reducer, str) else constant(reducer)
    order = _axis(dim), bool(reverse), bool(exclusive)
    arguments = "", statistic, *order, dtype, map, constant(derivative), numbers
    results = call_by_segments(ScanCall, arguments, tensors, out, (offsets, None, None))
    return results[0] if len(results) == 1 else tuple(results)
