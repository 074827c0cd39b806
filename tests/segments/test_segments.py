"""Reductions by segment and by group, against each segment's own reduction in float64."""

import itertools
from functools import partial
from math import inf, nan
from random import Random

import pytest
import torch
import triton
from drawing import fill, use_candidate, view
from hypothesis import given
from hypothesis import strategies as st
from support import (
    DEVICE,
    assert_close,
    assert_equal,
    assert_fails_on_device,
    check_derivatives,
    force_config,
    gradients,
    random,
    tensor,
    wide,
)
from torch._dynamo.testing import CompileCounterWithBackend

import tritensor as tt
from tritensor.core.device import H100
from tritensor.core.keys import make_config
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import make_plan
from tritensor.ops.segment import planning, steps
from tritensor.pytorch import routing
from tritensor.runtime.signatures import specialisation

LENGTHS = [0, 0, 3, 1, 0, 0, 5, 2, 0]


def offsets_of(lengths, start=0, dtype=torch.int64):
    return tensor([*itertools.accumulate(lengths, initial=start)], dtype)


def each_segment(function, x, offsets, dim=0):
    return [function(x.narrow(dim, a, b - a)) for a, b in itertools.pairwise(offsets.tolist())]


@pytest.fixture
def short_pieces(monkeypatch):
    monkeypatch.setattr(planning, "_STEPS", 2)
    monkeypatch.setattr(planning, "_ONE_PIECE", 1)


