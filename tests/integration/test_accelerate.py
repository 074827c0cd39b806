"""Existing torch code inside `accelerate()`."""

import contextlib
import gc
import weakref
from functools import partial

import pytest
import torch
from support import DEVICE, gradients, random
from torch.utils.checkpoint import checkpoint

import tritensor as tt
from tritensor.api import payoff, substitutes

TAKEN = {
    "sum": lambda x: torch.sum(x, (0, 2), True),
    "sum of bools": lambda x: (x > 0).sum(axis=1),
    "sum with dtype": lambda x: x.sum(dim=0, dtype=torch.float64),
    "mean": lambda x: x.permute(2, 0, 1).mean(1),
    "prod": lambda x: x.prod(2),
    "amin": lambda x: torch.amin(input=x, dim=[0, 1]),
    "aminmax": lambda x: x.aminmax(dim=1),
    "max": lambda x: x.max(1),
    "min of all": lambda x: x.min(),
    "argmax": lambda x: x.argmax(-1, keepdim=True),
    "any": lambda x: (x > 2).any(0),
    "count_nonzero": lambda x: x.relu().count_nonzero((0, 1)),
    "var": lambda x: x.var(1, False),
    "std_mean": lambda x: torch.std_mean(x, 0, correction=0),
    "logsumexp": lambda x: torch.special.logsumexp(x, 2),
    "nanmean": lambda x: x.log().nanmean(),
    "vector_norm": lambda x: torch.linalg.vector_norm(x, 1, 1),
    "norm": lambda x: x.norm(dim=(1, 2)),
    "norm of order 3": lambda x: torch.norm(x, 3, 0, True),
    "einsum": lambda x: torch.einsum("bij,bkj->kbi", x, x),
    "einsum of a list": lambda x: torch.einsum("bij,cij,bc->cb", [x, x, x[:, :3, 0]]),
    "einsum of sublists": lambda x: torch.einsum(x, [0, 1, 2], x, [3, 1, 2], [3, 0]),
    "tensordot": lambda x: torch.tensordot(x, x, ([0, 1], [0, 1])),
}
LEFT = {
    "max of two": lambda x: torch.max(x, -x),
    "view": lambda x: torch.einsum("bij->jib", x),
    "out": lambda x: torch.sum(x, 0, out=x.new_empty(0)),
    "sparse": lambda x: x.to_sparse().sum(),
    "nuclear norm": lambda x: x[0].norm("nuc"),
    "vmap": lambda x: torch.vmap(torch.sum)(x),
}


@pytest.fixture(autouse=True)
def everything_pays(request, monkeypatch):
    if "payoff" not in request.node.name:
        monkeypatch.setattr(payoff, "is_plainly_too_small", lambda *_: False)
        monkeypatch.setattr(payoff, "pays", lambda *_: True)
    substitutes._find.cache_clear()


@pytest.mark.parametrize("name", TAKEN | LEFT)
def test_results_are_torchs_down_to_type_and_strides(name):
    function, x = (TAKEN | LEFT)[name], random(3, 5, 8)
    with tt.accelerate() as report:
        result = function(x)
    expected = function(x)
    assert type(result) is type(expected)
    torch.testing.assert_close(result, expected, check_stride=True)
    assert (report.taken.total(), report.left.total()) == ((1, 0) if name in TAKEN else (0, 1))


@pytest.mark.parametrize("name", ["sum", "vector_norm", "var", "einsum", "tensordot"])
def test_dtypes_under_autocast_are_torchs(name):
    for x in (random(3, 5, 8), random(3, 5, 8, dtype=torch.bfloat16)):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            torch.testing.assert_close(tt.accelerate()(TAKEN[name])(x), TAKEN[name](x))


def test_errors_are_torchs_own():
    with tt.accelerate(), pytest.raises(IndexError, match="Dimension out of range"):
        random(3).sum(1)
    with tt.accelerate(), pytest.raises(RuntimeError, match=r"same dtype|scalar type"):
        torch.einsum("ij,jk", random(3, 3), random(3, 3).double())


def test_as_a_decorator_with_a_report():
    report = tt.accelerate()
    function = report(lambda x: torch.max(x.sum(0), x.sum(1)))
    x = random(4, 4)
    function(x), function(x), x.sum()
    assert str(report) == "max: 0 taken, 2 left\nsum: 4 taken, 0 left"


def block(x):
    return torch.einsum("ij,kj->ik", x, x.tanh()).logsumexp(1) * x.var(1)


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
    assert report.taken["einsum"] >= 2 and not report.left["einsum"]
    (expected,) = torch.autograd.grad(tt.accelerate()(block)(x).sum(), x)
    assert torch.equal(x.grad, expected)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_block_inside_a_checkpoint_stays_its_size(reentrant):
    report = tt.accelerate()
    x = random(6, 9).requires_grad_()
    checkpoint(
        lambda x: report(block)(x.prod(0, True) + x), x, use_reentrant=reentrant
    ).sum().backward()
    assert report.taken["einsum"] == 2 and not report.taken["prod"]


def test_a_checkpoint_from_before_the_block_recomputes_in_torch():
    x = random(6, 9).requires_grad_()
    result = checkpoint(block, x, use_reentrant=False).sum()
    with tt.accelerate():
        result.backward()
    assert torch.equal(x.grad, *torch.autograd.grad(block(x).sum(), x))


def test_compiled_code_is_left_to_the_compiler():
    x = random(6, 9)
    with tt.accelerate() as report:
        result = gradients(torch.compile(block, fullgraph=True, backend="aot_eager"), x)
    torch.testing.assert_close(result, gradients(block, x))
    assert not report.taken


@pytest.mark.gpu
def test_the_payoff_decides():
    small, large = random(48, 200), torch.randn(4096, 4096, device=DEVICE, dtype=torch.bfloat16)
    with tt.accelerate() as report:
        small.sum(1), small.cpu().logsumexp(1), torch.einsum("ij,jk", large, large)
        small.logsumexp(1), large.var(0)
    assert report.left == {"sum": 1, "logsumexp": 1, "einsum": 1}
    assert report.taken == {"logsumexp": 1, "var": 1}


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
