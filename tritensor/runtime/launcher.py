"""Runs a program on tensors, on a GPU or in Triton's interpreter.

Triton's own launch path derives a specialisation from the arguments at every call, which takes
longer than a small kernel runs. Here everything but the addresses is worked out once.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.runtime.interpreter import TensorHandle
from triton.tools.tensor_descriptor import TensorDescriptor

from tritensor.runtime import compiler
from tritensor.runtime.device import INTERPRETED, describe
from tritensor.runtime.program import Descriptor, Integer, Launch, Pointer, Program

Runner = Callable[[Sequence[torch.Tensor], Sequence[torch.Tensor]], None]
"""Launches a program, given the call's inputs and its results."""

_SlotRunner = Callable[[Sequence[torch.Tensor]], None]


def prepare(program: Program, operand_count: int, device: torch.device) -> Runner:
    launch_all = _interpreted(program) if INTERPRETED else _compiled(program, device)
    scratch_bytes = program.scratch_bytes

    def run(inputs: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> None:
        slots = [*inputs]
        slots[operand_count:operand_count] = results
        if scratch_bytes:
            # torch's allocator orders reuse by stream and gives each captured graph its own pool,
            # so no two calls that can run at once share scratch.
            slots.append(torch.empty(scratch_bytes, dtype=torch.uint8, device=device))
        launch_all(slots)

    return run


def _compiled(program: Program, device: torch.device) -> _SlotRunner:
    index = device.index
    driver = triton.runtime.driver.active
    current_stream, current_device = driver.get_current_stream, driver.get_current_device
    with torch.cuda.device(index):
        steps = [_bind(launch, device) for launch in program.launches]

    def launch_all(tensors: Sequence[torch.Tensor]) -> None:
        if current_device() != index:
            with torch.cuda.device(index):
                return launch_all(tensors)
        stream = current_stream(index)
        for step in steps:
            step(tensors, stream)
        return None

    return launch_all


def _bind(launch: Launch, device: torch.device) -> Callable[[Sequence[torch.Tensor], int], None]:
    kernel = compiler.load(launch, describe(device), device.index)
    run, function, metadata = kernel.run, kernel.function, kernel.packed_metadata
    x, y = launch.grid
    fixed = compiler.map_leaves(
        lambda leaf, _: leaf.value if isinstance(leaf, Integer) else leaf,
        compiler.parameters(launch)[len(launch.buffers) :],
    )

    def step(tensors: Sequence[torch.Tensor], stream: int) -> None:
        buffers = [
            tuple([tensors[pointer.slot].data_ptr() + pointer.offset for pointer in buffer])
            if isinstance(buffer, tuple)
            else _tensor_descriptor(buffer, tensors)
            for buffer in launch.buffers
        ]
        run(x, y, 1, stream, function, metadata, None, None, None, *buffers, *fixed)

    return step


def _tensor_descriptor(descriptor: Descriptor, tensors: Sequence[torch.Tensor]) -> TensorDescriptor:
    pointer = descriptor.base
    base = tensors[pointer.slot]
    if pointer.slot < 0:
        base = base[pointer.offset : pointer.offset + pointer.dtype.itemsize].view(pointer.dtype)
    return TensorDescriptor(base, descriptor.shape, descriptor.strides, list(descriptor.block))


def _interpreted(program: Program) -> _SlotRunner:
    def launch_all(tensors: Sequence[torch.Tensor]) -> None:
        def argument(leaf: Any, path: compiler.Path) -> Any:
            match leaf:
                case Descriptor():
                    return _tensor_descriptor(leaf, [tensor.detach() for tensor in tensors])
                case Pointer():
                    return _scalar(leaf, tensors[leaf.slot].data_ptr() + leaf.offset, "u64")
                case Integer():
                    return _scalar(leaf, leaf.value, leaf.type)
            return tl.constexpr(leaf) if len(path) > 1 else leaf

        # NumPy warns of the infs and NaNs that a GPU makes silently, in padding too.
        with warnings.catch_warnings(action="ignore"):
            for launch in program.launches:
                arguments = compiler.map_leaves(argument, compiler.parameters(launch))
                launch.kernel[launch.grid](*arguments)

    return launch_all


def _scalar(leaf: Pointer | Integer, value: int, storage: str) -> tl.tensor:
    """An interpreter value with the compiled signature's type, not one guessed from its size."""
    dtype = tl.str_to_ty(compiler.type_name(leaf), None)
    data = np.array([value], dtype=f"{storage[0]}{int(storage[1:]) // 8}")
    return tl.tensor(TensorHandle(data, dtype), dtype)
