"""`cdist` and `nearest`."""

import math

import pytest
import torch
from support import assert_close, assert_equal, gradients, random, tensor, wide

import tritensor as tt


def exact(x, y, p=2.0):
    return torch.cdist(x, y, p, compute_mode="donot_use_mm_for_euclid_dist")


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, math.inf])
def test_cdist_and_its_gradients_are_torchs(p):
    x, y = random(2, 1, 9, 7), random(3, 11, 7)
    assert_close(tt.cdist(x, y, p), exact(wide(x), wide(y), p))
    references = gradients(lambda *both: exact(*both, p), wide(x), wide(y))
    results = gradients(lambda *both: tt.cdist(*both, p), x, y)
    for result, reference in zip(results, references, strict=True):
        assert_close(result, reference, reference.abs().max(), 16)


def test_distances_do_not_cancel_and_have_no_gradient_at_zero():
    assert tt.cdist(tensor([[512695.0]] * 30), tensor([[512804.0]] * 30)).unique().tolist() == [109]
    x = tensor([[1.0, 2.0], [1.0, 2.0]])
    assert_equal(gradients(lambda x: tt.cdist(x, x), x)[0], torch.zeros(2, 2))
    assert_equal(gradients(lambda x: tt.nearest(x, x).distances, x)[0], torch.zeros(2, 2))


def test_half_distances_do_not_overflow_in_their_squares():
    x, y = tensor([[300.0, 400.0]], torch.float16), tensor([[0.0, 0.0]], torch.float16)
    assert tt.cdist(x, y).item() == tt.nearest(x, y).distances.item() == 500


def assert_nearest(x, y, k, p=2):
    distances, indices = tt.nearest(x, y, k, p)
    expected, order = exact(wide(x), wide(y), p).sort(stable=True)
    chosen = (..., 0) if k is None else (..., slice(k))
    assert distances.dtype == x.dtype
    assert_equal(indices, order[chosen])
    assert_close(distances, expected[chosen])


@pytest.mark.parametrize("k", [None, 1, 5])
@pytest.mark.parametrize("depth", [3, 40])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_nearest_are_found(dtype, depth, k):
    assert_nearest(random(20, depth, dtype=dtype), random(300, depth, dtype=dtype), k)


@pytest.mark.parametrize(("points", "k", "p"), [(40, 32, 2), (3, 3, 2), (1, 1, 2), (50, 2, 1)])
def test_batches_other_orders_and_all_the_points(points, k, p):
    assert_nearest(random(2, 1, 5, 8), random(2, points, 8), k, p)


@pytest.mark.parametrize("k", [None, 3])
def test_a_cloud_far_from_the_origin_has_its_true_neighbours(k):
    x, y = random(70, 16), random(200, 16)
    x[:5] += 1e5
    y[:100] += 1e5
    assert_nearest(x, y, k)


@pytest.mark.parametrize("k", [None, 4])
@pytest.mark.parametrize("depth", [2, 16])
def test_ties_go_to_the_first_index(depth, k):
    x, y = random(3, depth, dtype=torch.bool).float(), random(100, depth, dtype=torch.bool).float()
    assert_nearest(x, y.repeat(12, 1), k)


def test_special_values_rank_as_in_min():
    x, y = random(4, 8), random(50, 8)
    y[3, 0] = math.inf
    assert_nearest(x, y, 2)
    y[7, 0] = math.nan
    distances, indices = tt.nearest(x, y)
    assert distances.isnan().all()
    assert indices.tolist() == [7] * 4


def test_nearest_has_gradients_and_compiles():
    x, y = random(9, 8), random(30, 8)
    references = gradients(lambda *x: exact(*x).topk(2, largest=False)[0], wide(x), wide(y))
    compiled = torch.compile(tt.nearest, backend="aot_eager", fullgraph=True)
    for function in (tt.nearest, compiled):
        results = gradients(lambda x, y, function=function: function(x, y, 2), x, y)
        for result, reference in zip(results, references, strict=True):
            assert_close(result, reference, reference.abs().max())


def test_no_points_or_no_coordinates():
    assert tt.nearest(random(0, 8), random(5, 8), 2).indices.shape == (0, 2)
    assert tt.cdist(random(2, 0), random(1, 0), math.inf).tolist() == [[0], [0]]


@pytest.mark.parametrize(
    ("shapes", "options", "text"),
    [
        ([(3,), (4, 3)], {}, "shapes"),
        ([(2, 1), (4, 3)], {}, "shapes"),
        ([(2, 3), (4, 3)], {"p": -1}, "not negative"),
        ([(2, 3), (4, 3)], {"k": 5}, "among 4 points"),
        ([(2, 3), (40, 3)], {"k": 33}, "at most 32"),
        ([(2, 3), (0, 3)], {}, "among 0 points"),
    ],
)
def test_bad_calls_are_refused(shapes, options, text):
    with pytest.raises(RuntimeError, match=text):
        tt.nearest(*(random(*shape) for shape in shapes), **options)
