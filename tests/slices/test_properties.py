"""Random scans and write-backs against float64, drawn as in `conformance/test_properties.py`."""

from random import Random

import pytest
import torch
import torch.nn.functional as F
from drawing import SPECIAL, VALUES, fill, route, sizes, use_candidate, view
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, gradients, wide

import tritensor as tt

DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float32, torch.float64]


def drawn(rng, data, dtype, special, monkeypatch):
    """A tensor, and an axis of it."""
    rank, unit = rng.randint(1, 3), rng.choice([1, 1, 2, 8])
    order, padded = rng.sample(range(rank), rank), rng.random() < 0.4
    use_candidate(monkeypatch, rng.randrange(1000) + data.draw(st.integers(0, 3)))
    shape = [data.draw(size) for size in sizes(rng, rank, VALUES, 1)]
    shape[order[-1]] *= unit
    return fill(data, view(data, shape, order, dtype, unit, padded), special), rng.randrange(rank)


@pytest.mark.parametrize("family", range(16))
@given(data=st.data())
def test_scans(family, data, monkeypatch):
    rng, name = Random(family), ["cumsum", "cummax", "logcumsumexp", "cumsum"][family % 4]
    dtype = rng.choice([torch.bool, torch.int16, torch.complex64] if family % 4 == 3 else DTYPES)
    x, dim = drawn(rng, data, dtype, SPECIAL if name == "cummax" else st.just([]), monkeypatch)
    reverse = rng.random() < 0.5
    axes = [dim] * reverse
    result = route(data, lambda x: getattr(tt, name)(x, dim, reverse=reverse))(x)
    values = wide(x).flip(axes)
    # torch's own rounds at every step, and is less exact than ours.
    expected = (
        values.exp().cumsum(dim).log() if "log" in name else getattr(torch, name)(values, dim)
    )
    if name == "cummax":
        indices = expected.indices.flip(axes)
        assert_close(result.indices, x.shape[dim] - 1 - indices if reverse else indices)
        assert_close(result.values, expected.values.flip(axes))
    else:
        scale = values.abs().cumsum(dim) if name == "cumsum" else expected.abs() + 1
        assert_close(result, expected.flip(axes), scale.flip(axes))


def standardised(module, x, dim):
    if module is tt:
        return tt.reduce(x, ("mean", "std"), dim, apply=lambda x, mean, std: (x - mean) / std)
    return (x - x.mean(dim, True)) / x.std(dim, keepdim=True)


WRITE_BACKS = [
    lambda module, x, dim: module.softmax(x, dim),
    lambda module, x, dim: module.log_softmax(x, dim),
    lambda module, x, dim: module.normalize(x, dim=dim),
    lambda module, x, dim: module.layer_norm(x, x.shape[dim:]),
    lambda module, x, dim: module.rms_norm(x, x.shape[dim:], x.detach()[(0,) * dim], 1e-5),
    standardised,
]


@pytest.mark.parametrize("family", range(12))
@given(data=st.data())
def test_write_backs(family, data, monkeypatch):
    rng, function = Random(family), WRITE_BACKS[family % len(WRITE_BACKS)]
    x, dim = drawn(rng, data, rng.choice(DTYPES), st.just([]), monkeypatch)
    ours, torchs = (lambda x, module=module: function(module, x, dim) for module in (tt, F))
    ours = ours if family % 6 in (3, 4) else route(data, ours)  # A normalized_shape is a constant.
    expected = torchs(wide(x))
    assert_close(ours(x), expected, expected.abs().max(), roundings=16)
    # A softmax's gradient is found from its rounded result.
    roundings = (
        16 * torch.finfo(x.dtype).eps / torch.finfo(torch.float32).eps if family % 6 == 0 else 0
    )
    (expected,) = gradients(torchs, wide(x))
    assert_close(*gradients(ours, x), expected, expected.abs().max(), max(roundings, 64))
