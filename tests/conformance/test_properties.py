"""Random calls against a float64 reference.

Each *family* fixes what a kernel is compiled for: dtype, statistics, order of axes, alignment and
launch configuration. Within it, hypothesis draws what is not: sizes, strides, offsets and values.
It also draws the route: plain, under `batch_invariant()`, or compiled with dynamic shapes.
"""

import math
from math import inf, nan
from random import Random

import pytest
import torch
from drawing import SEEDS, SPECIAL, VALUES, fill, route, sizes, use_candidate, view
from hypothesis import given
from hypothesis import strategies as st
from support import DEVICE, assert_close, assert_einsum, gradients, random, wide

import tritensor as tt
from tritensor.core import dtypes
from tritensor.ops.contract.plan import costs
from tritensor.ops.contract.plan import planner as contraction_plan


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
    results = route(data, lambda x, mask: tt.reduce(x, names, dim, where=mask if masked else None))(
        x, mask
    )

    rows, present = (
        values.expand(shape).movedim(dim, list(range(-len(dim), 0))).flatten(-len(dim))
        for values in (wide(x), mask.cpu() | (not masked))
    )
    for name, result in zip(names, results, strict=True):
        counted = present & ~rows.isnan() if name.startswith("nan") else present
        function = REFERENCES[name.removeprefix("nan")]
        scale = function(rows.abs(), counted) if name.endswith(("sum", "mean", "exp")) else None
        assert_close(
            result.float() if result.dtype in dtypes.FLOAT8 else result,
            function(rows, counted),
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
    batch, m, n, k = (
        letters[: rng.randint(letters != "b", len(letters))] for letters in ("b", "ij", "no", "kl")
    )
    terms = ["".join(rng.sample(t, len(t))) for t in (batch + m + k, batch + n + k, batch + m + n)]
    equation, unit = "{},{}->{}".format(*terms), rng.choice([1, 2, 8])
    if family % 10:
        monkeypatch.setattr(costs, "is_thin", lambda problem: False)
        monkeypatch.setattr(
            costs, "choose_strategy", lambda *_: costs.Strategy(STRATEGIES[family % 5])
        )
    monkeypatch.setattr(contraction_plan, "_TMA_PRODUCTS", 0)
    use_candidate(monkeypatch, 2 * family + data.draw(st.integers(0, 1)))

    extents = {}
    for group in (batch, m, n, k):
        total = 2 if group == batch else VALUES**0.45
        choices = sizes(rng, len(group), total, unit if len(group) == 1 and group != batch else 1)
        extents |= dict(zip(group, map(data.draw, choices), strict=True))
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
    function = route(
        data, lambda a, b, out: tt.einsum(equation, a, b, out=None if family % 3 else out)
    )
    assert_einsum(function(a, b, out), equation, a, b)


def _finite_or(rows, value):
    return rows.where(rows.isfinite(), value)


def _softmax(rows):
    peak = rows.amax(-1, keepdim=True)
    weights = (rows - peak).exp().where(rows != peak, 1).where(rows > -inf, 0)
    return weights / weights.sum(-1, keepdim=True).clamp(min=1)


def _centred(rows):
    return rows - rows.mean(-1, keepdim=True)


def _products_of_others(rows):
    """Through logarithms, since not even float64 holds the partial products."""
    logs = rows.abs().log2()
    finite = _finite_or(logs, 0)
    others = finite.sum(-1, keepdim=True) - finite
    for limit in (-inf, inf):
        has_limit = (logs == limit).sum(-1, keepdim=True) > (logs == limit)
        others = others + torch.where(has_limit, limit, 0)
    signs = torch.where(rows < 0, -1, 1)
    return signs * signs.prod(-1, keepdim=True) * others.exp2()


def _shares(rows, order):
    return rows.sign() * (rows.abs() / rows.norm(order, -1, True)) ** (order - 1)


# For each function: its slope along the last axis, and the special values that leave it defined.
SLOPES = {
    "mean": (tt.mean, lambda rows: torch.full_like(rows, 1 / rows.shape[-1]), [0, inf]),
    "var": (tt.var, lambda rows: 2 * _centred(rows) / (rows.shape[-1] - 1), [0]),
    "std": (
        tt.std,
        lambda rows: _centred(rows) / rows.std(-1, keepdim=True) / (rows.shape[-1] - 1),
        [0],
    ),
    "logsumexp": (tt.logsumexp, _softmax, [0, inf, -inf]),
    "prod": (tt.prod, _products_of_others, [0, inf, -inf]),
    "norm": (lambda x, dim: tt.vector_norm(x, 2, dim), lambda rows: _shares(rows, 2), [0]),
    "norm 3": (lambda x, dim: tt.vector_norm(x, 3, dim), lambda rows: _shares(rows, 3), [0]),
}


@pytest.mark.parametrize("family", range(3 * len(SLOPES)))
@given(data=st.data())
def test_gradients_of_reductions(family, data):
    rng, name = Random(family), list(SLOPES)[family % len(SLOPES)]
    function, slope, special = SLOPES[name]
    dim = [(0, 1), (1,), (0,)][family // len(SLOPES)]
    shape = [data.draw(size) for size in sizes(rng, 2, VALUES // 4, 1)]
    x = fill(data, torch.empty(shape, device=DEVICE), st.just([]))
    if name == "prod":
        x = (x / 10).exp() * x.sign()
    else:
        x = (x + data.draw(st.sampled_from([0, 1e5]))) * data.draw(
            st.sampled_from([1, 1e-25, 1e25])
        )
    outliers = [x.abs().max().item() * factor for factor in (1e-20, -1e5, 1e5)]
    for value in data.draw(st.lists(st.sampled_from(special + outliers), max_size=4)):
        x.view(-1)[data.draw(st.integers(0, x.numel() - 1))] = value

    (result,) = gradients(route(data, lambda x: function(x, dim)), x)

    def as_rows(values):
        return values.movedim(dim, tuple(range(-len(dim), 0))).reshape(
            -1, math.prod(shape[i] for i in dim)
        )

    rows = as_rows(wide(x))
    expected = slope(rows) * (torch.arange(len(rows))[:, None] % 7 + 1) / 4
    expected = expected.where(expected.abs() < torch.finfo().max, expected * inf)
    # A value's distance from the mean may cancel, and an exponent's rounding is a relative error.
    scale = expected.abs()
    if name in ("var", "std"):
        scale = scale + scale.mean(-1, keepdim=True)
    elif name != "prod":
        scale = scale * (1 + _finite_or(scale.log().abs(), 0) / 4)
    roundings = 8 + rows.shape[-1] ** 0.5 * (name == "prod")
    assert_close(as_rows(result), expected, scale + torch.finfo().smallest_normal, roundings)


@pytest.mark.parametrize("family", range(4))
@given(data=st.data())
def test_gradients_of_contractions_that_broadcast(family, data):
    equation = ["bij,bjk->bik", "bi,ij,bj->bj", "bij,bjk,bk->bi", "bi,bj,bij->b"][family]
    extents = {label: data.draw(st.integers(2, 9)) for label in "bijk"}
    size = data.draw(st.sampled_from([1, 1e-9, 1e9]))
    torch.manual_seed(data.draw(SEEDS))
    operands = [
        random(*(data.draw(st.sampled_from([extents[k]] * 3 + [1])) for k in term)) * size
        for term in equation.partition("->")[0].split(",")
    ]
    function = route(data, lambda *operands: tt.einsum(equation, *operands))
    assert_einsum(function(*operands), equation, *operands)
    expected, scales = (
        gradients(
            lambda *tensors: torch.einsum(equation, *tensors), *(f(wide(x)) for x in operands)
        )
        for f in (torch.clone, torch.abs)
    )
    for triple in zip(gradients(function, *operands), expected, scales, strict=True):
        assert_close(*triple)
