"""`apply=`, softmax and the normalisations, against torch in float64."""

from functools import partial
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
import triton
from support import (
    DEVICE,
    assert_close,
    assert_equal,
    check_derivatives,
    gradients,
    meta,
    random,
    tensor,
    wide,
)

import tritensor as tt
from tritensor.engine.explaining import problems_of

NORMS = {
    "layer_norm": lambda f, x, w, b: f(x, x.shape[1:], w, b),
    "rms_norm": lambda f, x, w, b: f(x, x.shape[1:], w),
    "group_norm": lambda f, x, w, b: f(x, 2, w[:, 0], b[:, 0]),
    "normalize": lambda f, x, w, b: f(x, 3, 1),
    "softmax": lambda f, x, w, b: f(x, 1),
    "log_softmax": lambda f, x, w, b: f(x, 2),
}


def assert_like_torch(ours, torchs, *inputs, roundings=16):
    """With gradients. Errors are relative to each result's largest element."""
    found = ours(*inputs), *gradients(ours, *inputs)
    exact = [*map(wide, inputs)]
    for result, expected in zip(found, (torchs(*exact), *gradients(torchs, *exact)), strict=True):
        assert result.dtype == inputs[0].dtype
        assert_close(result, expected, expected.abs().max(), roundings)


@pytest.mark.parametrize("name", NORMS)
@pytest.mark.parametrize(
    ("shape", "order"),
    [((21, 4, 6), (0, 1, 2)), ((2, 6, 303), (0, 1, 2)), ((5, 70, 3), (2, 1, 0))],
    ids=["held", "relayed", "outer"],
)
def test_results_and_gradients(name, shape, order, small_tiles):
    x = random(*[shape[axis] for axis in order]).permute(order)
    ours, torchs = (partial(NORMS[name], getattr(module, name)) for module in (tt, F))
    assert_like_torch(ours, torchs, x, random(*shape[1:]), random(*shape[1:]))


@pytest.mark.parametrize("strides", [(3, 9, 1), (1, 3, 8190)], ids=["short runs", "outer gradient"])
def test_a_weights_gradient_over_awkward_slices(strides):
    x, w = torch.empty_strided((3, 2730, 3), (3, 9, 1), device=DEVICE).normal_(), random(2730, 3)
    incoming = torch.empty_strided(x.shape, strides, device=DEVICE).normal_()
    _, pull_back = torch.func.vjp(lambda x, w: F.rms_norm(x, w.shape, w, 1e-5), wide(x), wide(w))
    y = tt.rms_norm(x.requires_grad_(), w.shape, w.requires_grad_(), 1e-5)
    found = torch.autograd.grad(y, (x, w), incoming)
    for each, expected in zip(found, pull_back(wide(incoming)), strict=True):
        assert_close(each, expected, expected.abs().max())


def test_a_backward_pass_reads_its_inputs_once():
    x, w = (meta(*shape).requires_grad_() for shape in ((300, 64), (64,)))
    for y in (
        tt.layer_norm(x, 64, w, w),
        tt.reduce(x, "amax", 1, apply=torch.addcmul, apply_inputs=[w]),
    ):
        assert len(problems_of(torch.autograd.grad, y, (x, w), y)) == 1


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "normalize", "log_softmax"])
def test_half_types_are_rounded_once(name):
    inputs = [random(*shape, dtype=torch.bfloat16) for shape in ((9, 4, 11), (4, 11), (4, 11))]
    assert_like_torch(*(partial(NORMS[name], getattr(module, name)) for module in (tt, F)), *inputs)


@pytest.mark.parametrize("name", NORMS)
def test_derivatives(name):
    inputs = [random(*shape, dtype=torch.float64) for shape in ((2, 2, 3), (2, 3), (2, 3))]
    check_derivatives(
        partial(NORMS[name], getattr(tt, name)), *inputs, twice=name in ("rms_norm", "softmax")
    )


def test_vmap_batches_a_weight_or_a_mask():
    x = random(3, 8)
    found = torch.vmap(lambda w: tt.layer_norm(x, 8, w, w))(x)
    torch.testing.assert_close(found, (F.layer_norm(x, [8]) + 1) * x[:, None])
    found = torch.vmap(lambda mask: tt.softmax(x, 1, where=mask))(x > x.min(1, True).values)
    assert torch.equal(found[1], tt.softmax(x, 1, where=x[1] > x[1].min()))


def test_equal_values_give_equal_results():
    x = random(5, 1).expand(5, 999).where(torch.arange(999, device=DEVICE) % 3 == 0, random(5, 999))
    for result in (tt.softmax(x, 1)[:, ::3], tt.layer_norm(x, 999)[:, ::3]):
        assert torch.equal(result, result[:, :1].expand_as(result))


def test_large_and_small_magnitudes():
    x = tensor([40000, 40001, 40002, 40003])
    assert_close(tt.layer_norm(x, [4]), F.layer_norm(wide(x), [4]))
    for scale in (1e30, 1e-30):
        for function in (
            lambda module, x: module.layer_norm(x, [9], eps=0),
            lambda module, x: module.rms_norm(x, [9], eps=0),
            lambda module, x: module.normalize(x, eps=0),
        ):
            assert_like_torch(partial(function, tt), partial(function, F), random(2, 9) * scale)
    x = tensor([[-1e9] * 4, [3e38, 0, -3e30, 3e38]])
    assert_like_torch(partial(tt.log_softmax, dim=1), partial(F.log_softmax, dim=1), x)


