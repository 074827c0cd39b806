"""A reduction as an operation, which states its problem once it is given layouts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from tritensor import dtypes
from tritensor.jit.static import Static
from tritensor.layout import Axis, TensorSpec, broadcast_shapes
from tritensor.operation import Labelling, Layout, with_rank
from tritensor.reduction.problem import fixed_order, maps, statistics
from tritensor.reduction.problem.reduction import Computation, Reduction, Window, arrange
from tritensor.reduction.reducer import Reducer


class EmptyReductionError(IndexError, RuntimeError):
    """torch raises one or the other, by function and by whether an axis was named."""


class Reduce(NamedTuple):
    wanted: tuple[str | Reducer, ...]
    reduced: tuple[int, ...]
    """Axes of the inputs' broadcast, in order."""
    keepdim: bool
    dtype: torch.dtype | None
    masked: bool
    """Whether the last input is the `where=` mask."""
    is_invariant: bool
    map: triton.JITFunction | None = None
    derivative: triton.JITFunction | None = None
    """The map's."""
    mapped: torch.dtype | None = None
    """The dtype that a user's map gives the values."""
    context: Static | None = None
    """Of a map of our own. `dtype` is then the result's alone, and no input is cast."""
    correction: float = 1
    order: float = 2
    initial: float | None = None
    nan_is_a_tie: bool = False
    """torch's max gives the gradient to the NaNs, where its amax makes the gradient NaN."""
    for_gradient: bool = False
    is_unfinished: bool = False
    window: Window | None = None
    """Along the reduced axes, if the inputs are shards."""
    layout: Layout | None = None

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> Reduction:
        operands = inputs[: len(inputs) - self.masked]
        shape = broadcast_shapes([spec.shape for spec in operands])
        strides = [spec.broadcast_strides(shape, "where=") for spec in inputs]
        axes = [Axis(size, tuple(own[i] for own in strides)) for i, size in enumerate(shape)]
        computation = self._computation(operands, shape)

        labelling = self.labelling([len(spec.shape) for spec in inputs])
        result_shape = [1 if i is None else shape[i] for i in labelling.output]
        results = out or tuple(
            TensorSpec.dense(result_shape, dtype, self.layout)
            for dtype in computation.result_dtypes
        )
        kept = [
            Axis(shape[i], axes[i].strides + tuple(spec.strides[place] for spec in results))
            for place, i in enumerate(labelling.output)
            if i is not None
        ]
        fixed = fixed_order.choose(labelling, inputs) if self.is_invariant else None
        reduced = [axes[i] for i in self.reduced]
        return arrange(inputs, results, kept, reduced, computation, fixed, self.window)

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        rank = max(ranks)
        output = [None if i in self.reduced else i for i in range(rank)]
        return Labelling(
            tuple(tuple(range(rank - own, rank)) for own in ranks),
            tuple(i for i in output if self.keepdim or i is not None),
        )

    def batched(self, inputs: Sequence[Tensor]) -> tuple["Reduce", Sequence[Tensor]]:
        rank = max(tensor.dim() for tensor in inputs)
        first, *others = (with_rank(tensor, rank) for tensor in inputs)
        if self.masked and len(first) == 1:  # A mask may not have more than the values do.
            first = first.expand(len(others[-1]), *first.shape[1:])
        operation = self._replace(reduced=tuple(i + 1 for i in self.reduced), layout=None)
        return operation, [first, *others]

    def cast_of(self, operand: torch.dtype) -> torch.dtype | None:
        """What an input is cast to as it is loaded."""
        if self.context is not None:
            return None
        return self.dtype if self.map is None else maps.widened(operand, self.dtype)

    def values_dtype(self, operands: Sequence[torch.dtype]) -> torch.dtype:
        return self.mapped or self.dtype or dtypes.promote(*operands)

    def _computation(self, operands: Sequence[TensorSpec], shape: tuple[int, ...]) -> Computation:
        sizes = [shape[i] for i in self.reduced] if self.window is None else self.window.sizes
        loaded = [spec.dtype for spec in operands]
        request = statistics.Request(
            self.values_dtype(loaded),
            self.dtype is not None and self.mapped != torch.bool,
            math.prod(sizes),
            self.masked,
            mapped=self.map is not None,
            inexact=maps.inexact(loaded) if self.mapped and not self.dtype else None,
            correction=self.correction,
            order=self.order,
            initial=self.initial,
            for_gradient=self.for_gradient,
        )
        resolved = statistics.resolve(self.wanted, request)
        if 0 in sizes and any(statistic.needs_values for statistic in resolved):
            raise EmptyReductionError(
                f"cannot reduce axis {self.reduced[sizes.index(0)]} of shape {shape}: it is empty, "
                f"and {' / '.join(map(str, self.wanted))} has no identity"
            )
        return Computation(
            resolved,
            tuple(map(self.cast_of, loaded)),
            self.map,
            self.masked,
            context=self.context,
            is_unfinished=self.is_unfinished,
            is_invariant=self.is_invariant,
            is_mapped_again=self.derivative is not None and "logsumexp" in self.wanted,
            # Floats are not rounded on their way from the map to the accumulator.
            mapped_cast=self.mapped if dtypes.is_integral(request.dtype) else None,
            parameters=statistics.parameters(resolved, request),
        ).over(request.length)
