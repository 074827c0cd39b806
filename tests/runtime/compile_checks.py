"""Compiles every kernel for a GPU that need not be present, and inspects the PTX.

`test_compilation.py` runs this in a process of its own, since a process that interprets kernels
cannot also compile them.
"""

import re
import sys
from functools import partial

import torch
import triton
import triton.language as tl
from support import GPUS, floating, meta

import tritensor as tt
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import make_plan
from tritensor.runtime import compiler

DEVICE = GPUS[int(sys.argv[1])]
VECTOR_LOAD = r"ld\.global\.(v4\.b32|v2\.b64)"
TILE_LOAD = r"cp\.async\.(cg\.shared\.global|bulk\.tensor)"
COMPLEX_PART_LOAD = r"cp\.async\.ca\.shared\.global"
TENSOR_CORES = {90: r"wgmma\.mma_async", 100: r"tcgen05\.mma"}.get(DEVICE.capability, r"mma\.sync")
FLOAT64 = {80: r"mma\.sync.*f64", 90: r"mma\.sync\.aligned\.m16n8.*f64"}.get(
    DEVICE.capability, "f64"
)
TENSOR_MEMORY_COLUMNS = 512
compiled = set()


@triton.jit
def add_and_clamp(a, b):
    return tl.maximum(a + b, 0)


@triton.jit
def partials(a, b):
    return a + b > 0, a + b > 0


def clamped_sum(x, dim):
    return tt.reduce((x, x[0]), "sum", dim, map=add_and_clamp, derivative=partials)


def cube_norm(x, dim):
    return tt.vector_norm(x, 3, dim)


def scaled_sum(factor):
    factor = tl.constexpr(factor)

    @triton.jit
    def lift(value, index):
        return value * factor

    return tt.Reducer(identity=0, lift=lift, combine=add_and_clamp)


def check(kernel, patterns, function, *args, **kwargs):
    (problem,) = problems_of(function, *args, **kwargs)
    check_problem(problem, kernel, patterns)


def check_problem(problem, kernel, patterns):
    ptx = {}
    for launch in make_plan(problem, DEVICE).program.launches:
        binary = compiler.compile_for(launch, DEVICE)
        assert binary.metadata.shared <= DEVICE.shared_memory
        assert (getattr(binary.metadata, "tmem_size", 0) or 0) <= TENSOR_MEMORY_COLUMNS
        assert DEVICE.capability != 90 or "m8n8k4" not in binary.asm["ptx"]
        if problem.results[0].dtype.to_real() == torch.float64:
            assert "vec = 8, perPhase = 1, maxPhase = 2" not in binary.asm["ttgir"]
        ptx[launch.kernel.__name__] = binary.asm["ptx"]
        assert not re.search(r"\b(atom|red)\.global\S*\.b?f\d", binary.asm["ptx"])
    for pattern in patterns:
        assert re.search(pattern, ptx[kernel]), f"{kernel} lacks {pattern} for {problem}"
    compiled.update(ptx)
    return ptx


def check_large_cases():
    """Ordinary work, whose tiles and pipelines are as large as the GPU allows."""
    for dtype, m, n, k in (
        (torch.bfloat16, 4096, 4096, 4096),
        (torch.bfloat16, 65536, 144, 512),
        (torch.int8, 4096, 4096, 4096),
        (torch.float32, 4096, 4096, 4096),
        (torch.float32, 256, 256, 65536),
        (torch.float32, 65536, 128, 24),
        (torch.complex64, 4096, 4096, 4096),
        (torch.float64, 4096, 4096, 4096),
        (torch.complex128, 2048, 2048, 2048),
    ):
        multiplies = FLOAT64 if dtype.to_real() == torch.float64 else TENSOR_CORES
        if dtype.to_real() == torch.float32 and DEVICE.capability in (89, 120):
            multiplies = r"fma\.rn\.f32"
        a, b = meta(m, k, dtype=dtype), meta(k, n, dtype=dtype)
        if dtype == torch.int8 and DEVICE.capability == 100:
            # Triton 3.6 gives Blackwell the older instruction for integers.
            multiplies += r"|mma\.sync.*s8"
        load = COMPLEX_PART_LOAD if dtype == torch.complex128 else TILE_LOAD
        # A sum of one step has no loop, so nothing is loaded ahead.
        loads = [load] if k > 32 else []
        check("contraction_kernel", [*loads, multiplies], tt.matmul, a, b)
    a, b = meta(8192, 2048, dtype=torch.bfloat16), meta(2048, 50000, dtype=torch.bfloat16)
    check("fused_kernel", [TILE_LOAD, TENSOR_CORES], tt.matmul, a, b, reduce="logsumexp", dim=1)
    x = meta(8192, 8192, dtype=torch.bfloat16)
    for path, dim in (("full", None), ("inner", 1), ("outer", 0)):
        check(f"{path}_kernel", [r"ld\.global\.v"], tt.var_mean, x, dim)


