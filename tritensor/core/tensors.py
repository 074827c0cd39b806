"""The one description of a tensor, and how it is read from real and from traced tensors."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from tritensor.core import dtypes

VECTOR_BYTES = 16  # The widest load or store of one thread.
MAX_AXES = 64
_UNKNOWN_SIZE = 64  # Stands for a size that depends on data.

Shape = tuple[int, ...]

Layout = tuple[int, ...]
"""The axes of a dense tensor, fastest first."""


class TensorSpec(NamedTuple):
    """All that a plan may know about a tensor."""

    shape: Shape
    strides: tuple[int, ...]
    dtype: torch.dtype
    misalignment: int = 0
    """Bytes from the 16-byte boundary before the first element to that element."""
    storage_misalignment: int = 0
    negated: bool = False
    conjugated: bool = False
    device: int | torch.device | None = None
    """A GPU's index, or any other device. None for a tensor that is not made yet."""
    has_address: bool = True

    @classmethod
    def dense(
        cls, shape: Sequence[int], dtype: torch.dtype, layout: Iterable[int] | None = None
    ) -> Self:
        """A new tensor, row-major by default."""
        strides, stride = [0] * len(shape), 1
        for axis in reversed(range(len(shape))) if layout is None else layout:
            strides[axis] = stride
            stride *= shape[axis] or 1
        return cls(tuple(shape), tuple(strides), dtype)

    @property
    def extent(self) -> int:
        """Elements of storage from the first element to the last, inclusive."""
        extent = 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            extent += (size - 1) * stride
        return 0 if 0 in self.shape else extent

    @property
    def footprint(self) -> int:
        """Bytes that reading every distinct element moves."""
        footprint = self.dtype.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            footprint *= size if stride else 1
        return footprint

    @property
    def lacks_memory(self) -> bool:
        return not self.has_address and 0 not in self.shape

    def broadcast_strides(self, shape: Sequence[int], role: str) -> list[int]:
        """Strides of this tensor expanded to `shape`; `role` names it in the error."""
        missing = len(shape) - len(self.shape)
        if self.shape != shape and (
            missing < 0
            or any(n not in (1, full) for n, full in zip(self.shape, shape[missing:], strict=True))
        ):
            raise RuntimeError(
                f"{role} of shape {tuple(self.shape)} does not broadcast to {tuple(shape)}"
            )
        pairs = zip(self.shape, self.strides, strict=True)
        return [0] * missing + [0 if size == 1 else stride for size, stride in pairs]

    def concrete(self) -> "TensorSpec":
        """With numbers in place of symbolic sizes and strides."""
        return TensorSpec(concrete_shape(self.shape), tuple(map(example, self.strides)), self.dtype)


_new_tuple = tuple.__new__  # A named tuple's constructor takes as long as all the queries.


def spec_of(tensor: Tensor) -> TensorSpec:
    """Of a tensor with data. Every warm call asks, so this is made of the cheapest queries."""
    try:
        address, strides, dtype = tensor.data_ptr(), tensor.stride(), tensor.dtype
        shape, offset = tensor.shape, tensor.storage_offset()
    except RuntimeError as error:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise NotImplementedError(
            f"tritensor needs a dense tensor with memory of its own, got a {kind} one: {error}"
        ) from None
    storage = address - offset * dtype.itemsize if offset else address
    fields = (
        shape,
        strides,
        dtype,
        address % VECTOR_BYTES,
        storage % VECTOR_BYTES,
        tensor.is_neg(),
        dtype.is_complex and tensor.is_conj(),
        tensor.get_device() if tensor.is_cuda else tensor.device,
        storage > 0,
    )
    return _new_tuple(TensorSpec, fields)


def traced_spec_of(tensor: Tensor) -> TensorSpec:
    """Of any tensor, without its place in memory. Sizes and strides may be symbolic."""
    return TensorSpec(tensor.shape, tensor.stride(), tensor.dtype)


def require_served(specs: Iterable[TensorSpec]) -> None:
    for spec in specs:
        dtypes.require_served(spec.dtype)
        if (rank := len(spec.shape)) > MAX_AXES:
            raise RuntimeError(f"got a tensor with {rank} axes; the limit is {MAX_AXES}")
        if spec.misalignment % spec.dtype.itemsize:
            raise RuntimeError(f"a {spec.dtype} tensor starts in the middle of an element")


def one_device(places: Iterable[Any]) -> torch.device:
    """Each place is a device, or a GPU's index."""
    devices = [torch.device("cuda", p) if type(p) is int else p for p in dict.fromkeys(places)]
    if len(devices) > 1:
        raise RuntimeError(
            f"expected all tensors on one device, got {' and '.join(map(str, devices))}"
        )
    return devices[0]


def is_sharded(tensor: Tensor) -> bool:
    module = sys.modules.get("torch.distributed.tensor")  # Importing it takes a second.
    return module is not None and isinstance(tensor, module.DTensor)


def example(size: Any) -> int:
    """The value that a symbolic size or stride has in the call that is being traced."""
    if isinstance(size, int):
        return size
    return _UNKNOWN_SIZE if size.node.hint is None else int(size.node.hint)


def concrete_shape(shape: Sequence[Any]) -> Shape:
    """Sizes to plan with. A plan holds for other sizes too, unless one becomes or stops being 1."""
    return tuple([size if type(size) is int else _guarded(size) for size in shape])


def _guarded(size: Any) -> int:
    if isinstance(size, Tensor):
        raise RuntimeError("torch.jit.trace cannot record tritensor; use torch.compile")
    # Imported here, since it takes a second, and tracing has loaded it already.
    from torch.fx.experimental.symbolic_shapes import guard_or_false

    return 1 if guard_or_false(size == 1) else example(size)


def layout_of(strides: Sequence[Any]) -> Layout:
    """The layout of a dense tensor like one with these strides. Broadcast axes go last."""
    steps = [example(stride) or float("inf") for stride in strides]
    return tuple(sorted(range(len(steps)), key=lambda axis: (steps[axis], -axis)))
