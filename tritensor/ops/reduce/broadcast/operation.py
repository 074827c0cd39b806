"""States a broadcast on given layouts."""

import math
from typing import Any, NamedTuple

import torch

from tritensor.core.layout import Axis, dense_strides, merge
from tritensor.core.tensors import Shape, TensorSpec
from tritensor.jit.tracing.lowering import lower
from tritensor.ops.reduce.broadcast.planning import BroadcastProblem
from tritensor.reducers.parameters import Numbers


class Broadcast(NamedTuple):
    """It is only `Launchable`, since neither autograd nor a compiler ever sees it."""

    function: Any
    """In plain torch, of the inputs and then the `NUMBERS`."""
    shape: Shape
    """Of the values."""
    axes: tuple[int, ...]
    """Those of a slice."""
    labels: tuple[tuple[int | None, ...], ...]
    """For each input, the axis of the values that each of its axes is, if any."""
    results: tuple[TensorSpec, ...]
    numbers: Numbers
    dtype: torch.dtype
    """In which the function gets the numbers."""
    is_indexed: bool

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> BroadcastProblem:
        sizes = [self.shape[axis] for axis in reversed(self.axes)]
        indices = dict(
            zip(self.axes[::-1], dense_strides(sizes, int(self.is_indexed)), strict=True)
        )
        strides = [
            *map(self._strides, inputs, self.labels),
            [indices.get(axis, 0) for axis in range(len(self.shape))],
            *(spec.broadcast_strides(self.shape, "a result") for spec in self.results),
        ]
        axes = [*map(Axis, self.shape, zip(*strides, strict=True))]
        in_memory = sorted(range(len(axes)), key=strides[len(inputs) + 1].__getitem__)
        fastest = next((axis for axis in in_memory if self.shape[axis] != 1), None)
        numbers = torch.int64, torch.int64, self.dtype, self.dtype
        return BroadcastProblem(
            lower(self.function, (*[spec.dtype for spec in inputs], *numbers)).function,
            inputs,
            self.results,
            merge([axes[axis] for axis in in_memory], len(strides)),
            fastest not in self.axes,
            math.prod(sizes),
            self.numbers,
            self.dtype,
        )

    def _strides(self, spec: TensorSpec, labels: tuple[int | None, ...]) -> list[int]:
        if len(labels) != len(spec.shape):
            raise RuntimeError(f"a tensor that autograd saved now has the shape {(*spec.shape,)}")
        shape = [1 if label is None else self.shape[label] for label in labels]
        steps = spec.broadcast_strides(shape, "a tensor that autograd saved")
        by_label = dict(zip(labels, steps, strict=True))
        return [by_label.get(axis, 0) for axis in range(len(self.shape))]
