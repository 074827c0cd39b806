"""Runs a launch on CPU tensors, in Triton's interpreter."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime import interpreter

from tritensor.runtime import compiler
from tritensor.runtime.device import INTERPRETED
from tritensor.runtime.program import Descriptor, Integer, Launch, Pointer


def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def run(launch: Launch, slots: Sequence[Tensor]) -> None:
    def argument(leaf: Any, path: compiler.Path) -> Any:
        match leaf:
            case Descriptor(base=Pointer(slot, dtype, offset)):
                base = slots[slot]
                if slot < 0:
                    base = base[offset : offset + dtype.itemsize].view(dtype)
                return leaf.over(base)
            case Pointer():
                return _scalar(leaf, slots[leaf.slot].data_ptr() + leaf.offset, "u64")
            case Integer():
                return _scalar(leaf, leaf.value, leaf.type)
        return tl.constexpr(leaf) if len(path) > 1 else leaf

    # NumPy warns of the infs and NaNs that a GPU makes silently, in padding too.
    with warnings.catch_warnings(action="ignore"):
        launch.kernel[launch.grid](*compiler.map_leaves(argument, compiler.parameters(launch)))


def _scalar(leaf: Pointer | Integer, value: int, storage: str) -> tl.tensor:
    """An interpreter value with the compiled signature's type, not one guessed from its size."""
    dtype = tl.str_to_ty(compiler.type_name(leaf), None)
    data = np.array([value], dtype=f"{storage[0]}{int(storage[1:]) // 8}")
    return tl.tensor(interpreter.TensorHandle(data, dtype), dtype)


def _patch_tensor(tensor: type, scope: Any) -> None:
    """Triton 3.6 takes a loop's bounds by `int()` of arrays, which NumPy refuses from 2.4 on."""
    _tritons_patch(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


if INTERPRETED and triton.__version__.startswith("3.6."):
    _tritons_patch, interpreter._patch_lang_tensor = interpreter._patch_lang_tensor, _patch_tensor
