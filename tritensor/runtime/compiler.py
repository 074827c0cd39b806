"""Compiles a launch for a GPU, which need not be present."""

import hashlib
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.cache import get_cache_manager

from tritensor import dtypes
from tritensor.runtime import float64_mma
from tritensor.runtime.device import WARP_SIZE, Device
from tritensor.runtime.program import Descriptor, Integer, Launch, Pointer

_BLOCK_REGISTERS, _THREAD_REGISTERS = 65536, 255

Path = tuple[int, ...]


def map_leaves(function: Callable[[Any, Path], Any], tree: Any, path: Path = ()) -> Any:
    """Apply `function(leaf, path)` throughout nested tuples, keeping named tuples' types."""
    if not isinstance(tree, tuple):
        return function(tree, path)
    items = [map_leaves(function, item, (*path, i)) for i, item in enumerate(tree)]
    return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)


def parameters(launch: Launch) -> tuple[Any, ...]:
    """All of a launch's arguments, in the kernel's order."""
    names = launch.kernel.arg_names[len(launch.buffers) :]
    return (*launch.buffers, *(launch.arguments[name] for name in names))


def type_name(leaf: Any) -> str:
    """How Triton's signatures spell the type of an argument."""
    match leaf:
        case Integer():
            return leaf.type
        case Pointer():
            return "*" + dtypes.STORAGE[leaf.dtype].name.replace("uint", "u").replace("int", "i")
        case Descriptor():
            return f"tensordesc<{type_name(leaf.base)[1:]}{list(leaf.block)}>"
    return "constexpr"


class Specialisation(NamedTuple):
    """Everything that tells one compiled kernel from another."""

    kernel: triton.JITFunction
    signature: tuple[Any, ...]
    constants: tuple[tuple[Path, Any], ...]
    block_size: int
    stages: int
    spends_registers: bool
    fuses: bool


def specialise(launch: Launch) -> Specialisation:
    constants = []

    def visit(leaf: Any, path: Path) -> str:
        name = type_name(leaf)
        if name == "constexpr":
            constants.append((path, leaf))
        return name

    signature = map_leaves(visit, parameters(launch))
    return Specialisation(
        launch.kernel,
        signature,
        tuple(constants),
        launch.block_size,
        launch.stages,
        launch.spends_registers,
        launch.fuses,
    )


def compile_for(specialisation: Specialisation, device: Device) -> CompiledKernel:
    kernel, signature, constants, block_size, stages, spends_registers, fuses = specialisation
    source = ASTSource(kernel, dict(zip(kernel.arg_names, signature, strict=True)), dict(constants))
    options = {
        "num_warps": block_size // WARP_SIZE,
        "num_stages": stages,
        "launch_pdl": device.overlaps_launches,
        "enable_fp_fusion": fuses,
        "sanitize_overflow": False,  # Integers are meant to wrap, and the checks slow compiling.
    }
    if spends_registers:
        options["maxnreg"] = min(_BLOCK_REGISTERS // block_size, _THREAD_REGISTERS)
    target = GPUTarget("cuda", device.capability, WARP_SIZE)
    compiled = triton.compile(source, target, options)
    if not (amendment := float64_mma.amendment(compiled.asm, device.capability)):
        return compiled
    stage, text = amendment
    # The path is part of Triton's key, so it is named by the content.
    path = get_cache_manager(hashlib.sha256(text.encode()).hexdigest()).put(text, f"amended.{stage}")
    return triton.compile(source, target, options | {"ir_override": path})


def precompile(launch: Launch, device: Device) -> None:
    """Fill Triton's disk cache with a kernel and its launcher, without starting a CUDA context."""
    compiled = compile_for(specialise(launch), device)
    triton.runtime.driver.active.launcher_cls(compiled.src, compiled.metadata)


# Never evicted: a captured CUDA graph may launch a kernel long after its last call.
_loaded: dict[tuple[Specialisation, int], CompiledKernel] = {}
_loading = threading.Lock()


def load(launch: Launch, device: Device, index: int) -> CompiledKernel:
    """The kernel of `launch`, ready to run on the current GPU, whose number is `index`."""
    key = specialise(launch), index
    with _loading:
        if key not in _loaded:
            compiled = compile_for(key[0], device)
            compiled.run  # noqa: B018 - Triton loads the binary on this first access.
            _loaded[key] = compiled
        return _loaded[key]
