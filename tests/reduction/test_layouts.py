"""Strides, alignments and launch configurations do not change a result."""

import math
from random import Random

import pytest
import torch
from support import DEVICE, assert_close, force_config, random, wide

import tritensor as tt
from tritensor.core.device import describe
from tritensor.tools import trials


def check(x, dim):
    """The sum notices a lost or repeated element, and argmax a misnumbered one."""
    rows = wide(x).movedim(dim, tuple(range(-len(dim), 0))).flatten(-len(dim))
    total, index = tt.reduce(x, ("sum", "argmax"), dim)
    assert torch.equal(index.cpu(), rows.argmax(-1))
    assert_close(total, rows.sum(-1), rows.abs().sum(-1), roundings=2)


def among_strangers(shape, dtype, lead, padding=0):
    """A view whose neighbours in the storage would change any result that they got into."""
    padded = (*shape[:-1], shape[-1] + padding)
    storage = torch.full((lead + math.prod(padded),), 127, dtype=dtype, device=DEVICE)
    view = storage[lead:].view(padded)[..., : shape[-1]]
    return view.copy_(random(*shape, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.int8, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("width", [1, 2, 3, 10, 49, 301])
@pytest.mark.parametrize("dim", [(0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize(("lead", "padding"), [(0, 0), (3, 0), (1, 2)])
def test_unaligned_rows(dtype, width, dim, lead, padding):
    check(among_strangers((71, width), dtype, lead, padding), dim)


@pytest.mark.parametrize("seed", range(60))
def test_random_views(seed):
    rng = Random(seed)
    rank = rng.randint(1, 5)
    limit = round(4 * 6000 ** (1 / rank))
    shape = [
        rng.choice([1, 2, 8, rng.randint(1, limit), rng.randint(1, limit // 4)])
        for _ in range(rank)
    ]
    dtype = rng.choice([torch.int8, torch.bfloat16, torch.float32, torch.float64])
    x = among_strangers(shape, dtype, rng.choice([0, 0, 1, 5]), rng.choice([0, 0, 3]))
    x = x[tuple(slice(None, None, rng.choice([1, 1, 1, 2])) for _ in shape)]
    x = x.permute(rng.sample(range(rank), rank))
    check(x, tuple(sorted(rng.sample(range(rank), rng.randint(1, rank)))))


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((33, 1, 128), (0,)),
        ((128, 1, 33), (2,)),
        ((9, 13, 11, 17), (1, 3)),
        *((shape, dim) for shape in [(13, 13), (35, 36), (36, 35)] for dim in [(0,), (1,)]),
        ((3, 300, 3), (1,)),
        ((5, 70, 131), (1,)),
        ((2, 4, 6, 2, 7, 2), (3, 5)),
    ],
    ids=str,
)
def test_middle_scattered_and_eigens_shapes(shape, dim):
    check(random(*shape, dtype=torch.float16), dim)


@pytest.mark.parametrize("dim", [(0,), (1,), (0, 1)], ids=str)
def test_broadcast_and_overlapping_views(dim):
    check(random().expand(30, 40), dim)
    check(random(40).expand(30, 40), dim)
    check(random(30, 1).expand(30, 40), dim)
    check(random(300, dtype=torch.float16).unfold(0, 41, 3), dim)


def test_lazy_conjugation_and_negation_are_honoured():
    z = random(7, 20, dtype=torch.complex64)
    assert_close(tt.sum(z.conj(), 1), wide(z).conj().sum(1), wide(z).abs().sum(1))
    assert torch.equal(tt.amax(z.conj().imag, 1), (-z.imag).amax(1))
    out = torch.empty_like(z[:, 0]).conj()
    assert torch.equal(tt.sum(z, 1, out=out), tt.sum(z, 1))


def test_sixty_four_axes():
    x = random(*[2] * 10).permute(*range(9, -1, -1))[(None,) * 54]
    result = tt.sum(x, tuple(range(0, 64, 2)))
    assert_close(result.squeeze(), wide(x.squeeze()).sum((0, 2, 4, 6, 8)), 32)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [
        ((70001,), (0,)),
        ((3, 20000), (1,)),
        ((1500, 24), (1,)),
        ((700, 40), (0,)),
        ((300, 67), (0,)),
    ],
    ids=str,
)
def test_every_tile_size(shape, dim, monkeypatch):
    x = random(*shape)
    problem = tt.explain(tt.reduce, x, ("sum", "argmax"), dim).problem
    plans = trials.candidate_plans(problem, describe(x.device))
    by_size = {
        (p.config.kwargs["BLOCK_SIZE"], p.config.kwargs["ELEMENTS_PER_THREAD"]): p
        for p in reversed(plans)
    }
    assert (256, 128) in by_size
    for plan in by_size.values():
        force_config(monkeypatch, plan.config)
        check(x, dim)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_results_that_are_contiguous_along_a_slow_axis(dtype):
    check(random(5, 40, 3, 70, dtype=dtype).permute(0, 3, 2, 1), (0,))
    check(random(40, 37, 70, dtype=dtype).permute(2, 1, 0), (1,))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("shape", "dim"), [((300, 40, 49), (0, 2)), ((3000, 1001), (1,))], ids=str)
def test_a_plain_sum_of_windows_in_every_tile_size(shape, dim, dtype, monkeypatch):
    """Masks that feed nothing but a sum are where ptxas has gone wrong."""
    x = random(*shape, dtype=dtype)
    expected, scale = wide(x).sum(dim), wide(x).abs().sum(dim)
    for plan in trials.candidate_plans(tt.explain(tt.sum, x, dim).problem, describe(x.device)):
        if plan.config.kwargs["BLOCKS_PER_SM"] == 4:
            force_config(monkeypatch, plan.config)
            assert_close(tt.sum(x, dim), expected, scale, roundings=2)