def check_slices():
    """A layout that the compiler gets wrong shows as a kernel many times as long."""

    @torch.enable_grad()
    def step(function, *inputs):
        result = function(*[x.requires_grad_(x.is_floating_point()) for x in inputs])
        torch.autograd.grad(result, [x for x in inputs if x.requires_grad], result)

    half = partial(meta, dtype=torch.bfloat16)
    line, rows, target = meta(2**24), half(4096, 1024), meta(4096, dtype=torch.int64)
    for problem in [
        *problems_of(tt.cumsum, line, 0, reverse=True),
        *problems_of(tt.linear_recurrence, 0.5, half(8, 4096, 1536), 1, 1),
        *problems_of(tt.log_softmax, half(64, 50257), 1),
        *problems_of(tt.softmax, meta(2**16, 128), 0),
        *problems_of(step, lambda x, w: tt.layer_norm(x, 1024, w, w), rows, half(1024)),
        *problems_of(step, tt.cross_entropy, rows, target),
        *problems_of(tt.mean, rows, 0, offsets=target),
        *problems_of(tt.sum, line[:4096], 0, groups=target, group_count=16),
    ]:
        assert max(map(len, check_problem(problem, None, []).values())) < 2**19, problem
    check("scan_kernel", [VECTOR_LOAD, r"st\.global\.v4"], tt.cumsum, line, 0, reverse=True)
    check("write_back_kernel", [VECTOR_LOAD, r"st\.global\.v4"], tt.log_softmax, half(64, 50257), 1)


def check_every_kernel():
    for path, dim in (("full", None), ("inner", 1), ("outer", 0)):
        kernel = f"{path}_kernel"
        for dtype in (torch.bfloat16, torch.float64, torch.float8_e4m3fn):
            check(kernel, [VECTOR_LOAD], tt.sum, meta(4096, 4096, dtype=dtype), dim)
        unaligned = meta(4099, 4099)
        check(kernel, [VECTOR_LOAD], tt.reduce, unaligned, ("var", "argmax", "logsumexp"), dim)
        x = meta(512, 512)
        check(
            kernel,
            [VECTOR_LOAD],
            tt.reduce,
            (x, x),
            "nanmean",
            dim,
            map=add_and_clamp,
            where=x.bool(),
        )
    check("outer_kernel", [VECTOR_LOAD], tt.mean, meta(2**20, 3, dtype=torch.float16), 0)
    check(
        "inner_kernel", [VECTOR_LOAD], tt.vector_norm, meta(512, 512, dtype=torch.complex64), 3, 1
    )

    kernel = "contraction_kernel"
    for dtype in (torch.float16, torch.float32, torch.float64):
        a, b, out = (
            meta(312, 312, 312, dtype=dtype),
            meta(72, 312, dtype=dtype),
            meta(72, 312, 312, dtype=dtype),
        )
        cores = FLOAT64 if dtype == torch.float64 else TENSOR_CORES
        check(kernel, [TILE_LOAD, cores], tt.einsum, "adb,cd->cba", a, b, out=out)
    a, bias = meta(100, 65536, dtype=torch.float8_e4m3fn), meta(100)
    check(kernel, [TENSOR_CORES], tt.matmul, a, a.T, epilogue=add_and_clamp, epilogue_inputs=[bias])
    for dtype in (torch.bfloat16, torch.float32):
        scores, values = meta(8, 12, 520, 520, dtype=dtype), meta(8, 520, 12, 64, dtype=dtype)
        check(kernel, [TILE_LOAD, TENSOR_CORES], tt.einsum, "bhqk,bkhd->bqhd", scores, values)
    for columns in (1024, 144):  # The second has two panels.
        a, b = meta(2**14, 2048), meta(2048, columns)
        check("scale_kernel", [VECTOR_LOAD, r"st\.global\.v4"], tt.matmul, a, b)
    a = meta(384, 384, 128, dtype=torch.bfloat16)
    check("pack_kernel", [VECTOR_LOAD, r"st\.global\.v4"], tt.einsum, "ikc,jkc->ijc", a, a)

    with tt.batch_invariant():
        for dim, path in enumerate(("outer", "inner")):
            check(f"{path}_kernel", [VECTOR_LOAD], tt.var, meta(4096, 4096), dim)
        check(kernel, [TENSOR_CORES], tt.matmul, meta(300, 512), meta(512, 512))

    x = meta(512, 4096, dtype=torch.bfloat16).requires_grad_()
    for function in (
        tt.logsumexp,
        tt.var,
        tt.max,
        tt.nanmax,
        tt.prod,
        tt.std,
        cube_norm,
        clamped_sum,
    ):
        result = floating(function(x, 1))[0]
        for problem in problems_of(torch.autograd.grad, result, x, result):
            check_problem(problem, None, [])
    for dim in (0, 1):
        results = floating(tt.reduce(x, ("amin", "nanvar", "prod", "max"), dim, where=x > 0))
        check(
            "broadcast_kernel",
            [VECTOR_LOAD, r"st\.global\.v4"],
            torch.autograd.grad,
            results,
            x,
            results,
        )
    (saving,) = problems_of(torch.enable_grad()(tt.reduce), x, ("amin", "nanstd", "prod"), 0)
    check_problem(saving, "outer_kernel", [r"ld\.global\.v"])

    x, y = meta(4096, 256, dtype=torch.bfloat16), meta(50000, 256, dtype=torch.bfloat16)
    check("pairwise_kernel", [r"ld\.global\.v"], tt.cdist, x, y)
    for problem in problems_of(tt.nearest, x, y, 2):
        check_problem(problem, None, [])

    check_slices()

    three, five = "0f40400000", "0f40A00000"
    check("full_kernel", [three, five], tt.reduce, meta(100), (scaled_sum(3.0), scaled_sum(5.0)))


{"large": check_large_cases, "every": check_every_kernel}[sys.argv[2]]()
print(*sorted(compiled))
