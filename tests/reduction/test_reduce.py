"""Maps, masks and users' reducers."""

from math import inf, nan

import pytest
import torch
import triton
import triton.language as tl
from support import assert_close, assert_equal, random, tensor, wide

import tritensor as tt

every_path = pytest.mark.parametrize("dim", [(0, 1), (1,), (0,)], ids=["full", "inner", "outer"])


@triton.jit
def squared_difference(x, y):
    return (x - y) * (x - y)


@triton.jit
def exponential(x):
    return tl.exp(x.to(tl.float32))


@triton.jit
def real_part(z):
    return z[0]


@triton.jit
def square(value, index):
    return value * value


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def damped_inverse(state, count):
    return 1 / (10 + state)


@triton.jit
def weigh_by_index(value, index):
    return value * index, value


@triton.jit
def add_pairs(a, b):
    return a[0] + b[0], a[1] + b[1]


@triton.jit
def centroid_and_count(state, count):
    return state[0] / state[1], count


@triton.jit
def fold_by_index(values, indices, valid):
    present = tl.where(valid, values, 0)
    return tl.sum(present * indices, 0), tl.sum(present, 0)


@every_path
@pytest.mark.parametrize("y_shape", [(70, 49), (49,), (70, 1), ()], ids=str)
def test_a_map_over_broadcast_inputs(dim, y_shape):
    x, y = random(70, 49, dtype=torch.float16), random(*y_shape)
    result = tt.reduce((x, y), "mean", dim, map=squared_difference)
    assert result.dtype == torch.float32
    assert_close(result, (wide(x) - wide(y)).square().mean(dim))


@every_path
def test_a_map_over_inputs_of_different_layouts(dim):
    x, y = random(40, 48), random(48, 40).T
    expected = (wide(x) - wide(y)).square().sum(dim)
    assert_close(tt.reduce((x, y), "sum", dim, map=squared_difference), expected)


@every_path
def test_padding_is_applied_after_the_map(dim):
    x = random(13, 35)
    assert_close(tt.reduce(x, "sum", dim, map=exponential), wide(x).exp().sum(dim))


def test_a_map_may_change_the_kind_of_value_only_with_dtype():
    x, z = random(30, dtype=torch.int8) % 4, random(30, dtype=torch.complex64)
    assert_close(
        tt.reduce(x, "sum", map=exponential, dtype=torch.float32), x.cpu().double().exp().sum()
    )
    assert tt.reduce(z, "amax", map=real_part, dtype=torch.float32) == z.real.max()
    with pytest.raises(triton.TritonError) as raised:
        tt.reduce(x, "sum", map=exponential)
    assert "pass dtype=" in str(raised.getrepr())


@every_path
def test_eigens_custom_reducer(dim):
    reducer = tt.Reducer(identity=0, lift=square, combine=add, finalise=damped_inverse)
    x = random(900, 37)
    assert_close(tt.reduce(x, reducer, dim), 1 / (10 + wide(x).square().sum(dim)))


@every_path
@pytest.mark.parametrize("fold", [None, fold_by_index], ids=["lifted", "folded"])
def test_a_reducer_with_a_tuple_state_logical_indices_and_two_results(dim, fold):
    reducer = tt.Reducer(
        identity=(0, 0),
        lift=weigh_by_index,
        fold=fold,
        combine=add_pairs,
        finalise=centroid_and_count,
        result_dtypes=(None, torch.int64),
    )
    x = random(37, 900).abs().T
    rows = wide(x).movedim(dim, tuple(range(-len(dim), 0))).flatten(-len(dim))
    centroid, count = tt.reduce(x, reducer, dim)
    assert_close(centroid, (rows * torch.arange(rows.shape[-1])).sum(-1) / rows.sum(-1))
    assert (count == rows.shape[-1]).all()


@every_path
@pytest.mark.parametrize("mask_shape", [(70, 49), (49,), (70, 1)], ids=str)
def test_where_selects_the_values(dim, mask_shape):
    x, mask = random(70, 49), random(*mask_shape, dtype=torch.bool)
    poisoned = x.masked_fill(~mask, nan)
    total, mean, variance, top, index = tt.reduce(
        poisoned, ("sum", "mean", "var", "max"), dim, where=mask
    )

    rows = wide(poisoned).movedim(dim, tuple(range(-len(dim), 0))).flatten(-len(dim))
    count = (~rows.isnan()).sum(-1)
    assert_close(total, rows.nansum(-1), rows.abs().nansum(-1))
    assert_close(mean, rows.nanmean(-1), rows.abs().nanmean(-1))
    squares = (rows - rows.nanmean(-1, keepdim=True)).square().nansum(-1)
    assert_close(variance, squares / (count - 1).clamp(min=0))
    best = rows.nan_to_num(-inf).max(-1)
    assert_equal(top, best.values.masked_fill(count == 0, nan))
    assert_equal(index, best.indices.masked_fill(count == 0, -1))


def test_masked_integer_extrema_need_an_initial_value():
    x, mask = (
        tensor([[1, 9], [5, 6]], torch.int32),
        tensor([[True, False], [False, False]], torch.bool),
    )
    with pytest.raises(RuntimeError, match="initial="):
        tt.amax(x, 1, where=mask)
    assert tt.amax(x, 1, where=mask, initial=-7).tolist() == [1, -7]
    assert [r.tolist() for r in tt.min(x, 1, where=mask, initial=3)] == [[1, 3], [0, -1]]
    assert tt.argmax(x, 1, where=mask).tolist() == [0, -1]


def test_several_statistics_come_from_one_launch():
    plan = tt.explain(tt.reduce, random(64, 64), ("mean", "var", "amin", "amax"), 1)
    assert len(plan.program.launches) == 1
