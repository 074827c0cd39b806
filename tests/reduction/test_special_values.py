"""Overflow, cancellation, NaN, ties and empty inputs, on each path and across splits."""

from math import inf, nan

import pytest
import torch
from support import DEVICE, assert_close, assert_equal, plan_as_if_large, random, tensor, wide

import tritensor as tt


def _full(function, values):
    return function(values, 0)


def _inner(function, values):
    return function(values.repeat(3, 1), 1)[2]


def _outer(function, values):
    return function(values[:, None].repeat(1, 8), 0)[7]


@pytest.fixture(params=[_full, _inner, _outer])
def reduce(request, monkeypatch):
    """Reduces a vector of values on one of the paths."""
    plan_as_if_large(monkeypatch)
    return request.param


def scattered(values, filler, dtype=torch.float32, length=24000):
    """The values far apart in a vector that is long enough to be split."""
    x = torch.full((length,), filler, dtype=dtype, device=DEVICE)
    x[:: length // len(values)][: len(values)] = tensor(values, dtype)
    return x


def test_half_types_accumulate_in_float32(reduce):
    assert reduce(tt.mean, torch.ones(65520, dtype=torch.float16, device=DEVICE)) == 1
    assert reduce(tt.sum, tensor([32000] * 4 + [-32000] * 4, torch.float16)) == 0


def test_padding_is_the_identity(reduce):
    positive = scattered([2, 0.5, 4], 1, torch.float16, 24001)
    assert reduce(tt.amax, -positive) == -0.5
    assert reduce(tt.amin, positive) == 0.5
    assert reduce(tt.prod, positive) == 4


def test_variance_keeps_its_digits_beside_a_large_mean(reduce):
    assert reduce(tt.var, tensor([2281.5, 2281.25])) == 0.03125
    x = 1e6 + random(24000)
    assert_close(reduce(tt.var, x), wide(x).var(), roundings=16)
    assert reduce(tt.var, tensor([0.1] * 1000)) == 0


@pytest.mark.parametrize(
    ("dtype", "size"),
    [(torch.float32, 1e20), (torch.float32, 1e37), (torch.float32, 1e-30), (torch.bfloat16, 1e30)],
)
def test_squares_neither_overflow_nor_vanish(reduce, dtype, size):
    x = (size * (1 + random(300) / 10)).to(dtype)
    assert_close(reduce(tt.std, x), wide(x).std())
    assert_close(reduce(lambda x, dim: tt.vector_norm(x, 2, dim), x), wide(x).norm())


def test_norms_at_the_ends_of_the_range(reduce):
    def norm(values, dtype=torch.float32):
        return reduce(lambda x, dim: tt.vector_norm(x, 2, dim), tensor(values, dtype))

    assert_equal(norm([1e20, 1, 1]), 1e20)
    assert_equal(norm([3 * 2.0**-149, 4 * 2.0**-149]), 5 * 2.0**-149)
    assert_equal(norm([3 * 2.0**1000, 4 * 2.0**1000], torch.float64), 5 * 2.0**1000)
    assert_equal(norm([1, inf, -inf]), inf)
    assert_equal(norm([1, inf, nan]), nan)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_nan_wins_unless_it_is_skipped(reduce, dtype):
    for x, gap in (
        (tensor([inf, nan, 3, nan], dtype), 1),
        (scattered([inf, nan, 3, nan], 5, dtype), 6000),
    ):
        assert_equal(reduce(tt.amax, x), nan)
        assert reduce(tt.argmax, x) == reduce(tt.argmin, x) == gap
        assert_equal(reduce(tt.nanmax, x), inf)
        assert reduce(tt.nanargmin, x) == 2 * gap


def test_ties_go_to_the_first_index(reduce):
    assert reduce(tt.argmax, scattered([0, 7, 7, 7], 1)) == 6000
    assert reduce(tt.argmax, tensor([-inf] * 101)[1:]) == 0
    assert reduce(tt.argmin, tensor([inf] * 50)) == 0
    assert reduce(tt.argmax, tensor([-1, -0.0, 0.0])) == 1
    assert reduce(tt.argmax, tensor([0, 0, 1e-45])) == 2
    assert reduce(tt.argmin, tensor([2**31 - 1] * 9, torch.int32)) == 0


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([-inf, -inf], -inf),
        ([1, inf, inf], inf),
        ([inf, nan], nan),
        ([-inf, 3e38], 3e38),
        ([-inf, -500], -500),
    ],
)
def test_logsumexp_at_the_extremes(reduce, values, expected):
    assert_equal(reduce(tt.logsumexp, scattered(values, -inf, length=300)), expected)


def test_variance_of_values_that_are_not_finite_is_nan(reduce):
    assert reduce(tt.var, tensor([1, inf, 2])).isnan()
    assert reduce(tt.std, tensor([1, nan, 2])).isnan()


