"""A user's map, reducer or epilogue is differentiated by the derivative that comes with it."""

from dataclasses import replace
from functools import partial

import pytest
import torch
import triton
import triton.language as tl
from support import assert_close, check_derivatives, gradients, random, tensor, wide

import tritensor as tt


@triton.jit
def weighted_square(x, y):
    return x * x * y


@triton.jit
def weighted_square_partials(x, y):
    return 2 * x * y, x * x


@triton.jit
def sine(x):
    return tl.sin(x)


@triton.jit
def cosine(x):
    return tl.cos(x)


@triton.jit
def real_part(z):
    return z[0]


@triton.jit
def lift(weight, index):
    return weight * index, weight


@triton.jit
def combine(a, b):
    return a[0] + b[0], a[1] + b[1]


@triton.jit
def finalise(state, count):
    return state[0] / state[1] / count


@triton.jit
def centroid_slope(weight, index, state, count):
    return (index - state[0] / state[1]) / state[1] / count


CENTROID = tt.Reducer(
    identity=(0, 0), lift=lift, combine=combine, finalise=finalise, derivative=centroid_slope
)
MAP = {"map": weighted_square, "derivative": weighted_square_partials}
check_first_derivatives = partial(check_derivatives, twice=False)
double = partial(random, dtype=torch.float64)


@pytest.mark.parametrize(
    "statistic", ["sum", "mean", "prod", "amax", "min", "std", "logsumexp", "nanmean", CENTROID]
)
def test_a_map_over_broadcast_inputs(statistic):
    def function(x, y):
        return tt.reduce((x, y), statistic, 1, **MAP)

    check_first_derivatives(function, double(2, 3), double(3).abs())


@pytest.mark.parametrize("dim", [0, 1, (0, 1)], ids=str)
@pytest.mark.parametrize("where", [None, [True, False, True, True]])
def test_a_reducer(dim, where):
    where = where and tensor(where, torch.bool)
    function = partial(tt.reduce, statistics=CENTROID, dim=dim, where=where)
    check_first_derivatives(lambda x: function(x).nan_to_num(), double(3, 4).abs() + 1)


def test_the_extremum_of_a_map_of_half_values():
    x = random(6, 50, dtype=torch.float16)
    (result,) = gradients(lambda x: tt.reduce(x, "amax", 1, map=sine, derivative=cosine), x)
    assert_close(result, *gradients(lambda x: x.sin().amax(1), wide(x)), torch.ones(6, 50))


def test_an_epilogue():
    def scaled(a, b, weight):
        functions = {"epilogue": weighted_square, "derivative": weighted_square_partials}
        return tt.matmul(a, b, epilogue_inputs=[weight], **functions)

    check_first_derivatives(scaled, double(2, 3), double(3, 2), double(2))
    check_first_derivatives(
        partial(tt.einsum, "ij,jk,kl->il", epilogue=sine, derivative=cosine),
        *(double(2, 2) for _ in range(3)),
    )


def test_torch_func_takes_first_derivatives():
    xs, function = double(3, 5), partial(tt.reduce, statistics="sum", map=sine, derivative=cosine)
    assert_close(torch.func.vmap(torch.func.grad(function))(xs), wide(xs).cos())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tt.reduce(x, "sum", map=sine),
        lambda x: tt.reduce(x, replace(CENTROID, derivative=None)),
        lambda x: tt.matmul(x, x, epilogue=sine),
    ],
)
def test_without_a_derivative_nothing_is_silently_detached(function):
    x = random(4)
    for differentiate in (
        lambda: function(x.clone().requires_grad_()),
        lambda: torch.func.grad(function)(x),
        lambda: torch.func.jvp(function, (x,), (x,)),
    ):
        with pytest.raises(RuntimeError, match="has no derivative"):
            differentiate()
    with torch.no_grad():
        assert function(x.clone().requires_grad_()) == function(x)


def test_second_and_complex_derivatives_are_refused():
    function = partial(tt.reduce, statistics="sum", map=sine, derivative=cosine)
    x = random(4).requires_grad_()
    (slope,) = torch.autograd.grad(function(x), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivative only"):
        slope.sum().backward()
    with pytest.raises(NotImplementedError, match="only on real values"):
        tt.reduce(x.cfloat(), "sum", map=real_part, derivative=real_part)


def test_the_gradient_of_logsumexp_over_large_mapped_values():
    x, y = random(3, 64).abs() * 1e5, tensor(0.7)
    (result,) = gradients(lambda x: tt.reduce((x, y), "logsumexp", 1, **MAP), x)
    assert_close(result, *gradients(lambda x: (x * x * wide(y)).amax(1), wide(x)))
