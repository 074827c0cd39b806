"""The numbers that a call gives its statistics, as run-time arguments of a kernel."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tritensor.compat import torch_internals
from tritensor.core import dtypes
from tritensor.core.program import Int32, Int64, Integer
from tritensor.reducers.reducer import Parameters, Statistic

_FORMATS = {
    torch.float32: "<f",
    torch.float64: "<d",
    torch.int32: "<i",
    torch.int64: "<q",
    torch.uint64: "<Q",
}


class Numbers(NamedTuple):
    correction: float = 1
    order: float = 2
    initial: float | None = None

    def read_by(self, statistics: Iterable[Statistic], values: torch.dtype) -> Parameters:
        def argument(statistic: Statistic) -> Integer:
            if statistic.parameter == "initial" and self.initial is not None:
                return bits(_as_value_of(values, self.initial), statistic.value_dtype)
            return bits(getattr(self, statistic.parameter))

        return Parameters(**{s.parameter: argument(s) for s in statistics if s.parameter})

    def for_formulas(self) -> tuple[Integer, Integer]:
        return bits(self.correction), bits(self.order)


@triton.jit
def as_floats(numbers: tl.tuple, ELEMENT: tl.constexpr) -> tl.tuple:
    """In a kernel, what `for_formulas` gave."""
    correction, order = [n.to(tl.float64, bitcast=True).to(ELEMENT.working) for n in numbers]
    return correction, order


def bits(number: float, dtype: torch.dtype = torch.float64) -> Integer:
    data = struct.pack(_FORMATS[dtype], number)
    return (Int32 if len(data) == 4 else Int64).from_bytes(data, "little", signed=True)


def _as_value_of(dtype: torch.dtype, number: float) -> float:
    if not dtypes.is_integral(dtype):
        with torch_internals.without_dispatch_modes():  # A tracer would take it into its graph.
            return torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype).item()
    low, high = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    if not low <= number <= high or number % 1:
        raise ValueError(f"initial={number} is not a value of {dtype}")
    return int(number)
