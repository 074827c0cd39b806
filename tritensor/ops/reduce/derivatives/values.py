"""The values that a reduction saw, for a derivative to work on."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.operation import Record
from tritensor.core.tensors import is_sharded
from tritensor.ops.reduce.arguments import ReduceArguments
from tritensor.reducers.definition import Derivative
from tritensor.reducers.reducer import Reducer


class ResultDerivative(NamedTuple):
    result: int
    derivative: Derivative
    """It reads positions among all the operation's results."""
    skips_nan: bool
    reducer: Reducer | None
    """If it is a user's."""

    @property
    def reads_value(self) -> bool:
        return self.derivative.reads_value or self.skips_nan


Terms = Sequence[tuple[ResultDerivative, int]]
"""Derivatives, each with the gradient or tangent that it multiplies."""


class Values:
    def __init__(
        self, reduction: ReduceArguments, record: Record, derivatives: Sequence[ResultDerivative]
    ) -> None:
        self.reduction, self.record, self.derivatives = reduction, record, derivatives
        self.operand_count = len(record.inputs) - reduction.masked
        self.masks = record.inputs[self.operand_count :]
        shapes = [spec.shape for spec in record.input_specs]
        self.labelling = reduction.labelling([len(shape) for shape in shapes])
        sizes = self.labelling.sizes(shapes)
        self.shape = tuple([sizes[axis] for axis in range(len(sizes) - 1)])
        self.length = math.prod([self.shape[axis] for axis in reduction.axes])
        self.dtype = dtypes.accumulator(reduction.values_dtype(record.dtypes))

    def operands(self, terms: Terms) -> Sequence[int]:
        """None are saved where no term reads them."""
        is_read = self.reduction.map is not None or any(each.reads_value for each, _ in terms)
        return self.record.inputs[: self.operand_count * is_read]

    def aligned(self, result: Tensor) -> Tensor:
        """With the values' rank, as with `keepdim`."""
        for axis in () if self.reduction.keepdim else self.reduction.axes:
            result = result.unsqueeze(axis)
        return result

    def expanded(self, result: Tensor) -> Tensor:
        return self.aligned(result).expand(self.shape)

    def number(self, name: str, like: Any) -> Tensor:
        """One of `NUMBERS`, as a tensor that broadcasts to the values."""
        if name == "count":
            return like.new_full((), self.length, dtype=torch.int64)
        if name != "index":
            number = getattr(self.reduction.numbers, name)
            return like.new_full((), number, dtype=self.dtype.to_real())
        count = self.length
        dtype = torch.int32 if isinstance(count, int) and count < 2**31 else torch.int64
        shape = [n if axis in self.reduction.axes else 1 for axis, n in enumerate(self.shape)]
        indices = torch.arange(count, dtype=dtype, device=like.device).view(shape)
        return like.from_local(indices, like.device_mesh) if is_sharded(like) else indices

    def as_read(self, read: int | str, like: int) -> int:
        """The graph's value for what a formula reads. A result with no derivative is a constant."""
        graph = self.record.graph
        if isinstance(read, str):
            return graph.call(partial(self.number, read), like)
        result = self.record.results[read]
        if all(each.result != read for each in self.derivatives):
            result = graph.call(Tensor.detach, result)
        return graph.call(self.aligned, result)

    def sum(self, dtype: torch.dtype, **fields: Any) -> Any:
        """An operation that adds terms of the values' shape, by default over the same axes."""
        reduction = self.reduction
        plain = ("sum",), reduction.axes, reduction.keepdim, dtype, False, reduction.is_invariant
        return type(reduction)(*plain)._replace(**fields)
