"""Takes other libraries' arrays, such as CuPy's and JAX's, as tensors over the same memory."""

from typing import Any

import torch
from torch import Tensor


def as_tensor(array: Any) -> Tensor:
    if isinstance(array, Tensor):
        if array.is_nested or array.layout != torch.strided:
            kind = "nested" if array.is_nested else array.layout
            raise NotImplementedError(f"tritensor needs a dense tensor, got a {kind} one")
        return array
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"expected a torch.Tensor or a DLPack array, got {type(array).__name__}")
    strides = getattr(array, "strides", None) or ()
    if any(stride < 0 for stride in strides):  # torch.from_dlpack would abort the process.
        raise ValueError(f"got an array with negative strides {strides}; pass a copy of it")
    return torch.from_dlpack(array)


def as_writable(array: Any) -> Tensor:
    """torch has no read-only tensors, so the array's own interface is asked."""
    tensor = as_tensor(array)
    if not isinstance(array, Tensor):
        name = "__cuda_array_interface__" if tensor.is_cuda else "__array_interface__"
        interface = getattr(array, name, None)
        if interface is None or interface["data"][1]:
            kind = type(array).__name__
            raise ValueError(f"out= ({kind}) is read-only, or does not say that it is writable")
        if not tensor.numel():
            raise ValueError(f"out= ({type(array).__name__}) is empty, and cannot be resized")
    return tensor
