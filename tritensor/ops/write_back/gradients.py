"""A write-back's gradients as one more write-back, and a reduction for any that it cannot hold.

That write-back adds up each statistic's gradient along the slice, and then writes every value's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.operation import Dtypes
from tritensor.core.tensors import Shape, TensorSpec, example
from tritensor.ops.reduce.derivatives.in_kernels import broadcast_axes
from tritensor.ops.reduce.operation import Reduce
from tritensor.ops.reduce.problem.maps import Map
from tritensor.ops.write_back.arguments import WriteBackArguments
from tritensor.ops.write_back.planning import MOST_TOTALLED
from tritensor.reducers import sums

_MOST_TOTALLED_LINES = 256  # Of slices that lie side by side in memory.


class Formulas(Protocol):
    """Each is a function in plain torch of the steps' inputs, and returns a list."""

    @property
    def sum_count(self) -> int: ...

    @property
    def is_indexed(self) -> bool: ...

    def summands(self) -> Any:
        """What is added up along a slice."""

    def direct(self, inputs: tuple[int, ...]) -> Any:
        """Terms of the gradients of inputs on which the statistics do not depend."""

    def finished(self, inputs: tuple[int, ...]) -> Any:
        """The same for any inputs. It also takes the sums, and then the `NUMBERS`."""


@dataclass
class Gradients:
    kind: type[WriteBackArguments]
    graph: Graph
    values: Sequence[int]
    """The steps' inputs, which start with those of the write-back."""
    specs: Sequence[TensorSpec]
    """Of the latter."""
    shape: Shape
    reduction: Reduce
    dtype: torch.dtype
    formulas: Formulas

    def of(self, wanted: Sequence[int]) -> dict[int, int]:
        by_axes: dict[tuple[int, ...], tuple[int, ...]] = {}
        for i in wanted:
            axes = broadcast_axes(self.shape, self.specs[i])
            by_axes[axes] = *by_axes.get(axes, ()), i
        found = {}
        if whole := by_axes.pop((), ()):
            totalled = by_axes.pop(self._kept_axes(), ()) if self._suits_totals() else ()
            found = self._apply(self._write_back(whole + totalled, len(totalled)), whole + totalled)
        for axes, group in by_axes.items():
            operation = self._sums(axes, self.formulas.direct(group), self._dtypes(group))
            found |= self._apply(operation, group)
        return found

    def _kept_axes(self) -> tuple[int, ...]:
        return tuple(i for i, n in enumerate(self.shape) if i not in self.reduction.axes and n != 1)

    def _suits_totals(self) -> bool:
        """Whether a block holds whole slices with ease, so that it can add up over them too."""
        axes, strides = self.reduction.axes, self.specs[0].broadcast_strides(self.shape, "")
        is_inner = any(example(strides[axis]) == 1 for axis in axes)
        is_inner = len(self.shape) - 1 in axes if self.reduction.is_invariant else is_inner
        length = math.prod([self.shape[axis] for axis in axes])
        return bool(length <= (MOST_TOTALLED if is_inner else _MOST_TOTALLED_LINES))

    def _dtypes(self, inputs: Sequence[int]) -> Dtypes:
        return tuple([dtypes.arithmetic(self.specs[i].dtype) for i in inputs])

    def _apply(self, operation: Any, inputs: Sequence[int]) -> dict[int, int]:
        found = dict(
            zip(inputs, self.graph.apply(operation, self.values, len(inputs)), strict=True)
        )
        for i in inputs:
            if len(shape := self.specs[i].shape) < len(self.shape):
                found[i] = self.graph.call(partial(Tensor.view, size=shape), found[i])
        return found

    def _sums(
        self, axes: tuple[int, ...], function: Any, results: Dtypes, is_indexed: bool = False
    ) -> Reduce:
        reducer, given = replace(sums.several(results), indexed=is_indexed), self.reduction
        fields = axes, True, self.dtype, False, given.is_invariant, Map(function), given.numbers
        return Reduce((reducer,), *fields)

    def _write_back(self, inputs: tuple[int, ...], totals: int) -> WriteBackArguments:
        formulas, axes = self.formulas, self.reduction.axes
        wide = (self.dtype,) * formulas.sum_count
        reduction = self._sums(axes, formulas.summands(), wide, formulas.is_indexed)
        function = formulas.finished(inputs)
        return self.kind(reduction, len(self.values), function, self._dtypes(inputs), totals)
