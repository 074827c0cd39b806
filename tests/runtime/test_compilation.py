"""Kernels compile for real GPUs, to the instructions intended, and not too often."""

from pathlib import Path
from random import Random

import pytest
import torch
from support import A100, GPUS, H100, KERNELS, meta, run_python

import tritensor as tt
from tritensor.explaining import problems_of
from tritensor.planning import make_plan
from tritensor.runtime import compiler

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
        kernels.update(map(compiler.specialise, make_plan(problem, device).program.launches))
    assert len(kernels) <= 16
