"""Random calls against a float64 reference.

Each *family* fixes what a kernel is compiled for: dtype, statistics, order of axes, alignment and
launch configuration. Within it, hypothesis draws what is not: sizes, strides, offsets and values.
"""

import math
from math import inf, nan
from random import Random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICE, assert_close, assert_einsum, random, wide

import tritensor as tt
from tritensor import dispatch, dtypes
from tritensor.contraction.plan import costs
from tritensor.contraction.plan import planner as contraction_plan
from tritensor.planning import make_plan, planner
from tritensor.runtime.device import INTERPRETED

VALUES = 3000 if INTERPRETED else 60000
SEEDS = st.integers(0, 2**31)
SPECIAL = st.lists(st.sampled_from([nan, inf, -inf, 0.0, -0.0]), max_size=3)


def _first_peak(rows, present):
    peak = rows.where(present, -inf).amax(-1, keepdim=True)
    attains = present & ((rows == peak) | rows.isnan())
    return attains.byte().argmax(-1).where(present.any(-1), -1)


def _mean(rows, present):
    return rows.where(present, 0).sum(-1) / present.sum(-1)


def _var(rows, present):
    squares = (rows - _mean(rows, present)[..., None]).where(present, 0).abs().square()
    return squares.sum(-1) / (present.sum(-1) - 1).clamp(min=0)


REFERENCES = {
    "sum": lambda rows, present: rows.where(present, 0).sum(-1),
    "count_nonzero": lambda rows, present: (present & (rows != 0)).sum(-1),
    "all": lambda rows, present: (~present | (rows != 0)).all(-1),
    "argmax": lambda rows, present: _first_peak(rows.double(), present),
    "argmin": lambda rows, present: _first_peak(-rows.double(), present),
    "mean": _mean,
    "var": _var,
    "vector_norm": lambda rows, present: rows.where(present, 0).abs().square().sum(-1).sqrt(),
    "amax": lambda rows, present: rows.where(present, -inf).amax(-1).where(present.any(-1), nan),
    "logsumexp": lambda rows, present: rows.where(present, -inf).logsumexp(-1),
}
OF_INTEGERS, OF_COMPLEX = list(REFERENCES)[:5], ["sum", "mean", "var", "vector_norm"]
OF_FLOATS = [*REFERENCES, "nansum", "nanmean", "nanvar", "nanargmax"]


