"""Runs a program on tensors, on a GPU or in Triton's interpreter.

Triton's own launch path derives a specialisation from the arguments at every call, which takes
longer than a small kernel runs. Here everything but the addresses is worked out once.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton.language as tl
from torch import Tensor
from triton.runtime.interpreter import TensorHandle
from triton.tools.tensor_descriptor import TensorDescriptor

from tritensor.runtime import compiler
from tritensor.runtime.device import INTERPRETED, describe
from tritensor.runtime.program import Descriptor, Integer, Launch, Pointer, Program

Runner = Callable[[Sequence[Tensor], Sequence[Tensor] | None], Sequence[Tensor]]
"""Launches a program on a call's inputs, into the results given or else into new ones."""

_Step = Callable[[Sequence[Tensor], int], None]


def prepare(program: Program, device: torch.device) -> Runner:
    layouts = [(spec.shape, spec.strides, spec.dtype) for spec in program.results]
    scratch = ((program.scratch_bytes,), (1,), torch.uint8) if program.scratch_bytes else None
    first_result, index = program.operand_count, device.index
    if INTERPRETED:
        steps = [_interpreted(launch) for launch in program.launches]
        empty, current_device, current_stream = _empty_on_cpu, lambda: index, lambda index: 0
    else:
        with torch.cuda.device(index):
            steps = [_compiled(launch, device) for launch in program.launches]
        # What Inductor's generated code calls; the public forms take three times as long.
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        current_device, current_stream = (
            torch._C._cuda_getDevice,
            torch._C._cuda_getCurrentRawStream,
        )

    def run(inputs: Sequence[Tensor], results: Sequence[Tensor] | None) -> Sequence[Tensor]:
        if current_device() != index:
            with torch.cuda.device(index):
                return run(inputs, results)
        if results is None:
            results = [empty(*layout) for layout in layouts]
        slots = [*inputs]
        slots[first_result:first_result] = results
        if scratch:
            # torch's allocator orders reuse by stream and gives each captured graph its own pool,
            # so no two calls that can run at once share scratch.
            slots.append(empty(*scratch))
        stream = current_stream(index)
        for step in steps:
            step(slots, stream)
        return results

    return run


def _compiled(launch: Launch, device: torch.device) -> _Step:
    kernel = compiler.load(launch, describe(device), device.index)
    run, function, metadata = kernel.run, kernel.function, kernel.packed_metadata
    x, y = launch.grid
    binders = [_binder(buffer) for buffer in launch.buffers]
    fixed = compiler.map_leaves(
        lambda leaf, _: leaf.value if isinstance(leaf, Integer) else leaf,
        compiler.parameters(launch)[len(launch.buffers) :],
    )

    def step(slots: Sequence[Tensor], stream: int) -> None:
        buffers = [bind(slots) for bind in binders]
        run(x, y, 1, stream, function, metadata, None, None, None, *buffers, *fixed)

    return step


def _binder(buffer: tuple[Pointer, ...] | Descriptor) -> Callable[[Sequence[Tensor]], Any]:
    if isinstance(buffer, Descriptor):
        return functools.partial(_tensor_descriptor, buffer)
    places = [(pointer.slot, pointer.offset) for pointer in buffer]
    if len(places) == 1:
        ((slot, offset),) = places
        return lambda slots: (slots[slot].data_ptr() + offset,)
    return lambda slots: tuple([slots[slot].data_ptr() + offset for slot, offset in places])


def _tensor_descriptor(descriptor: Descriptor, tensors: Sequence[Tensor]) -> TensorDescriptor:
    pointer = descriptor.base
    base = tensors[pointer.slot]
    if pointer.slot < 0:
        base = base[pointer.offset : pointer.offset + pointer.dtype.itemsize].view(pointer.dtype)
    return TensorDescriptor(base, descriptor.shape, descriptor.strides, list(descriptor.block))


def _empty_on_cpu(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def _interpreted(launch: Launch) -> _Step:
    def step(slots: Sequence[Tensor], stream: int) -> None:
        def argument(leaf: Any, path: compiler.Path) -> Any:
            match leaf:
                case Descriptor():
                    return _tensor_descriptor(leaf, [tensor.detach() for tensor in slots])
                case Pointer():
                    return _scalar(leaf, slots[leaf.slot].data_ptr() + leaf.offset, "u64")
                case Integer():
                    return _scalar(leaf, leaf.value, leaf.type)
            return tl.constexpr(leaf) if len(path) > 1 else leaf

        # NumPy warns of the infs and NaNs that a GPU makes silently, in padding too.
        with warnings.catch_warnings(action="ignore"):
            launch.kernel[launch.grid](*compiler.map_leaves(argument, compiler.parameters(launch)))

    return step


def _scalar(leaf: Pointer | Integer, value: int, storage: str) -> tl.tensor:
    """An interpreter value with the compiled signature's type, not one guessed from its size."""
    dtype = tl.str_to_ty(compiler.type_name(leaf), None)
    data = np.array([value], dtype=f"{storage[0]}{int(storage[1:]) // 8}")
    return tl.tensor(TensorHandle(data, dtype), dtype)
