"""Converts between stored elements and the values that kernels compute with.

A value is a tensor of at least 32 bits an element, or a (real, imaginary) pair of them.
"""

from typing import Self, TypeAlias

import torch
import triton
import triton.language as tl

from tritensor.core import device, dtypes
from tritensor.core.tensors import TensorSpec
from tritensor.jit.static import Static

Value: TypeAlias = tl.tensor  # noqa: UP040 - Triton cannot compile the other kind of alias.

INTERPRETED = tl.constexpr(device.INTERPRETED)


class Element(Static):
    """How the elements of a tensor are stored."""

    dtype: torch.dtype
    negated: bool = False
    conjugated: bool = False
    native_float8: bool = False

    @classmethod
    def of(cls, spec: TensorSpec, gpu: device.Device) -> Self:
        native_float8 = spec.dtype in dtypes.FLOAT8 and gpu.has_float8
        return cls(spec.dtype, spec.negated, spec.conjugated, native_float8)

    @property
    def name(self) -> str:
        return dtypes.name(self.dtype)

    @property
    def is_complex(self) -> bool:
        return self.dtype.is_complex

    @property
    def storage(self) -> tl.dtype:
        return dtypes.STORAGE[self.dtype]

    @property
    def working(self) -> tl.dtype:
        return dtypes.STORAGE[dtypes.working(self.dtype).to_real()]


@triton.jit
def as_value(parts: tl.tuple) -> Value:
    if len(parts) == 1:
        return parts[0]
    else:
        return parts


@triton.jit
def as_parts(value: Value) -> tl.tuple:
    if isinstance(value, tl.tensor):
        return (value,)
    else:
        return value


@triton.jit
def broadcast(value: Value, SHAPE: tl.constexpr) -> Value:
    return as_value([tl.broadcast_to(part, SHAPE) for part in as_parts(value)])


@triton.jit
def decode(stored: tl.tensor, ELEMENT: tl.constexpr) -> Value:
    """The value of what `memory.load` returns."""
    if ELEMENT.name == "complex64":
        real, imaginary = stored.to(tl.uint32), (stored >> 32).to(tl.uint32)
        pair = real.to(tl.float32, bitcast=True), imaginary.to(tl.float32, bitcast=True)
        return _apply_signs(pair, ELEMENT)
    elif ELEMENT.is_complex:
        return _apply_signs(stored, ELEMENT)
    elif ELEMENT.negated:
        return negate(widen(stored, ELEMENT))
    else:
        return widen(stored, ELEMENT)


@triton.jit
def encode(value: Value, ELEMENT: tl.constexpr) -> tl.tensor:
    """The elements to store for a value: the inverse of `decode`."""
    if ELEMENT.name == "complex64":
        pair = _apply_signs(convert(value, ELEMENT), ELEMENT)
        real, imaginary = [part.to(tl.uint32, bitcast=True).to(tl.uint64) for part in pair]
        return real | imaginary << 32
    elif ELEMENT.is_complex:
        return _apply_signs(convert(value, ELEMENT), ELEMENT)
    elif ELEMENT.negated:
        return narrow(negate(value), ELEMENT)
    else:
        return narrow(value, ELEMENT)


@triton.jit
def convert(value: Value, ELEMENT: tl.constexpr) -> Value:
    """The value after a cast to another dtype, with the rounding and wrapping of torch's `to`."""
    if isinstance(value, tl.tensor):
        if ELEMENT.is_complex:
            real = value.to(ELEMENT.working)
            return real, tl.zeros_like(real)
        else:
            return widen(narrow(value, ELEMENT), ELEMENT)
    elif ELEMENT.is_complex:
        return value[0].to(ELEMENT.working), value[1].to(ELEMENT.working)
    elif ELEMENT.name == "bool":
        return ((value[0] != 0) | (value[1] != 0)).to(ELEMENT.working)
    else:
        return widen(narrow(value[0], ELEMENT), ELEMENT)


@triton.jit
def negate(x: tl.tensor) -> tl.tensor:
    return x * tl.full((), -1, x.dtype)  # Triton's -x is 0 - x, which loses the sign of zero.


@triton.jit
def _apply_signs(pair: tl.tuple, ELEMENT: tl.constexpr) -> tl.tuple:
    real, imaginary = pair
    if ELEMENT.negated:
        real = negate(real)
    if ELEMENT.negated != ELEMENT.conjugated:
        imaginary = negate(imaginary)
    return real, imaginary


@triton.jit
def widen(stored: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    if ELEMENT.name == "float8_e4m3fn" or ELEMENT.name == "float8_e5m2":
        return float8_to_half(stored, ELEMENT).to(tl.float32)
    elif ELEMENT.name == "bfloat16":
        return from_bfloat16(stored)
    else:
        return stored.to(ELEMENT.working)


@triton.jit
def narrow(value: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    if ELEMENT.name == "bool":
        return (value != 0).to(tl.uint8)
    elif ELEMENT.name == "bfloat16":
        return to_bfloat16(value.to(tl.float32))
    elif ELEMENT.name == "float8_e5m2":
        # Only selections return float8, so the value is one of its own and needs no rounding.
        return (value.to(tl.float16).to(tl.uint16, bitcast=True) >> 8).to(tl.uint8)
    elif ELEMENT.name == "float8_e4m3fn":
        bits = (value * (1 / 256)).to(tl.float16).to(tl.uint16, bitcast=True)
        byte = (bits >> 8) & 0x80 | (bits >> 7) & 0x7F
        return tl.where(value != value, 0x7F, byte).to(tl.uint8)
    elif value.dtype.is_floating() and ELEMENT.storage.is_int():
        return value.to(tl.int64).to(ELEMENT.storage)  # Wraps, where a direct cast saturates.
    else:
        return value.to(ELEMENT.storage)


@triton.jit
def float8_to_half(stored: tl.tensor, ELEMENT: tl.constexpr) -> tl.tensor:
    if ELEMENT.name == "float8_e5m2":
        return (stored.to(tl.uint16) << 8).to(tl.float16, bitcast=True)
    elif ELEMENT.native_float8:
        return stored.to(tl.float8e4nv, bitcast=True).to(tl.float16)
    else:
        # In float16's fields, the exponent is biased by 8 too much.
        bits = stored.to(tl.uint16)
        half = ((bits & 0x80) << 8 | (bits & 0x7F) << 7).to(tl.float16, bitcast=True) * 256
        return tl.where((bits & 0x7F) == 0x7F, float("nan"), half).to(tl.float16)


@triton.jit
def from_bfloat16(stored: tl.tensor) -> tl.tensor:
    if INTERPRETED:  # Its own conversion misreads subnormals.
        bits = stored.to(tl.uint16, bitcast=True).to(tl.uint32)
        return (bits << 16).to(tl.float32, bitcast=True)
    else:
        return stored.to(tl.float32)


@triton.jit
def to_bfloat16(value: tl.tensor) -> tl.tensor:
    if INTERPRETED:  # Its own conversion truncates.
        bits = value.to(tl.uint32, bitcast=True)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        rounded = tl.where(value != value, 0x7FC0, nearest_even)
        return rounded.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    else:
        return value.to(tl.bfloat16)
