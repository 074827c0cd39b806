"""Inside `accelerate()`, torch's functions differ from themselves only in the last bits."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, gradients, random
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import tritensor as tt
from tritensor.api.accelerating import normalisations, payoff

INDEX = torch.tensor([3, 0, 2, 0, 0], device=DEVICE)
TAKEN = {
    # Each starts with its name in the report.
    "sum": lambda x: torch.sum(x, (0, 2), True),
    "sum of all": lambda x: x.sum(),
    "sum of bools": lambda x: (x > 0).sum(axis=1),
    "sum with dtype": lambda x: x.sum(dim=0, dtype=torch.float64),
    "mean": lambda x: x.permute(2, 0, 1).mean(1),
    "prod": lambda x: x.prod(2),
    "amin": lambda x: torch.amin(input=x, dim=[0, 1]),
    "aminmax": lambda x: x.detach().aminmax(dim=1),
    "max": lambda x: x.max(1),
    "min of all": lambda x: x.min(),
    "argmax": lambda x: x.argmax(-1, keepdim=True),
    "any": lambda x: (x > 2).any(0),
    "count_nonzero": lambda x: x.relu().count_nonzero((0, 1)),
    "var": lambda x: x.var(1, False),
    "std_mean": lambda x: torch.std_mean(x, 0, correction=0),
    "logsumexp": lambda x: torch.special.logsumexp(x, 2),
    "nansum in nanmean": lambda x: x.where(x > -1, math.nan).nanmean(),
    "vector_norm": lambda x: torch.linalg.vector_norm(x, 1, 1),
    "vector_norm as a method": lambda x: x.norm(dim=(1, 2)),
    "vector_norm in linalg.norm": lambda x: torch.linalg.norm(x, dim=0),
    "vector_norm in normalize": lambda x: F.normalize(x, 3),
    "norm": lambda x: torch.ops.aten.norm(x, None, [1]),
    "mm": lambda x: x[0] @ x[1].T,
    "mm in matmul": lambda x: x @ x[1].T,
    "mm into out": lambda x: torch.mm(x[0].detach(), x[1].detach().T, out=x.new_empty(5, 5).T),
    "addmm in linear": lambda x: F.linear(x, x[1], x[2, :, 0].contiguous()),
    "addmm with weights": lambda x: torch.addmm(x[2, :, :1], x[0], x[1].T, beta=-2, alpha=0.5),
    "addmm of nothing": lambda x: torch.addmm(
        x[2, :, :1].detach() * math.nan, x[0], x[1].T, beta=0
    ),
    "bmm": lambda x: x @ x.mT,
    "bmm under vmap": lambda x: torch.vmap(torch.mm)(x, x.mT),
    "baddbmm": lambda x: torch.baddbmm(x[0, :, 0], x, x.mT, alpha=3),
    "addbmm": lambda x: torch.addbmm(x[0, :, 0], x, x.mT),
    "mv": lambda x: x[0] @ x[1, 0],
    "addmv": lambda x: torch.addmv(x[2, :, 0], x[0], x[1, 0]),
    "dot": lambda x: x[0, 0] @ x[1, 0],
    "einsum": lambda x: torch.einsum("bij,bkj->kbi", x, x),
    "einsum with an axis of 1": lambda x: torch.einsum("bij,bkj->ikb", x[:1], x[1:2]),
    "einsum of a list": lambda x: torch.einsum("bij,cij,bc->cb", [x, x, x[:, :3, 0]]),
    "einsum of sublists": lambda x: torch.einsum(x, [0, 1, 2], x, [3, 1, 2], [3, 0]),
    "tensordot": lambda x: torch.tensordot(x, x, ([0, 1], [0, 1])),
    "softmax": lambda x: x.softmax(1),
    "log_softmax in cross_entropy": lambda x: F.cross_entropy(x, x.detach().argmin(1)),
    "layer_norm": lambda x: F.layer_norm(x, x.shape[1:], x[0], x[1]),
    "layer_norm of a constant": lambda x: F.layer_norm(x.detach(), x.shape[2:], None, x[0, 0]),
    "group_norm": lambda x: F.group_norm(x[:, 1:].contiguous(), 2, x[0, 1:, 0], x[1, 1:, 0]),
    "cumsum": lambda x: x.cumsum(0, dtype=torch.float64),
    "cumprod": lambda x: x.cumprod(2),
    "logcumsumexp": lambda x: x.logcumsumexp(1),
    "cummax": lambda x: x.cummax(1),
    "segment_reduce": lambda x: torch.segment_reduce(x, "max", lengths=INDEX[1:4] // 3 + 1),
    "index_add": lambda x: x[:, :4].index_add(1, INDEX, x, alpha=2),
    "index_reduce": lambda x: x.index_reduce(1, INDEX, x.cos(), "mean", include_self=False),
    "scatter_add in place": lambda x: x.sin().scatter_add_(1, INDEX[:, None].expand_as(x), x),
    "scatter_reduce": lambda x: x.scatter_reduce(-2, INDEX[:, None].expand_as(x), -x, "amin"),
}
LEFT = {
    "max of two": lambda x: torch.max(x, -x),
    "view": lambda x: torch.einsum("bij->jib", x),
    "out": lambda x: torch.sum(x, 0, out=x.new_empty(0)),
    "not contiguous": lambda x: x.mT.cumsum(1),
    "scatter by a whole index": lambda x: x.scatter_add(1, (x > 0).long(), x),
    "sparse": lambda x: x[0].to_sparse() @ x[1].T,
    "subclass": lambda x: x.as_subclass(Subclass).sum(1),
}


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("name", TAKEN | LEFT)
def test_results_are_torchs_down_to_type_and_strides(name, mode):
    function, x = (TAKEN | LEFT)[name], random(3, 5, 8)
    with mode():
        with tt.accelerate() as report:
            result = function(x)
        expected = function(x)
    assert type(result) is type(expected)
    torch.testing.assert_close(result, expected, check_stride=True, equal_nan=True)
    assert report.taken[name.split()[0]] == 1 if name in TAKEN else not report.taken


@pytest.mark.parametrize("name", TAKEN)
def test_gradients_are_torchs(name):
    function, x = TAKEN[name], random(3, 5, 8, dtype=torch.float64)
    first = function(x.clone().requires_grad_())
    if (first[0] if isinstance(first, tuple) else first).requires_grad:
        with tt.accelerate():
            found = gradients(function, x)
        torch.testing.assert_close(found, gradients(function, x), check_stride="einsum" not in name)


def test_a_backward_pass_is_taken_and_so_is_its_own():
    def penalty(x, w):
        (gradient,) = torch.autograd.grad(F.linear(x, w).tanh().sum(), x, create_graph=True)
        return gradient.square().sum()

    x, w = random(6, 9), random(4, 9)
    with tt.accelerate() as report:
        found = gradients(penalty, x, w)
    torch.testing.assert_close(found, gradients(penalty, x, w))
    assert report.taken["mm"] == 6 and not report.left


@pytest.mark.parametrize(
    "name", ["softmax", "log_softmax in cross_entropy", "layer_norm", "group_norm"]
)
def test_backward_operators_are_taken(name):
    with tt.accelerate() as report:
        gradients(TAKEN[name], random(3, 5, 8))
    assert report.taken[f"{name.split()[0]}_backward"] == 1


def test_scatters_are_always_taken_where_results_must_repeat(monkeypatch):
    monkeypatch.setattr(payoff, "is_small", lambda *_: True)
    monkeypatch.setattr(payoff, "pays", lambda *_: False)
    x = random(3, 5, 8)
    with tt.accelerate() as report:
        TAKEN["index_add"](x)
        torch.use_deterministic_algorithms(True)
        try:
            TAKEN["index_add"](x).sum()
        finally:
            torch.use_deterministic_algorithms(False)
    assert report.taken == {"index_add": 1} and report.left == {"index_add": 1, "sum": 1}


def test_the_stand_ins_for_rms_norm():
    """torch has their operators on a GPU alone."""
    x, w, g = random(3, 5, 8), random(8), random(3, 5, 8)
    y, inverse = normalisations.rms_norm(x, [8], w, 0.5)
    found = y, inverse, *normalisations.rms_norm_backward(g, x, [8], inverse, w, [True, True])
    y, pull_back = torch.func.vjp(lambda x, w: F.rms_norm(x, [8], w, 0.5), x, w)
    torch.testing.assert_close(found, (y, (x.square().mean(2, True) + 0.5).rsqrt(), *pull_back(g)))


def test_a_gradient_is_expanded_only_where_torchs_is():
    """An expanded one cannot be changed in place."""
    x = random(4, 5).requires_grad_()
    with tt.accelerate():
        found = torch.autograd.grad(x.mean(), x)
    torch.testing.assert_close(found, torch.autograd.grad(x.mean(), x), check_stride=True)


def test_an_operand_of_which_torch_saves_a_copy_may_be_overwritten():
    def function(x, w):
        x = x * 2
        x += torch.einsum("ijk,jl->ilk", x, w)
        return x

    x, w = random(3, 5, 8), random(5, 5)
    with tt.accelerate() as report:
        found = gradients(function, x, w)
    torch.testing.assert_close(found, gradients(function, x, w))
    assert report.taken["einsum"] == 1


@pytest.mark.parametrize("name", ["sum", "vector_norm", "var", "bmm", "einsum", "tensordot"])
def test_dtypes_under_autocast_are_torchs(name):
    for x in (random(3, 5, 8), random(3, 5, 8, dtype=torch.bfloat16)):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            torch.testing.assert_close(tt.accelerate()(TAKEN[name])(x), TAKEN[name](x))


REFUSED = {
    "axis": lambda x: x.sum(2),
    "argmax of bools": lambda x: (x > 0).argmax(0),
    "mean of integers": lambda x: x.long().mean(0),
    "two dtypes": lambda x: torch.einsum("ij,jk", x, x.double()),
    "depth of 1": lambda x: x[:, :1] @ x,
    "batch of 1": lambda x: torch.bmm(x[None], x.expand(2, 3, 3)),
    "addend's dtype": lambda x: torch.addmm(x.double(), x, x),
    "addend's shape": lambda x: torch.addmm(x[None], x, x),
    "complex weight": lambda x: torch.addmm(x, x, x, alpha=1j),
    "out's dtype": lambda x: torch.mm(x, x, out=x.double()),
    "bool product": lambda x: (x > 0) @ (x > 0),
    "integer einsum": lambda x: torch.einsum("ij,jk", x.int(), x.int()),
}


@pytest.mark.parametrize("name", REFUSED)
def test_errors_are_torchs_own(name):
    def outcome():
        try:
            return REFUSED[name](x).tolist()
        except (RuntimeError, IndexError) as error:
            return repr(error)

    x = random(3, 3)
    with tt.accelerate() as report:
        found = outcome()
    assert found == outcome() and not report.taken
    assert isinstance(found, str) or (name == "integer einsum" and DEVICE.type == "cpu")


def test_a_mode_sees_torchs_operators():
    def count():
        with FlopCounterMode(display=False) as counter:
            gradients(lambda x: TAKEN["einsum"](x) @ x[0].T[:5], random(3, 5, 8))
        return counter.get_flop_counts()

    assert tt.accelerate()(count)() == count()


def test_transforms_and_forward_mode():
    def derivatives(function, x):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.sin()))).tangent
        return tangent, torch.func.jacrev(function)(x), torch.func.jvp(function, (x,), (x,))

    for name in ("einsum", "bmm", "var"):
        x = random(2, 3, 4)
        found = tt.accelerate()(derivatives)(TAKEN[name], x)
        torch.testing.assert_close(found, derivatives(TAKEN[name], x))
