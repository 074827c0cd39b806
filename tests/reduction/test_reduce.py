"""Maps, masks and users' reducers."""

from functools import partial
from math import inf, nan

import pytest
import torch
import triton
import triton.language as tl
from support import DEVICE, assert_close, assert_equal, gradients, random, tensor, wide

import tritensor as tt

every_path = pytest.mark.parametrize("dim", [(0, 1), (1,), (0,)], ids=["full", "inner", "outer"])


@triton.jit
def squared_difference(x, y):
    return (x - y) * (x - y)


@triton.jit
def greater(x, y):
    return x > y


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


def test_a_map_may_change_the_kind_of_value():
    x, z = random(30, dtype=torch.int8) % 4, random(30, dtype=torch.complex64)
    for dtype in (None, torch.float32):
        total = tt.reduce(x, "sum", map=exponential, dtype=dtype)
        peak = tt.reduce(z, "amax", map=real_part, dtype=dtype)
        assert total.dtype == peak.dtype == torch.float32
        assert_close(total, x.cpu().double().exp().sum())
        assert peak == z.real.max()


@pytest.mark.parametrize(
    ("statistic", "dtype", "expected"),
    [
        ("sum", torch.int64, torch.tensor(1)),
        ("sum", torch.int32, torch.tensor(1, dtype=torch.int32)),
        ("sum", torch.bool, torch.tensor(1)),
        ("sum", None, torch.tensor(1)),
        ("sum", torch.float16, torch.tensor(1, dtype=torch.float16)),
        ("mean", None, torch.tensor(0.5)),
        ("amax", None, torch.tensor(True)),
    ],
    ids=str,
)
def test_dtype_is_that_of_a_maps_result(statistic, dtype, expected):
    inputs = tensor([0.5001, 0.2]), tensor([0.5, 0.5])
    result = tt.reduce(inputs, statistic, map=greater, dtype=dtype)
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0)


def test_a_map_sees_its_inputs_whole_and_its_result_is_kept_whole():
    ids = tensor([2**40 + 1, 2**40], torch.int64)
    assert tt.reduce((ids, ids[1]), "mean", map=greater, dtype=torch.float32) == 0.5
    small = tensor([100, -100], torch.int8)
    assert tt.reduce((small, small[1]), "amax", map=squared_difference) == 40000
    large = tensor([2**20, 0], torch.int32)
    assert tt.reduce((large, large[1]), "sum", map=squared_difference, dtype=torch.int64) == 2**40
    x = tensor([1 + 2**-20, 0])
    result = tt.reduce((x, x[1]), "sum", map=squared_difference, dtype=torch.float64)
    assert result.item() == (1 + 2**-20) ** 2


def test_a_count_of_halves_is_exact_and_needs_no_derivative():
    x = torch.ones(4099, dtype=torch.float16, device=DEVICE, requires_grad=True)
    with torch.autocast(DEVICE.type):
        count = tt.reduce((x, -x), "sum", map=greater)
    assert count.dtype == torch.int64 and count == 4099


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.uint8], ids=str)
def test_an_integer_mask_selects_where_it_is_not_zero(dtype):
    x, mask = random(5, 40), random(40, dtype=torch.bool)
    for function in (tt.mean, tt.var, tt.amax):
        given, plain = (
            partial(function, dim=1, where=given_mask) for given_mask in (mask.to(dtype) * 2, mask)
        )
        torch.testing.assert_close(given(x), plain(x))
        torch.testing.assert_close(gradients(given, x), gradients(plain, x))
        torch.testing.assert_close(torch.func.jacrev(given)(x), torch.func.jacrev(plain)(x))


def test_no_axes_mean_the_same_to_several_statistics_as_to_one():
    x = random(3, 4, dtype=torch.bool)
    for result in tt.reduce(x, ("any", "all"), ()):
        assert torch.equal(result, x)
    assert [result.shape for result in tt.reduce(x, ("sum", "amax"), ())] == [(), ()]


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


def test_statistics_with_the_same_state_share_it():
    x, wanted = random(50, 64), ("std", "argmax", "mean", "var", "max")
    assert len(tt.explain(tt.reduce, x, wanted, 1).problem.computation.states) == 2
    expected = x.std(1), x.argmax(1), x.mean(1), x.var(1), *x.max(1)
    torch.testing.assert_close(tt.reduce(x, wanted, 1), expected)
