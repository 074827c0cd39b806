"""`reduce=` on the contraction functions."""

import itertools
import math

import pytest
import torch
import triton
from support import (
    DEVICE,
    FLOATS,
    H100,
    assert_close,
    assert_equal,
    check_derivatives,
    gradients,
    meta,
    random,
    tensor,
    wide,
)

import tritensor as tt
from tritensor.engine.explaining import problems_of
from tritensor.engine.planning import make_plan
from tritensor.ops.fuse import slicing


def fused(equation, *operands, **options):
    assert tt.explain(tt.einsum, equation, *operands, **options).path == "fused"
    return tt.einsum(equation, *operands, **options)


def largest_scale(equation, *operands):
    return torch.einsum(equation, *(wide(x).abs() for x in operands)).max()


def whole_numbers(*shape, dtype=torch.float32):
    """Their products are exact, and often tie."""
    return random(*shape, dtype=torch.int8).remainder(5).sub(2).to(dtype)


@pytest.mark.parametrize("dim", [0, 1, 2, (0, 1), (0, 2), (1, 2), None], ids=str)
@pytest.mark.parametrize("equation", ["bik,bjk->bij", "ik,bjk->ibj"])
def test_any_axes_are_reduced(equation, dim):
    a = whole_numbers(*[3, 70, 9][equation.startswith("i") :], dtype=torch.float16)
    b = whole_numbers(3, 150, 9, dtype=torch.float16)
    product = torch.einsum(equation, wide(a), wide(b))
    options = {"dim": dim, "keepdim": True, "dtype": torch.float32}
    total, first = fused(equation, a, b, reduce=("sum", "argmax"), **options)
    assert_equal(total, product.sum(dim, keepdim=True))
    axes = range(3) if dim is None else as_axes(dim)
    flat = product.movedim(tuple(axes), tuple(range(len(axes)))).flatten(0, len(axes) - 1)
    assert_equal(first, flat.argmax(0).view(total.shape))


def as_axes(dim):
    return dim if isinstance(dim, tuple) else (dim,)


@pytest.mark.parametrize(
    ("dtype", "depth"),
    [*itertools.product(FLOATS[:3], (3, 64, 200)), (torch.float64, 11)],
    ids=str,
)
def test_each_dtype_is_reduced_before_it_is_rounded(dtype, depth):
    a, b = random(33, depth, dtype=dtype), random(depth, 300, dtype=dtype)
    product, scale = wide(a) @ wide(b), largest_scale("ik,kj->ij", a, b)
    results = fused("ik,kj->ij", a, b, reduce=("logsumexp", "mean", "std", "amin"), dim=1)
    for result, name in zip(results, ("logsumexp", "mean", "std", "amin"), strict=True):
        assert result.dtype == dtype
        assert_close(result, getattr(product, name)(1), scale)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32], ids=str)
def test_integers_are_exact(dtype):
    a, b = random(20, 40, dtype=dtype), random(40, 90, dtype=dtype)
    result = fused("ik,kj->ij", a, b, dtype=torch.int32, reduce="sum", dim=1)
    assert result.dtype == torch.int64
    assert_equal(result, (wide(a) @ wide(b)).sum(1))


def test_all_four_functions_take_it():
    a, b = whole_numbers(9, 20), whole_numbers(20, 40)
    expected, options = (wide(a) @ wide(b)).amax(0), {"reduce": "amax", "dim": 0}
    assert_equal(tt.matmul(a, b, **options), expected)
    assert_equal(tt.tensordot(a, b, 1, **options), expected)
    assert_equal(tt.contract(a, b, [(1, 0)], **options), expected)
    out = torch.empty(80, device=a.device)[::2]
    assert tt.einsum("ik,kj", a, b, out=out, **options) is out
    assert_equal(out, expected)