def test_slices_without_a_spread():
    x = tensor([[0, 0, 0], [5, 5, 5]])
    assert_like_torch(lambda x: tt.layer_norm(x, [3]), lambda x: F.layer_norm(x, [3]), x)
    assert_like_torch(tt.normalize, F.normalize, x[:1])
    assert_equal(tt.normalize(x.half())[0], [0] * 3)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_infinities_as_in_torch(name):
    x = tensor([[-inf, 0, 0], [-inf] * 3, [inf, 0, 1], [nan, 0, 1]])
    assert_close(getattr(tt, name)(x, 1), getattr(F, name)(wide(x), 1))


def test_masked_values_take_no_part():
    x = tensor([[1, 1, 100], [1, 1, nan], [1, inf, 3]])
    mask = tensor([[1, 1, 0], [1, 1, 0], [0, 0, 0]], torch.int64)
    assert_equal(tt.softmax(x, 1, where=mask), [[0.5, 0.5, 0]] * 2 + [[0] * 3])
    assert_close(tt.log_softmax(x, 1, where=mask), wide(tt.softmax(x, 1, where=mask)).log())
    incoming = tensor([1, 3, nan]).expand(3, 3)
    for function, step in ((tt.softmax, 0.5), (tt.log_softmax, 1)):
        for create_graph in (False, True):
            y = function(x.requires_grad_(), 1, where=mask)
            (found,) = torch.autograd.grad(y, x, incoming, create_graph=create_graph)
            assert_equal(found, [[-step, step, 0]] * 2 + [[0] * 3])


def test_softmax_over_several_axes_and_with_dtype():
    x = random(3, 4, 5)
    expected = wide(x.half()).transpose(0, 1).flatten(1).softmax(1).view(4, 3, 5).transpose(0, 1)
    result = tt.softmax(x, (0, 2), torch.float16)
    assert result.dtype == torch.float16
    assert_close(result, expected)
    assert_close(tt.softmax(x.half(), (0, 2), torch.float64), expected)


def test_results_are_laid_out_as_the_input(small_tiles):
    x = random(2, 8, 5, 7).to(memory_format=torch.channels_last)
    assert tt.softmax(x, 1).stride() == tt.group_norm(x, 2).stride() == x.stride()
    expected = wide(x).flatten(1).softmax(1).view(x.shape)
    assert_close(tt.softmax(x, (1, 2, 3), out=random(*x.shape)), expected)
    assert_close(tt.softmax(x, (1, 2, 3), out=x), expected)


def standardised(x, mean, std, w):
    return (x - mean) / std * w


def test_apply_with_statistics_and_inputs():
    def ours(x, w):
        return tt.reduce(x, ("mean", "std"), 0, apply=standardised, apply_inputs=[w])

    def torchs(x, w):
        return standardised(x, x.mean(0), x.std(0), w)

    for shape in ((5,), (7, 1), (7, 5), ()):
        assert_like_torch(ours, torchs, random(7, 5, dtype=torch.float16), random(*shape).half())
    check_derivatives(ours, random(3, 2, dtype=torch.float64), random(2, dtype=torch.float64))


def test_apply_with_a_map_a_mask_and_an_index():
    def ours(x, y):
        def function(v, peak, index, power):
            return (v - peak) ** power + index

        options = {"apply": function, "apply_inputs": [3], "where": mask}
        return tt.reduce((x, y), "max", 1, map=torch.mul, **options)

    def torchs(x, y):
        peak, index = (x * y).where(mask.cpu(), -inf).max(1, True)
        return (x * y - peak) ** 3 + index

    mask = tensor([0, 1, 1, 0, 1], torch.bool)
    for shape in ((4, 5), (5,)):
        assert_like_torch(ours, torchs, random(4, 5), random(*shape))


@triton.jit
def is_peak(x, peak):
    return x == peak


def test_apply_settles_its_dtype():
    x = random(4, 9, dtype=torch.int8)
    for function in (is_peak, torch.eq):
        assert torch.equal(tt.reduce(x, "amax", 1, apply=function), x == x.amax(1, True))
    assert_close(tt.reduce(x, "sum", apply=torch.div), wide(x).double() / x.sum().item())
    assert tt.reduce(x.half(), "sum", apply=lambda x, total: x / total * 0.1).dtype == torch.half


def test_bad_arguments():
    x = random(4, 6)
    for error, message, call in (
        (RuntimeError, "does not end in", lambda: tt.layer_norm(x, [4])),
        (RuntimeError, r"normalized_shape \(6,\), got \(1,\)", lambda: tt.rms_norm(x, 6, x[0, :1])),
        (RuntimeError, "divide into 4 groups", lambda: tt.group_norm(x, 4)),
        (RuntimeError, "each of 6 channels", lambda: tt.group_norm(x, 2, x[0, :3])),
        (RuntimeError, "floating-point dtype, got torch.int32", lambda: tt.softmax(x.int(), 0)),
        (
            RuntimeError,
            r"where= of shape \(2, 4, 6\)",
            lambda: tt.softmax(x, 0, where=x.expand(2, 4, 6) > 0),
        ),
        (TypeError, "arguments for apply=", lambda: tt.reduce(x, "sum", apply_inputs=[x])),
        (
            NotImplementedError,
            "real values only",
            lambda: tt.reduce(x * 1j, "sum", apply=torch.div),
        ),
    ):
        with pytest.raises(error, match=message):
            call()
