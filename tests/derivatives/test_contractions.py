"""Derivatives of the contractions, which are contractions themselves."""

import weakref
from functools import partial

import pytest
import torch
from support import assert_close, check_derivatives, gradients, random, wide
from torch.utils._python_dispatch import TorchDispatchMode

import tritensor as tt
from tritensor.engine import dispatch

EQUATIONS = [
    ("ij,jk->ik", (2, 3), (3, 2)),
    ("bij,bjk->kbi", (1, 2, 3), (2, 3, 2)),
    ("ij,jk->ik", (2, 1), (3, 2)),
    ("ij,k->k", (2, 3), (2,)),
    ("iij,j->i", (2, 2, 3), (3,)),
    ("iji->", (2, 3, 2)),
    ("ii->i", (3, 3)),
    (",i->i", (), (3,)),
    ("...i,i->...", (2, 2, 3), (3,)),
    ("ij,jk,kl->il", (2, 3), (3, 2), (2, 2)),
    ("ij,jk,ki->ik", (2, 3), (3, 2), (2, 2)),
    ("ij,jk,k->ik", (2, 3), (3, 2), (2,)),
]


@pytest.mark.parametrize("case", EQUATIONS, ids=str)
def test_first_and_second_derivatives_in_both_modes(case):
    equation, *shapes = case
    operands = (random(*shape, dtype=torch.float64) for shape in shapes)
    check_derivatives(partial(tt.einsum, equation), *operands)


@pytest.mark.parametrize("case", EQUATIONS, ids=str)
def test_complex_gradients_are_torchs(case):
    equation, *shapes = case
    operands = [random(*shape, dtype=torch.complex128).conj() for shape in shapes]
    results = gradients(partial(tt.einsum, equation), *operands)
    torch.testing.assert_close(results, gradients(partial(torch.einsum, equation), *operands))


def test_the_other_ways_to_pair_axes():
    a, b = random(2, 2, 3, dtype=torch.float64), random(3, 2, dtype=torch.float64)
    check_derivatives(tt.matmul, a, b)
    check_derivatives(partial(tt.tensordot, dims=1), a, b)
    check_derivatives(partial(tt.contract, pairs=[(2, 0), (0, 1)]), a, b)


def test_a_real_operand_beside_a_complex_one():
    a, b = random(2, 3, dtype=torch.float64), random(3, dtype=torch.complex128)
    check_derivatives(partial(tt.matmul, dtype=torch.complex128), a, b)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_gradients_on_tensor_cores_are_laid_out_like_their_operands(dtype):
    q, k = random(2, 4, 70, 32, dtype=dtype).transpose(1, 2), random(2, 90, 4, 32, dtype=dtype)
    equation = "bqhd,bkhd->bhqk"
    results = gradients(partial(tt.einsum, equation), q, k)
    expected = gradients(partial(torch.einsum, equation), wide(q), wide(k))
    scales = gradients(partial(torch.einsum, equation), wide(q).abs(), wide(k).abs())
    for operand, result, reference, scale in zip((q, k), results, expected, scales, strict=True):
        assert result.stride() == operand.stride() and result.dtype == dtype
        assert_close(result, reference, scale)


def test_the_backward_pass_is_one_of_our_operations_for_each_operand():
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

    a, b, seen = random(20, 30).requires_grad_(), random(30, 40).requires_grad_(), []
    result, gradient = tt.matmul(a, b), random(20, 40)
    with Recording():
        torch.autograd.grad(result, (a, b), gradient)
    assert [name for name in seen if "detach" not in name] == ["tritensor.run.default"] * 2


def test_a_gradient_that_is_all_one_element():
    a, b = random(20, 30).requires_grad_(), random(30, 40)
    tt.matmul(a, b).sum().backward()
    assert_close(a.grad, wide(b).sum(1).expand(20, 30), wide(b).abs().sum(1).expand(20, 30))


def test_a_gradient_is_not_scattered_to_match_a_batch_axis_that_is_fastest():
    a, b = random(20, 24, 8), random(18, 24, 8)
    results = gradients(partial(tt.einsum, "ikc,jkc->ijc"), a, b)
    torch.testing.assert_close(results, gradients(partial(torch.einsum, "ikc,jkc->ijc"), a, b))
    with tt.batch_invariant():  # Which keeps so small a product on tensor cores.
        assert gradients(partial(tt.einsum, "ikc,jkc->ijc"), a, b)[0].stride(2) > 1


def test_the_larger_operand_is_freed_before_its_gradient_is_made():
    def note(problem, inputs):
        is_alive.append(storage() is not None)

    large, small = random(40, 30).requires_grad_() * 2, random(30, 5).requires_grad_()
    storage, is_alive, result = weakref.ref(large.untyped_storage()), [], tt.matmul(large, small)
    del large
    with dispatch.intercepting(note), torch.autograd.set_multithreading_enabled(False):
        result.sum().backward()
    assert is_alive == [True, False]
