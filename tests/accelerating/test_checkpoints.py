"""Activation checkpoints compute the same bits twice, wherever a block of `accelerate()` ends."""

import contextlib
import gc
import weakref
from functools import partial

import pytest
import torch
from support import random
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import tritensor as tt


def block(x):
    outputs.append(torch.einsum("ij,kj->ik", x, x.tanh()).logsumexp(1) * x.var(1))
    return outputs[-1].square()


outputs = []


@pytest.fixture(autouse=True)
def no_outputs():
    outputs.clear()


def assert_recomputed_alike(x):
    first, *others = outputs
    assert others and all(torch.equal(first, other) for other in others)
    torch.testing.assert_close(x.grad, *torch.autograd.grad(block(x).sum(), x))


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("backward_inside", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_checkpoint_recomputes_by_the_same_route(reentrant, backward_inside, nested):
    def checkpointed(function):
        return lambda x: checkpoint(function, x, use_reentrant=reentrant)

    x = random(6, 9).requires_grad_()
    with contextlib.ExitStack() as stack:
        report = stack.enter_context(tt.accelerate())
        result = checkpointed(checkpointed(block) if nested else block)(x)
        if not backward_inside:
            stack.close()
        result.sum().backward()
    assert report.taken["logsumexp"] == len(outputs) and not report.left["logsumexp"]
    assert_recomputed_alike(x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_block_inside_a_checkpoint_stays_its_size(reentrant):
    report = tt.accelerate()
    x = random(6, 9).requires_grad_()
    checkpoint(
        lambda x: report(block)(x.prod(0, True) + x), x, use_reentrant=reentrant
    ).sum().backward()
    assert report.taken["logsumexp"] == 2 and not report.taken["prod"]


def test_a_checkpoint_from_before_the_block_recomputes_in_torch():
    x = random(6, 9).requires_grad_()
    result = checkpoint(block, x, use_reentrant=False).sum()
    with tt.accelerate() as report:
        result.backward()
    assert report.left["logsumexp"] == 1
    assert_recomputed_alike(x)


def test_a_selective_checkpoint_that_saves_products():
    x = random(6, 9).requires_grad_()
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.bmm.default])
    with tt.accelerate() as report:
        checkpoint(block, x, use_reentrant=False, context_fn=contexts).sum().backward()
    assert report.taken["bmm"] == 3
    assert_recomputed_alike(x)


def test_a_mode_that_ends_before_the_backward_pass():
    x = random(6, 9).requires_grad_()
    with tt.accelerate():
        with FlopCounterMode(display=False):
            result = checkpoint(block, x, use_reentrant=False)
        result.sum().backward()
    assert_recomputed_alike(x)


@pytest.mark.parametrize("last", [partial(tt.logsumexp, dim=1), lambda x: tt.matmul(x, x.T)])
def test_a_checkpoint_that_stops_early_keeps_nothing_alive(last):
    def function(x):
        storages.append(weakref.ref((hidden := x * 2).untyped_storage()))
        return last(hidden)

    storages = []
    gc.disable()
    try:
        checkpoint(function, random(6, 9).requires_grad_(), use_reentrant=False).sum().backward()
        assert [storage() is None for storage in storages] == [True, True]
    finally:
        gc.enable()