def sizes(rng, count, total, unit):
    """A strategy for each size, near a share of `total`. Its power of two stays the same."""
    shares = [rng.random() + 0.2 for _ in range(count)]
    typical = [round(total ** (share / sum(shares)) / unit / 2) for share in shares]
    return [st.integers(n, n + n // 3 + 1).map(lambda n: (2 * n + 1) * unit) for n in typical]


def view(data, shape, order, dtype, unit, padded):
    """With its axes in `order` in memory, among values that would spoil any result."""
    lead, padding = (data.draw(st.integers(0, 3)) * 16 + unit % 16 for _ in range(2))
    stored = [shape[axis] for axis in order]
    stored[-1] += (padding + unit) * padded
    storage = torch.full([lead + math.prod(stored)], 0 if dtype == torch.bool else 112).to(
        DEVICE, dtype
    )
    x = storage[lead:].view(stored)[..., : shape[order[-1]]]
    return x.permute([order.index(axis) for axis in range(len(shape))])


def fill(data, x, special):
    torch.manual_seed(data.draw(SEEDS))
    values = random(*x.shape, dtype=x.dtype)
    if x.is_floating_point() and x.dtype not in dtypes.FLOAT8:
        for value in data.draw(special):
            values.view(-1)[data.draw(st.integers(0, x.numel() - 1))] = value
    return x.copy_(values)


def use_candidate(monkeypatch, number):
    def plan(problem, device):
        candidates = planner(problem).candidates(problem, device)
        return make_plan(problem, device, candidates[number % len(candidates)])

    monkeypatch.setattr(dispatch, "make_plan", plan)
    dispatch.forget_plans()


@pytest.mark.parametrize("family", range(64))
@given(data=st.data())
def test_reductions(family, data, monkeypatch):
    rng, dtype = Random(family), list(dtypes.STORAGE)[family % len(dtypes.STORAGE)]
    dtype = dtype if family < 32 else rng.choice([torch.float16, torch.bfloat16, torch.float32])
    known = (
        OF_COMPLEX if dtype.is_complex else OF_INTEGERS if dtypes.is_integral(dtype) else OF_FLOATS
    )
    names, rank, unit = (
        rng.sample(known, rng.randint(1, 2)),
        rng.randint(1, 4),
        rng.choice([1, 1, 2, 8]),
    )
    dim = sorted(rng.sample(range(rank), rng.randint(1, max(rank - 1, 1))))
    order, padded, masked = rng.sample(range(rank), rank), rng.random() < 0.4, rng.random() < 0.2
    use_candidate(monkeypatch, 4 * family + data.draw(st.integers(0, 3)))

    shape = [data.draw(size) for size in sizes(rng, rank, VALUES, 1)]
    shape[order[-1]] *= unit
    x = fill(data, view(data, shape, order, dtype, unit, padded), SPECIAL)
    mask = random(*shape[rng.randrange(rank) :]) < data.draw(st.sampled_from([-3, 0, 2]))
    results = tt.reduce(x, names, dim, where=mask if masked else None)

    rows, present = (
        own.expand(shape).movedim(dim, list(range(-len(dim), 0))).flatten(-len(dim))
        for own in (wide(x), mask.cpu() | (not masked))
    )
    for name, result in zip(names, results, strict=True):
        own = present & ~rows.isnan() if name.startswith("nan") else present
        function = REFERENCES[name.removeprefix("nan")]
        scale = function(rows.abs(), own) if name.endswith(("sum", "mean", "exp")) else None
        assert_close(
            result.float() if result.dtype in dtypes.FLOAT8 else result,
            function(rows, own),
            scale,
            roundings=16,
        )


CONTRACTED = [torch.float32, torch.bfloat16, torch.float64, torch.float16, torch.complex64]
CONTRACTED += [torch.int8, torch.float32, torch.int32]
STRATEGIES = [(False, False), (True, False), (False, True), (True, True), (False, False)]


@pytest.mark.parametrize("family", range(40))
@given(data=st.data())
def test_contractions(family, data, monkeypatch):
    rng, dtype = Random(family), CONTRACTED[family % len(CONTRACTED)]
    batch, m, n, k = (own[: rng.randint(own != "b", len(own))] for own in ("b", "ij", "no", "kl"))
    terms = ["".join(rng.sample(t, len(t))) for t in (batch + m + k, batch + n + k, batch + m + n)]
    equation, unit = "{},{}->{}".format(*terms), rng.choice([1, 2, 8])
    if family % 10:
        monkeypatch.setattr(costs, "is_thin", lambda problem: False)
        monkeypatch.setattr(
            costs, "choose_strategy", lambda _: costs.Strategy(STRATEGIES[family % 5])
        )
    monkeypatch.setattr(contraction_plan, "_TMA_PRODUCTS", 0)
    use_candidate(monkeypatch, 2 * family + data.draw(st.integers(0, 1)))

    extents = {}
    for group in (batch, m, n, k):
        total = 2 if group == batch else VALUES**0.45
        own = sizes(rng, len(group), total, unit if len(group) == 1 and group != batch else 1)
        extents |= dict(zip(group, map(data.draw, own), strict=True))
    a, b, out = (
        view(
            data,
            [extents[label] for label in term],
            list(range(len(term))),
            dtype,
            unit,
            rng.random() < 0.3,
        )
        for term in terms
    )
    a, b = fill(data, a, SPECIAL), fill(data, b, st.just([]))
    assert_einsum(tt.einsum(equation, a, b, out=out if family % 3 == 0 else None), equation, a, b)