def test_the_nan_skipping_family(reduce):
    x = 1 + random(500) / 50
    x[::7] = nan
    present = wide(x[~x.isnan()])
    for name in ("sum", "mean", "prod", "var", "std"):
        result = reduce(getattr(tt, "nan" + name), x)
        assert_close(result, getattr(torch, name)(present), roundings=32)
    assert reduce(tt.nanmin, x) == present.min().item()
    assert x[reduce(tt.nanargmax, x)] == present.max().item()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sum", 0),
        ("prod", 1),
        ("mean", nan),
        ("max", nan),
        ("min", nan),
        ("var", nan),
        ("argmax", -1),
    ],
)
def test_a_slice_of_nothing_but_nan(reduce, name, expected):
    assert_equal(reduce(getattr(tt, "nan" + name), tensor([nan] * 20)), expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sum", 0),
        ("prod", 1),
        ("mean", nan),
        ("var", nan),
        ("logsumexp", -inf),
        ("any", False),
        ("all", True),
    ],
)
def test_an_empty_axis_gives_the_identity(name, expected):
    function = getattr(tt, name)
    assert_equal(function(random(0, 4), 0), [expected] * 4)
    assert_equal(function(random(4, 0), 1), [expected] * 4)
    assert_equal(function(random(0)), expected)


def test_extrema_of_empty_tensors():
    assert tt.amax(random(0, 4), 1).shape == (0,)
    assert tt.sum(random(3, 5, 0), 1).shape == (3, 0)
    with pytest.raises(IndexError, match=r"axis 0 of shape \(0, 4\)"):
        tt.amax(random(0, 4), 0)
    with pytest.raises(RuntimeError, match="no identity"):
        tt.max(random(0, 4))
    assert_equal(tt.amax(random(0, 4), 0, initial=2), [2] * 4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_a_mean_does_not_overflow_on_the_way(reduce, dtype):
    x = (torch.finfo(dtype).max / 300 * (1 + random(1000, dtype=torch.float64) / 10)).to(dtype)
    expected = (wide(x) / 1024).mean() * 1024
    for function in (tt.mean, tt.nanmean):
        assert_close(reduce(function, x), expected)
    for function in (tt.var_mean, tt.std_mean):
        assert_close(reduce(lambda x, dim, f=function: f(x, dim)[1], x), expected)


@pytest.mark.parametrize(
    ("values", "mean"), [([1, inf], inf), ([-inf, 2], -inf), ([inf, -inf], nan)]
)
def test_the_mean_of_infinite_values(reduce, values, mean):
    for function in (tt.mean, lambda x, dim: tt.var_mean(x, dim)[1]):
        assert_equal(reduce(function, scattered(values, 3, length=3000)), mean)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10] * 42 + [0] * 6, 0),
        ([3e38] * 200 + [0], 0),
        ([2.0**100] * 30 + [2.0**-100] * 30 + [3], 3),
        ([2.0**-149] * 9 + [2.0**127] * 10, 2.0**-71),
        ([2.0**-75, 2.0**-74], 2.0**-149),
        ([1e-30] * 9 + [-inf], -inf),
        ([2.0**-126] * 7 + [2.0**-125, inf], inf),
        ([-1e30, 1e30], -inf),
        ([0, inf], nan),
    ],
)
def test_a_product_overflows_or_vanishes_only_in_the_end(reduce, values, expected):
    for x in (tensor(values), scattered(values, 1, length=3000)):
        assert_equal(reduce(tt.prod, x), expected)


def test_products_with_zeros_in_a_fixed_order_and_of_complex_numbers():
    x = torch.full((3, 3), 1e13, device=DEVICE).tril()
    with tt.batch_invariant():
        assert tt.prod(x) == 0
    assert tt.prod(x * 1j) == 0
    assert tt.prod(tensor([2.0**100 * 1j] * 2 + [2.0**-100] * 2, torch.complex64)) == -1


@pytest.mark.parametrize(
    ("values", "order"),
    [
        ([1e-30] * 1000, 0.05),
        ([1e30] * 1000, -0.05),
        ([1e-30] * 999 + [1e20], 0.05),
        ([1e38] * 3, 9),
    ],
)
def test_norms_of_extreme_orders(reduce, values, order):
    result = reduce(lambda x, dim: tt.vector_norm(x, order, dim), x := tensor(values))
    # The root multiplies the sum's rounding error by 1 / order.
    assert_close(
        result,
        torch.linalg.vector_norm(wide(x) / 2**20, order) * 2**20,
        roundings=8 + 8 / abs(order),
    )


@pytest.mark.parametrize(
    ("initial", "peak", "index", "number"),
    [(1, 7, 6000, 7), (7, 7, 6000, 7), (9, 9, -1, 9), (nan, nan, -1, 7)],
)
def test_initial_takes_part_once_the_splits_are_merged(reduce, initial, peak, index, number):
    x = scattered([0, 7, 7, 7], 1)
    for position, expected in enumerate((peak, index, number)):
        results = reduce(
            lambda x, dim, i=position: tt.reduce(x, ("max", "nanmax"), dim, initial=initial)[i], x
        )
        assert_equal(results, expected)
