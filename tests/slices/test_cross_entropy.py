"""`cross_entropy` against torch in float64."""

import math
from functools import partial
from math import inf

import pytest
import torch
import torch.nn.functional as F
from support import (
    DEVICE,
    assert_close,
    assert_equal,
    assert_fails_on_device,
    check_derivatives,
    gradients,
    plan_as_if_large,
    random,
    tensor,
    wide,
)

import tritensor as tt


def assert_like_torch(logits, target, weight=None, **options):
    def torchs(x):
        return F.cross_entropy(x, wide(target), None if weight is None else wide(weight), **options)

    ours = partial(tt.cross_entropy, target=target, weight=weight, **options)
    assert ours(logits).dtype == logits.dtype
    assert_close(ours(logits), torchs(wide(logits)), torchs(wide(logits)).abs() + 1)
    (expected,) = gradients(torchs, wide(logits))
    assert_close(gradients(ours, logits)[0], expected, expected.abs().max())


@pytest.mark.parametrize(
    ("shape", "dtype", "reduction"),
    [
        ((3, 4099), torch.bfloat16, "mean"),
        ((2, 21, 6, 3), torch.float32, "none"),
        ((9, 5), torch.float64, "sum"),
    ],
    ids=str,
)
def test_classes_and_probabilities(shape, dtype, reduction, monkeypatch):
    plan_as_if_large(monkeypatch)
    logits, weight = random(*shape, dtype=dtype) * 3, random(shape[1], dtype=dtype).abs()
    target = torch.randint(shape[1], (shape[0], *shape[2:]), device=DEVICE)
    target[1] = -100
    assert_like_torch(logits, target, reduction=reduction)
    for given in (target, logits.flip(1).softmax(1)):
        assert_like_torch(logits, given, weight, reduction=reduction, label_smoothing=0.25)


def test_large_and_infinite_logits():
    target = tensor([0], torch.int64)
    for count in (2, 3):
        assert tt.cross_entropy(tensor([[1e8] * count]), target).item() == pytest.approx(
            math.log(count)
        )
    assert_like_torch(tensor([[1, -inf, 2]]), target)
    assert_equal(tt.cross_entropy(tensor([[-inf, 1]]), target), inf)


def test_with_every_target_ignored():
    logits, target = random(3, 4), tensor([2] * 3, torch.int64)
    assert_equal(tt.cross_entropy(logits, target, ignore_index=2), math.nan)
    assert_equal(tt.cross_entropy(logits, target, ignore_index=2, size_average=False), 0)
    (gradient,) = gradients(partial(tt.cross_entropy, target=target, ignore_index=2), logits)
    assert_equal(gradient, [[0] * 4] * 3)


def test_derivatives():
    logits, shares, weight = (random(*s, dtype=torch.float64).abs() for s in ((2, 3), (2, 3), (3,)))
    target = tensor([2, 0], torch.int64)
    check_derivatives(
        lambda x, w: tt.cross_entropy(x, target, w, label_smoothing=0.1), logits, weight
    )
    check_derivatives(tt.cross_entropy, logits, shares, twice=False)


@pytest.mark.parametrize("wrong", [4, -1, 2**32])
def test_a_target_out_of_range(wrong):
    arguments = f"torch.ones(2, 4, device=DEVICE), torch.tensor([0, {wrong}], device=DEVICE)"
    assert_fails_on_device(f"tt.cross_entropy({arguments})", "a target that is out of range")


def test_bad_arguments():
    x, target = random(4, 6), tensor([0] * 4, torch.int64)
    for error, message, arguments in (
        (ValueError, r"target of shape \(3,\)", (target[:3],)),
        (RuntimeError, "classes as int64, got torch.int32", (target.int(),)),
        (RuntimeError, "probabilities must be floats", (x.long(),)),
        (RuntimeError, "each of 6 classes", (target, x[:, 0])),
        (RuntimeError, "ignore_index needs", (x, None, None, 1)),
    ):
        with pytest.raises(error, match=message):
            tt.cross_entropy(x, *arguments)
