"""Every function, on every path and dtype, against a float64 reference."""

import math

import pytest
import torch
from support import COMPLEX, FLOAT8, FLOATS, INTEGERS, assert_close, assert_equal, random, wide

import tritensor as tt

SHAPE = (37, 5, 24)
PATHS = {"full": (0, 1, 2), "inner": (0, 2), "outer": (0,)}
every_path = pytest.mark.parametrize("dim", PATHS.values(), ids=PATHS)


def flattened(x, dim):
    """The reduced axes as one last axis, for torch's functions that take only one."""
    return x.movedim(dim, tuple(range(-len(dim), 0))).flatten(-len(dim))


@pytest.mark.parametrize("path", PATHS)
def test_the_path_follows_the_fastest_axis(path):
    assert tt.explain(tt.sum, random(*SHAPE), PATHS[path]).path == path


@every_path
@pytest.mark.parametrize("dtype", FLOATS + COMPLEX + INTEGERS + FLOAT8, ids=str)
def test_sum(dtype, dim):
    x = random(*SHAPE, dtype=dtype)
    result = tt.sum(x, dim)
    assert result.dtype == (torch.float32 if dtype in FLOAT8 else x.sum().dtype)
    assert_close(result, wide(x).sum(dim), wide(x).abs().sum(dim), roundings=2)


@every_path
@pytest.mark.parametrize("dtype", FLOATS + COMPLEX, ids=str)
def test_mean_and_prod(dtype, dim):
    x = 1 + random(*SHAPE, dtype=dtype) / 64
    assert_close(tt.mean(x, dim), wide(x).mean(dim))
    product = tt.prod(x, dim)
    assert product.dtype == dtype
    assert_close(product, flattened(wide(x), dim).prod(-1), roundings=128)


@every_path
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS + FLOAT8, ids=str)
def test_extrema_and_their_indices(dtype, dim):
    x = random(*SHAPE, dtype=dtype)
    rows = flattened(wide(x), dim)
    results = tt.reduce(x, ("aminmax", "max", "argmin"), dim)
    assert [result.dtype for result in results] == [dtype] * 3 + [torch.int64] * 2
    expected = rows.amin(-1), rows.amax(-1), rows.amax(-1), rows.argmax(-1), rows.argmin(-1)
    for result, reference in zip(results, expected, strict=True):
        assert torch.equal(wide(result), reference)


@every_path
@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.float16, torch.complex64], ids=str
)
def test_any_all_and_count_nonzero(dtype, dim):
    x = torch.zeros_like(random(*SHAPE, dtype=dtype))
    x[:, 1], x[36, 3, 23] = 1, 1j if dtype.is_complex else 1
    for name in ("any", "all", "count_nonzero"):
        result, expected = getattr(tt, name)(x, dim), getattr(torch, name)(x, dim)
        assert result.dtype == expected.dtype
        assert torch.equal(result, expected)


@every_path
@pytest.mark.parametrize("dtype", FLOATS + COMPLEX + FLOAT8[:1], ids=str)
def test_spread_norm_and_logsumexp(dtype, dim):
    x = random(*SHAPE, dtype=dtype)
    variance, deviation, norm, log = tt.reduce(x, ("var", "std", "vector_norm", "logsumexp"), dim)
    assert variance.dtype == norm.dtype == (torch.float32 if dtype in FLOAT8 else dtype.to_real())
    # In two passes: the rounding of torch's one-pass float64 variance exceeds the bound.
    squares = flattened((wide(x) - wide(x).mean(dim, True)).abs().square(), dim)
    assert_close(variance, squares.sum(-1) / (squares.shape[-1] - 1))
    assert_close(deviation, (squares.sum(-1) / (squares.shape[-1] - 1)).sqrt())
    assert_close(norm, torch.linalg.vector_norm(wide(x), dim=dim))
    expected = wide(x).logsumexp(dim)
    cancellation = (wide(x).real.logsumexp(dim) - expected.real).exp()
    assert_close(log, expected, expected.abs() + cancellation)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64], ids=str)
@pytest.mark.parametrize("order", [0, 1, 0.5, 3, 40, -1, -2.5, math.inf, -math.inf])
def test_norms_of_every_order(order, dtype):
    x = random(9, 70, dtype=dtype)
    x[0, 0] = x[1] = 0
    expected = torch.linalg.vector_norm(wide(x), order, 1)
    assert_close(tt.vector_norm(x, order, 1), expected, roundings=16)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32, torch.uint64], ids=str)
def test_unsigned_integers_use_their_top_bit(dtype):
    top = torch.iinfo(dtype).max
    x = torch.tensor([3, top, 1, top - 1], dtype=dtype).to(random(1).device)
    assert [tt.amax(x).item(), tt.amin(x).item(), tt.argmax(x).item()] == [top, 1, 1]
    assert tt.sum(x).item() == (2 * top + 3) % 2**64


@pytest.mark.parametrize("dtype", FLOAT8, ids=str)
def test_every_float8_value_is_read_and_written(dtype):
    x = torch.arange(256, dtype=torch.uint8).to(random(1).device).view(dtype)[:, None]
    assert_equal(tt.sum(x, 1), x[:, 0].cpu().float())
    assert_equal(tt.amax(x, 1), x[:, 0].cpu())


def test_integer_arithmetic_is_exact_and_wraps_like_torch():
    x = random(4, 50, dtype=torch.int64) * 2**40 + 1
    assert torch.equal(tt.sum(x, 1), x.sum(1))
    assert torch.equal(tt.prod(x, 1), x.prod(1))
    assert torch.equal(tt.sum(x, 1, dtype=torch.int8), x.sum(1, dtype=torch.int8))


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float64, torch.int32, torch.bool, torch.complex64], ids=str
)
def test_dtype_casts_the_input_first(dtype):
    x = random(6, 40) * 10
    result = tt.sum(x, 1, dtype=dtype)
    assert result.dtype == dtype
    assert_close(result, wide(x.to(dtype)).sum(1), wide(x).abs().sum(1))


def test_torchs_own_signatures():
    x = random(6, 40)
    values, indices = largest = tt.max(x, 1, True)
    assert largest.values is values and largest.indices is indices
    assert torch.equal(indices, x.argmax(1, True))
    assert torch.equal(tt.min(x), x.min())
    assert torch.equal(tt.min(x, axis=0).values, x.amin(0))
    assert torch.equal(tt.aminmax(x, dim=0).max, x.amax(0))
    assert_close(tt.var(x, False), wide(x).var(False))
    assert_close(tt.std(x, 1, False, True), wide(x).std(1, False, True))
    for name in ("var_mean", "std_mean"):
        pairs = (
            getattr(tt, name)(x, 0, correction=2.5),
            getattr(torch, name)(wide(x), 0, correction=2.5),
        )
        for result, expected in zip(*pairs, strict=True):
            assert_close(result, expected, expected.abs() + 1)
    assert tt.sum(x, axis=[-1], keepdims=True).shape == (6, 1)
    assert tt.sum(x, ()).shape == ()
    assert torch.equal(tt.any(x, ()), x.any(()))
    assert tt.logsumexp(x.int(), 0).dtype == torch.float32
    assert tt.argmax(x, keepdim=True).shape == (1, 1)


def test_a_scalar_reduces_to_itself():
    x = random()
    assert tt.sum(x, 0) == x and tt.amax(x, -1, True) == x and tt.argmax(x) == 0
    assert tt.var(x).isnan()
