"""Pairwise tiles, and the semirings on them."""

import math

import pytest
import torch
from support import (
    assert_close,
    assert_equal,
    check_derivatives,
    gradients,
    random,
    tensor,
    wide,
)

import tritensor as tt
from tritensor.ops.reduce.pairwise import grouping

SEMIRINGS = {
    "max-plus": (torch.add, torch.amax),
    "min-plus": (torch.add, torch.amin),
    "max-times": (torch.mul, torch.amax),
    "log": (torch.add, torch.logsumexp),
}


@pytest.fixture(autouse=True)
def tiled_though_small(monkeypatch):
    monkeypatch.setattr(grouping, "_LEAST_VALUES", 0)
    monkeypatch.setattr(grouping, "_LEAST_TILE", 16)


def product(name, a, b):
    times, plus = SEMIRINGS[name]
    return plus(times(a[..., None], b[..., None, :, :]), -2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    ("shapes", "dim"),
    [
        ([(40, 1, 12), (24, 12)], 2),
        ([(37, 13, 1), (13, 70)], 1),
        ([(2, 20, 1, 9), (2, 1, 24, 9)], 3),
        ([(130, 1), (50,)], 1),
        ([(5, 1, 16, 1), (5, 3, 1, 20)], (0, 1)),
        ([(16, 1, 300), (16, 300)], 2),
    ],
    ids=str,
)
def test_broadcast_inputs_are_tiled(shapes, dim, dtype):
    x, y = (random(*shape, dtype=dtype) for shape in shapes)
    arguments, options = ((x, y), ("sum", "argmin"), dim), {"map": lambda x, y: (x - y).abs()}
    assert tt.explain(tt.reduce, *arguments, **options).path == "pairwise"
    total, index = tt.reduce(*arguments, **options)
    values = (wide(x) - wide(y)).abs()
    assert_close(total, values.sum(dim))
    assert_equal(index, values.argmin(dim) if dim != (0, 1) else values.flatten(0, 1).argmin(0))


def test_tiles_take_masks_offsets_and_any_result_layout():
    x, y, mask = random(41, 14)[1:, None, 1:], random(13, 30).T, random(30, 13, dtype=torch.bool)
    out = random(30, 40).T
    options = {"map": torch.mul, "where": mask, "out": out}
    assert tt.explain(tt.reduce, (x, y), "sum", 2, **options).path == "pairwise"
    terms = wide(x) * wide(y) * mask.cpu()
    assert_close(tt.reduce((x, y), "sum", 2, **options), terms.sum(2), terms.abs().sum(2))


@pytest.mark.parametrize("name", SEMIRINGS)
def test_each_semiring_and_its_gradients(name):
    a, b = random(2, 20, 18), random(18, 24)

    def ours(a, b):
        return tt.matmul(a, b, semiring=name)

    assert tt.explain(ours, a, b).path == "pairwise"
    assert_close(ours(a, b), product(name, wide(a), wide(b)), torch.tensor(1.0))
    references = gradients(lambda *x: product(name, *x), wide(a), wide(b))
    for result, reference in zip(gradients(ours, a, b), references, strict=True):
        assert_close(result, reference, reference.abs().max(), 16)


@pytest.mark.parametrize("name", SEMIRINGS)
def test_several_operands_meet_in_a_semiring(name):
    a, b, c, d = random(4, 5), random(5, 6), random(6, 3), random(4, 3)
    times, plus = SEMIRINGS[name]
    terms = times(times(wide(a)[:, :, None, None], wide(b)[:, :, None]), wide(c))
    result = tt.einsum("ij,jk,kl,il->il", a, b, c, d, semiring=name)
    assert_close(result, plus(times(terms, wide(d)[:, None, None]), (1, 2)), torch.tensor(4.0))


def test_a_semiring_takes_an_epilogue_and_is_reduced():
    a, b, bias = random(20, 10), random(10, 70), random(70)
    options = {"semiring": "max-plus", "epilogue": torch.add, "epilogue_inputs": [bias]}

    def ours(a, b):
        return tt.matmul(a, b, reduce="amin", dim=1, **options)

    def expected(a, b):
        return product("max-plus", a, b) + wide(bias)

    assert_close(tt.matmul(a, b, **options), expected(wide(a), wide(b)), torch.tensor(1.0))
    assert_close(ours(a, b), expected(wide(a), wide(b)).amin(1), torch.tensor(1.0))
    references = gradients(lambda a, b: expected(a, b).amin(1), wide(a), wide(b))
    for pair in zip(gradients(ours, a, b), references, strict=True):
        assert_equal(*pair)


def test_the_log_semiring_is_exact_at_the_extremes():
    a = tensor([[0, -200], [-math.inf, 0], [-math.inf, -math.inf], [2e38, 0]])
    b = tensor([[-200, 2e38], [0, -math.inf]])
    result = tt.matmul(a, b, semiring="log")
    expected = [[-200 + math.log(2), 2e38], [0, -math.inf], [-math.inf] * 2, [2e38, math.inf]]
    assert_close(result, torch.tensor(expected, dtype=torch.float64))


def test_integers_and_an_empty_depth():
    a, b = random(20, 9, dtype=torch.int8), random(9, 24, dtype=torch.int8)
    result = tt.matmul(a, b, semiring="min-plus", dtype=torch.int32)
    assert_equal(result, product("min-plus", wide(a), wide(b)))
    for name, zero in zip(SEMIRINGS, (-math.inf, math.inf, 0, -math.inf), strict=True):
        assert tt.matmul(random(2, 0), random(0, 1), semiring=name).tolist() == [[zero]] * 2
    with pytest.raises(RuntimeError, match="floating-point"):
        tt.matmul(a, b, semiring="log")


def test_a_semirings_derivatives_of_both_modes():
    inputs = random(3, 2, dtype=torch.float64), random(2, 4, dtype=torch.float64)
    check_derivatives(lambda a, b: tt.matmul(a, b, semiring="log", reduce="var", dim=1), *inputs)
