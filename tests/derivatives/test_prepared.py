"""The backward pass on plain tensors: one launch, prepared once, and right for each new layout."""

import pytest
import torch
import triton
from support import assert_close, floating, gradients, random, wide

import tritensor as tt
from tritensor.engine import dispatch, fitting
from tritensor.runtime import launcher

NAMES = [
    "prod",
    "amax",
    "aminmax",
    "max",
    "std_mean",
    "logsumexp",
    "vector_norm",
    "nanmean",
    "nanvar",
]
FUNCTIONS = {
    **{name: lambda x, name=name: getattr(tt, name)(x, dim=1) for name in NAMES},
    "masked mean": lambda x: tt.mean(x, 0, where=x > 0),
    "several": lambda x: tt.reduce(x, ("amin", "var", "mean", "max"), (0, 2)),
    "cast": lambda x: tt.mean(x, 1, dtype=torch.float64),
    "map": lambda x: tt.reduce((x, x), "mean", 1, map=product, derivative=partials),
}


@triton.jit
def product(a, b):
    return a * b


@triton.jit
def partials(a, b):
    return b, a


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_gradient_is_one_launch(name, monkeypatch):
    def counting(program, *arguments):
        launched.extend(launch.kernel.__name__ for launch in program.launches)
        return prepare(program, *arguments)

    def binding(graph, specs):
        steps.extend(graph.steps)
        return prepare_graph(graph, specs)

    x = random(5, 9, 4).requires_grad_()
    results, launched, steps = floating(FUNCTIONS[name](x)), [], []
    prepare, prepare_graph = launcher.prepare, dispatch.prepare_graph
    monkeypatch.setattr(launcher, "prepare", counting)
    monkeypatch.setattr(dispatch, "prepare_graph", binding)
    torch.autograd.grad(results, x, results)
    assert launched == ["broadcast_kernel"] and len(steps) == 1


@pytest.mark.parametrize(
    "function", [FUNCTIONS["several"], lambda x: tt.einsum("ijk,ljk,l", x, x, x[:, 0, 0])]
)
def test_a_second_pass_plans_nothing(function, monkeypatch):
    x = random(5, 9, 4)
    first = gradients(function, x)
    monkeypatch.delattr(fitting, "prepare")
    monkeypatch.delattr(dispatch, "prepare_graph")
    assert torch.equal(gradients(function, x)[0], first[0])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_has_the_same_bits_under_autograd(name):
    x = 1 + random(3, 700, 4) / 50
    recorded = floating(FUNCTIONS[name](x.clone().requires_grad_()))
    assert all(map(torch.equal, floating(FUNCTIONS[name](x)), recorded))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shape", "order", "dim"),
    [
        ((3, 600), (0, 1), 1),
        ((70, 72), (0, 1), 0),
        ((2, 40, 67), (0, 1, 2), 1),
        ((300, 3, 2), (0, 1, 2), 1),
        ((5, 6, 8, 4), (2, 0, 3, 1), (0, 3)),
        ((1, 9, 1), (0, 1, 2), (0, 2)),
        ((0, 4), (0, 1), 1),
    ],
)
def test_each_layout(shape, order, dim, dtype):
    def reference(x):
        axes = (dim,) if isinstance(dim, int) else dim
        last = x.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
        return last.max(-1).values, last.logsumexp(-1)

    x = random(*shape, dtype=dtype).permute(order)
    (found,) = gradients(lambda x: tt.reduce(x, ("max", "logsumexp"), dim), x)
    assert_close(found, gradients(reference, wide(x))[0], roundings=32)
    assert found.stride() == x.stride() or 0 in shape or 1 in shape


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", ["max", "mean"])
@pytest.mark.parametrize("shape", [(9, 257), (11, 1023), (3, 37, 259), (2, 19, 258)])
def test_unaligned_lines_that_are_only_written(shape, name, dtype):
    x = random(*shape, dtype=dtype)
    (found,) = gradients(lambda x: getattr(tt, name)(x, dim=1), x)
    assert_close(found, gradients(lambda x: getattr(torch, name)(x, dim=1), wide(x))[0])


def test_gradients_and_saved_tensors_of_another_layout():
    x, weights = random(6, 8, 10), random(10, 6)
    expected = torch.autograd.grad((leaf := wide(x).requires_grad_()).var(1), leaf, wide(weights.T))
    for unpack in (lambda t: t, lambda t: t.transpose(0, -1).contiguous().transpose(0, -1)):
        for gradient in (weights.T, weights.T.contiguous()):
            with torch.autograd.graph.saved_tensors_hooks(torch.detach, unpack):
                result = tt.var(leaf := x.clone().requires_grad_(), 1)
            assert_close(
                torch.autograd.grad(result, leaf, gradient)[0], expected[0], 1 + expected[0].abs()
            )


def test_a_saved_tensor_that_has_shrunk_is_refused():
    x = random(6, 8).requires_grad_()
    result = tt.var(x, 1).sum()
    x.data = random(6, 4)
    with pytest.raises(RuntimeError, match=r"autograd saved of shape \(6, 4\)"):
        result.backward()
