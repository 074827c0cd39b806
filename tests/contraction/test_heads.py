"""Attention's products, whose plans do not follow their lengths."""

import pytest
import torch
from support import DEVICE, assert_einsum, random

import tritensor as tt
from tritensor.core.device import INTERPRETED

LENGTHS = [(1, 3, 20), (2, 130, 131), (1, 136, 200)] + [(16, 520, 520), (4, 1501, 1400)] * (
    not INTERPRETED
)


@pytest.mark.parametrize(("batch", "queries", "keys"), LENGTHS)
@pytest.mark.parametrize(
    ("dtype", "head"), [(torch.bfloat16, 64), (torch.float16, 80), (torch.float32, 32)], ids=str
)
def test_scores_and_their_gradients(batch, queries, keys, dtype, head):
    q, k = (random(batch, n, 2, head, dtype=dtype).requires_grad_() for n in (queries, keys))
    assert tt.explain(tt.einsum, "bqhd,bkhd->bhqk", q, k).problem.is_per_head
    scores = tt.einsum("bqhd,bkhd->bhqk", q, k)
    weights = torch.randn(scores.shape, device=DEVICE).to(dtype)
    by_q, by_k = torch.autograd.grad(scores, (q, k), weights)
    q, k = q.detach(), k.detach()
    assert_einsum(scores.detach(), "bqhd,bkhd->bhqk", q, k)
    assert_einsum(by_q, "bhqk,bkhd->bqhd", weights, k)
    assert_einsum(by_k, "bhqk,bqhd->bkhd", weights, q)


def test_a_value_that_overflows_the_split():
    a, b = random(2, 140, 140), random(2, 140, 32)
    a[1, -1, -1] = 1e36
    assert_einsum(tt.matmul(a, b), "bij,bjk->bik", a, b)
