"""Runs a program on tensors, on a GPU or in Triton's interpreter.

Triton's own launch path derives a specialisation from the arguments at every call, which takes
longer than a small kernel runs. Here everything but the addresses is worked out once.
"""

import functools
import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from triton.compiler import CompiledKernel

from tritensor.compat import torch_internals, triton_internals
from tritensor.core.device import INTERPRETED
from tritensor.core.program import Descriptor, Launch, Program
from tritensor.runtime import compiler, interpreter, signatures

Runner = Callable[[Sequence[Tensor], Sequence[Tensor] | None], Sequence[Tensor]]
"""Launches a program on a call's inputs, into the results given or else into new ones."""

_Binder = Callable[[Sequence[Any], int], Callable[[], None]]
"""Makes a launch ready for each tensor's address, or the interpreted tensor, and for a stream."""

_BOUND_CALLS = 32  # torch's allocator hands out the same few addresses again and again.


class _Thread(threading.local):
    has_context = False


_thread = _Thread()


def prepare(
    program: Program, device: torch.device, frugal: Callable[[], Runner | None] = lambda: None
) -> Runner:
    """`frugal` is asked for a runner that needs less scratch, whenever memory is short."""
    index, (_, first, specs, scratch_bytes) = device.index, program
    binders = _binders(program.launches, device)
    empty: Any = interpreter.empty if INTERPRETED else torch_internals.empty_on_gpu
    current_stream: Any = (lambda index: 0) if INTERPRETED else torch_internals.current_stream
    address_of = Tensor.detach if INTERPRETED else Tensor.data_ptr
    buffers = [type(buffer) for launch in program.launches for buffer in launch.buffers]
    has_descriptors = not INTERPRETED and Descriptor in buffers
    layouts = [(spec.shape, spec.strides, spec.dtype) for spec in specs]
    bound: dict[tuple[Any, ...], list[Callable[[], None]]] = {}

    def bind(key: tuple[Any, ...]) -> list[Callable[[], None]]:
        """Tensors come as inputs, results and scratch. An epilogue's go after the results."""
        stream, *given = key
        end = len(given) - bool(scratch_bytes)
        start = end - len(specs)
        ordered = given[:first] + given[start:end] + given[first:start] + given[end:]
        launches = [binder(ordered, stream) for binder in binders]
        if len(bound) >= _BOUND_CALLS:
            bound.clear()
        if not INTERPRETED:
            bound[key] = launches
        return launches

    def run(inputs: Sequence[Tensor], results: Sequence[Tensor] | None) -> Sequence[Tensor]:
        if results is None:
            results = [*itertools.starmap(empty, layouts)]
        tensors = (*inputs, *results)
        if scratch_bytes:
            # torch's allocator orders reuse by stream and gives each captured graph its own pool,
            # so no two calls that can run at once share scratch.
            try:
                tensors += (empty((scratch_bytes,), (1,), torch.uint8),)
            except torch.OutOfMemoryError:
                if (other := frugal()) is None:
                    raise
                return other(inputs, results)
        if has_descriptors and not _thread.has_context:
            # Triton encodes them before it looks for a context, which a new thread lacks.
            torch.cuda.set_device(index)
            _thread.has_context = True
        key = current_stream(index), *map(address_of, tensors)
        for launch in bound.get(key) or bind(key):
            launch()
        return results

    def run_on_its_gpu(
        inputs: Sequence[Tensor], results: Sequence[Tensor] | None
    ) -> Sequence[Tensor]:
        if torch.cuda.current_device() == index:
            return run(inputs, results)
        with torch.cuda.device(index):
            return run(inputs, results)

    return run_on_its_gpu if _has_several_gpus() else run


@functools.cache
def _has_several_gpus() -> bool:
    return not INTERPRETED and torch.cuda.device_count() > 1


def _binders(launches: Sequence[Launch], device: torch.device) -> list[_Binder]:
    if INTERPRETED:
        return [partial(_interpreted, launch) for launch in launches]
    separated = [*map(signatures.separate, launches)]
    kernels = compiler.load(launches, [pair[0] for pair in separated], device)
    return [*map(_compiled, launches, kernels, [pair[1] for pair in separated])]


def _interpreted(launch: Launch, tensors: Sequence[Tensor], stream: int) -> Callable[[], None]:
    return partial(interpreter.run, launch, tensors)


def _compiled(launch: Launch, kernel: CompiledKernel, fixed: tuple[Any, ...]) -> _Binder:
    start, header, takes_tuple = triton_internals.entry_point(kernel)
    grid, buffers = launch.grid, launch.buffers

    def binder(addresses: Sequence[int], stream: int) -> Callable[[], None]:
        bound = [
            buffer.over(
                _Address(addresses[buffer.base.tensor] + buffer.base.offset, buffer.base.dtype)
            )
            if isinstance(buffer, Descriptor)
            else tuple([addresses[pointer.tensor] + pointer.offset for pointer in buffer])
            for buffer in buffers
        ]
        arguments = [(*bound, *fixed)] if takes_tuple else [*bound, *fixed]
        return partial(start, *grid, 1, stream, *header, *arguments)

    return binder


class _Address(NamedTuple):
    """As much of a tensor as a compiled kernel's descriptor reads."""

    address: int
    dtype: torch.dtype

    def data_ptr(self) -> int:
        return self.address