@pytest.mark.parametrize(
    ("equation", "shapes", "dtype"),
    [
        ("ij,jk,kl->il", [(9, 5), (5, 6), (6, 40)], torch.float32),
        ("ij,jk,ik->ik", [(9, 5), (5, 40), (9, 40)], torch.float32),
        ("iij,jk->ik", [(9, 9, 5), (5, 40)], torch.float32),
        ("ijk,k->ij", [(9, 40, 5), (5,)], torch.float32),
        ("ijk->ij", [(9, 40, 5)], torch.float32),
        ("i,j->ij", [(9,), (40,)], torch.float32),
        ("ik,kj->ij", [(9, 0), (0, 40)], torch.float32),
        ("ik,kj->ij", [(0, 5), (5, 40)], torch.float32),
        ("ik,kj->ij", [(4, 5000), (5000, 3)], torch.float32),
        ("ik,kj->ij", [(9, 5), (5, 40)], torch.complex64),
    ],
)
def test_any_equation_is_served(equation, shapes, dtype):
    operands = [whole_numbers(*shape, dtype=dtype) for shape in shapes]

    def expected(*operands):
        return torch.einsum(equation, *operands).sum(1)

    def ours(*operands):
        return tt.einsum(equation, *operands, reduce="sum", dim=1)

    assert_equal(ours(*operands), expected(*map(wide, operands)))
    references = gradients(expected, *map(wide, operands))
    for pair in zip(gradients(ours, *operands), references, strict=True):
        assert_equal(*pair)


@pytest.mark.parametrize("mask_shape", [(70, 1), (200,), (70, 200)], ids=str)
def test_an_epilogue_comes_first_and_a_mask_last(mask_shape):
    a, b, rows, columns = whole_numbers(70, 8), whole_numbers(8, 200), random(70, 1), random(200)
    mask = random(*mask_shape, dtype=torch.bool)
    mask[:64] = False
    result, index = fused(
        "ik,kj->ij",
        a,
        b,
        epilogue=lambda product, u, v, t: (product + v) * t - u,
        epilogue_inputs=[rows, columns, 0.5],
        reduce=("logsumexp", "argmin"),
        dim=1,
        where=mask,
    )
    values = (wide(a) @ wide(b) + wide(columns)) * 0.5 - wide(rows)
    mask = mask.cpu().expand(70, 200)
    assert_close(result, values.where(mask, -math.inf).logsumexp(1), values.abs().max())
    assert_equal(index, values.where(mask, math.inf).argmin(1).where(mask.any(1), -1))


def test_padding_takes_no_part_and_ties_go_to_the_first_across_splits():
    a, b = tensor([[1.0] * 4] * 2), -torch.ones(4, 3001, device=DEVICE)
    b[:, [700, 2900]] = -0.5
    assert "1 splits" not in str(tt.explain(tt.matmul, a, b, reduce="max", dim=1))
    value, index = tt.matmul(a, b, reduce="max", dim=1)
    assert value.tolist() == [-2, -2]
    assert index.tolist() == [700, 700]
    assert_close(tt.matmul(a, b, reduce="logsumexp", dim=1), (wide(a) @ wide(b)).logsumexp(1))


@pytest.mark.parametrize("depth", [8, 100])
def test_float32_has_plain_float32s_range_and_special_values(depth):
    a, b = random(70, depth), random(depth, 150)
    a[0, 0], a[1, 1], a[2], a[3] = math.inf, math.nan, a[2] * 1e33, a[3] * 1e-30
    scale = (wide(a).abs() @ wide(b).abs()).amax(1)
    result = fused("ik,kj->ij", a, b, reduce="amax", dim=1)
    assert_close(result, (wide(a) @ wide(b)).amax(1), scale)


@triton.jit
def weighted(value, index):
    return value * index


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def by_index(value, index, state, count):
    return index


MOMENT = tt.Reducer(identity=0, lift=weighted, combine=add, derivative=by_index)


