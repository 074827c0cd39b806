"""Every dtype, strategy, layout and tile size of the contraction kernel."""

from random import Random

import pytest
import torch
import triton
import triton.language as tl
from support import (
    COMPLEX,
    DEVICE,
    FLOAT8,
    FLOATS,
    INTEGERS,
    L4,
    assert_close,
    assert_einsum,
    assert_equal,
    force_config,
    random,
    tensor,
    tf32,
    wide,
)

import tritensor as tt
from tritensor.core import rates
from tritensor.core.device import describe
from tritensor.core.keys import make_config
from tritensor.ops.contract.plan.costs import Strategy
from tritensor.tools import trials

DIRECT, PACKED = Strategy(), Strategy((True, True))
MATMUL = "ij,jk->ik"


@pytest.mark.parametrize("strategy", [DIRECT, PACKED], ids=str)
@pytest.mark.parametrize("dtype", FLOATS + COMPLEX + INTEGERS + FLOAT8, ids=str)
def test_dtypes(dtype, strategy, force_strategy):
    force_strategy(strategy)
    a, b = random(70, 48, dtype=dtype), random(48, 32, dtype=dtype)
    result = tt.matmul(a, b)
    widened = {torch.bool: torch.int64, **dict.fromkeys(FLOAT8, torch.float32)}
    assert result.dtype == widened.get(dtype, dtype)
    assert_einsum(result, MATMUL, a, b)


@pytest.mark.parametrize(
    ("inputs", "dtype"),
    [
        ((torch.int8, torch.int8), torch.int32),
        ((torch.uint8, torch.uint8), torch.int64),
        ((torch.bfloat16, torch.bfloat16), torch.float32),
        ((torch.float16, torch.float32), torch.float32),
        ((torch.float16, torch.float16), torch.float64),
        ((torch.float32, torch.complex64), torch.complex64),
    ],
    ids=str,
)
def test_dtype_gives_a_wider_result_from_the_accumulator(inputs, dtype, force_strategy):
    force_strategy(PACKED if dtype == torch.float64 else DIRECT)
    a, b = random(70, 48, dtype=inputs[0]), random(48, 32, dtype=inputs[1])
    result = tt.matmul(a, b, dtype=dtype)
    assert result.dtype == dtype
    assert_einsum(result, MATMUL, a.to(dtype), b.to(dtype))


@pytest.mark.parametrize("strategy", [DIRECT, PACKED], ids=str)
def test_conjugate_and_negative_views(strategy, force_strategy):
    force_strategy(strategy)
    a, b = random(40, 24, dtype=torch.complex64), random(20, 24, dtype=torch.complex64)
    assert_einsum(tt.matmul(a, b.mH), MATMUL, a, b.mH.resolve_conj())
    assert_einsum(tt.matmul(a.conj().imag, b.real.T), MATMUL, -a.imag, b.real.T)


@pytest.mark.parametrize("strategy", [DIRECT, PACKED], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(
    ("equation", "a_shape", "b_shape"),
    [
        ("ki,kj->ij", (40, 72), (40, 24)),
        ("ik,jk->ji", (136, 40), (144, 40)),
        ("ikc,jkc->ijc", (33, 20, 3), (18, 20, 3)),
        ("bqhc,bkhc->bhqk", (2, 24, 2, 16), (2, 40, 2, 16)),
        ("adb,cd->cba", (8, 24, 16), (20, 24)),
        ("cd,adb->bca", (72, 24), (8, 24, 16)),
        ("dca,cbd->ba", (5, 6, 24), (6, 18, 5)),
        ("bgd,cag->dcba", (4, 5, 24), (16, 6, 5)),
        ("ik,kj->ij", (20, 1100), (1100, 17)),
    ],
)
def test_layouts_into_a_given_result(equation, a_shape, b_shape, dtype, strategy, force_strategy):
    force_strategy(strategy)
    a, b = random(*a_shape, dtype=dtype), random(*b_shape, dtype=dtype)
    free = tt.einsum(equation, a, b)
    assert_einsum(free, equation, a, b)
    out = torch.full(free.shape, torch.nan, dtype=dtype, device=DEVICE)
    assert_einsum(tt.einsum(equation, a, b, out=out), equation, a, b)


@pytest.mark.parametrize("seed", range(12))
def test_eigens_sizes_in_both_storage_orders(seed):
    rng = Random(seed)
    sizes = [31, 39, 63, 64, 65, 127, 129, 255, 257, 511, 512, 513, 1023, 1024, 1025]
    m, k, n = rng.choices(sizes if DEVICE.type == "cuda" else sizes[:7], k=3)
    dtype = FLOATS[seed % 4]
    a, b = (
        random(rows, columns, dtype=dtype)
        if rng.random() < 0.5
        else random(columns, rows, dtype=dtype).T
        for rows, columns in ((m, k), (k, n))
    )
    assert_einsum(tt.matmul(a, b), MATMUL, a, b)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_every_tile_size(dtype, force_strategy, monkeypatch):
    force_strategy(DIRECT)
    a, b = random(248, 72, dtype=dtype), random(72, 248, dtype=dtype)
    plans = trials.candidate_plans(tt.explain(tt.matmul, a, b).problem, describe(a.device))
    by_size = {
        (p.config.kwargs["BLOCK_SIZE"], p.config.kwargs["ELEMENTS_PER_THREAD"]): p for p in plans
    }
    assert ((256, 128) in by_size) == (dtype == torch.float16)
    for plan in by_size.values():
        force_config(monkeypatch, plan.config)
        assert_einsum(tt.matmul(a, b), MATMUL, a, b)


def test_nothing_is_written_beside_a_sliced_out(force_strategy):
    force_strategy(PACKED)
    a, b = random(200, 160, dtype=torch.float16), random(160, 131, dtype=torch.float16)
    buffer = a.new_zeros(200, 256)
    assert_einsum(tt.matmul(a, b, out=buffer[:, :131]), MATMUL, a, b)
    assert not buffer[:, 131:].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.complex128], ids=str)
