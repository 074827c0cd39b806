"""Tensors and their axes as plain data, for planning without touching memory."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import torch

VECTOR_BYTES = 16  # The widest load or store of one thread.
SECTOR_BYTES, CACHE_LINE_BYTES = 32, 128
MAX_AXES = 64
_LONG_AXIS = 512


class TensorSpec(NamedTuple):
    """All that a plan may know about a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    misalignment: int = 0
    """Bytes from the 16-byte boundary before the first element to that element."""
    storage_misalignment: int = 0
    negated: bool = False
    conjugated: bool = False

    @classmethod
    def dense(
        cls, shape: Sequence[int], dtype: torch.dtype, order: Iterable[int] | None = None
    ) -> Self:
        """A new tensor whose axes, fastest first, lie in `order` (row-major by default)."""
        order = list(reversed(range(len(shape))) if order is None else order)
        strides = dict(zip(order, dense_strides([shape[axis] for axis in order]), strict=True))
        return cls(tuple(shape), tuple(strides[axis] for axis in range(len(shape))), dtype)

    @property
    def extent(self) -> int:
        """Elements of storage from the first element to the last, inclusive."""
        if 0 in self.shape:
            return 0
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    @property
    def footprint(self) -> int:
        """Bytes that reading every distinct element moves."""
        distinct = (n for n, step in zip(self.shape, self.strides, strict=True) if step)
        return math.prod(distinct) * self.dtype.itemsize

    def broadcast_strides(self, shape: Sequence[int], role: str) -> tuple[int, ...]:
        """Strides of this tensor expanded to `shape`; `role` names it in the error."""
        missing = len(shape) - len(self.shape)
        if missing < 0 or any(
            own not in (1, full) for own, full in zip(self.shape, shape[missing:], strict=True)
        ):
            raise RuntimeError(
                f"{role} of shape {tuple(self.shape)} does not broadcast to {tuple(shape)}"
            )
        own_strides = (0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True))
        return (0,) * missing + tuple(own_strides)


class Axis(NamedTuple):
    """An axis that several tensors share, with the stride of each along it."""

    size: int
    strides: tuple[int, ...]


Axes = tuple[Axis, ...]
"""A group of axes, fastest first, that a kernel walks with one flat index."""


def largest(specs: Sequence[TensorSpec]) -> int:
    """The position of the tensor with the most bytes to read."""
    return max(range(len(specs)), key=lambda i: specs[i].footprint)


def count(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def dense_strides(sizes: Sequence[int], unit: int = 1) -> tuple[int, ...]:
    """Strides that pack axes of these sizes, fastest first."""
    return tuple(unit * math.prod(max(n, 1) for n in sizes[:i]) for i in range(len(sizes)))


def merge(axes: Iterable[Axis], tensors: int) -> Axes:
    """Drop axes of size 1 and join neighbours that every tensor steps through evenly.

    The result has at least one axis, so that kernels need no case for an empty group.
    """
    merged: list[Axis] = []
    for axis in axes:
        if axis.size == 0:
            return (Axis(0, (0,) * tensors),)
        if axis.size == 1:
            continue
        if merged and axis.strides == tuple(merged[-1].size * s for s in merged[-1].strides):
            merged[-1] = Axis(merged[-1].size * axis.size, merged[-1].strides)
        else:
            merged.append(axis)
    return tuple(merged) or (Axis(1, (0,) * tensors),)


def select(axes: Iterable[Axis], tensors: Sequence[int]) -> Axes:
    """The same flat index over fewer tensors, for which more neighbours may merge."""
    own = (Axis(axis.size, tuple(axis.strides[i] for i in tensors)) for axis in axes)
    return merge(own, len(tensors))


def vector_width(spec: TensorSpec, tensor: int, along: Axis, others: Iterable[Axis]) -> int:
    """How many neighbours along an axis always form one aligned access of a tensor.

    `tensor` is its position in the axes' strides, and `others` are all its other axes.
    """
    if along.strides[tensor] != 1:
        return 1
    itemsize = spec.dtype.itemsize
    strides = (axis.strides[tensor] for axis in others)
    return math.gcd(VECTOR_BYTES // itemsize, spec.misalignment // itemsize, along.size, *strides)


def coarse_vector_width(spec: TensorSpec, tensor: int, along: Axis, others: Iterable[Axis]) -> int:
    """`vector_width`, but 16 bytes, 4 or one element along a long axis.

    Such an axis may change its length at every call, and each width is a kernel to compile.
    """
    width, itemsize = vector_width(spec, tensor, along, others), spec.dtype.itemsize
    if along.size < _LONG_AXIS or width * itemsize == VECTOR_BYTES:
        return width
    return max(4 // itemsize, 1) if width * itemsize >= 4 else 1


def broadcast_shapes(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """As `torch.broadcast_shapes`, whose first call takes a second to import SymPy."""
    backwards = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    sizes = [set(own) - {1} or {1} for own in backwards]
    if any(len(own) > 1 for own in sizes):
        raise RuntimeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(own.pop() for own in reversed(sizes))


def wrap_axes(dims: Sequence[int], rank: int) -> tuple[int, ...]:
    """Check a user's axis numbers and count them all from the front."""
    bound = max(rank, 1)  # As in torch, a scalar accepts axes 0 and -1.
    for dim in dims:
        if isinstance(dim, bool) or not isinstance(dim, int):
            raise TypeError(f"an axis must be an int, got {dim!r}")
        if not -bound <= dim < bound:
            raise IndexError(
                f"axis {dim} is out of range for a tensor with {rank} axes "
                f"(expected {-bound} to {bound - 1})"
            )
    wrapped = tuple(dim % bound for dim in dims)
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"axes {tuple(dims)} name the same axis more than once")
    return wrapped


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def ceil_power_of_2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def floor_power_of_2(n: int) -> int:
    return 1 << (max(n, 1).bit_length() - 1)
