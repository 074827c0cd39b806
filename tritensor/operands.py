"""Reads the layout of a call's tensors, and refuses those that the kernels cannot serve."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tritensor import dtypes
from tritensor.layout import MAX_AXES, VECTOR_BYTES, TensorSpec

Signature = tuple[Any, ...]
"""A tensor's GPU index or other device, whether it has memory, then its `TensorSpec`'s fields."""

_PRE_DISPATCH = torch._C.DispatchKey.PreDispatch  # type: ignore[attr-defined]
_OVERLAP_WORK: Any = 10_000  # NumPy takes any bound, though its stubs name only -1 and 0.


def is_traced(tensors: Sequence[Tensor]) -> bool:
    """Whether torch's dispatcher must see what is done: for a mode, or tensors with no data."""
    if torch._C._len_torch_dispatch_stack():
        return True
    return torch._C._dispatch_tls_is_dispatch_key_included(_PRE_DISPATCH) or any(
        tensor.is_meta
        or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        or torch._is_functional_tensor(tensor)
        for tensor in tensors
    )


def is_sharded(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # Importing it takes a second.
    return module is not None and isinstance(tensor, module.DTensor)


def signature(tensor: Tensor) -> Signature:
    """All of a tensor that a warm call looks up, so it is made of the cheapest queries."""
    try:
        address, strides, dtype = tensor.data_ptr(), tensor.stride(), tensor.dtype
        shape, offset = tensor.shape, tensor.storage_offset()
    except RuntimeError as error:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise NotImplementedError(
            f"tritensor needs a dense tensor with memory of its own, got a {kind} one: {error}"
        ) from None
    storage = address - offset * dtype.itemsize if offset else address
    return (
        tensor.get_device() if tensor.is_cuda else tensor.device,
        storage > 0,
        shape,
        strides,
        dtype,
        address % VECTOR_BYTES,
        storage % VECTOR_BYTES,
        tensor.is_neg(),
        dtype.is_complex and tensor.is_conj(),
    )


def of_new(shape: tuple[int, ...], like: Tensor) -> Signature:
    """The signature that `like` will have once it is given new storage of this shape."""
    dense = TensorSpec.dense(shape, like.dtype)
    return like.device, True, *dense._replace(negated=like.is_neg(), conjugated=like.is_conj())


def integers(values: Iterable[Any], role: str) -> tuple[int, ...]:
    """Plain ints, which look-ups can tell from the floats and bools that equal them."""
    values = tuple(values)
    for value in values:
        # Dynamo can tell that a symbolic size is an int, but not what attributes it has.
        if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
            raise TypeError(f"{role} must consist of ints, got {values}")
    return tuple(map(operator.index, values))


def spec(tensor_signature: Signature) -> TensorSpec:
    _, _, shape, *fields = tensor_signature
    if torch.jit.is_tracing():
        raise RuntimeError("torch.jit.trace cannot record tritensor; use torch.compile")
    return checked(TensorSpec(tuple(shape), *fields))


def checked(described: TensorSpec) -> TensorSpec:
    dtypes.require_served(described.dtype)
    if (rank := len(described.shape)) > MAX_AXES:
        raise RuntimeError(f"got a tensor with {rank} axes; the limit is {MAX_AXES}")
    if described.misalignment % described.dtype.itemsize:
        raise RuntimeError(f"a {described.dtype} tensor starts in the middle of an element")
    return described


def common_device(signatures: Sequence[Signature]) -> torch.device:
    places = (place for place, *_ in signatures)
    return one_device(torch.device("cuda", p) if isinstance(p, int) else p for p in places)


def one_device(devices: Iterable[torch.device]) -> torch.device:
    distinct = list(dict.fromkeys(devices))
    if len(distinct) > 1:
        raise RuntimeError(
            f"expected all tensors on one device, got {' and '.join(map(str, distinct))}"
        )
    return distinct[0]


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


def check_fit(out: Sequence[Tensor], results: Sequence[TensorSpec | Tensor]) -> None:
    if len(out) != len(results):
        raise TypeError(f"out= has {len(out)} tensors, but there are {len(results)} results")
    for tensor, result in zip(out, results, strict=True):
        if tensor.dtype != result.dtype:
            raise RuntimeError(f"out= has dtype {tensor.dtype}, but the result {result.dtype}")
        if tensor.shape != result.shape and tensor.numel():
            raise RuntimeError(
                f"out= has shape {tuple(tensor.shape)}, but the result {tuple(result.shape)}; "
                "only an empty out= is resized"
            )


def check_writable(out: Tensor) -> None:
    if lacks_memory(signature(out)) and not out.is_meta:
        raise RuntimeError(f"out= of shape {tuple(out.shape)} has no memory")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError("out= is an inference tensor, which only inference mode may change")
    if _overlaps_itself(out):
        raise RuntimeError(
            f"out= of shape {tuple(out.shape)} and strides {out.stride()} overlaps itself"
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