def test_columns_just_over_a_power_of_two_get_a_second_panel(dtype, force_strategy, monkeypatch):
    force_strategy(DIRECT)
    size = {"BLOCK_SIZE": 256, "ELEMENTS_PER_THREAD": 16 if dtype.is_complex else 64}
    force_config(monkeypatch, make_config(3, **size, BLOCK_DEPTH=32, BLOCKS_PER_SM=1, PERSISTENT=0))
    a, b = (
        random(132 * 128 if DEVICE.type == "cuda" else 512, 40, dtype=dtype),
        random(40, 72, dtype=dtype),
    )
    a[5, 5] = 1e36 if dtype == torch.float32 else 1
    assert "+ 16" in str(tt.explain(tt.matmul, a, b))
    assert_einsum(tt.matmul(a, b), MATMUL, a, b)


@triton.jit
def bias_and_relu(accumulator, bias):
    return tl.maximum(accumulator + bias, 0)


@triton.jit
def accumulate(accumulator, previous):
    return previous + accumulator


SHAPES = {"tiles": (70, 48, 32), "split": (20, 1100, 17), "thin": (1, 300, 40)}


@pytest.mark.parametrize(("m", "k", "n"), SHAPES.values(), ids=SHAPES)
def test_an_epilogue_runs_once_on_the_whole_sum(m, k, n):
    a, b, bias = random(m, k, dtype=torch.float16), random(k, n, dtype=torch.float16), random(n)
    scale = wide(a).abs() @ wide(b).abs() + wide(bias).abs()
    result = tt.matmul(a, b, epilogue=bias_and_relu, epilogue_inputs=[bias])
    assert_close(result, (wide(a) @ wide(b) + wide(bias)).relu(), scale)

    out = random(n, m).T
    expected = wide(out) + wide(a) @ wide(b)
    tt.matmul(a, b, dtype=torch.float32, out=out, epilogue=accumulate, epilogue_inputs=[out])
    assert_close(out, expected, scale)


def test_an_overflowing_tile_is_accumulated_into_out_once(force_strategy):
    force_strategy(DIRECT)
    a, b, out = random(200, 32), random(32, 32), random(200, 32)
    a[3, 4] = 1e36
    expected, scale = wide(out) + wide(a) @ wide(b), wide(a).abs() @ wide(b).abs()
    tt.matmul(a, b, out=out, epilogue=accumulate, epilogue_inputs=[out])
    assert_close(out, expected, scale)


def test_an_epilogue_input_that_overlaps_out_differently_is_refused():
    a, out = random(20, 20), random(20, 20)
    with pytest.raises(RuntimeError, match="overlaps another"):
        tt.matmul(a, a, out=out, epilogue=accumulate, epilogue_inputs=[out.T])


@pytest.mark.gpu
def test_int8_sums_beyond_int32():
    a = torch.full((64, 200_000), -128, dtype=torch.int8, device=DEVICE)
    assert (tt.matmul(a, a.T, dtype=torch.int64) == 128 * 128 * 200_000).all()


@pytest.mark.parametrize("strategy", [DIRECT, PACKED], ids=str)
def test_tf32_is_used_only_when_torch_is_switched_to_it(strategy, force_strategy):
    force_strategy(strategy)
    a, b = random(70, 48), random(48, 32)
    assert "tf32" not in str(tt.explain(tt.matmul, a, b))
    with tf32():
        assert "tf32" in str(tt.explain(tt.matmul, a, b))
        assert_einsum(tt.matmul(a, b), MATMUL, a, b, roundings=2**14)


@pytest.mark.parametrize("strategy", [DIRECT, PACKED], ids=str)
def test_tf32_rounds_to_the_nearest(strategy, force_strategy):
    force_strategy(strategy)
    side = 1024 if DEVICE.type == "cuda" else 64
    a, b = torch.rand(2, side, side, device=DEVICE)
    special = tensor([1 + 3 * 2.0**-12, -torch.inf, torch.nan]).view(3, 1)
    with tf32():
        result, rounded = tt.matmul(a, b), tt.matmul(special, torch.ones_like(a[:1]))
    assert (wide(result) / (wide(a) @ wide(b)) - 1).mean().abs() < 2e-5
    assert_equal(rounded[:, 0], [1 + 2.0**-10, -torch.inf, torch.nan])


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64], ids=str)
def test_plain_float32_as_a_geforce_card_gets_it(dtype, force_strategy, monkeypatch):
    force_strategy(DIRECT)
    geforce = rates.of(L4)
    monkeypatch.setattr(rates, "of", lambda device: geforce)
    side = 1030 if DEVICE.type == "cuda" else 70
    a, b = random(side, 2 * side, dtype=dtype), random(2 * side, side, dtype=dtype)
    assert "ieee" in tt.explain(tt.matmul, a, b).details["tile"]
    assert_einsum(tt.matmul(a, b), MATMUL, a, b)
