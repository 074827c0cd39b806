"""Groups of axes as plain data, for planning without touching memory."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tritensor.core.tensors import VECTOR_BYTES, TensorSpec

SECTOR_BYTES, CACHE_LINE_BYTES = 32, 128
_LONG_AXIS = 512


class Axis(NamedTuple):
    """An axis that several tensors share, with the stride of each along it."""

    size: int
    strides: tuple[int, ...]


Axes = tuple[Axis, ...]
"""A group of axes, fastest first, that a kernel walks with one flat index."""


def largest(specs: Sequence[TensorSpec]) -> int:
    """The position of the tensor with the most bytes to read."""
    return max(range(len(specs)), key=lambda i: specs[i].footprint) if len(specs) > 1 else 0


def count(axes: Iterable[Axis]) -> int:
    total = 1
    for axis in axes:
        total *= axis.size
    return total


def dense_strides(sizes: Iterable[int], unit: int = 1) -> list[int]:
    """Strides that pack axes of these sizes, fastest first."""
    strides = []
    for size in sizes:
        strides.append(unit)
        unit *= size or 1
    return strides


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
        if merged and axis.strides == tuple([merged[-1].size * s for s in merged[-1].strides]):
            merged[-1] = Axis(merged[-1].size * axis.size, merged[-1].strides)
        else:
            merged.append(axis)
    return tuple(merged) or (Axis(1, (0,) * tensors),)


def select(axes: Axes, tensors: slice) -> Axes:
    """The same flat index over fewer tensors, for which more neighbours may merge."""
    picked = tuple([Axis(size, strides[tensors]) for size, strides in axes])
    return merge(picked, len(picked[0].strides)) if len(picked) > 1 else picked


def vector_width(spec: TensorSpec, tensor: int, along: Axis, others: Iterable[Axis]) -> int:
    """How many neighbours along an axis always form one aligned access of a tensor.

    `tensor` is its position in the axes' strides, and `others` are all its other axes.
    """
    if along.strides[tensor] != 1:
        return 1
    itemsize = spec.dtype.itemsize
    strides = [axis.strides[tensor] for axis in others]
    return math.gcd(VECTOR_BYTES // itemsize, spec.misalignment // itemsize, along.size, *strides)


def coarse_vector_width(spec: TensorSpec, tensor: int, along: Axis, others: Iterable[Axis]) -> int:
    """`vector_width`, but 16 bytes, 4 or one element along a long axis.

    Such an axis may change its length at every call, and each width is a kernel to compile.
    """
    width = vector_width(spec, tensor, along, others)
    return width if along.size < _LONG_AXIS else coarsened(width, spec.dtype.itemsize)


def coarsened(width: int, itemsize: int) -> int:
    if width * itemsize == VECTOR_BYTES:
        return width
    return max(4 // itemsize, 1) if width * itemsize >= 4 else 1


def broadcast_shapes(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """As `torch.broadcast_shapes`, whose first call takes a second to import SymPy."""
    if len(shapes) == 1:
        return tuple(shapes[0])
    backwards = itertools.zip_longest(*map(reversed, shapes), fillvalue=1)
    sizes = [set(along) - {1} or {1} for along in backwards]
    if any(len(along) > 1 for along in sizes):
        raise RuntimeError(f"shapes {' and '.join(str(tuple(s)) for s in shapes)} do not broadcast")
    return tuple(along.pop() for along in reversed(sizes))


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
