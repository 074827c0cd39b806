"""Under autocast, each function gives the dtype that torch's of the same name gives."""

import itertools

import pytest
import torch
from support import DEVICE, assert_einsum, gradients, random
from torch._subclasses import FakeTensorMode

import tritensor as tt

REDUCTIONS = ["sum", "mean", "prod", "amax", "var", "logsumexp", "nansum", "nanmean", "argmax"]
ALONG_AN_AXIS = ["softmax", "log_softmax", "cumsum", "logcumsumexp"]
CALLS = {
    **{name: lambda lib, a, b, name=name: getattr(lib, name)(a, 0) for name in REDUCTIONS},
    "vector_norm": lambda lib, a, b: getattr(lib, "linalg", lib).vector_norm(a),
    **{name: lambda lib, a, b, name=name: getattr(lib, name)(a, 0) for name in ALONG_AN_AXIS},
    "layer_norm": lambda lib, a, b: functional(lib).layer_norm(a, [4]),
    "rms_norm": lambda lib, a, b: functional(lib).rms_norm(a, [4]),
    "normalize": lambda lib, a, b: functional(lib).normalize(a),
    "cross_entropy": lambda lib, a, b: functional(lib).cross_entropy(a, b.argmax(1)),
    "dtype": lambda lib, a, b: lib.sum(a, dtype=torch.float16),
    "matmul": lambda lib, a, b: lib.matmul(a, b),
    "einsum": lambda lib, a, b: lib.einsum("ij,jk", a, b),
    "elementwise": lambda lib, a, b: lib.einsum("ij,ij->ij", a, b),
    "tensordot": lambda lib, a, b: lib.tensordot(a, b if a.is_cuda else a, 1),
}
PAIRS = [*itertools.product([torch.float32, torch.bfloat16], repeat=2), (torch.float64,) * 2]


def functional(lib):
    return torch.nn.functional if lib is torch else lib


@pytest.mark.parametrize("name", CALLS)
def test_dtypes_are_torchs(name):
    for dtypes in PAIRS:
        a, b = (random(4, 4, dtype=dtype) for dtype in dtypes)
        with torch.autocast(DEVICE.type, torch.bfloat16):
            assert CALLS[name](tt, a, b).dtype == CALLS[name](torch, a, b).dtype, dtypes


def test_operands_are_rounded_first_and_gradients_have_their_dtype():
    a, b = random(20, 30), random(30, 40)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert_einsum(tt.matmul(a, b), "ij,jk", a.bfloat16(), b.bfloat16())
        assert [gradient.dtype for gradient in gradients(tt.matmul, a, b)] == [torch.float32] * 2


def test_fake_tensors_are_cast_too():
    with FakeTensorMode() as mode, torch.autocast(DEVICE.type, torch.bfloat16):
        a = torch.empty(4, 4, device=DEVICE)
        assert mode.is_our_fake(result := tt.matmul(a, a)) and result.dtype == torch.bfloat16
