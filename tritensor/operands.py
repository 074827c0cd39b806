"""Reads the layout of a call's tensors, and refuses those that the kernels cannot serve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from tritensor import dtypes
from tritensor.layout import MAX_AXES, VECTOR_BYTES, TensorSpec

Signature = tuple[Any, ...]
"""A tensor's device, whether it has memory, then the fields of its `TensorSpec`."""

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_OVERLAP_WORK: Any = 10_000  # NumPy takes any bound, though its stubs name only -1 and 0.


def signature(tensor: Tensor) -> Signature:
    """All of a tensor that a warm call looks up, so it is made of the cheapest queries."""
    if type(tensor) not in _PLAIN_TYPES or tensor.requires_grad or forward_ad._current_level >= 0:
        _check_unusual(tensor)
    try:
        address, strides, dtype = tensor.data_ptr(), tensor.stride(), tensor.dtype
        shape = tensor.shape
    except RuntimeError as error:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise NotImplementedError(
            f"tritensor needs a dense tensor with memory of its own, got a {kind} one: {error}"
        ) from None
    storage = address - tensor.storage_offset() * dtype.itemsize
    return (
        tensor.device,
        storage > 0,
        shape,
        strides,
        dtype,
        address % VECTOR_BYTES,
        storage % VECTOR_BYTES,
        tensor.is_neg(),
        tensor.is_conj(),
    )


def of_new(shape: tuple[int, ...], like: Tensor) -> Signature:
    """The signature that `like` will have once it is given new storage of this shape."""
    dense = TensorSpec.dense(shape, like.dtype)
    return like.device, True, *dense._replace(negated=like.is_neg(), conjugated=like.is_conj())


def _check_unusual(tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a torch.Tensor, got {type(tensor).__name__}")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise NotImplementedError(f"tritensor does not serve {type(tensor).__name__} tensors")
    needs_gradient = tensor.requires_grad and torch.is_grad_enabled()
    if needs_gradient or forward_ad.unpack_dual(tensor).tangent is not None:
        raise RuntimeError(
            f"a tensor of shape {tuple(tensor.shape)} requires grad, and tritensor has no "
            "derivatives: call it under torch.no_grad(), or detach the tensor"
        )


def spec(tensor_signature: Signature) -> TensorSpec:
    _, _, shape, *fields = tensor_signature
    described = TensorSpec(tuple(shape), *fields)
    dtypes.require_served(described.dtype)
    if len(shape) > MAX_AXES:
        raise RuntimeError(f"got a tensor with {len(shape)} axes; the limit is {MAX_AXES}")
    if described.misalignment % described.dtype.itemsize:
        raise RuntimeError(f"a {described.dtype} tensor starts in the middle of an element")
    return described


def common_device(signatures: Sequence[Signature]) -> torch.device:
    devices = list(dict.fromkeys(device for device, *_ in signatures))
    if len(devices) > 1:
        raise RuntimeError(
            f"expected all tensors on one device, got {' and '.join(map(str, devices))}"
        )
    return devices[0]


def lacks_memory(tensor_signature: Signature) -> bool:
    _, has_memory, shape, *_ = tensor_signature
    return not has_memory and 0 not in shape


def with_memory(tensor: Tensor) -> Tensor:
    """The tensor itself, or a stand-in for one of autograd's zero tensors, which have none."""
    if not lacks_memory(signature(tensor)):
        return tensor
    if not tensor._is_zerotensor():
        raise RuntimeError(f"the storage of a tensor of shape {tuple(tensor.shape)} was freed")
    return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)


def check_out(out: Sequence[Tensor], results: Sequence[TensorSpec]) -> None:
    if len(out) != len(results):
        raise TypeError(f"out= has {len(out)} tensors, but there are {len(results)} results")
    for tensor, result in zip(out, results, strict=True):
        if tensor.dtype != result.dtype:
            raise RuntimeError(f"out= has dtype {tensor.dtype}, but the result {result.dtype}")
        if tensor.shape != result.shape and tensor.numel():
            raise RuntimeError(
                f"out= has shape {tuple(tensor.shape)}, but the result {result.shape}; "
                "only an empty out= is resized"
            )
        if lacks_memory(signature(tensor)) and not tensor.is_meta:
            raise RuntimeError(f"out= of shape {tuple(tensor.shape)} has no memory")
        if tensor.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError("out= is an inference tensor, which only inference mode may change")
        if _overlaps_itself(tensor):
            raise RuntimeError(
                f"out= of shape {tuple(tensor.shape)} and strides {tensor.stride()} overlaps itself"
            )


def check_disjoint(written: Tensor, other: Tensor) -> None:
    if _share_memory(written, other):
        raise RuntimeError(
            f"out= of shape {tuple(written.shape)} overlaps another tensor of the call, "
            f"of shape {tuple(other.shape)}"
        )


def is_same_view(a: Tensor, b: Tensor) -> bool:
    return a.data_ptr() == b.data_ptr() and signature(a) == signature(b)


def _overlaps_itself(tensor: Tensor) -> bool:
    """Whether some axis steps inside the span of the faster ones."""
    if tensor.is_contiguous():
        return False
    span = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= span:
            return True
        span += (size - 1) * stride
    return False


def _share_memory(a: Tensor, b: Tensor) -> bool:
    if a.is_meta or b.is_meta:
        return False
    first, second = a.untyped_storage(), b.untyped_storage()
    distance = second.data_ptr() - first.data_ptr()
    if not (-second.nbytes() < distance < first.nbytes() and a.numel() and b.numel()):
        return False
    try:
        return np.shares_memory(_addresses(a), _addresses(b), max_work=_OVERLAP_WORK)
    except np.exceptions.TooHardError:
        return True


def _addresses(tensor: Tensor) -> np.ndarray:
    """An array over the tensor's addresses, for NumPy's exact overlap test. It is never read."""

    class View:
        __array_interface__ = {  # noqa: RUF012
            "version": 3,
            "data": (tensor.data_ptr(), True),
            "typestr": f"|V{tensor.itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        }

    return np.asarray(View())
