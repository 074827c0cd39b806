"""float32 on tensor cores, on data chosen to break the splitting into half-precision terms."""

from math import inf, nan

import pytest
import torch
from support import DEVICE, random, tensor, wide

import tritensor as tt
from tritensor.ops.contract.plan.costs import Strategy

M, K, N = (256, 1024, 192) if DEVICE.type == "cuda" else (40, 64, 24)
STRATEGIES = [Strategy(), Strategy((False, True)), Strategy((True, True), scales=True)]


@pytest.fixture(autouse=True, params=STRATEGIES, ids=str)
def strategy(request, force_strategy):
    force_strategy(request.param)
    return request.param


def decades(span, *shape):
    return 10 ** ((torch.rand(shape, device=DEVICE) - 0.5) * span)


def one_hot(rows, depth):
    return torch.randint(depth, (rows, 1), device=DEVICE) == torch.arange(depth, device=DEVICE)


def with_entry(x, value):
    x[1, 2] = value
    return x


def low_bits_set(x, bits):
    return (x.abs().view(torch.int32) & ~0x1FFF | bits).view(torch.float32)


DATA = {
    "normal": lambda: (random(M, K), random(K, N)),
    "positive": lambda: (random(M, K).abs(), random(K, N).abs()),
    "constant": lambda: (random(M, 1).abs().repeat(1, K), random(1, N).abs().repeat(K, 1)),
    "roundings of one sign": lambda: (
        low_bits_set(random(M, K), 0xFFF),
        low_bits_set(random(K, N), 0xFFF),
    ),
    "30 decades in a row": lambda: (random(M, K) * decades(30, M, K), random(K, N)),
    "rows of all scales": lambda: (
        random(M, K) * decades(30, M, 1),
        random(K, N) * decades(30, 1, N),
    ),
    "scales that cancel": lambda: (random(M, K) * (s := decades(12, 1, K)), random(K, N) / s.T),
    "an outlier that meets zeros": lambda: (
        with_entry(random(M, K), 1e9),
        random(K, N).index_fill(0, tensor([2], torch.int64), 0),
    ),
    "sparse": lambda: (random(M, K) * (random(M, K) > 1.5), random(K, N).relu()),
    "one value in a row": lambda: (random(M, K) * one_hot(M, K), random(K, N) * decades(12, K, N)),
    "a peak that meets zeros": lambda: (
        with_entry(random(M, K) * 1e-30, 1e38),
        random(K, N).index_fill(0, tensor([2], torch.int64), 0),
    ),
    "a mask": lambda: (random(M, K).masked_fill(one_hot(M, K), -1e30), random(K, N)),
    "subnormal inputs": lambda: (random(M, K) * 1e-40, random(K, N) * 1e20),
    "subnormal results": lambda: (random(M, K) * 1e-20, random(K, N) * 1e-20),
    "huge inputs": lambda: (random(M, K) * 1e37, random(K, N) * 1e-30),
    "huge results": lambda: (random(M, K) * 1e18, random(K, N) * 1e17),
    "the largest float": lambda: (with_entry(random(M, K), 3.4e38), random(K, N).clamp(-0.5, 0.5)),
}


@pytest.mark.parametrize("name", DATA)
def test_no_more_error_than_plain_float32(name):
    a, b = DATA[name]()
    exact, scale = wide(a) @ wide(b), (wide(a).abs() @ wide(b).abs()).clamp(min=1e-300)

    def worst(result):
        return ((wide(result) - exact).abs() / scale).max()

    assert worst(tt.matmul(a, b)) <= max(worst(a @ b), 2**-20)


def test_complex_numbers_are_as_accurate():
    a, b = random(M, K, dtype=torch.complex64), random(K, N, dtype=torch.complex64)
    for left in (a, a * decades(20, M, K), with_entry(a.clone(), 1e36)):
        error = (wide(tt.matmul(left, b)) - wide(left) @ wide(b)).abs()
        scale = wide(left).abs() @ wide(b).abs()
        assert (error / scale).max() <= max(
            ((wide(left @ b) - wide(left) @ wide(b)).abs() / scale).max(), 2**-20
        )


@pytest.mark.parametrize("span", [0, 70])
def test_permutations_are_exact(span):
    a, order = random(M, K) * decades(span, M, K), torch.randperm(K, device=DEVICE)
    permutation = torch.eye(K, device=DEVICE)[:, order]
    assert torch.equal(tt.matmul(a, permutation), a[:, order])
    assert torch.equal(tt.matmul(permutation.T, a.T), a.T[order])


def test_small_whole_numbers_are_exact():
    a, b = (random(M, K) * 300).round(), (random(K, N) * 10).round()
    assert torch.equal(wide(tt.matmul(a, b)), wide(a) @ wide(b))
    assert tt.matmul(tensor([[1024.5]]), tensor([[1.0]])) == 1024.5


@pytest.mark.parametrize("value", [inf, -inf, nan, 3.4e38])
def test_infs_and_nans_are_those_of_plain_float32(value):
    a, b = with_entry(random(M, K), value), random(K, N)
    b[2, :6] = tensor([0, 1, 4, 1e-30, -inf, inf])
    a[3], a[3, 7] = 0, value
    result, plain = tt.matmul(a, b), a @ b
    for is_kind in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(is_kind(result), is_kind(plain))
