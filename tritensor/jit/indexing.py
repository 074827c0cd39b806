"""Turns a flat index over a group of axes into memory offsets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import triton
import triton.language as tl

from tritensor.core.layout import Axes, count
from tritensor.core.program import Int32, Int64, Integer, UInt32

# Half the range of int32, so that padding lanes and a loop's last step cannot overflow.
NARROW_LIMIT = 2**30


class Group(NamedTuple):
    """A group of axes as a kernel argument."""

    total: Any
    divisors: Any
    """(size, multiplier, shift) of every axis but the slowest."""
    strides: Any
    """For each tensor, its stride along each axis."""


class View(NamedTuple):
    """The axes of a batch of matrices, as a kernel argument."""

    batch: Group
    first: Group
    second: Group


def index_type(limit: int) -> type[Integer]:
    return Int32 if limit < NARROW_LIMIT else Int64


def sized_integer(value: int, limit: int | None = None) -> Integer:
    """An argument of the type that holds numbers up to `limit`, or else up to its own value."""
    return index_type(value if limit is None else limit)(value)


def group_argument(axes: Axes, extents: Sequence[int]) -> Group:
    """`axes` for tensors that span `extents` elements."""
    total = sized_integer(count(axes))
    divisors = tuple([_divisor(axis.size, type(total)) for axis in axes[:-1]])
    # A stride's type makes the product 64-bit where the index alone would not be.
    by_tensor = zip(extents, zip(*[axis.strides for axis in axes], strict=True), strict=False)
    strides = tuple([tuple(map(index_type(extent), steps)) for extent, steps in by_tensor])
    return Group(total, divisors, strides)


def _divisor(size: int, total_type: type[Integer]) -> tuple[Integer, ...]:
    if total_type is Int64:
        return (Int64(size),)
    # (n * multiplier) >> shift equals n // size for every n below 2**31.
    shift = 31 + (size - 1).bit_length()
    return Int32(size), UInt32(-(-(1 << shift) // size)), UInt32(shift)


@triton.jit
def coordinates(index: tl.tensor, group: Group) -> tl.tuple:
    """The position along each axis of `group`, fastest first."""
    digits: tl.tuple = ()
    for axis in tl.static_range(len(group.divisors)):
        quotient = _divide(index, group.divisors[axis])
        digits += (index - quotient * group.divisors[axis][0],)
        index = quotient
    return digits + (index,)


@triton.jit
def _divide(index: tl.tensor, divisor: tl.tuple) -> tl.tensor:
    if len(divisor) == 1:
        return index // divisor[0]
    else:
        product = index.to(tl.uint32).to(tl.uint64) * divisor[1].to(tl.uint64)
        return (product >> divisor[2].to(tl.uint64)).to(tl.int32)


@triton.jit
def offsets(index: tl.tensor, group: Group) -> tl.tuple:
    """For each tensor of `group`, the offset in elements of a flat index."""
    digits = coordinates(index, group)
    return [_offset(digits, strides) for strides in group.strides]


@triton.jit
def _offset(digits: tl.tuple, strides: tl.tuple) -> tl.tensor:
    offset = digits[0] * strides[0]
    for axis in tl.static_range(1, len(strides)):
        offset += digits[axis] * strides[axis]
    return offset


@triton.jit
def add_offsets(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    """Tensor by tensor, for as many tensors as `a` has."""
    total: tl.tuple = ()
    for tensor in tl.static_range(len(a)):
        total += (a[tensor] + b[tensor],)
    return total


@triton.jit
def whole_vectors(index: tl.tensor, total: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """`index < total` for a total that VECTOR divides, in a form that keeps accesses wide."""
    return index < total // VECTOR * VECTOR


@triton.jit
def locate(
    view: View, corner: tl.tuple, SHAPE: tl.constexpr, VECTOR: tl.constexpr, AXIS: tl.constexpr
) -> tl.tuple:
    """Each tensor's offsets for a tile, and a mask that suits vectors along AXIS."""
    first = corner[1] + tl.arange(0, SHAPE[0])[:, None]
    second = corner[2] + tl.arange(0, SHAPE[1])[None, :]
    inside = whole_vectors(first, view.first.total, 1 if AXIS else VECTOR)
    inside &= whole_vectors(second, view.second.total, VECTOR if AXIS else 1)
    at = add_offsets(offsets(corner[0], view.batch), offsets(first, view.first))
    return add_offsets(at, offsets(second, view.second)), inside
