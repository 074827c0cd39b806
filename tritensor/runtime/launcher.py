"""Runs a program on tensors, on a GPU or in Triton's interpreter.

Triton's own launch path derives a specialisation from the arguments at every call, which takes
longer than a small kernel runs. Here everything but the addresses is worked out once.
"""

import operator
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.runtime.interpreter import TensorHandle
from triton.tools.tensor_descriptor import TensorDescriptor

from tritensor.runtime import compiler
from tritensor.runtime.device import INTERPRETED, describe
from tritensor.runtime.program import Descriptor, Integer, Launch, Pointer, Program

Runner = Callable[[Sequence[Tensor], Sequence[Tensor] | None], Sequence[Tensor]]
"""Launches a program on a call's inputs, into the results given or else into new ones."""

_Binder = Callable[[Sequence[Any], int], Callable[[], None]]
"""Makes a launch ready for a stream, and for each slot's address or interpreted tensor."""

_BOUND_CALLS = 32  # torch's allocator hands out the same few addresses again and again.


def prepare(program: Program, device: torch.device) -> Runner:
    index = device.index

    def bind(stream: int, *slots: Any) -> list[Callable[[], None]]:
        """Slots come as inputs, results and scratch. An epilogue's inputs go after the results."""
        first, count = program.operand_count, len(program.results)
        end = len(slots) - bool(program.scratch_bytes)
        ordered = (
            slots[:first] + slots[end - count : end] + slots[first : end - count] + slots[end:]
        )
        return [binder(ordered, stream) for binder in binders]

    if INTERPRETED:
        binders = [_interpreted(launch) for launch in program.launches]
        empty, current_stream, slot_of = _empty_on_cpu, lambda index: 0, Tensor.detach
    else:
        with torch.cuda.device(index):
            binders = [_compiled(launch, device) for launch in program.launches]
        # What Inductor's generated code calls; the public forms take three times as long.
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        current_stream, slot_of = torch._C._cuda_getCurrentRawStream, Tensor.data_ptr  # type: ignore[assignment]
        bind = lru_cache(_BOUND_CALLS)(bind)

    makers = [partial(empty, spec.shape, spec.strides, spec.dtype) for spec in program.results]
    scratch = program.scratch_bytes and partial(empty, (program.scratch_bytes,), (1,), torch.uint8)

    def run(inputs: Sequence[Tensor], results: Sequence[Tensor] | None) -> Sequence[Tensor]:
        if results is None:
            results = [*map(operator.call, makers)]
        # torch's allocator orders reuse by stream and gives each captured graph its own pool, so
        # no two calls that can run at once share scratch.
        tensors = (*inputs, *results, scratch()) if scratch else (*inputs, *results)
        for launch in bind(current_stream(index), *map(slot_of, tensors)):
            launch()
        return results

    def run_on_own_gpu(
        inputs: Sequence[Tensor], results: Sequence[Tensor] | None
    ) -> Sequence[Tensor]:
        if torch._C._cuda_getDevice() == index:
            return run(inputs, results)
        with torch.cuda.device(index):
            return run(inputs, results)

    return run if INTERPRETED or torch.cuda.device_count() == 1 else run_on_own_gpu


def _compiled(launch: Launch, device: torch.device) -> _Binder:
    kernel = compiler.load(launch, describe(device), device.index)
    start, function, header = kernel.run, kernel.function, (kernel.packed_metadata, *[None] * 3)
    if triton.__version__.startswith("3.6."):
        # Its wrapper takes a microsecond to find that these kernels need no memory from it.
        start, header = start.launch, (False, start.launch_pdl, None, None, *header)
    fixed = _plain(compiler.parameters(launch)[len(launch.buffers) :])

    def binder(addresses: Sequence[int], stream: int) -> Callable[[], None]:
        buffers = [
            _tensor_descriptor(
                own, _Address(addresses[own.base.slot] + own.base.offset, own.base.dtype)
            )
            if isinstance(own, Descriptor)
            else tuple([addresses[pointer.slot] + pointer.offset for pointer in own])
            for own in launch.buffers
        ]
        return partial(start, *launch.grid, 1, stream, function, *header, *buffers, *fixed)

    return binder


def _plain(argument: Any) -> Any:
    """Triton's C code takes several times as long to read a named tuple as a plain one."""
    if isinstance(argument, tuple):
        return tuple(map(_plain, argument))
    return argument.value if isinstance(argument, Integer) else argument


class _Address(NamedTuple):
    """As much of a tensor as a compiled kernel's descriptor reads."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address


def _tensor_descriptor(descriptor: Descriptor, base: Tensor | _Address) -> TensorDescriptor:
    return TensorDescriptor(base, descriptor.shape, descriptor.strides, list(descriptor.block))


def _empty_on_cpu(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def _interpreted(launch: Launch) -> _Binder:
    def run(slots: Sequence[Tensor]) -> None:
        def argument(leaf: Any, path: compiler.Path) -> Any:
            match leaf:
                case Descriptor(base=Pointer(slot, dtype, offset)):
                    base = slots[slot]
                    if slot < 0:
                        base = base[offset : offset + dtype.itemsize].view(dtype)
                    return _tensor_descriptor(leaf, base)
                case Pointer():
                    return _scalar(leaf, slots[leaf.slot].data_ptr() + leaf.offset, "u64")
                case Integer():
                    return _scalar(leaf, leaf.value, leaf.type)
            return tl.constexpr(leaf) if len(path) > 1 else leaf

        # NumPy warns of the infs and NaNs that a GPU makes silently, in padding too.
        with warnings.catch_warnings(action="ignore"):
            launch.kernel[launch.grid](*compiler.map_leaves(argument, compiler.parameters(launch)))

    return lambda slots, stream: partial(run, slots)


def _scalar(leaf: Pointer | Integer, value: int, storage: str) -> tl.tensor:
    """An interpreter value with the compiled signature's type, not one guessed from its size."""
    dtype = tl.str_to_ty(compiler.type_name(leaf), None)
    data = np.array([value], dtype=f"{storage[0]}{int(storage[1:]) // 8}")
    return tl.tensor(TensorHandle(data, dtype), dtype)
