"""The split of float32 into scaled float16 terms: chunks, layouts, and which data it serves."""

import pytest
import torch
import torch.nn.functional as F
import triton
from support import DEVICE, assert_close, assert_einsum, force_config, random, tensor, wide

import tritensor as tt
from tritensor.core.keys import make_config
from tritensor.engine import dispatch
from tritensor.ops.contract.launch import builder
from tritensor.ops.contract.plan import planner
from tritensor.ops.contract.plan.costs import Strategy

M, K, N = (512, 3000, 384) if DEVICE.type == "cuda" else (70, 1100, 40)
MATMUL = "ij,jk->ik"


@pytest.fixture(autouse=True)
def scaled(force_strategy):
    force_strategy(Strategy((True, True), scales=True))


def without_repairs(monkeypatch):
    for step in ("review", "repair"):
        monkeypatch.setattr(builder._Builder, step, lambda self: None)
    dispatch.forget_plans()


def loss_gradient(rows, classes):
    targets = torch.randint(classes, (rows,), device=DEVICE)
    return ((3 * random(rows, classes)).softmax(1) - F.one_hot(targets, classes)) / 8192


def token_scales(*shape):
    return 1e-9 * (3 * random(*shape)).exp()


REAL_DATA = {
    "GELU by weights": lambda: (F.gelu(3 * random(M, K)), random(K, N) / 50),
    "ReLU by masked gradients": lambda: (
        random(K, M).relu().T,
        random(K, N) * (random(K, N) > 0) * token_scales(K, 1),
    ),
    "gradients of tokens by weights": lambda: (random(M, K) * token_scales(M, 1), random(K, N)),
    "outlier features": lambda: (random(M, K) * (1 + 1000 * (random(K) > 2.5)), random(K, N)),
    "padded rows": lambda: (random(M, K) * (random(M, 1) > 0), random(K, N) * (random(K, 1) > 0)),
    "a loss's gradient": lambda: (loss_gradient(M, K), random(K, N)),
    "large values": lambda: (random(M, K) * 1e12, random(K, N) * 1e24),
    "a mask of -inf": lambda: (
        random(M, K).masked_fill(random(M, K) > 3, -torch.inf),
        random(K, N),
    ),
    "a mask of -1e30": lambda: (random(M, K).masked_fill(random(M, K) > 0, -1e30), random(K, N)),
    "a NaN": lambda: (
        random(M, K).index_fill(1, tensor([5], torch.int64), torch.nan),
        random(K, N),
    ),
}


@pytest.mark.parametrize("name", REAL_DATA)
def test_real_data_needs_no_second_pass(name, monkeypatch):
    a, b = REAL_DATA[name]()
    result = tt.matmul(a, b)
    assert_einsum(result, MATMUL, a, b)
    without_repairs(monkeypatch)
    assert torch.equal(tt.matmul(a, b).view(torch.int32), result.view(torch.int32))


def test_a_tile_in_doubt_is_cleared_by_its_magnitudes():
    """2049 is 2048 + 1 in float16 terms, whose last product, 1 x 1, the cheaper split drops."""
    a, b = tensor([1024]).repeat(64, 256), tensor([1024, -1024] * 128)[:, None].repeat(1, 16)
    a[:, :4], b[:4] = tensor([2049, 2048, 1e-7, 0]), tensor([2049, -2050, 0, 0])[:, None]
    assert (tt.matmul(a, b) == 0).all()
    a[0], b[2] = 0, 1
    a[0, 2:4] = tensor([1e-7, 1e9])
    result = tt.matmul(a, b)
    assert (result[0] == 1e-7).all() and (result[1:] >= 1).all()


@pytest.mark.parametrize("most_chunks", [1, 32])
def test_chunks_of_all_scales(most_chunks, monkeypatch):
    monkeypatch.setattr(planner, "split_count", lambda *_: 1)
    monkeypatch.setattr(planner, "_MOST_CHUNKS", most_chunks)
    scales = tensor([1e20, 1e-20, 0, 1]).repeat_interleave(1024)[:3500]
    a, b = random(64, 3500) * scales, random(3500, 16) / scales.clamp(min=1e-20)[:, None]
    assert_einsum(tt.matmul(a, b), MATMUL, a, b)


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
@pytest.mark.parametrize(
    ("equation", "a_shape", "b_shape"),
    [
        ("ki,kj->ij", (141, 73), (141, 24)),
        ("ik,jk->ji", (136, 1040), (144, 1040)),
        ("ikc,jkc->ijc", (33, 20, 3), (18, 20, 3)),
        ("bqhc,bkhc->bhqk", (2, 24, 2, 20), (2, 40, 2, 20)),
        ("adb,cd->cba", (8, 24, 16), (20, 24)),
        ("dca,cbd->ba", (50, 26, 24), (26, 18, 50)),
        ("bik,kj->bij", (3, 20, 140), (140, 17)),
    ],
)
def test_layouts(equation, a_shape, b_shape, dtype):
    a, b = random(*a_shape, dtype=dtype), random(*b_shape, dtype=dtype)
    for _ in range(2):
        out = torch.einsum(equation, a, b).contiguous().fill_(torch.nan)
        assert_einsum(tt.einsum(equation, a, b, out=out), equation, a, b)
        a[(-1,) * a.dim()], b.view(-1)[b.numel() // 2 :] = 1e12, 0  # For the review.


def test_mixed_dtypes_and_views():
    a, b = random(70, 140, dtype=torch.complex64), random(140, 32, dtype=torch.float16)
    assert_einsum(tt.matmul(a.conj(), b, dtype=a.dtype), MATMUL, a.conj().resolve_conj(), b.to(a))
    assert_einsum(tt.matmul(a.conj().imag, b, dtype=torch.float32), MATMUL, -a.imag, b)


def test_a_second_panel(monkeypatch):
    sizes = {"BLOCK_SIZE": 256, "ELEMENTS_PER_THREAD": 64, "BLOCK_DEPTH": 32}
    force_config(monkeypatch, make_config(3, **sizes, BLOCKS_PER_SM=1, PERSISTENT=0))
    a, b = random(132 * 128 if DEVICE.type == "cuda" else 512, 140), random(140, 72)
    a[5, 5], b[5, 70] = 1e12, 0
    assert "+ 16" in str(tt.explain(tt.matmul, a, b))
    assert_einsum(tt.matmul(a, b), MATMUL, a, b)


@triton.jit
def accumulate(accumulator, previous):
    return previous + accumulator


@pytest.mark.parametrize("peak", [1e12, 1e36])
def test_a_repaired_tile_is_accumulated_into_out_once(peak):
    a, b, out = random(200, 140), random(140, 32), random(200, 32)
    a[3, 4], b[4, 1:] = peak, 0
    expected, scale = wide(out) + wide(a) @ wide(b), wide(a).abs() @ wide(b).abs()
    tt.matmul(a, b, out=out, epilogue=accumulate, epilogue_inputs=[out])
    assert_close(out, expected, scale)
