"""Compiles launches for a GPU, which need not be present, and loads them onto one that is."""

import hashlib
import threading
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.runtime.cache import get_cache_manager

from tritensor.compat import triton_internals
from tritensor.core.device import SM_REGISTERS, WARP_SIZE, Device, describe
from tritensor.core.program import Launch
from tritensor.runtime import float64_mma, signatures

_THREAD_REGISTERS, _GRANULE = 255, 8


def compile_for(launch: Launch, device: Device) -> CompiledKernel:
    options = {
        "num_warps": launch.block_size // WARP_SIZE,
        "num_stages": launch.stages,
        "launch_pdl": device.overlaps_launches,
        "enable_fp_fusion": launch.fuses,
        "sanitize_overflow": False,  # Integers are meant to wrap, and the checks slow compiling.
    }
    if threads := launch.resident_blocks * launch.block_size:
        options["maxnreg"] = min(SM_REGISTERS // threads // _GRANULE * _GRANULE, _THREAD_REGISTERS)
    source, target = signatures.source(launch), GPUTarget("cuda", device.capability, WARP_SIZE)
    compiled = triton.compile(source, target, options)
    if not (amendment := float64_mma.amendment(compiled.asm, device.capability)):
        return compiled
    stage, text = amendment
    # The path is part of Triton's key, so it is named by the content.
    folder = get_cache_manager(hashlib.sha256(text.encode()).hexdigest())
    options["ir_override"] = folder.put(text, f"amended.{stage}")
    return triton.compile(source, target, options)


def precompile(launch: Launch, device: Device) -> CompiledKernel:
    """Fill Triton's disk cache with a kernel and its launcher, without starting a CUDA context."""
    compiled = compile_for(launch, device)
    triton_internals.build_launcher(compiled)
    return compiled


# Never evicted: a captured CUDA graph may launch a kernel long after its last call.
_loaded: dict[tuple[Hashable, int], CompiledKernel] = {}
_loading = threading.Lock()


def has_loaded(launches: Iterable[Launch], device: torch.device) -> bool:
    return all((signatures.specialisation(each), device.index) in _loaded for each in launches)


def load(
    launches: Sequence[Launch], specialisations: Iterable[Hashable], device: torch.device
) -> list[CompiledKernel]:
    """Their kernels, ready to run on `device`. Those that are new compile side by side."""
    keys = [(specialisation, device.index) for specialisation in specialisations]
    kernels = [*map(_loaded.get, keys)]
    if None not in kernels:
        return kernels
    # Unlike an executor, this pool still serves a thread that outlives the main one.
    with _loading, torch.cuda.device(device), ThreadPool(len(launches)) as pool:
        new = {key: each for key, each in zip(keys, launches, strict=True) if key not in _loaded}
        compiled = pool.map(partial(precompile, device=describe(device)), new.values())
        for key, kernel in zip(new, compiled, strict=True):
            triton_internals.load_binary(kernel)
            _loaded[key] = kernel
    return [_loaded[key] for key in keys]
