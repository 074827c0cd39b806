"""The part of a `Problem` that does not depend on what is done with the slices."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tritensor.core.device import Device
from tritensor.core.keys import Key, bucket
from tritensor.core.layout import Axis, count, largest
from tritensor.core.rates import streaming_time
from tritensor.core.tensors import Layout, Shape, TensorSpec, layout_of
from tritensor.ops.reduce.arguments import ReduceArguments
from tritensor.ops.reduce.plan.access import choose_access
from tritensor.ops.reduce.problem import fixed_order
from tritensor.ops.reduce.problem.computation import Computation
from tritensor.ops.reduce.problem.reduction import Reduction, arrange


@dataclass(frozen=True)
class SliceProblem:
    reduction: Reduction
    """Results that vary along a slice count among its inputs, so that vectors suit them too."""
    inputs: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    rounds_alike: bool
    """As for a `Computation`."""

    @property
    def operands(self) -> Sequence[TensorSpec]:
        """None, since a value is read for the last time just before its result is written."""
        return ()

    @property
    def is_invariant(self) -> bool:
        return self.reduction.computation.is_invariant

    def misfits(self) -> Sequence[int]:
        fixed = self.reduction.fixed
        return () if fixed is None else fixed_order.misfits(self.inputs, fixed)

    def microseconds(self, device: Device) -> float:
        return streaming_time((*self.inputs, *self.results), device)

    def key_of(self, kernel: str, work: str) -> Key | None:
        reduction = self.reduction
        if self.is_invariant:
            return None
        path = "outer" if reduction.path == "outer" else "inner"
        itemsize, length = choose_access(reduction).itemsize, count(reduction.reduced)
        family = f"{kernel}/{path}/{itemsize}B/{work}"
        return Key(family, (bucket(length * count(reduction.kept)), bucket(length)))


def result_layout(arguments: ReduceArguments, inputs: Sequence[TensorSpec], shape: Shape) -> Layout:
    """That of the largest input, so that nothing is transposed on the way."""
    if arguments.layout is not None:
        return arguments.layout
    spec = inputs[largest(inputs)]
    is_whole = spec.footprint == math.prod(shape) * spec.dtype.itemsize
    if arguments.is_invariant or spec.shape != shape or not is_whole or _is_row_major(spec):
        return tuple(reversed(range(len(shape))))
    return layout_of(spec.strides)


def _is_row_major(spec: TensorSpec) -> bool:
    strides = [stride for size, stride in zip(spec.shape, spec.strides, strict=True) if size > 1]
    return strides == sorted(strides, reverse=True)


def arranged(
    arguments: ReduceArguments,
    computation: Computation,
    shape: Shape,
    inputs: tuple[TensorSpec, ...],
    along_slices: tuple[TensorSpec, ...],
    per_slice: tuple[TensorSpec, ...] = (),
) -> Reduction:
    """The results are those that vary `along_slices`, and those that are one `per_slice`."""
    axes, walked = arguments.axes, inputs + along_slices
    if not per_slice:  # `arrange` orders the kept axes by a result too.
        kept_shape = [1 if axis in axes else size for axis, size in enumerate(shape)]
        first = along_slices[0]
        per_slice = (TensorSpec.dense(kept_shape, first.dtype, layout_of(first.strides)),)
    by_tensor = [spec.broadcast_strides(shape, "an input") for spec in walked + per_slice]
    strides = [*zip(*by_tensor, strict=True)]
    kept = [Axis(size, strides[axis]) for axis, size in enumerate(shape) if axis not in axes]
    reduced = [Axis(shape[axis], strides[axis][: len(walked)]) for axis in axes]
    fixed = None
    if arguments.is_invariant:
        fixed = fixed_order.choose(arguments.labelling([len(s.shape) for s in inputs]), inputs)
    return arrange(walked, per_slice, kept, reduced, computation, fixed)
