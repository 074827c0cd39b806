"""Random fused calls on small whole numbers, whose results and gradients are exact."""

import math
from random import Random

import pytest
import torch
from support import DEVICE, assert_equal, gradients, wide

import tritensor as tt
from tritensor.ops.fuse import slicing
from tritensor.ops.reduce.pairwise import grouping

SIZES = (1, 2, 3, 8, 17, 40)


def scattered(rng, shape, dtype):
    """With its axes in any order in memory, and sometimes off its alignment or with gaps."""
    order = rng.sample(range(len(shape)), len(shape))
    lead, step = rng.choice([(0, 1), (0, 1), (1, 1), (0, 2)])
    storage = torch.randint(-2, 3, (lead + step * math.prod(shape),)).to(DEVICE, dtype)
    stored = storage[lead::step].view([shape[axis] for axis in order])
    return stored.permute([order.index(axis) for axis in range(len(shape))])


def draw_terms(rng):
    groups = [rng.choice(letters) for letters in (["", "b"], ["i", "ih"], ["j", "jg"], ["k", "kl"])]
    batch, rows, columns, depth = groups
    terms = batch + rows + depth, batch + columns + depth, batch + rows + columns
    while True:
        sizes = {label: rng.choice(SIZES) for label in "".join(groups)}
        if math.prod(sizes[k] for k in terms[2]) <= 3000 and math.prod(sizes.values()) <= 30000:
            return ["".join(rng.sample(term, len(term))) for term in terms], sizes


@pytest.mark.parametrize("seed", range(12))
def test_a_random_call(seed, monkeypatch):
    monkeypatch.setattr(slicing, "_MOST_OTHERS", 1024)
    monkeypatch.setattr(grouping, "_LEAST_VALUES", 0)
    monkeypatch.setattr(grouping, "_LEAST_TILE", 16)
    rng = Random(seed)
    (*terms, output), sizes = draw_terms(rng)
    dtype = rng.choice([torch.float16, torch.float32, torch.float64])
    shape = [sizes[k] for k in output]
    bias, mask = (scattered(rng, [rng.choice([1, n]) for n in shape], dtype) for _ in range(2))
    inputs = *(scattered(rng, [sizes[k] for k in term], dtype) for term in terms), bias
    dim = tuple(sorted(rng.sample(range(len(shape)), rng.randint(1, len(shape)))))
    semiring, mask = rng.choice([None, None, "min-plus"]), mask != 0
    equation, wider = f"{','.join(terms)}->{output}", torch.promote_types(dtype, torch.float32)

    def plain(a, b):
        if semiring is None:
            return torch.einsum(equation, a, b)
        labels = output + "".join(k for k in sizes if k not in output)
        ones = torch.ones([sizes[k] for k in labels], dtype=a.dtype)
        a = torch.einsum(f"{terms[0]},{labels}->{labels}", a, ones)
        b = torch.einsum(f"{terms[1]},{labels}->{labels}", b, ones)
        return (a + b).flatten(len(output)).amin(-1)

    def expected(a, b, bias):
        values = (plain(a, b) + bias).where(mask.cpu(), -math.inf)
        flat = values.movedim(dim, tuple(range(len(dim)))).flatten(0, len(dim) - 1)
        best, index = flat.max(0)
        return best.where(best > -math.inf, math.nan), index.where(best > -math.inf, -1)

    def ours(a, b, bias):
        options = {"epilogue": torch.add, "epilogue_inputs": [bias], "semiring": semiring}
        return tt.einsum(equation, a, b, dtype=wider, reduce="max", dim=dim, where=mask, **options)

    for pair in zip(ours(*inputs), expected(*map(wide, inputs)), strict=True):
        assert_equal(*pair)
    if semiring is None:  # A semiring's ties share a gradient, which is then not exact.
        references = gradients(expected, *map(wide, inputs))
        for pair in zip(gradients(ours, *inputs), references, strict=True):
            assert_equal(*pair)
