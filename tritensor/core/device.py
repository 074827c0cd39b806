"""What planning needs to know about a device."""

import functools
import sys
from typing import NamedTuple

import torch
import triton

INTERPRETED: bool = triton.knobs.runtime.interpret
OLDEST_CAPABILITY = 80
WARP_SIZE = 32
SM_REGISTERS = 65536


class Device(NamedTuple):
    name: str
    capability: int
    """Compute capability times ten, or 0 for Triton's interpreter."""
    sm_count: int
    shared_memory: int
    """Bytes that one block may use."""
    scratch_limit: int = sys.maxsize
    """Bytes. It is lowered to plan again when memory has run out."""

    @property
    def has_tma(self) -> bool:
        return self.capability >= 90 or not self.capability

    @property
    def has_tensor_memory(self) -> bool:
        """Whether tensor cores keep their accumulators in a memory of their own."""
        return 100 <= self.capability < 120

    @property
    def has_float8(self) -> bool:
        return self.capability >= 89

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel can be set up while the one before it still runs."""
        return self.capability >= 90


# The cost model was fitted to it.
H100 = Device("NVIDIA H100 80GB HBM3", 90, sm_count=132, shared_memory=227 * 1024)

# Few SMs keep interpreted grids small, while modest inputs are still split.
INTERPRETER = Device("interpreter", 0, sm_count=2, shared_memory=227 * 1024)


@functools.cache
def describe(device: torch.device) -> Device:
    """The properties of `device`, or an error that says why it cannot run the kernels."""
    if INTERPRETED:
        if device.type != "cpu":
            raise RuntimeError(
                f"got a tensor on {device}, but TRITON_INTERPRET=1 runs tritensor on the CPU: "
                "move the tensor to the CPU, or unset the variable"
            )
        return INTERPRETER
    if device.type != "cuda" or torch.version.hip:
        raise RuntimeError(
            f"got a tensor on {device}, but tritensor runs on NVIDIA GPUs: move the tensor to "
            "one, or set TRITON_INTERPRET=1 before importing Triton to interpret on the CPU"
        )
    gpu = torch.cuda.get_device_properties(device)
    capability = 10 * gpu.major + gpu.minor
    if capability < OLDEST_CAPABILITY:
        raise RuntimeError(
            f"{gpu.name} has compute capability {gpu.major}.{gpu.minor}; tritensor needs 8.0"
        )
    return Device(
        gpu.name,
        capability,
        gpu.multi_processor_count,
        gpu.shared_memory_per_block_optin,  # type: ignore[attr-defined]
    )
