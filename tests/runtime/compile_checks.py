"""Compiles every kernel for a GPU that need not be present, and inspects the PTX.

`test_compilation.py` runs this in a process of its own, since a process that interprets kernels
cannot also compile them.
"""

import re
import sys

import torch
import triton
import triton.language as tl

import tritensor as tt
from tritensor.explaining import problems_of
from tritensor.planning import make_plan
from tritensor.runtime import compiler
from tritensor.runtime.device import Device

DEVICES = {
    "80": Device("sm_80", 80, 108, 163 * 1024, has_tma=False),
    "90": Device("sm_90", 90, 132, 227 * 1024, has_tma=True),
}
DEVICE = DEVICES[sys.argv[1]]
VECTOR_LOAD = r"ld\.global\.(v4\.b32|v2\.b64)"
TILE_LOAD = r"cp\.async\.(cg\.shared\.global|bulk\.tensor)"
TENSOR_CORES = r"wgmma\.mma_async" if DEVICE.capability == 90 else r"mma\.sync"
compiled = set()


@triton.jit
def add_and_clamp(a, b):
    return tl.maximum(a + b, 0)


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def check(kernel, patterns, function, *args, **kwargs):
    (problem,) = problems_of(function, *args, **kwargs)
    ptx = {}
    for launch in make_plan(problem, DEVICE).program.launches:
        binary = compiler.compile_for(compiler.specialise(launch), DEVICE)
        assert binary.metadata.shared <= DEVICE.shared_memory
        ptx[launch.kernel.__name__] = binary.asm["ptx"]
        assert not re.search(r"\b(atom|red)\.global", binary.asm["ptx"])
    for pattern in patterns:
        assert re.search(pattern, ptx[kernel]), f"{kernel} lacks {pattern} for {problem}"
    compiled.update(ptx)


for path, dim in (("full", None), ("inner", 1), ("outer", 0)):
    kernel = f"{path}_kernel"
    for dtype in (torch.bfloat16, torch.float64, torch.float8_e4m3fn):
        check(kernel, [VECTOR_LOAD], tt.sum, meta(4096, 4096, dtype=dtype), dim)
    unaligned = meta(4099, 4099)
    check(kernel, [VECTOR_LOAD], tt.reduce, unaligned, ("var", "argmax", "logsumexp"), dim)
    x = meta(512, 512)
    check(
        kernel, [VECTOR_LOAD], tt.reduce, (x, x), "nanmean", dim, map=add_and_clamp, where=x.bool()
    )
check("outer_kernel", [VECTOR_LOAD], tt.mean, meta(2**20, 3, dtype=torch.float16), 0)
check("inner_kernel", [VECTOR_LOAD], tt.vector_norm, meta(512, 512, dtype=torch.complex64), 3, 1)

kernel = "contraction_kernel"
for dtype in (torch.bfloat16, torch.float32, torch.complex64, torch.int8):
    a, b = meta(4096, 4096, dtype=dtype), meta(4096, 4096, dtype=dtype)
    check(kernel, [TILE_LOAD, TENSOR_CORES], tt.matmul, a, b)
for dtype in (torch.float16, torch.float32, torch.float64):
    a, b, out = (
        meta(312, 312, 312, dtype=dtype),
        meta(72, 312, dtype=dtype),
        meta(72, 312, 312, dtype=dtype),
    )
    cores = r"mma\.sync.*f64" if dtype == torch.float64 else TENSOR_CORES
    check(kernel, [TILE_LOAD, cores], tt.einsum, "adb,cd->cba", a, b, out=out)
a, bias = meta(100, 65536, dtype=torch.float8_e4m3fn), meta(100)
check(kernel, [TENSOR_CORES], tt.matmul, a, a.T, epilogue=add_and_clamp, epilogue_inputs=[bias])
a = meta(384, 384, 128, dtype=torch.bfloat16)
check("pack_kernel", [VECTOR_LOAD, r"st\.global\.v4"], tt.einsum, "ikc,jkc->ijc", a, a)
print(*sorted(compiled))
