"""Inputs, references and comparisons that the tests share."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tritensor as tt
from tritensor.core import dtypes
from tritensor.core.device import H100, INTERPRETED, Device
from tritensor.engine import dispatch, store
from tritensor.ops.reduce.plan import planner
from tritensor.tools.cases import as_tuple

ROOT = Path(__file__).parent.parent
DEVICE = torch.device("cpu" if INTERPRETED else "cuda")

A100 = Device("NVIDIA A100", 80, 108, 163 * 1024)
L4 = Device("NVIDIA L4", 89, 58, 99 * 1024)
B200 = Device("NVIDIA B200", 100, 148, 227 * 1024)
RTX_5090 = Device("NVIDIA GeForce RTX 5090", 120, 170, 99 * 1024)
GPUS = {gpu.capability: gpu for gpu in (A100, L4, H100, B200, RTX_5090)}

KERNELS = [
    "broadcast",
    "clear",
    "contraction",
    "full",
    "fused",
    "groups",
    "inner",
    "merge",
    "outer",
    "owners",
    "pack",
    "pairwise",
    "pieces",
    "repair",
    "review",
    "scale",
    "scan",
    "segment",
    "write_back",
]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
COMPLEX = [torch.complex64, torch.complex128]
INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOAT8 = list(dtypes.FLOAT8)

needs_torchscript = pytest.mark.skipif(
    not hasattr(torch.jit, "script"), reason="this torch has no TorchScript"
)


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def random(*shape, dtype=torch.float32):
    if dtype == torch.bool:
        values = torch.rand(shape) < 0.5
    elif dtypes.is_integral(dtype):
        values = torch.randint(-100 if dtype.is_signed else 0, 100, shape)
    else:
        values = torch.randn(shape, dtype=torch.complex128 if dtype.is_complex else torch.float64)
    return values.to(dtype).to(DEVICE)


def wide(x):
    """On the CPU in float64, complex128 or int64, where references are computed."""
    x = x.cpu()
    if dtypes.is_integral(x.dtype):
        return x.long()
    return x.to(torch.complex128 if x.is_complex() else torch.float64)


def assert_close(result, reference, scale=None, roundings=8):
    """Each element is within one rounding to its dtype, plus `roundings` of the accumulator's.

    Those are relative to `scale`: for a sum, the sum of the terms' magnitudes.
    """
    assert result.shape == reference.shape
    if dtypes.is_integral(result.dtype):
        torch.testing.assert_close(result.cpu(), reference.to(result.dtype), rtol=0, atol=0)
        return
    limits, accumulator = (torch.finfo(d) for d in (result.dtype, dtypes.working(result.dtype)))
    scale = reference.abs() if scale is None else scale
    bound = (
        limits.eps * (reference.abs() + limits.smallest_normal)
        + roundings * accumulator.eps * scale
    )
    is_finite = reference.isfinite()
    actual = wide(result)
    torch.testing.assert_close(actual[~is_finite], reference[~is_finite], equal_nan=True)
    excess = ((actual - reference).abs() / bound)[is_finite]
    assert (excess <= 1).all(), f"the worst element is off by {excess.max():.3g} of its bound"


def assert_equal(result, expected):
    expected = torch.as_tensor(expected, dtype=result.dtype)
    torch.testing.assert_close(wide(result), wide(expected), rtol=0, atol=0, equal_nan=True)


def assert_einsum(result, equation, *operands, roundings=8):
    """8 roundings of float32 are the promised 2**-20 of the sum of |a||b|."""
    operands = [wide(operand) for operand in operands]
    scale = torch.einsum(equation, *(operand.abs() for operand in operands))
    assert_close(result, torch.einsum(equation, *operands), scale, roundings)


def plan_as_if_large(monkeypatch):
    """A small reduction is then tiled and split as a large one would be."""
    monkeypatch.setattr(planner, "_TINY_BYTES", 0)
    monkeypatch.setattr(planner, "_SMALL_BYTES", 0)


def force_config(monkeypatch, config):
    plan_as_if_large(monkeypatch)
    monkeypatch.setattr(store, "find", lambda gpu, key: (config, "forced"))
    dispatch.forget_plans()


@contextlib.contextmanager
def tf32():
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


def run_python(*arguments, under=(), **variables):
    """Run Python without the interpreter that the suite may have turned on."""
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [*under, sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment | variables, capture_output=True, text=True)


def assert_fails_on_device(code, message):
    """On a GPU, an assertion ends the process's use of it."""
    scope = {"torch": torch, "tt": tt, "DEVICE": DEVICE}
    if INTERPRETED:
        with pytest.raises(RuntimeError, match=message):
            exec(code, scope)
        return
    start = "import torch, tritensor as tt; DEVICE = 'cuda'"
    ended = run_python("-c", f"{start}; {code}; torch.cuda.synchronize()")
    assert ended.returncode and message in ended.stdout + ended.stderr


def floating(results):
    return tuple(result for result in as_tuple(results) if not dtypes.is_integral(result.dtype))


def gradients(function, *inputs):
    """Of a weighted sum of the results. The weights are exact in every dtype."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = floating(function(*inputs))
    weights = [(torch.arange(r.numel()) % 7 + 1).view(r.shape).to(r) / 4 for r in results]
    return torch.autograd.grad(results, inputs, weights, materialize_grads=True)


def check_derivatives(function, *inputs, twice=True):
    """Backward and forward mode against finite differences, singly and batched."""
    inputs = [x.requires_grad_() for x in inputs]
    options = {"check_batched_grad": True, "fast_mode": INTERPRETED, "check_undefined_grad": False}

    def differentiable(*inputs):
        return floating(function(*inputs))

    assert torch.autograd.gradcheck(
        differentiable, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    if twice:
        assert torch.autograd.gradgradcheck(
            differentiable, inputs, check_fwd_over_rev=True, **options
        )
