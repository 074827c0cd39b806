"""Adds steps along a scan's axis to its derivative's graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tritensor.core import dtypes
from tritensor.core.operation import Record
from tritensor.ops.scan.arguments import ScanArguments


class Steps:
    def __init__(self, scan: ScanArguments, record: Record, keys: Sequence[int]) -> None:
        """The record leaves out the scan's key. If there is one, no step crosses its segments."""
        self.forward, self.record, self.keys, self.call = scan, record, keys, record.graph.call
        self.dtype = dtypes.accumulator(scan.reduction.values_dtype(record.dtypes))
        rank = max(len(spec.shape) for spec in record.input_specs)
        self._axis = scan.reduction.axes[0] - rank if rank else -1

    def scan(self, statistic: str, inputs: Sequence[int], dtype: torch.dtype, **fields: Any) -> int:
        forward = self.forward
        reduction = forward.reduction._replace(statistics=(statistic,), dtype=dtype, layout=None)
        scan: Any = type(forward)(reduction, forward.reverse, is_keyed=forward.is_keyed)
        return self.record.graph.apply(scan._replace(**fields), [*inputs, *self.keys])[0]

    def values(self) -> int:
        dtype = self.forward.reduction.dtype or self.record.dtypes[0]
        return self.call(lambda x: x.to(dtype), self.record.inputs[0])

    def previous(self, value: int, first: float) -> int:
        return self.call(partial(self.shifted, not self.forward.reverse, first), value, *self.keys)

    def next(self, value: int, last: float) -> int:
        return self.call(partial(self.shifted, self.forward.reverse, last), value, *self.keys)

    def shifted(self, is_upwards: bool, fill: Any, tensor: Tensor, *keys: Tensor) -> Tensor:
        """By one position along the axis. `fill` is a number, or without keys a tensor."""
        first = self.first(tensor)
        end = fill.expand_as(first) if isinstance(fill, Tensor) else torch.full_like(first, fill)
        if not self.varies(tensor):
            return end
        rest = tensor.narrow(self._axis, int(not is_upwards), tensor.shape[self._axis] - 1)
        result = torch.cat((end, rest) if is_upwards else (rest, end), self._axis)
        return (
            result.where(keys[0] == self.shifted(is_upwards, -1, *keys), fill) if keys else result
        )

    def first(self, tensor: Tensor) -> Tensor:
        start = -1 if self.forward.reverse else 0
        return tensor.narrow(self._axis, start, 1) if self.varies(tensor) else tensor

    def varies(self, tensor: Tensor) -> bool:
        return tensor.dim() >= -self._axis and tensor.shape[self._axis] > 1
