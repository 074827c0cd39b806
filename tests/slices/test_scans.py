"""Scans against plain loops in float64."""

from functools import partial
from math import inf, nan

import pytest
import torch
import triton
import triton.language as tl
from support import (
    DEVICE,
    assert_close,
    assert_equal,
    check_derivatives,
    gradients,
    random,
    tensor,
    wide,
)

import tritensor as tt

SCANS = ["cumsum", "cumprod", "logcumsumexp", "cummax", "cummin"]


def loop(a, b, dim, initial=0, reverse=False):
    a, b = (x.unbind(dim) for x in torch.broadcast_tensors(wide(a), wide(b)))
    states, h = [None] * len(b), initial
    for t in reversed(range(len(b))) if reverse else range(len(b)):
        states[t] = h = a[t] * h + b[t]
    return torch.stack(states, dim)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim", "grid"),
    [
        ((4501,), 0, "36 pieces, relayed"),
        ((2, 701), 1, "6 pieces, relayed"),
        ((5, 404), 1, "5 tiles of 4 pieces"),
        ((300, 3), 0, "10 pieces, relayed"),
        ((2, 50, 36), 1, "5 tiles of 7 pieces"),
    ],
)
def test_blocks_walk_or_relay_in_order(shape, dim, grid, reverse, small_tiles):
    a, b = random(*shape).sigmoid(), random(*shape)
    initial = b.select(dim, 1)
    assert tt.explain(tt.linear_recurrence, a, b, dim).details["grid"].endswith(grid)
    expected = loop(a, b, dim, wide(initial), reverse)
    scale = loop(a, b.abs(), dim, wide(initial).abs(), reverse)
    assert_close(tt.linear_recurrence(a, b, dim, initial, reverse), expected, scale, roundings=1)


@pytest.mark.parametrize("name", SCANS)
def test_reverse_and_exclusive(name):
    x = (random(3, 21) * 2).round()
    expected = getattr(torch, name)(wide(x).flip(1), 1)
    results = getattr(tt, name)(x, 1, reverse=True, exclusive=True)
    if name in ("cummax", "cummin"):
        assert_equal(results.indices[:, :-1], 20 - expected.indices[:, :-1].flip(1))
        assert_equal(results.indices[:, -1], [-1] * 3)
        results, expected = results.values, expected.values
    assert_close(results[:, :-1], expected[:, :-1].flip(1), expected[:, :-1].flip(1).abs() + 1)
    assert_equal(results[:, -1], [{"cumsum": 0, "cumprod": 1, "cummin": inf}.get(name, -inf)] * 3)


def test_nothing_is_subtracted_from_a_total():
    x = tensor([1e8] * 32 + [1] * 32)
    assert_equal(tt.cumsum(x, 0, reverse=True)[32:], range(32, 0, -1))
    assert_equal(tt.cumsum(tensor([1, inf, 1]), 0, exclusive=True), [0, 1, inf])


def test_half_types_are_added_in_float32():
    assert_equal(tt.cumsum(torch.ones(1024, 2, device=DEVICE).bfloat16(), 0)[-1], [1024] * 2)
    states = tt.linear_recurrence(0.999, torch.ones(500, device=DEVICE).bfloat16(), 0)
    assert states.dtype == torch.bfloat16
    assert_close(states, loop(tensor(0.999), torch.ones(500), 0))


def test_special_values():
    assert_close(tt.logcumsumexp(tensor([2, -inf, -inf, 1]), 0), wide(tensor([2, 2, 2, 2.3132617])))
    assert_equal(tt.logcumsumexp(tensor([-inf, 0, inf, inf, nan]), 0), [-inf, 0, inf, inf, nan])
    assert_equal(
        tt.cumprod(tensor([2.0**100] * 2 + [2.0**-100] * 2), 0), [2.0**100, inf, 2.0**100, 1]
    )
    x = tensor([-inf, -inf, 1, 1, nan, 2, nan])
    for name in ("cummax", "cummin"):
        for result, expected in zip(
            getattr(tt, name)(x, 0), getattr(x.cpu(), name)(0), strict=True
        ):
            assert_equal(result, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.complex64])
def test_a_product_of_gates_may_be_out_of_range(dtype):
    large = 2.0 ** (1000 if dtype == torch.float64 else 100)
    for gates, initial in (
        ([large] * 40 + [0, 2, 0, 1], 0),
        ([1 / large, 1 / large, large, large] * 11, large),
        ([large, large, 1 / large, 1 / large] * 11, 1 / large),
    ):
        a, b = tensor(gates, dtype), tensor([0] * 40 + [initial == 0] * 4, dtype)
        assert_equal(tt.linear_recurrence(a, b, 0, tensor(initial, dtype)), loop(a, b, 0, initial))


def test_a_recurrence_broadcasts_and_promotes():
    a, b = random(3, 1, 1, dtype=torch.int8) % 3, random(9, 2, dtype=torch.int16)
    assert_equal(tt.linear_recurrence(a, b, -2, initial=5), loop(a, b, 1, 5))
    a, b, initial = random(2, dtype=torch.complex64), random(3, 9, 2), random(3, 1)
    result = tt.linear_recurrence(a, b, 1, initial)
    assert_close(
        result, loop(a, b, 1, wide(initial)), loop(a.abs(), b.abs(), 1, wide(initial).abs())
    )
    assert torch.equal(result, tt.linear_recurrence(a, b, 1, initial[:, None]))


