"""The public contractions accept what torch's accept, and give the same results."""

from random import Random

import pytest
import torch
from support import assert_close, assert_einsum, assert_equal, random, wide

import tritensor as tt

SIZES = dict(zip("abcdijkABz", [3, 4, 5, 2, 18, 20, 33, 6, 7, 0], strict=True))

EQUATIONS = """
ij,jk->ik  ij,jk  ji,kj->ki  aij,ajk->aik  iaj,kja->ika  i,i  i,j  ij,j  ij,ij->ij  ij,ij->
ij,ij->i  ij->  ij->j  ii  aiia->i  iij,jk->ik  aij,jkb->ik  Aj,Bj  jB,Aj  ,ij->ji  ,
iz,zk->ik  zj,jk->zk
ij,jk,ka->ia  ij,jk,ki->  ai,aij,aj->a  aij,ajk,aik->aik  aij,akj,aik,akb->aib  i,j,k->ijk
ab,bc,cd,di,ij->aj  ai,bi,ci->abc  ija,jk,b->ik  ij,,jk->ki
""".split()  # noqa: SIM905


def operands_of(equation, dtype=torch.float32):
    terms = equation.partition("->")[0].split(",")
    return [random(*(SIZES[letter] for letter in term), dtype=dtype) for term in terms]


@pytest.mark.parametrize("equation", EQUATIONS)
def test_equations(equation):
    operands = operands_of(equation)
    assert_einsum(tt.einsum(equation, *operands), equation, *operands)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij,...jk->...ik", [(2, 1, 17, 19), (3, 19, 18)]),
        ("i...j,j...", [(17, 2, 3, 19), (19, 3)]),
        ("...j,j->", [(2, 3, 19), (19,)]),
        ("ij,jk->ik", [(17, 1), (19, 18)]),
        ("bij,bjk,bk->bik", [(1, 17, 19), (3, 19, 18), (3, 1)]),
        ("ij,jk,kl->il", [(1, 19), (19, 1), (5, 1)]),
        (" i j , j k -> k i ", [(17, 19), (19, 18)]),
    ],
)
def test_ellipses_and_broadcasting(equation, shapes):
    operands = [random(*shape) for shape in shapes]
    assert_einsum(tt.einsum(equation, *operands), equation, *operands)


@pytest.mark.parametrize("seed", range(40))
def test_random_equations_over_random_views(seed):
    rng = Random(seed)
    sizes = {letter: rng.choice([1, 2, 3, 8, 17]) for letter in "abcde"}
    terms = ["".join(rng.choices("abcde", k=rng.randint(0, 3))) for _ in range(rng.randint(1, 4))]
    used = sorted(set("".join(terms)))
    equation = ",".join(terms) + "->" + "".join(rng.sample(used, rng.randint(0, min(len(used), 3))))
    operands = []
    for term in terms:
        shape = [sizes[letter] for letter in reversed(term)]
        doubled = random(*shape, 2, dtype=torch.float64)
        operands.append(
            doubled[..., 1].permute(*reversed(range(len(term)))) if term else doubled[0]
        )
    assert_einsum(tt.einsum(equation, *operands), equation, *operands)


def test_the_sublist_and_list_forms():
    a, b = random(2, 17, 19), random(19, 18)
    expected = tt.einsum("...ij,jk->...ki", a, b)
    assert torch.equal(tt.einsum(a, [..., 0, 1], b, [1, 30], [..., 30, 0]), expected)
    assert torch.equal(tt.einsum("...ij,jk->...ki", [a, b]), expected)
    assert tt.einsum(a, [..., 0, 1], b, [1, 30]).shape == (2, 17, 18)


def test_an_equation_that_sums_nothing_gives_a_view():
    x = random(4, 5, 4)
    result = tt.einsum("iji->ji", x)
    assert torch.equal(result, torch.einsum("iji->ji", x))
    assert result.data_ptr() == x.data_ptr()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_view_needs_no_dtype_that_kernels_serve():
    x = torch.empty(2, 3, dtype=torch.complex32)
    assert tt.einsum("ij->ji", x).stride() == (1, 3)


def test_a_scaling_operand_is_fused_into_an_epilogue():
    for equation, steps in (("aij,ajk,aik->aik", 1), ("aij,akj,aik,akb->aib", 2)):
        assert len(tt.explain(tt.einsum, equation, *operands_of(equation)).earlier) == steps - 1


def test_a_scaling_operand_may_be_the_only_complex_one():
    a, b, factor = random(18, 20), random(20, 33), random(18, 33, dtype=torch.complex64)
    result = tt.einsum("ij,jk,ik->ik", a, b, factor, dtype=torch.complex64)
    assert_einsum(result, "ij,jk,ik->ik", a.cfloat(), b.cfloat(), factor)


def test_contract_in_eigens_form():
    a, b = random(6, 10, 3, 31), random(3, 31, 7, 4, 1)
    result = tt.contract(a, b, [(2, 0), (3, 1)])
    assert result.is_contiguous()
    assert_einsum(result, "abcd,cdefg->abefg", a, b)
    assert_einsum(tt.contract(a[0, 0], b[0, 0], []), "ab,cde->abcde", a[0, 0], b[0, 0])
    assert_einsum(tt.contract(a, a, [(i, i) for i in range(4)]), "abcd,abcd->", a, a)


@pytest.mark.parametrize(
    "dims", [0, 2, ([1], [0]), ([-1, 1], [1, 0]), (2, 1), torch.tensor(2)], ids=str
)
def test_tensordot(dims):
    a, b = random(17, 4, 5), random(4, 5, 18)
    torch_dims = ([2], [1]) if isinstance(dims, tuple) and dims == (2, 1) else dims
    expected, scale = (
        torch.tensordot(f(wide(a)), f(wide(b)), torch_dims) for f in (torch.clone, abs)
    )
    assert_close(tt.tensordot(a, b, dims), expected, scale)
    assert tt.tensordot(a, b, axes=dims).is_contiguous()


@pytest.mark.parametrize(
    "shapes",
    [
        ((19,), (19,)),
        ((19,), (2, 19, 18)),
        ((2, 17, 19), (19,)),
        ((4, 3, 1, 19), (3, 19, 18)),
        ((2, 1, 17, 19), (3, 19, 18)),
    ],
    ids=str,
)
def test_matmul(shapes):
    a, b = (random(*shape) for shape in shapes)
    result = tt.matmul(a, b)
    assert result.is_contiguous()
    assert_close(result, wide(a) @ wide(b), wide(a).abs() @ wide(b).abs())


def test_no_depth_gives_zeros():
    assert_equal(tt.matmul(random(3, 0), random(0, 2)), [[0, 0]] * 3)
    assert tt.matmul(random(0, 0), random(5, 0, 0)).shape == (5, 0, 0)


def test_expanded_and_overlapping_operands():
    gradient, windows = random().expand(70, 40), random(200).unfold(0, 40, 3).T
    assert_einsum(tt.matmul(gradient, windows), "ij,jk->ik", gradient, windows)


def test_many_permuted_axes_of_two():
    order = Random(0).sample(range(12), 12)
    a, b = (random(*[2] * 12, dtype=torch.complex64).permute(order) for _ in "ab")
    dims = ([0, 3, 4, 7, 9, 10], [11, 2, 5, 1, 8, 6])
    expected, scale = (torch.tensordot(f(wide(a)), f(wide(b)), dims) for f in (torch.clone, abs))
    assert_close(tt.tensordot(a, b, dims), expected, scale)
