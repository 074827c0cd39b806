"""A call's kernel launches as data, with slots where the tensors' addresses will go.

The slots are the call's operands, its results, its epilogue's inputs and one scratch buffer.

A kernel's arguments are trees of tuples. `Pointer`, `Descriptor` and `Integer` leaves are passed
at run time; any other leaf is compiled in. So the code that builds a launch decides what a
kernel is specialised on, and a new size alone never compiles a new kernel.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from tritensor.layout import TensorSpec

SCRATCH_SLOT = -1
SCRATCH_ALIGNMENT = 256


@dataclass(frozen=True)
class Pointer:
    slot: int
    dtype: torch.dtype
    offset: int = 0
    """Bytes from the slot's first element."""

    def advanced(self, elements: int) -> "Pointer":
        return Pointer(self.slot, self.dtype, self.offset + elements * self.dtype.itemsize)


@dataclass(frozen=True)
class Descriptor:
    """An array that the tensor memory accelerator (TMA) copies in blocks."""

    base: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]

    def over(self, base: Any) -> TensorDescriptor:
        """Triton's own, for a tensor or whatever else has a `data_ptr` and a `dtype`."""
        return TensorDescriptor(base, self.shape, self.strides, list(self.block))


@dataclass(frozen=True)
class Integer:
    value: int
    type: str = "i32"


@dataclass(frozen=True)
class Launch:
    kernel: triton.JITFunction
    grid: tuple[int, int]
    buffers: tuple[tuple[Pointer, ...] | Descriptor, ...]
    """The kernel's leading parameters, which are the only ones that change between calls."""
    arguments: dict[str, Any]
    block_size: int
    stages: int = 1
    spends_registers: bool = False
    """Whether ptxas may use all registers. Left alone, it saves some by delaying loads."""
    fuses: bool = True
    """Whether multiplies and adds may fuse. Which ones do differs between variants of a kernel."""


@dataclass(frozen=True)
class Program:
    launches: tuple[Launch, ...]
    operand_count: int
    results: tuple[TensorSpec, ...]
    scratch_bytes: int


class Scratch:
    """Lays out a program's temporary arrays in its one scratch buffer."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, elements: int, dtype: torch.dtype) -> Pointer:
        offset = self.size + -self.size % SCRATCH_ALIGNMENT
        self.size = offset + elements * dtype.itemsize
        return Pointer(SCRATCH_SLOT, dtype, offset)


def slot_pointers(
    inputs: tuple[TensorSpec, ...], outputs: tuple[TensorSpec, ...]
) -> tuple[tuple[Pointer, ...], tuple[Pointer, ...]]:
    pointers = tuple(Pointer(slot, spec.dtype) for slot, spec in enumerate(inputs + outputs))
    return pointers[: len(inputs)], pointers[len(inputs) :]
