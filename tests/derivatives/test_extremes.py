"""A gradient is as accurate as its forward value: far from 1, and at outliers, zeros and infs."""

import itertools
from functools import partial
from math import inf

import pytest
import torch
from support import DEVICE, assert_close, assert_equal, random, tensor, wide

import tritensor as tt


def _by_kernel(function, x, weight):
    x = x.detach().requires_grad_()
    result = function(x)
    return torch.autograd.grad(result, x, torch.full_like(result, weight))[0]


def _by_torch_func(function, x, weight):
    return torch.func.grad(lambda x: function(x) * weight)(x)


def _compiled(function, x, weight):
    torch.compiler.reset()
    return _by_kernel(torch.compile(function, backend="aot_eager", fullgraph=True), x, weight)


@pytest.fixture(params=[_by_kernel, _by_torch_func, _compiled])
def gradient(request):
    return lambda function, x, weight=1: request.param(lambda x: function(x), x, weight)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([10] * 42 + [0] * 6, [0] * 48),
        ([2.0**100, 2.0**100], [2.0**100] * 2),
        ([2.0**-100, 2.0**-100, 3], [3 * 2.0**-100] * 2 + [0]),
        ([2.0**100, 2.0**100, 0, 2.0**-100], [0, 0, 2.0**100, 0]),
        ([2.0**-149, 2], [2, 2.0**-149]),
        ([-inf, 2, 3], [6, -inf, -inf]),
    ],
)
def test_products(gradient, values, expected):
    assert_equal(gradient(tt.prod, tensor(values)), expected)


@pytest.mark.parametrize("values", [[0, 0, 0, 5], [0, 0, 2, 5], [0, 3, 2, 5]], ids=str)
def test_the_third_derivative_of_a_product(values):
    expected = torch.zeros(4, 4, 4)
    for *by, other in itertools.permutations(range(4)):
        expected[tuple(by)] = values[other]
    x, backward, forward = tensor(values, torch.float64), torch.func.jacrev, torch.func.jacfwd
    assert_close(
        forward(backward(backward(tt.prod)))(x), expected.double(), torch.full_like(expected, 5)
    )

    derivative = tt.prod(x.requires_grad_())
    for by in range(3):
        derivative = torch.autograd.grad(derivative, x, create_graph=True)[0][by]
    assert derivative.item() == pytest.approx(5)


@pytest.mark.parametrize(
    ("values", "weight", "expected"),
    [
        ([-1e9] * 4, 1, [0.25] * 4),
        ([torch.finfo(torch.float32).min] * 4, 1, [0.25] * 4),
        ([3e38, 3e38, -3e38], 1, [0.5, 0.5, 0]),
        ([-inf] * 3, 0, [0] * 3),
        ([-inf] * 3, 1, [0] * 3),
        ([1, inf], 1, [0, 1]),
        ([inf, -inf, inf], 1, [0.5, 0, 0.5]),
    ],
)
def test_logsumexp(gradient, values, weight, expected):
    assert_equal(gradient(tt.logsumexp, tensor(values), weight), expected)


@pytest.mark.parametrize("name", ["var", "std"])
@pytest.mark.parametrize(("offset", "outlier"), [(0, 1e5), (1e6, 0), (1e6, 1e5)])
def test_a_spread_with_an_outlier_or_a_large_mean(gradient, name, offset, outlier):
    x = random(20001) + offset
    x[777] += outlier
    result, expected = gradient(getattr(tt, name), x), gradient(getattr(torch, name), wide(x))
    # With an outlier the mean lies 5 from the other values, so none of them cancels.
    scale = expected.abs() if outlier else expected.abs().mean().expand_as(expected)
    assert_close(result, expected, scale)


@pytest.mark.parametrize("size", [1e-36, 1e36, 1e38])
@pytest.mark.parametrize(
    "order", [None, 2, 3, 1.05], ids=lambda order: f"norm {order}" if order else "std"
)
def test_gradients_that_do_not_depend_on_the_scale(gradient, order, size):
    x = random(1000).clamp(-3, 3) * size
    if order:
        ours, torchs = (
            partial(tt.vector_norm, ord=order),
            partial(torch.linalg.vector_norm, ord=order),
        )
    else:
        ours, torchs = tt.std, torch.std
    expected = gradient(torchs, wide(x) / size)
    assert_close(gradient(ours, x), expected, expected.abs().amax().expand_as(expected))


@pytest.mark.parametrize("function", [tt.std, tt.vector_norm, partial(tt.vector_norm, ord=40)])
def test_a_half_results_rounding_does_not_reach_the_gradient(function):
    x = (random(500) + 8).bfloat16()
    expected = _by_kernel(function, x.double(), 1).cpu()
    error = (wide(_by_kernel(function, x, 1)) - expected).abs()
    assert (error <= 2**-8 * expected.abs() + 2**-18 * expected.abs().max()).all()


@pytest.mark.parametrize(("size", "weight"), [(2.0**-10, 2.0**20), (2.0**10, 2.0**-30)])
def test_a_float32_gradient_beyond_the_range_of_float16_operands(size, weight):
    a, b = random(4, 8, dtype=torch.float16), torch.full((8, 2), size, device=DEVICE).half()
    result = _by_kernel(lambda a: tt.matmul(a, b, dtype=torch.float32), a, weight)
    assert (result == 2 * size * weight).all()
