"""Kernels compile for real GPUs, to the instructions intended, and not too often."""

import contextlib
import threading
from pathlib import Path
from random import Random

import pytest
import torch
from support import A100, DEVICE, GPUS, H100, KERNELS, meta, run_python

import tritensor as tt
from tritensor.compat import triton_internals
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import make_plan
from tritensor.runtime import compiler
from tritensor.runtime.signatures import specialisation

CHECKS = Path(__file__).with_name("compile_checks.py")


@pytest.mark.parametrize("capability", GPUS)
def test_large_cases_fit_each_architecture(capability):
    result = run_python(CHECKS, capability, "large")
    assert result.returncode == 0, result.stderr
    assert "contraction_kernel" in result.stdout


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles_with_vector_loads_and_tensor_cores(capability):
    result = run_python(CHECKS, capability, "every")
    assert result.returncode == 0, result.stderr
    assert result.stdout.split() == [f"{name}_kernel" for name in KERNELS]


OPERATIONS = {
    "full": lambda n, dtype: tt.sum(meta(64, n, dtype=dtype)),
    "few rows": lambda n, dtype: tt.sum(meta(8, n, dtype=dtype), 1),
    "rows": lambda n, dtype: tt.sum(meta(64, n, dtype=dtype), 1),
    "many rows": lambda n, dtype: tt.logsumexp(meta(4096, n, dtype=dtype), 1),
    "tokens": lambda n, dtype: tt.var(meta(4, n, 768, dtype=dtype), 2),
    "pooling": lambda n, dtype: tt.mean(meta(4, n, 768, dtype=dtype), 1),
    "columns": lambda n, dtype: tt.amax(meta(256, n, dtype=dtype), 0),
    "projection": lambda n, dtype: tt.matmul(
        meta(n, 1024, dtype=dtype), meta(1024, 1024, dtype=dtype)
    ),
    "gradient": lambda n, dtype: tt.einsum("ni,nj->ij", *[meta(n, 256, dtype=dtype)] * 2),
    "scores": lambda n, dtype: tt.einsum("hqd,hkd->hqk", *[meta(8, n, 64, dtype=dtype)] * 2),
    "values": lambda n, dtype: tt.matmul(meta(8, n, n, dtype=dtype), meta(8, n, 64, dtype=dtype)),
}


@pytest.mark.parametrize("device", [H100, A100], ids=["shipped table", "heuristic"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", OPERATIONS)
def test_new_sequence_lengths_compile_few_kernels(name, dtype, device):
    kernels = set()
    for length in Random(0).sample(range(1000, 9001), 200):
        (problem,) = problems_of(OPERATIONS[name], length, dtype)
        kernels.update(map(specialisation, make_plan(problem, device).program.launches))
    assert len(kernels) <= 16


ATTENTION = {
    "bqhd,bkhd->bhqk": lambda b, n: [(b, n, 12, 64)] * 2,
    "bhqk,bhkd->bhqd": lambda b, n: [(b, 8, n, n), (b, 8, n, 128)],
    "ibnd,jbnd->bnij": lambda b, n: [(n, b, 16, 32)] * 2,
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("equation", ATTENTION)
def test_new_batches_and_lengths_of_attention_compile_few_kernels(equation, dtype):
    @torch.enable_grad()
    def step(shapes):
        operands = [meta(*shape, dtype=dtype).requires_grad_() for shape in shapes]
        result = tt.einsum(equation, *operands)
        torch.autograd.grad(result, operands, result)

    rng, kernels = Random(0), set()
    for _ in range(200):
        for problem in problems_of(
            step, ATTENTION[equation](rng.randint(1, 16), rng.randint(16, 1500))
        ):
            kernels.update(map(specialisation, make_plan(problem, H100).program.launches))
    assert len(kernels) <= 20


def test_the_kernels_of_one_call_compile_side_by_side(monkeypatch):
    (problem,) = problems_of(tt.sum, meta(2**24))
    launches = make_plan(problem, H100).program.launches
    both_started = threading.Barrier(2, timeout=20)
    monkeypatch.setattr(compiler, "precompile", lambda launch, device: both_started.wait())
    monkeypatch.setattr(compiler, "describe", lambda device: H100)
    monkeypatch.setattr(compiler, "_loaded", {})
    monkeypatch.setattr(triton_internals, "load_binary", lambda kernel: None)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    assert sorted(compiler.load(launches, map(specialisation, launches), DEVICE)) == [0, 1]
