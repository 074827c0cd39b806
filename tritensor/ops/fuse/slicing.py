"""Cuts a product into slices of bounded size, and puts their gradients together."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.graph import Graph
from tritensor.core.labelling import Labelling
from tritensor.core.layout import ceil_power_of_2
from tritensor.core.tensors import TensorSpec, concrete_shape, example, layout_of
from tritensor.ops.fuse.problem import OPERANDS

# A wider gradient is packed as well, or has a semiring's saved results beside it.
_MOST_HALVES, _MOST_OTHERS = 2**27, 2**25
_LEAST_LENGTH = 256  # Of a slice that still fills a tile.


class Slice(NamedTuple):
    """Sizes may be symbolic."""

    start: int
    length: int
    axis: int
    """Of the product, counted from its end."""
    wholes: Sequence[TensorSpec]
    """The operands."""
    axes: Sequence[Sequence[int]]
    """For each operand, those of its own that are cut."""

    @property
    def specs(self) -> list[TensorSpec]:
        """An operand that is not cut adds its gradient up over the slices, so in 32 bits."""

        def part(spec: TensorSpec, axes: Sequence[int]) -> TensorSpec:
            shape = tuple(self.length if i in axes else n for i, n in enumerate(spec.shape))
            return spec._replace(
                shape=shape, dtype=spec.dtype if axes else dtypes.working(spec.dtype)
            )

        return [*map(part, self.wholes, self.axes)]

    def of(self, graph: Graph, inputs: Sequence[int]) -> list[int]:
        """Of the operands, and then of tensors that broadcast to the product."""
        cutters = [partial(self._along, axes) for axes in self.axes]
        cutters += [partial(self._of_broadcast)] * (len(inputs) - OPERANDS)
        return [*map(graph.call, cutters, inputs)]

    def gathered(
        self, graph: Graph, totals: Sequence[int | None], pieces: Sequence[int | None]
    ) -> list[int | None]:
        """The operands' gradients so far, with this slice's."""

        def gather(operand: int, total: int | None, piece: int | None) -> int | None:
            if piece is None or (total is None and not self.axes[operand]):
                return piece
            if total is None:
                total = graph.call(partial(self._new_gradient, operand), piece)
            place = partial(self._place, self.axes[operand]) if self.axes[operand] else torch.add
            return graph.call(place, total, piece)

        return [*map(gather, range(OPERANDS), totals, pieces)]

    def _along(self, axes: Sequence[int], tensor: Tensor) -> Tensor:
        for axis in axes:
            tensor = tensor.narrow(axis, self.start, self.length)
        return tensor

    def _of_broadcast(self, tensor: Tensor) -> Tensor:
        has_axis = tensor.dim() >= -self.axis and tensor.shape[self.axis] != 1
        return self._along([self.axis] * has_axis, tensor)

    def _new_gradient(self, operand: int, piece: Tensor) -> Tensor:
        """From a piece, so that it is batched if that is. Slices of a diagonal leave gaps."""
        spec = self.wholes[operand]
        order = layout_of(spec.strides)[::-1]
        new = piece.new_zeros if len(self.axes[operand]) > 1 else piece.new_empty
        return new([spec.shape[i] for i in order]).permute([*map(order.index, range(len(order)))])

    def _place(self, axes: Sequence[int], whole: Tensor, piece: Tensor) -> Tensor:
        self._along(axes, whole).copy_(piece)
        return whole


def cut(labelling: Labelling, operands: Sequence[TensorSpec], dtype: torch.dtype) -> list[Slice]:
    """None if the product is small enough. Comparing symbolic sizes guards a graph on ranges."""
    shape = labelling.result_shape([spec.shape for spec in operands])
    most = _MOST_HALVES if dtype.itemsize == 2 else _MOST_OTHERS
    if math.prod(shape) <= most:
        return []
    sizes = concrete_shape(shape)

    def axes_of(axis: int) -> list[list[int]]:
        return [
            [i for i, k in enumerate(labels) if k == labelling.output[axis] and spec.shape[i] != 1]
            for labels, spec in zip(labelling.inputs, operands, strict=True)
        ]

    def cost(axis: int) -> tuple[float, int]:
        """First what exceeds the bound, and then the gradients that every slice adds to."""
        uncut = [spec for spec, axes in zip(operands, axes_of(axis), strict=True) if not axes]
        least = math.prod(sizes) // sizes[axis] * (_LEAST_LENGTH if uncut else 1)
        return max(least / most, 1), sum(math.prod(map(example, spec.shape)) for spec in uncut)

    axis = min(range(len(shape)), key=lambda i: (*cost(i), -sizes[i]))
    length, across = ceil_power_of_2(sizes[axis]), math.prod([*shape[:axis], *shape[axis + 1 :]])
    while length > 1 and length * across > most:
        length //= 2
    slices, start = [], 0
    while start + length < shape[axis]:
        slices.append((start, length))
        start += length
    slices.append((start, shape[axis] - start))
    return [Slice(*bounds, axis - len(shape), operands, axes_of(axis)) for bounds in slices]
