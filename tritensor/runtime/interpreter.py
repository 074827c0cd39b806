"""Runs a launch on CPU tensors, in Triton's interpreter."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from tritensor.compat import triton_internals
from tritensor.core.program import SCRATCH, Descriptor, Integer, Launch, Pointer
from tritensor.runtime import signatures


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def run(launch: Launch, tensors: Sequence[Tensor]) -> None:
    def argument(leaf: Any, path: signatures.Path) -> Any:
        match leaf:
            case Descriptor(base=Pointer(number, dtype, offset)):
                base = tensors[number]
                if number == SCRATCH:
                    base = base[offset : offset + dtype.itemsize].view(dtype)
                return leaf.over(base)
            case Pointer():
                return _scalar(leaf, tensors[leaf.tensor].data_ptr() + leaf.offset, "u64")
            case Integer():
                return _scalar(leaf, int(leaf), leaf.type_name)
        return tl.constexpr(leaf) if len(path) > 1 else leaf

    # NumPy warns of the infs and NaNs that a GPU makes silently, in padding too.
    with warnings.catch_warnings(action="ignore"):
        try:
            launch.kernel[launch.grid](*signatures.map_arguments(argument, launch))
        except triton.TritonError as error:
            raise triton_internals.cause_of(error, triton_internals.OutOfRangeError) from None


def _scalar(leaf: Pointer | Integer, value: int, storage: str) -> tl.tensor:
    data = np.array([value], dtype=f"{storage[0]}{int(storage[1:]) // 8}")
    return triton_internals.interpreted_scalar(data, signatures.type_name(leaf))