@pytest.fixture(params=["sorted", "unsorted"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(steps, "_FEW_GROUPS", 64 * (request.param == "unsorted"))
    routing._graph.cache_clear()
    yield request.param
    routing._graph.cache_clear()


@pytest.mark.parametrize(("width", "levels"), [((), 1), ((3,), 2), ((2, 16), 3)])
def test_long_segments_go_up_through_levels(width, levels, short_pieces, monkeypatch):
    force_config(monkeypatch, make_config(BLOCK_SIZE=128, ELEMENTS_PER_THREAD=4, BLOCKS_PER_SM=1))
    offsets = offsets_of([0, 3, 70 if levels == 3 else 300, 0, 1, 17, 16, 33, 0], start=2)
    x = random(offsets[-1].item() + 3, *width, dtype=torch.float32).mul(4).round()
    function = partial(tt.reduce, x, ("sum", "argmax"), 0, offsets=offsets)
    assert int(tt.explain(function).details["grid"].split()[-3]) >= levels
    total, index = function()
    assert_equal(total, torch.stack(each_segment(lambda x: x.sum(0), wide(x), offsets)))
    for found, (start, end) in zip(index, itertools.pairwise(offsets.tolist()), strict=True):
        assert_equal(found, x[start:end].argmax(0) + start if end > start else found * 0 - 1)


@pytest.mark.parametrize("family", range(8))
@given(data=st.data())
def test_random_calls(family, data, monkeypatch, short_pieces):
    rng = Random(family)
    dtype = [torch.float32, torch.bfloat16, torch.float64, torch.complex64][family % 4]
    shape = [rng.choice([1, 3, 8]) for _ in range(rng.randint(1, 3))]
    dim, count = rng.randrange(len(shape)), rng.choice([5, 70])
    shape[dim] = data.draw(st.integers(150, 200))
    use_candidate(monkeypatch, rng.randrange(1000))
    order, unit = rng.sample(range(len(shape)), len(shape)), rng.choice([1, 8])
    x = fill(data, view(data, shape, order, dtype, unit, rng.random() < 0.5), st.just([]))
    index = (count * torch.rand(shape[dim], device=DEVICE) ** 4).to(
        rng.choice([torch.int32, torch.int64])
    )
    options = {"groups": index, "group_count": count}
    if family % 3 == 0:
        index = index.sort().values
        options = {"offsets": torch.searchsorted(index, torch.arange(count + 1, device=DEVICE))}
    total, norm = tt.reduce(x, ("sum", "vector_norm"), dim, **options)
    parts = [wide(x).index_select(dim, (index.cpu() == i).nonzero()[:, 0]) for i in range(count)]
    expected, scale = (
        torch.stack([f(part).sum(dim) for part in parts], dim) for f in (torch.clone, torch.abs)
    )
    assert_close(total, expected, scale)
    assert_close(norm, torch.stack([part.abs().square().sum(dim).sqrt() for part in parts], dim))


def test_empty_segments_give_the_result_for_no_values():
    x, offsets = random(11, 2), offsets_of(LENGTHS, dtype=torch.int32)
    is_empty = tensor(LENGTHS) == 0
    nothing = {
        "sum": 0,
        "prod": 1,
        "mean": nan,
        "var": nan,
        "amax": nan,
        "argmin": -1,
        "logsumexp": -inf,
    }
    for result, value in zip(
        tt.reduce(x, [*nothing], 0, offsets=offsets), nothing.values(), strict=True
    ):
        assert_equal(result[is_empty], [[value] * 2] * 5)
    assert_equal(tt.amax(x[:0].int(), 0, initial=7, offsets=offsets[:3]), [[7, 7]] * 2)
    assert tt.sum(x, 0, offsets=offsets[:1]).shape == (0, 2)


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def by_index(value, index):
    return value * index


def test_groups_in_any_order(either_way):
    x, index = tensor([-0.1, -0.2, -0.3]), tensor([0, 1, 0], torch.int64)
    assert tt.explain(tt.amax, x, 0, groups=index, group_count=2).path == {"sorted": "segment"}.get(
        either_way, "groups"
    )
    assert_equal(tt.amax(x, 0, groups=index, group_count=2), x[:2])
    groups = tt.Groups(index, index.max() + 2)
    assert_equal(tt.min(x, 0, groups=groups).indices, [2, 1, -1])
    moment = tt.Reducer(identity=0, lift=by_index, combine=add)
    found = tt.reduce(
        (x, 10), [moment, "count_nonzero"], 0, map=torch.mul, where=x < -0.15, groups=groups
    )
    assert_close(found[0], torch.tensor([-6.0, -2, 0], dtype=torch.float64))
    assert_equal(found[1], [1, 1, 0])


def test_half_types_are_added_in_float32():
    count = 10**7 if DEVICE.type == "cuda" else 6000
    ones, index = (
        torch.ones(count, device=DEVICE).bfloat16(),
        torch.arange(count, device=DEVICE) % 10,
    )
    assert_equal(tt.sum(ones, 0, groups=index, group_count=10), [count // 10] * 10)


def test_a_segments_bits_do_not_depend_on_its_neighbours_or_its_place():
    x = random(1400, 3)
    with tt.batch_invariant():
        (expected,) = tt.var(x[:700], 0, offsets=offsets_of([700]))
        moved = torch.cat((x[-13:], x))[:, :2].T.contiguous()
        assert torch.equal(tt.var(moved, 1, offsets=offsets_of([13, 700, 699]))[:, 1], expected[:2])
        (expected,) = tt.var(x[:13], 0, offsets=offsets_of([13]))
        assert torch.equal(tt.var(x, 0, offsets=offsets_of([13, 600]))[0], expected)


def test_a_scan_that_rounds_cannot_restart_invariantly():
    x, offsets = random(5), offsets_of([2, 3])
    with tt.batch_invariant():
        assert tt.cummax(x, 0, offsets=offsets).indices[2] == 2
        with pytest.raises(NotImplementedError, match="inside batch_invariant"):
            tt.cumsum(x, 0, offsets=offsets)


def test_a_graph_for_few_groups_is_not_used_for_many():
    counter, index = CompileCounterWithBackend("aot_eager"), tensor([0, 2, 2], torch.int64)
    function = torch.compile(
        lambda x, n: tt.sum(x, 0, groups=index, group_count=n), dynamic=True, backend=counter
    )
    for count, graphs in ((4, 1), (9, 1), (100, 2), (200, 2)):
        assert_equal(function(tensor([1, 2, 3]), count), [1, 0, 5] + [0] * (count - 3))
        assert counter.frame_count == graphs


def test_new_lengths_compile_nothing():
    kernels = set()
    for length, count in ((5000, 7), (123457, 9000), (9999999, 80)):
        x, offsets = (
            torch.empty(length, 8, device="meta"),
            torch.empty(count, dtype=torch.int64, device="meta"),
        )
        (problem,) = problems_of(tt.sum, x, 0, offsets=offsets)
        kernels.update(map(specialisation, make_plan(problem, H100).program.launches))
    assert len(kernels) == 4


@pytest.mark.parametrize(
    "name", ["sum", "mean", "amax", "max", "std", "logsumexp", "prod", "vector_norm"]
)
def test_gradients(name):
    def torchs(x):
        module = torch.linalg if name == "vector_norm" else torch
        parts = each_segment(lambda part: getattr(module, name)(part, dim=1), x, offsets, 1)
        return torch.stack([part[0] if name == "max" else part for part in parts], 1)

    x, offsets = random(2, 14), offsets_of([3, 2, 6], start=1)
    x[:, 0], x[:, -1] = nan, inf  # They are in no segment.
    (expected,) = gradients(torchs, wide(x))
    (found,) = gradients(partial(getattr(tt, name), dim=1, offsets=offsets), x)
    assert_close(found, expected, expected.abs().max())


def test_derivatives(either_way):
    x, w = random(5, 2, dtype=torch.float64), random(2, dtype=torch.float64)
    groups = {"groups": tensor([2, 0, 2, 0, 2], torch.int64), "group_count": 3}
    if either_way == "sorted":
        check_derivatives(
            lambda x, w: tt.reduce((x, w), "vector_norm", 0, map=torch.mul, **groups),
            x,
            w,
            twice=False,
        )
    else:
        check_derivatives(partial(tt.softmax, dim=0, **groups), x)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name):
    def torchs(x):
        return torch.cat(
            each_segment(partial(getattr(torch, name), dim=0), x, offsets_of([2, *LENGTHS, 1]))
        )

    x, ours = (
        random(14, 2) * 3,
        partial(getattr(tt, name), dim=0, offsets=offsets_of(LENGTHS, start=2)),
    )
    assert_close(ours(x), torchs(wide(x)), torchs(wide(x)).abs() + (name == "log_softmax"))
    (expected,) = gradients(torchs, wide(x))
    assert_close(*gradients(ours, x), expected, expected.abs().max())


def test_vmap_batches_the_values_alone():
    x, offsets = random(3, 11, 2), offsets_of(LENGTHS)
    for function in (tt.sum, tt.softmax, tt.cumsum):
        found = torch.vmap(partial(function, dim=0, offsets=offsets))(x)
        assert torch.equal(found, function(x, 1, offsets=offsets))
    with pytest.raises(NotImplementedError, match="vmap cannot batch offsets="):
        torch.vmap(lambda offsets: tt.sum(x, 1, offsets=offsets))(offsets.expand(2, -1))


def test_apply_by_groups():
    x, index = random(6, 2), tensor([1, 0, 1, 1, 0, 3], torch.int32)
    means = torch.stack([wide(x)[index.cpu() == i].mean(0) for i in index.tolist()])
    found = tt.reduce(x, "mean", 0, apply=torch.sub, groups=index, group_count=4)
    assert_close(found, wide(x) - means, wide(x).abs().max())


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("name", ["cumsum", "cumprod", "logcumsumexp", "cummax"])
def test_scans_restart(name, reverse):
    def alone(x):
        parts = each_segment(scan, x, offsets_of([1, *LENGTHS, 1]))
        return torch.cat([part[0] if name == "cummax" else part for part in parts])

    def together(x):
        result = scan(x, offsets=offsets_of(LENGTHS, start=1))
        return result[0] if name == "cummax" else result

    scan = partial(getattr(tt, name), dim=0, reverse=reverse, exclusive=reverse)
    x = random(13, 2, dtype=torch.float64)
    x[4] = nan if name == "cumsum" else x[4]
    torch.testing.assert_close(together(x), alone(x), equal_nan=True)
    torch.testing.assert_close(gradients(together, x), gradients(alone, x))


def test_a_relayed_scan_restarts(monkeypatch):
    force_config(monkeypatch, make_config(BLOCK_SIZE=32, ELEMENTS_PER_THREAD=4, BLOCKS_PER_SM=2))
    x, offsets = random(1000, dtype=torch.int32), offsets_of([5, 0, 600, 128, 267])
    expected = torch.cat(each_segment(lambda part: part.cumsum(0), x, offsets))
    assert_equal(tt.linear_recurrence(1, x, 0, offsets=offsets), expected)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("offsets= must not fall", "sum(x, 0, offsets=x.new_tensor([0, 3, 2, 4]))"),
        ("offsets= must not fall", "amax(x, 0, initial=0, offsets=x.new_tensor([-1, 2000, 9**9]))"),
        ("offsets= must not fall", "cumsum(x, 0, offsets=x.new_tensor([0, 1501]))"),
        ("not below group_count", "sum(x, 0, groups=x % 5, group_count=4)"),
        ("not below group_count", "sum(x, 0, groups=x % 100 - 1, group_count=100)"),
        ("not below group_count", "sum(x, 0, groups=x // 1499 * 2**32, group_count=100)"),
    ],
)
def test_bad_offsets_and_groups(message, call):
    assert_fails_on_device(f"x = torch.arange(1500, device=DEVICE); tt.{call}", message)


def test_bad_arguments():
    x, index = random(4, 2), tensor([0] * 4, torch.int64)
    for error, message, options in (
        (TypeError, "pass one of", {"groups": index}),
        (TypeError, "pass one of", {"groups": index, "group_count": 1, "offsets": index}),
        (TypeError, "int32 or int64, got torch.float32", {"offsets": x[0]}),
        (RuntimeError, "must be a vector", {"offsets": index[:0]}),
        (RuntimeError, "each of the 4 values", {"groups": index[:1], "group_count": 1}),
        (ValueError, "must be positive", {"groups": index, "group_count": 0}),
        (ValueError, "one axis as dim, got 2", {"offsets": index, "dim": None}),
    ):
        with pytest.raises(error, match=message):
            tt.sum(x, **{"dim": 0} | options)
