"""All that there is to say of a statistic: its reducer, its dtypes and its derivative.

A derivative's formula takes a value `x` and a gradient or tangent `g`, and is linear in `g`. It is
plain torch, and is traced into kernels like a user's map. It runs as it stands where it is to be
differentiated again, fused by a compiler, or applied to complex numbers.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.core import dtypes
from tritensor.jit.elements import Value
from tritensor.reducers.reducer import Reducer, State, Statistic

NUMBERS = ("index", "count", "correction", "order")
"""What a formula may read besides results: its value's index, and its slice's count of values."""


class Request(NamedTuple):
    """What a call says about a statistic."""

    name: str
    dtype: torch.dtype
    """Of the values, after any `dtype=`."""
    dtype_is_explicit: bool = False
    length: int = 0
    """How many values each result covers, at most."""
    masked: bool = False
    mapped: bool = False
    inexact: torch.dtype | None = None
    """What a map's integers count as where floats are needed, if its inputs are floats."""
    beside: tuple[object, ...] = ()
    """All the statistics of the call."""
    order: float = 2
    has_initial: bool = False

    @property
    def sum_dtype(self) -> torch.dtype:
        return self.dtype if self.dtype_is_explicit else dtypes.arithmetic(self.dtype)

    def as_inexact(self) -> "Request":
        if self.inexact is None or not dtypes.is_integral(self.dtype):
            return self
        return self._replace(dtype=self.inexact)

    def require_inexact(self) -> "Request":
        request = self.as_inexact()
        if dtypes.is_integral(request.dtype):
            raise RuntimeError(
                f"{self.name} needs a floating-point or complex dtype, got {request.dtype}"
            )
        return request

    def like_a_sum(self, reducer: Reducer) -> Statistic:
        """With a sum's accumulator, and by default a sum's results."""
        results = tuple(dtype or self.sum_dtype for dtype in reducer.result_dtypes)
        return Statistic(reducer, dtypes.accumulator(self.dtype), results)


class Slices(Protocol):
    """Each result's values, for a formula that runs in torch and needs them all."""

    @property
    def are_differentiated_again(self) -> bool: ...

    def apply(self, function: Callable[[Tensor], Tensor], terms: Tensor, absent: float) -> Tensor:
        """`function` gets a slice's terms as its last axis, and returns one number for each."""


class Derivative(NamedTuple):
    """Of one result by one value, times g: `formula(x, g, *reads)`."""

    formula: Callable[..., Any]
    """Where a map gives a list of values, so does this, for the floats among them."""
    reads: tuple[int | str, ...] = ()
    """Positions among the definition's results, or names from `NUMBERS`."""
    reads_value: bool = True
    is_holomorphic: bool = True
    """Otherwise the result is real, and the formula gives the gradient as torch defines it."""
    in_torch: Callable[..., tuple[Callable[..., Tensor], tuple[Tensor, ...]]] | None = None
    """From `(slices, x, *reads)`, the formula to run in torch instead, and what that reads."""


class Definition(NamedTuple):
    statistic: Statistic
    derivatives: tuple[Derivative | None, ...] = ()
    """Of its results, and then of those of `saved`, for as long as any has one."""
    saved: tuple[Statistic, ...] = ()
    """Computed beside it under autograd, so that a gradient needs no second reduction."""
    needs_values: bool = False
    """Whether reducing an empty axis is an error."""
    compares_values: bool = False
    """Whether a derivative must meet the very bits that a map gave the reduction."""

    @property
    def result_count(self) -> int:
        return sum(len(each.result_dtypes) for each in (self.statistic, *self.saved))

    def skipping_nan(self) -> "Definition":
        statistic, *saved = (replace(s, skips_nan=True) for s in (self.statistic, *self.saved))
        return self._replace(statistic=statistic, saved=tuple(saved))

    def counting(self) -> "Definition":
        """For slices that differ in their counts, which are then saved too."""
        if not any("count" in each.reads for each in self.derivatives if each):
            return self
        derivatives = tuple(
            each
            and each._replace(
                reads=tuple(self.result_count if read == "count" else read for read in each.reads)
            )
            for each in self.derivatives
        )
        count = self.statistic.finishing(_the_count, torch.int64)
        return self._replace(derivatives=derivatives, saved=(*self.saved, count))


class BuiltIn(NamedTuple):
    define: Callable[[Request], Definition]
    keyword: str = ""
    """The one of `initial`, `correction` and `ord` that it takes."""
    computes_in_out_dtype: bool = False
    widened_by_autocast_on: tuple[str, ...] = ()
    """The kinds of device on which autocast runs torch's function of its name in float32."""

    def skipping_nan(self) -> "BuiltIn":
        def define(request: Request) -> Definition:
            definition = self.define(request)
            return definition if dtypes.is_integral(request.dtype) else definition.skipping_nan()

        return self._replace(define=define, widened_by_autocast_on=())


@triton.jit
def _the_count(state: State, count: tl.tensor) -> Value:
    return count
