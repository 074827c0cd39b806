"""Under `batch_invariant()`, a row's bits depend on that row alone."""

from functools import partial, reduce

import numpy as np
import pytest
import torch
from support import DEVICE, assert_close, assert_einsum, force_config, gradients, random, wide
from torch.utils.checkpoint import checkpoint
from triton.runtime.interpreter import TensorHandle, interpreter_builder

import tritensor as tt
from tritensor.core.device import INTERPRETED, describe
from tritensor.tools import trials
from tritensor.tools.cases import as_tuple

ROWS = 70 if INTERPRETED else 3001
LENGTHS = [7, 520] if INTERPRETED else [7, 520, 4099, 40960]


@pytest.fixture(autouse=True)
def dots_add_in_order(monkeypatch):
    """As a GPU's do. The interpreter's go to BLAS, whose order depends on the tile's shape."""

    def dot(a, b, total, *_):
        products = a.data.T[:, :, None].astype(total.data.dtype) * b.data[:, None]
        return TensorHandle(reduce(np.add, products, total.data), total.dtype.scalar)

    monkeypatch.setattr(interpreter_builder, "create_dot", dot)


def batches(x):
    """Batches of other sizes, places, alignments and layouts, with the rows of `x` they hold."""
    shifted = x.new_empty(x.numel() + 1)[1:].view_as(x).copy_(x)
    for rows in (slice(5, 6), slice(3, 6), slice(ROWS // 2, None), slice(1, 60, 3)):
        yield rows, x[rows]
    yield slice(2, 35), shifted[2:35]
    yield slice(0, 17), x[:17].transpose(0, -1).contiguous().transpose(0, -1)


def with_gradient(function, x):
    x = x.detach().requires_grad_()
    with tt.batch_invariant():
        results = as_tuple(function(x))
    return *results, *torch.autograd.grad(results, x, [result.detach() for result in results])


def assert_invariant(function, x):
    expected = with_gradient(function, x)
    for rows, batch in batches(x):
        for result, reference in zip(with_gradient(function, batch), expected, strict=True):
            assert torch.equal(result, reference[rows]), f"rows {rows} of strides {batch.stride()}"
    return expected


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("columns", [(), (3,)], ids=["inner", "outer"])
def test_reductions(length, columns, dtype):
    x = torch.randn(ROWS, length, *columns, device=DEVICE, dtype=dtype)
    function = partial(
        tt.reduce, statistics=("sum", "var", "logsumexp"), dim=1, dtype=torch.float32
    )
    total, variance, *_ = assert_invariant(function, x)
    assert_close(total[:9], wide(x[:9]).sum(1), wide(x[:9]).abs().sum(1))
    assert_close(variance[:9], wide(x[:9]).var(1))


@pytest.mark.parametrize(
    "shape", [*((n,) for n in LENGTHS), *((n // 3, 3) for n in LENGTHS)], ids=str
)
def test_write_backs_and_scans(shape):
    def function(x):
        return tt.rms_norm(tt.cumsum(tt.log_softmax(x, 1), 1), x.shape[1:])

    assert_invariant(function, random(ROWS, *shape))


def test_scattered_axes():
    assert_invariant(partial(tt.vector_norm, dim=(1, 3)), random(ROWS, 9, 4, 12))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("depth", [3, *LENGTHS[1:]])
@pytest.mark.parametrize("width", [(), (40,) if INTERPRETED else (328,)], ids=["vector", "matrix"])
def test_contractions(depth, width, dtype):
    x, w = torch.randn(ROWS, depth, device=DEVICE, dtype=dtype), random(depth, *width, dtype=dtype)
    result, _ = assert_invariant(lambda x: tt.matmul(x, w), x)
    assert_einsum(result[:9], "ij,j...->i...", x[:9], w)


def test_batched_and_chained_contractions():
    x, w = random(ROWS, 18, 24), random(24, 24)
    assert_invariant(lambda x: tt.einsum("bid,bjd->bij", x, x.cos()), x)
    assert_invariant(lambda x: tt.einsum("bid,de,ef->bif", x, w, w), x)


def test_a_row_that_overflows_does_not_change_its_neighbours():
    x, w = random(ROWS, 300), random(300, 40)
    with tt.batch_invariant():
        expected = tt.matmul(x, w)
        x[1, 0] = torch.inf
        assert torch.equal(tt.matmul(x, w)[2:], expected[2:])


@pytest.mark.parametrize("name", ["sum", "matmul"])
def test_tuning_has_no_say(name, monkeypatch):
    x, w = random(ROWS, 1000), random(1000, 260)
    function = partial(tt.sum, dim=1) if name == "sum" else partial(tt.matmul, other=w)
    plans = trials.candidate_plans(tt.explain(function, x).problem, describe(x.device))
    with tt.batch_invariant():
        expected = function(x)
        for plan in plans[:: len(plans) // 4]:
            force_config(monkeypatch, plan.config)
            assert torch.equal(function(x), expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_it_reaches_accelerated_calls_and_recomputed_ones(reentrant):
    def function(x):
        sources.append(tt.explain(tt.sum, x, 1).source)
        return x.logsumexp(1) * x.sum(1)

    x, sources = random(4, 50).requires_grad_(), []
    with tt.batch_invariant(), tt.accelerate() as report:
        result = checkpoint(function, x, use_reentrant=reentrant)
    result.sum().backward()
    assert sources == ["batch invariant"] * 2 and report.taken["sum"] == 2
    assert tt.explain(tt.sum, x, 1).source != "batch invariant"


@pytest.mark.parametrize("depth", [3, 40])
def test_a_factor_may_be_the_only_operand_with_a_batch(depth):
    equation, operands = "bi,ij,bj->bj", (random(1, depth), random(depth, 5), random(4, 5))
    with tt.batch_invariant():
        assert_einsum(tt.einsum(equation, *operands), equation, *operands)
        results = gradients(partial(tt.einsum, equation), *operands)
    torch.testing.assert_close(results, gradients(partial(torch.einsum, equation), *operands))
