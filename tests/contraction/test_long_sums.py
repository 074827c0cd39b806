"""Rounding errors of one sign do not gather along a float32 product's depth."""

import pytest
import torch
from support import DEVICE, assert_einsum, force_config, wide

import tritensor as tt
from tritensor.core.keys import make_config
from tritensor.ops.contract.plan.costs import Strategy


def masked(rows, depth):
    return (torch.rand(rows, depth, device=DEVICE) < 0.02) * 0.1


def every_32nd(rows, depth):
    values = torch.rand(rows, 1, device=DEVICE)
    return values * (torch.arange(depth, device=DEVICE) % 32 == 0)


def constant(rows, depth):
    return torch.rand(rows, 1, device=DEVICE).repeat(1, depth)


def assert_accurate(a, columns, dtype=None):
    result = tt.matmul(a, a.new_ones(a.shape[1], columns), dtype=dtype)
    exact = wide(a.to(torch.complex128).sum(1, keepdim=True))
    assert ((wide(result) - exact).abs() <= 2**-20 * exact.abs()).all()


@pytest.mark.gpu
@pytest.mark.parametrize("data", [masked, every_32nd, constant])
@pytest.mark.parametrize(
    ("rows", "columns", "depth"),
    [(768, 768, 32768), (512, 512, 262144), (4096, 2048, 8192), (4096, 1, 65536), (8, 8, 2**22)],
)
def test_at_full_size(data, rows, columns, depth):
    assert_accurate(data(rows, depth), columns)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64, torch.bfloat16], ids=str)
def test_in_one_block(dtype, force_strategy, monkeypatch):
    force_strategy(Strategy())
    sizes = {"BLOCK_SIZE": 128, "ELEMENTS_PER_THREAD": 16, "BLOCK_DEPTH": 32}
    force_config(monkeypatch, make_config(2, **sizes, BLOCKS_PER_SM=1, PERSISTENT=0))
    monkeypatch.setattr("tritensor.ops.contract.plan.planner.split_count", lambda *_: 1)
    a = every_32nd(64, 32 * 300).to(dtype)
    assert_accurate(a, 16, torch.promote_types(dtype, torch.float32))
    if not dtype.is_complex:
        a, ones = a[:, : 32 * 50], a.new_ones(32 * 50, 16)
        a[3, 5] = torch.inf
        assert_einsum(tt.matmul(a, ones, dtype=torch.float32), "ij,jk", a, ones)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_on_the_reduction_kernels(dtype, monkeypatch):
    sizes = {"BLOCK_SIZE": 32, "ELEMENTS_PER_THREAD": 1, "BLOCKS_PER_SM": 1}
    force_config(monkeypatch, make_config(**sizes))
    assert_accurate(every_32nd(3, 32 * 250).to(dtype), 1)
