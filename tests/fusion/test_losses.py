"""`linear_cross_entropy`."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import DEVICE, assert_close, gradients, random, run_python, tensor, wide

import tritensor as tt


def unfused(hidden, weight, bias, target, softcap=None, **options):
    logits = F.linear(hidden, weight, bias)
    logits = logits if softcap is None else softcap * torch.tanh(logits / softcap)
    return F.cross_entropy(logits.movedim(-1, 1), target.cpu(), **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "none"},
        {"reduction": "sum", "ignore_index": 3, "label_smoothing": 0.1},
        {"softcap": 2.0, "label_smoothing": 0.2},
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_values_and_gradients_are_torchs(dtype, options):
    inputs = random(2, 9, 16, dtype=dtype), random(150, 16, dtype=dtype), random(150, dtype=dtype)
    target = torch.randint(150, (2, 9), device=DEVICE)
    target[0, :4] = options.get("ignore_index", -100)

    def ours(hidden, weight, bias):
        return tt.linear_cross_entropy(hidden, weight, target, linear_bias=bias, **options)

    def expected(*inputs):
        return unfused(*inputs, target, **options)

    assert ours(*inputs).dtype == dtype
    assert_close(ours(*inputs), expected(*map(wide, inputs)), torch.tensor(16.0))
    references = gradients(expected, *map(wide, inputs))
    roundings = 2**16 if dtype == torch.bfloat16 else 64
    for result, reference in zip(gradients(ours, *inputs), references, strict=True):
        assert_close(result, reference, reference.abs().max(), roundings)


def test_with_every_target_ignored_the_mean_is_nan_and_the_gradients_are_zero():
    inputs, target = (random(4, 8), random(9, 8)), torch.full((4,), -100, device=DEVICE)
    assert tt.linear_cross_entropy(*inputs, target).isnan()
    for gradient in gradients(lambda *x: tt.linear_cross_entropy(*x, target), *inputs):
        assert not gradient.any()


def test_large_and_certain_logits_keep_their_digits():
    hidden, target = tensor([[1.0]]), tensor([0], torch.int64)
    tie = tt.linear_cross_entropy(hidden, tensor([[1e8], [1e8]]), target)
    assert tie.item() == pytest.approx(math.log(2), rel=1e-6)
    weight = tensor([[30.0], [0.0]]).requires_grad_()
    loss = tt.linear_cross_entropy(hidden, weight, target)
    loss.backward()
    assert [loss.item(), *weight.grad[:, 0].tolist()] == pytest.approx(
        [math.exp(-30), -math.exp(-30), math.exp(-30)], rel=1e-5, abs=0
    )


def test_autocast_and_compiling_give_a_float32_loss():
    hidden, weight, target = random(9, 16), random(40, 16), torch.arange(9, device=DEVICE)
    expected = unfused(wide(hidden.bfloat16()), wide(weight.bfloat16()), None, target)
    compiled = torch.compile(tt.linear_cross_entropy, backend="aot_eager", fullgraph=True)
    for function in (tt.linear_cross_entropy, compiled):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            loss = function(hidden, weight, target)
        assert loss.dtype == torch.float32
        assert_close(loss, expected)


@pytest.mark.parametrize("target", [9, -1])
def test_a_target_out_of_range_is_an_error(target):
    if DEVICE.type == "cpu":
        with pytest.raises(IndexError, match="out of range"):
            tt.linear_cross_entropy(random(1, 8), random(9, 8), torch.tensor([target]))
        return
    # A device assertion ends its process's use of the GPU.
    program = (
        "import torch, tritensor as tt; torch.set_default_device('cuda'); "
        f"x = torch.ones(9, 8); tt.linear_cross_entropy(x[:1], x, torch.tensor([{target}])).item()"
    )
    assert "device-side assert" in run_python("-c", program).stderr


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"reduction": "max"}, "not a valid value"),
        ({"label_smoothing": 2}, "between 0 and 1"),
        ({"softcap": 0}, "positive"),
        ({"linear_bias": torch.ones(1)}, "each of 9 classes"),
    ],
)
def test_bad_calls_are_refused(options, text):
    with pytest.raises((RuntimeError, ValueError), match=text):
        tt.linear_cross_entropy(random(2, 8), random(9, 8), tensor([0, 1], torch.int64), **options)
