"""A call's kernel launches as data, with numbers where the tensors' addresses will go.

The tensors are numbered as the call's operands, its results and its epilogue's inputs. One scratch
buffer comes last.

A kernel's arguments are trees of tuples. `Integer` leaves are passed at run time; any other leaf is
compiled in. So the code that builds a launch decides what a kernel is specialised on, and a new
size alone never compiles a new kernel.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from tritensor.core.tensors import TensorSpec

SCRATCH = -1
SCRATCH_ALIGNMENT = 256


class Pointer(NamedTuple):
    tensor: int
    dtype: torch.dtype
    offset: int = 0
    """Bytes from the tensor's first element."""

    def advanced(self, elements: int) -> "Pointer":
        return Pointer(self.tensor, self.dtype, self.offset + elements * self.dtype.itemsize)


class Descriptor(NamedTuple):
    """An array that the tensor memory accelerator (TMA) copies in blocks."""

    base: Pointer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]

    def over(self, base: Any) -> TensorDescriptor:
        """Triton's own, for a tensor or whatever else has a `data_ptr` and a `dtype`."""
        return TensorDescriptor(base, self.shape, self.strides, list(self.block))


class Integer(int):
    """A run-time argument."""

    __slots__ = ()
    type_name: str


class Int32(Integer):
    __slots__ = ()
    type_name = "i32"


class UInt32(Integer):
    __slots__ = ()
    type_name = "u32"


class Int64(Integer):
    __slots__ = ()
    type_name = "i64"


Buffer = tuple[Pointer, ...] | Descriptor


class Launch(NamedTuple):
    kernel: triton.JITFunction
    grid: tuple[int, int]
    buffers: tuple[Buffer, ...]
    """The kernel's leading parameters, which are the only ones that change between calls."""
    arguments: dict[str, Any]
    block_size: int
    stages: int = 1
    resident_blocks: int = 0
    """If given, ptxas shares an SM's registers among this many blocks. Left alone, it saves some
    by delaying loads, or spends a few too many on a kernel's last lines."""
    fuses: bool = True
    """Whether multiplies and adds may fuse. Which ones do differs between variants of a kernel."""

    @property
    def ordered_arguments(self) -> list[Any]:
        return [self.arguments[name] for name in self.kernel.arg_names[len(self.buffers) :]]


class Program(NamedTuple):
    launches: tuple[Launch, ...]
    operand_count: int
    results: tuple[TensorSpec, ...]
    scratch_bytes: int

    def without_fusing(self) -> "Program":
        return self._replace(launches=tuple(each._replace(fuses=False) for each in self.launches))


class Scratch:
    """Lays out a program's temporary arrays in its one scratch buffer."""

    def __init__(self) -> None:
        self.size = 0

    def reserve(self, elements: int, dtype: torch.dtype) -> Pointer:
        offset = self.size + -self.size % SCRATCH_ALIGNMENT
        self.size = offset + elements * dtype.itemsize
        return Pointer(SCRATCH, dtype, offset)


def tensor_pointers(
    inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
) -> tuple[tuple[Pointer, ...], tuple[Pointer, ...]]:
    pointers = tuple([Pointer(i, spec.dtype) for i, spec in enumerate((*inputs, *outputs))])
    return pointers[: len(inputs)], pointers[len(inputs) :]
