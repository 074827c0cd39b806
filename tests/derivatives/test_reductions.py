"""Derivatives of the reductions, against finite differences and against torch's conventions."""

from functools import partial
from math import inf, nan

import pytest
import torch
from support import DEVICE, assert_close, check_derivatives, gradients, random, tensor, wide

import tritensor as tt

SMOOTH = {
    **{f.__name__: f for f in (tt.sum, tt.mean, tt.prod, tt.var, tt.std, tt.var_mean, tt.std_mean)},
    "logsumexp": tt.logsumexp,
    **{f"norm {p}": partial(tt.vector_norm, ord=p) for p in (2, 1, 3, 0.5, -1, inf, -inf)},
}
ORDERED = {name: getattr(tt, name) for name in ("amax", "amin", "aminmax", "max", "min")}
SKIPPING = ["nansum", "nanmean", "nanprod", "nanmax", "nanmin", "nanvar", "nanstd"]


@pytest.mark.parametrize(("dim", "keepdim"), [(1, True), ((0, 2), False)], ids=str)
@pytest.mark.parametrize("name", SMOOTH | ORDERED)
def test_first_and_second_derivatives_in_both_modes(name, dim, keepdim):
    function = partial((SMOOTH | ORDERED)[name], dim=dim, keepdim=keepdim)
    check_derivatives(function, random(2, 3, 2, dtype=torch.float64))


@pytest.mark.parametrize("name", SMOOTH)
def test_complex_values(name):
    check_derivatives(partial(SMOOTH[name], dim=0), random(3, 2, dtype=torch.complex128))


@pytest.mark.parametrize("name", SMOOTH | ORDERED)
def test_a_masked_value_has_no_part_in_any_derivative(name):
    mask = tensor([True, False, True, True], torch.bool)
    poison = tensor([0, nan, 0, 0], torch.float64)
    function = partial((SMOOTH | ORDERED)[name], dim=1, where=mask)
    check_derivatives(lambda x: function(x + poison), random(2, 4, dtype=torch.float64))


@pytest.mark.parametrize("name", SKIPPING)
def test_a_skipped_nan_has_no_part_in_any_derivative(name):
    poison = tensor([[0, nan, 0, 0], [nan, 0, 0, 0]], torch.float64)
    x = random(2, 4, dtype=torch.float64)
    check_derivatives(lambda x: getattr(tt, name)(x + poison, 1), x)


def test_several_statistics_at_once():
    wanted = ("var", "argmax", "amax", "logsumexp", "mean")
    check_derivatives(lambda x: tt.reduce(x, wanted, 0), random(4, 2, dtype=torch.float64))


CORNERS = [[2, 2, 1, -2], [0, 3, 5, 7], [0, 0, 5, 7], [0, 0, 0, 0], [4, 4, 4, 4], [1, nan, 3, nan]]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"dim": 1}) for name in ("amax", "amin", "max", "min", "std", "logsumexp")),
        *((name, {}) for name in ("max", "min", "amax", "prod", "nansum", "nanmean")),
        *(("vector_norm", {"ord": p}) for p in (0, 1, 2, 3, 0.5, inf, -inf)),
    ],
    ids=str,
)
def test_torchs_conventions_at_ties_zeros_and_nans(name, options):
    reference = torch.linalg.vector_norm if name == "vector_norm" else getattr(torch, name)
    for row in CORNERS[: -1 if name in ("vector_norm", "prod") else None]:
        x = tensor([row], torch.float64)
        (result,) = gradients(partial(getattr(tt, name), **options), x)
        assert_close(result, *gradients(partial(reference, **options), wide(x)))


@pytest.mark.parametrize("zeros", [1, 2])
def test_the_second_derivative_of_a_product_with_zeros(zeros):
    check_derivatives(tt.prod, tensor([0] * zeros + [1.5, -2, 3], torch.float64))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("dim", [0, 1, (0, 1)], ids=str)
@pytest.mark.parametrize("name", ["mean", "amax", "var", "logsumexp"])
def test_a_gradient_is_rounded_once_and_laid_out_like_its_input(name, dim, dtype):
    x = (random(70, 33) + 3).to(dtype).T
    (result,) = gradients(partial(getattr(tt, name), dim=dim), x)
    (expected,) = gradients(partial(getattr(torch, name), dim=dim), wide(x))
    assert result.dtype == dtype and (name == "mean" or result.stride() == x.stride())
    assert_close(result, expected, expected.abs().amax(dim, True).expand_as(x), roundings=16)


def test_dtype_casts_and_the_gradient_is_cast_back():
    x = random(5, 9, dtype=torch.bfloat16)
    (result,) = gradients(partial(tt.prod, dim=1, dtype=torch.float64), x)
    assert result.dtype == torch.bfloat16
    assert_close(result, *gradients(partial(torch.prod, dim=1), wide(x)))


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "var", "logsumexp"])
def test_empty_inputs_and_scalars(name):
    for x in (random(0, 3), random(3, 0), random()):
        with pytest.warns() if name == "var" and x.shape != (3, 0) else torch.enable_grad():
            expected = gradients(partial(getattr(torch, name), dim=0), wide(x))
        assert_close(*gradients(partial(getattr(tt, name), dim=0), x), *expected)


def test_results_without_a_derivative_do_not_require_grad():
    x = random(3, 4).requires_grad_()
    assert not any(function(x).requires_grad for function in (tt.argmax, tt.any, tt.count_nonzero))
    assert not tt.max(x, 1).indices.requires_grad


def test_a_sum_saves_nothing():
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        tt.reduce(random(3, 4).requires_grad_(), ("sum", "mean"), 0)
    assert not saved


def test_an_input_that_is_overwritten_through_out_is_noticed():
    x = torch.ones(4, device=DEVICE, requires_grad=True).clone()
    result = tt.logsumexp(x)
    tt.sum(random(4, 3), 1, out=x.detach())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.backward()