def test_a_users_reducer_gets_indices_and_gradients(small_slices):
    a, b = whole_numbers(20, 6), whole_numbers(6, 150)

    def expected(a, b):
        return (a @ b * torch.arange(150)).sum(1)

    def ours(a, b):
        return tt.matmul(a, b, reduce=MOMENT, dim=1)

    assert_equal(ours(a, b), expected(wide(a), wide(b)))
    for pair in zip(gradients(ours, a, b), gradients(expected, wide(a), wide(b)), strict=True):
        assert_equal(*pair)


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(slicing, "_MOST_HALVES", 2048)
    monkeypatch.setattr(slicing, "_MOST_OTHERS", 2048)
    monkeypatch.setattr(slicing, "_LEAST_LENGTH", 8)


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("name", ["amax", "max", "logsumexp", "var"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_gradients_come_in_slices(small_slices, dtype, name, dim):
    """A maximum's gradient finds its place only if the product is made again to the last bit."""
    inputs = random(30, 40, dtype=dtype), random(150, 40, dtype=dtype), random(150)

    def ours(a, b, bias):
        options = {"epilogue": lambda x, bias: x + bias, "epilogue_inputs": [bias]}
        return tt.einsum("ik,jk->ij", a, b, reduce=name, dim=dim, **options)

    def expected(a, b, bias):
        return getattr(a @ b.T + bias, name)(dim=dim)

    references = gradients(expected, *map(wide, inputs))
    # A bfloat16 product's gradient is rounded, and an exponential magnifies the product's errors.
    roundings = 2**16 if dtype == torch.bfloat16 else 256
    scale = references[1].abs().max()  # Not the bias's own, which cancels in a variance.
    for result, reference in zip(gradients(ours, *inputs), references, strict=True):
        assert_close(result, reference, scale, roundings)


def test_a_small_float16_gradient_is_kept():
    a, b = random(8, 16, dtype=torch.float16) * 64, random(16, 4096, dtype=torch.float16)
    b.requires_grad_()
    tt.matmul(a, b, reduce="mean", dim=1).backward(torch.full((8,), 2.0**-14).to(a))
    assert_close(b.grad, (wide(a).sum(0) * 2.0**-26)[:, None].expand(16, 4096))


@pytest.mark.parametrize(("name", "most"), [("logsumexp", 8), ("prod", 16)])
def test_derivatives_of_both_modes_and_second_order(monkeypatch, name, most):
    monkeypatch.setattr(slicing, "_MOST_OTHERS", most)
    inputs = [random(*shape, dtype=torch.float64) for shape in ((3, 2), (2, 4), (4,))]

    def function(a, b, scale):
        return tt.matmul(a, b, epilogue=torch.mul, epilogue_inputs=[scale], reduce=name, dim=1)

    check_derivatives(function, *inputs)


def test_it_is_batched_and_compiled():
    a, b, bias = whole_numbers(20, 8), whole_numbers(8, 50), whole_numbers(3, 50)

    def function(a, b, bias):
        return tt.matmul(a, b, epilogue=torch.add, epilogue_inputs=[bias], reduce="max", dim=1)

    expected = (wide(a) @ wide(b) + wide(bias)[:, None]).max(2)
    for pair in zip(torch.vmap(function, (None, None, 0))(a, b, bias), expected, strict=True):
        assert_equal(*pair)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (20, 13):
        inputs = a[:rows], b, bias[0]
        for pair in zip(gradients(compiled, *inputs), gradients(function, *inputs), strict=True):
            assert_equal(*pair)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_rows_bits_depend_on_neither_its_batch_nor_autograd(dtype):
    a, b = random(70, 8, dtype=dtype), random(8, 300, dtype=dtype)

    def function(a):
        return tt.matmul(a, b, reduce=("logsumexp", "amax"), dim=1)[0]

    assert torch.equal(function(a), function(a.clone().requires_grad_()))
    with tt.batch_invariant():
        assert torch.equal(function(a)[66:67], function(a[66:67]))


@pytest.mark.parametrize(("rows", "columns"), [(2**21, 256), (256, 2**21), (2**20, 2**20)])
def test_large_products_fill_the_gpu_within_the_scratch(rows, columns):
    a, b = meta(rows, 128, dtype=torch.float16), meta(columns, 128, dtype=torch.float16)
    (problem,) = problems_of(tt.einsum, "ik,jk->ij", a, b, reduce="max", dim=1)
    plan = make_plan(problem, H100)
    assert plan.program.launches[0].grid[0] >= H100.sm_count
    assert plan.scratch_bytes <= 2**26


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"dim": 1}, TypeError, "pass reduce= too"),
        ({"reduce": "median"}, ValueError, "unknown statistic"),
        ({"reduce": "sum", "dim": 2}, IndexError, "out of range"),
        ({"reduce": "sum", "where": torch.ones(2, 3, 5).bool()}, RuntimeError, "where= of shape"),
        ({"semiring": "distance"}, ValueError, "unknown semiring"),
    ],
)
def test_bad_calls_are_refused(options, error, text):
    a, b = random(3, 4), random(4, 5)
    options = {k: v.to(a.device) if k == "where" else v for k, v in options.items()}
    with pytest.raises(error, match=text):
        tt.matmul(a, b, **options)