@triton.jit
def then(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


@triton.jit
def second(state, count):
    return state[1]


@triton.jit
def gate_and_term(gate, x):
    return gate, (1 - gate) * x


@triton.jit
def latest_number(earlier, later):
    return tl.where(later == later, later, earlier)


def test_your_own_reducer(small_tiles):
    affine = tt.Reducer(identity=(1, 0), combine=then, finalise=second)
    a, x = random(700).sigmoid(), random(700)
    for reverse, inputs, function in (
        (False, (a, (1 - a) * x), None),
        (True, (a, x), gate_and_term),
        (True, (a, x), lambda a, x: (a, (1 - a) * x)),
    ):
        expected = loop(a, (1 - a) * x, 0, reverse=reverse)
        assert_close(tt.scan(inputs, affine, 0, function, reverse), expected, x.abs().max().cpu())
    fill = tt.Reducer(identity=nan, combine=latest_number)
    assert_equal(tt.scan(tensor([nan, 1, nan, nan, 2, nan]), fill, 0), [nan, 1, 1, 1, 2, 2])


@pytest.mark.parametrize("name", ["var", "nanmean", "argmax", "count_nonzero"])
def test_any_statistic_by_name(name):
    x = random(19, 2).relu()
    x[4] = nan if name == "nanmean" else x[4]
    with pytest.warns() if name == "var" else torch.no_grad():
        expected = torch.stack([getattr(torch, name)(wide(x[: n + 1]), 0) for n in range(19)])
    assert_close(tt.scan(x, name, 0), expected)


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("cumsum", torch.complex128, {"exclusive": True}),
        ("cumprod", torch.float64, {"reverse": True}),
        ("cumprod", torch.complex128, {"exclusive": True}),
        ("logcumsumexp", torch.float64, {"reverse": True}),
        ("logcumsumexp", torch.complex128, {}),
        ("cummin", torch.float64, {"reverse": True}),
    ],
    ids=str,
)
def test_derivatives(name, dtype, options):
    x = random(2, 4, dtype=dtype)
    x[0, 1:3] *= name != "cumprod"
    check_derivatives(partial(getattr(tt, name), dim=1, **options), x, twice=not dtype.is_complex)


def test_derivatives_of_a_recurrence_and_of_a_map():
    a, b, initial = (random(*shape, dtype=torch.float64) for shape in ((4, 1), (4, 2), (2,)))
    check_derivatives(lambda a, b, h: tt.linear_recurrence(a, b, 0, h, True), a, b, initial)
    check_derivatives(lambda a, b: tt.linear_recurrence(a, b, 1), a, b * 1j, twice=False)
    check_derivatives(lambda a, b: tt.scan((a, b), "prod", 0, torch.atan2), a, b, twice=False)


def test_gradients_at_extremes():
    def gradient(function, values):
        x = tensor(values).requires_grad_()
        return torch.autograd.grad(function(x, 0).sum(), x)[0]

    assert_equal(gradient(tt.cumprod, [2, 0, 3, 4]), [1, 32, 0, 0])
    assert_equal(gradient(tt.cumprod, [0] + [2.0**100] * 12)[1:], [0] * 12)
    assert_equal(gradient(tt.cumprod, [2.0**-100, 1, 2.0**100, 2.0**100])[1], 2.0**100)
    shares = torch.tensor([25, 13, 7, 3], dtype=torch.float64) / 12
    assert_close(gradient(tt.logcumsumexp, [-1e9] * 4), shares)
    assert_equal(gradient(tt.logcumsumexp, [-inf, -inf, 0, inf]), [0, 0, 1, 1])
    x = tensor([1, 0, 2, 2, 1]).requires_grad_()
    (found,) = torch.autograd.grad(tt.cummax(x, 0).values, x, tensor([1, 2, 4, inf, 8]))
    assert_equal(found, [3, 0, 4, inf, 0])
    (found,) = gradients(lambda x: tt.cummax(x, 0, exclusive=True), x)
    assert_equal(found, [1.25, 0, 1, 1.25, 0])


def test_results_may_replace_the_input(small_tiles):
    x = random(3, 901, dtype=torch.int64)
    expected = x.cumsum(1)
    assert tt.cumsum(x, 1, out=x) is x and torch.equal(x, expected)
    with pytest.raises(RuntimeError, match="overlaps"):
        tt.cumsum(x[:, 1:], 1, out=x[:, :-1])


def test_bad_arguments():
    x = random(3, 4)
    with pytest.raises(IndexError, match="axis 2 is out of range"):
        tt.cumsum(x, 2)
    with pytest.raises(TypeError, match="dim must consist of ints"):
        tt.cumsum(x, (0, 1))
    with pytest.raises(RuntimeError, match="do not broadcast"):
        tt.linear_recurrence(x, x.T, 0)
    with pytest.raises(RuntimeError, match="the shape of one step along axis 0"):
        tt.linear_recurrence(x, x, 0, x)
    with pytest.raises(TypeError, match="must return one tensor"):
        tt.scan(x, "sum", 0, lambda x: (x, x))
    with pytest.raises(RuntimeError, match="a scan by 'var' has no derivative"):
        tt.scan(x.requires_grad_(), "var", 0)
