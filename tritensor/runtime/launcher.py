"""Runs a program on tensors, on a GPU or in Triton's interpreter.

Triton's own launch path derives a specialisation from the arguments at every call, which takes
longer than a small kernel runs. Here everything but the addresses is worked out once.
"""

import operator
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from tritensor.runtime import compiler, interpreter
from tritensor.runtime.device import INTERPRETED, describe
from tritensor.runtime.program import Descriptor, Integer, Launch, Program

Runner = Callable[[Sequence[Tensor], Sequence[Tensor] | None], Sequence[Tensor]]
"""Launches a program on a call's inputs, into the results given or else into new ones."""

_Binder = Callable[[Sequence[Any], int], Callable[[], None]]
"""Makes a launch ready for a stream, and for each slot's address or interpreted tensor."""

_BOUND_CALLS = 32  # torch's allocator hands out the same few addresses again and again.


class _Thread(threading.local):
    has_context = False


_thread = _Thread()


def prepare(
    program: Program, device: torch.device, frugal: Callable[[], Runner | None] = lambda: None
) -> Runner:
    """`frugal` is asked for a runner that needs less scratch, whenever memory is short."""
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
        empty, current_stream, slot_of = interpreter.empty, lambda index: 0, Tensor.detach
    else:
        with torch.cuda.device(index):
            binders = [_compiled(launch, device) for launch in program.launches]
        # What Inductor's generated code calls; the public forms take three times as long.
        empty = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
        current_stream, slot_of = torch._C._cuda_getCurrentRawStream, Tensor.data_ptr  # type: ignore[assignment]
        bind = lru_cache(_BOUND_CALLS)(bind)

    buffers = (buffer for launch in program.launches for buffer in launch.buffers)
    has_descriptors = not INTERPRETED and any(isinstance(own, Descriptor) for own in buffers)
    makers = [partial(empty, spec.shape, spec.strides, spec.dtype) for spec in program.results]
    scratch = program.scratch_bytes and partial(empty, (program.scratch_bytes,), (1,), torch.uint8)

    def run(inputs: Sequence[Tensor], results: Sequence[Tensor] | None) -> Sequence[Tensor]:
        if results is None:
            results = [*map(operator.call, makers)]
        # torch's allocator orders reuse by stream and gives each captured graph its own pool, so
        # no two calls that can run at once share scratch.
        try:
            tensors = (*inputs, *results, scratch()) if scratch else (*inputs, *results)
        except torch.OutOfMemoryError:
            if (other := frugal()) is None:
                raise
            return other(inputs, results)
        if has_descriptors and not _thread.has_context:
            # Triton encodes them before it looks for a context, which a new thread lacks.
            torch.cuda.set_device(index)
            _thread.has_context = True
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
    types = None
    # Triton's wrapper takes a microsecond to find that these kernels need no memory from it.
    if triton.__version__.startswith("3.6."):
        start, header = start.launch, (False, start.launch_pdl, None, None, *header)
    elif triton.__version__.startswith("3.8."):
        types = start.arg_annotations, start.kernel_signature
        start, header = start.launch, (False, start.launch_pdl, *header, None, None, *types)
    fixed = _plain(compiler.parameters(launch)[len(launch.buffers) :])

    def binder(addresses: Sequence[int], stream: int) -> Callable[[], None]:
        buffers = [
            own.over(_Address(addresses[own.base.slot] + own.base.offset, own.base.dtype))
            if isinstance(own, Descriptor)
            else tuple([addresses[pointer.slot] + pointer.offset for pointer in own])
            for own in launch.buffers
        ]
        arguments = [(*buffers, *fixed)] if types else [*buffers, *fixed]
        return partial(start, *launch.grid, 1, stream, function, *header, *arguments)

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


def _interpreted(launch: Launch) -> _Binder:
    return lambda slots, stream: partial(interpreter.run, launch, slots)
