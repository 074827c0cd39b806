"""Bad input is refused, by a message that names the cause, before anything is written."""

import pytest
import torch
import triton
import triton.language as tl  # noqa: F401 - The interpreter looks for it beside a jit function.
from support import DEVICE, assert_close, meta, random, run_python, wide

import tritensor as tt


@triton.jit
def add(a, b):
    return a + b


BAD_CALLS = [
    (lambda x: tt.sum(x, 2), IndexError, "axis 2 is out of range"),
    (lambda x: tt.sum(x, (0, -2)), RuntimeError, r"\(0, -2\) name the same axis"),
    (lambda x: tt.sum(x, 1.0), TypeError, "1.0"),
    (lambda x: tt.sum(x, 0, axis=1), TypeError, "both dim=0 and axis=1"),
    (lambda x: tt.sum(x, initial=1), TypeError, "'initial'"),
    (lambda x: tt.reduce(x, "sum", initial=100), TypeError, "got initial=, which only amax"),
    (lambda x: tt.reduce(x, "sum", correction=0), TypeError, "got correction="),
    (lambda x: tt.reduce(x, "var", ord=1), TypeError, "got ord="),
    (lambda x: tt.reduce(x, ("any", "sum"), ()), ValueError, "name the axes"),
    (lambda x: tt.amax(x, initial=x[0]), TypeError, r"one number, got a tensor of shape \(6,\)"),
    (lambda x: tt.amax(x, initial=x.sum().requires_grad_()), RuntimeError, "gets no gradient"),
    (lambda x: tt.amax(x, initial="1"), TypeError, "initial must be a real number"),
    (lambda x: tt.amax(x.byte(), initial=-1), ValueError, "-1 is not a value of torch.uint8"),
    (lambda x: tt.amin(x.int(), initial=2.5), ValueError, "2.5 is not a value of torch.int32"),
    (lambda x: tt.sum([1, 2]), TypeError, "got list"),
    (lambda x: tt.sum(x.to_sparse()), NotImplementedError, "sparse_coo"),
    (lambda x: tt.sum(x.to(torch.float8_e5m2fnuz)), NotImplementedError, "float8_e5m2fnuz"),
    (lambda x: tt.sum(x, dtype=torch.float8_e5m2), RuntimeError, "too narrow"),
    (lambda x: tt.sum(x[(None,) * 63]), RuntimeError, "65 axes"),
    (lambda x: tt.sum(x, where=x), TypeError, "bool or integer tensor, got torch.float32"),
    (lambda x: tt.sum(x, where=x.T > 0), RuntimeError, r"\(6, 4\) does not broadcast to \(4, 6\)"),
    (lambda x: tt.mean(x.int()), RuntimeError, "mean needs .* got torch.int32"),
    (lambda x: tt.amax(x.cfloat()), RuntimeError, "order, got torch.complex64"),
    (lambda x: tt.vector_norm(x, dtype=torch.float16), RuntimeError, "not a wider dtype"),
    (lambda x: tt.reduce(x, "median"), ValueError, "unknown statistic 'median'"),
    (lambda x: tt.reduce((x, x), "sum"), TypeError, "got 2 inputs"),
    (lambda x: tt.reduce(x, "sum", map=3), TypeError, "must be a function"),
    (lambda x: tt.reduce((x, x.T), "sum", map=add), RuntimeError, r"\(4, 6\) and \(6, 4\)"),
    (lambda x: tt.reduce((x, meta(4, 6)), "sum", map=add), RuntimeError, "one device, .* and meta"),
    (lambda x: tt.Reducer(identity=0, combine=max), TypeError, "combine must be a @triton.jit"),
    (lambda x: tt.einsum("ij,jk", x, x), RuntimeError, "'j' .* sizes 6 and 4"),
    (lambda x: tt.einsum("ii", x), RuntimeError, "'i' .* sizes 6 and 4"),
    (lambda x: tt.einsum("ijk", x), RuntimeError, "2 axes, but 3 subscripts"),
    (lambda x: tt.einsum("ij,jk", x), RuntimeError, "2 operands, but 1"),
    (lambda x: tt.einsum("i1", x), RuntimeError, "'1' .* not a subscript"),
    (lambda x: tt.einsum("ij->k", x), RuntimeError, "'k' .* in no operand"),
    (lambda x: tt.einsum("ij->ii", x), RuntimeError, "more than once"),
    (lambda x: tt.einsum(x, [0, -1]), ValueError, "got -1"),
    (lambda x: tt.einsum("ij,kj,kl", x, x, x, optimize="best"), ValueError, "optimize='best'"),
    (lambda x: tt.einsum("ij,kj,kl", x, x, x, optimize=[(0, 1)]), ValueError, "leaves 2 operands"),
    (lambda x: tt.einsum("ij,kj", x, x, optimize=[(0, 2)]), ValueError, "no choice among 2"),
    (lambda x: tt.einsum("ij,kj", x, x, optimize=[0, 1]), TypeError, "tuples of positions"),
    (lambda x: tt.einsum("ij,kj", x, x, optimize=3), TypeError, "a name, a path or an optimiser"),
    (lambda x: tt.einsum("ij,kj", x, 3), TypeError, "got int"),
    (lambda x: tt.einsum(",".join(["ij"] * 65), *[x] * 65), RuntimeError, "at most 64 operands"),
    (lambda x: tt.matmul(x, x.T.double()), RuntimeError, "float32 and torch.float64"),
    (lambda x: tt.matmul(x, x.T, dtype=torch.int32), RuntimeError, "cannot give dtype=torch.int32"),
    (lambda x: tt.matmul(x, x[:1]), RuntimeError, r"\(4, 6\) and \(1, 6\) cannot be multiplied"),
    (lambda x: tt.matmul(x, x.T, epilogue=add), TypeError, "takes 2 arguments"),
    (lambda x: tt.matmul(x, x.T, epilogue=add, epilogue_inputs=[x]), RuntimeError, r"to \(4, 4\)"),
    (lambda x: tt.contract(x, x, [(0, 1)]), RuntimeError, "size 4 with axis 1 of size 6"),
    (lambda x: tt.tensordot(x, x, 3), RuntimeError, "dims=3"),
    (lambda x: tt.explain(torch.sum, x), TypeError, "did not call tritensor"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_CALLS, ids=[row[2] for row in BAD_CALLS])
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call(random(4, 6))


def test_tensors_without_memory():
    freed = random(100)[10:]
    tt.sum(freed)
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="was freed"):
        tt.sum(freed)
    assert tt.sum(torch._efficientzerotensor((3, 4), device=DEVICE), 0).tolist() == [0] * 4


def test_a_cpu_tensor_without_the_interpreter_is_told_both_ways_forward():
    result = run_python("-c", "import torch, tritensor; tritensor.sum(torch.ones(3))")
    assert "move the tensor" in result.stderr and "TRITON_INTERPRET=1" in result.stderr


def test_out_takes_any_layout_and_raises_its_version():
    x, buffer = random(5, 6, 40), torch.zeros(6, 10, device=DEVICE)
    out = buffer.T[::2]
    version = out._version
    assert tt.amax(x, 2, out=out) is out
    assert torch.equal(out, x.amax(2)) and not buffer[:, 1::2].any()
    assert out._version > version


def test_out_for_several_results_and_in_another_dtype():
    x = random(5, 40)
    values, indices = x.new_empty(0), x.new_empty(5, 1, dtype=torch.int64)
    tt.max(x, 1, True, out=(values, indices))
    assert torch.equal(values, x.amax(1, True)) and torch.equal(indices, x.argmax(1, True))
    assert_close(tt.sum(x, 1, out=x.new_empty(5).double()), wide(x).sum(1), wide(x).abs().sum(1))


def test_out_may_interleave_with_the_input():
    table = random(5, 7)
    expected = table[:, 1:].amin(1)
    tt.amin(table[:, 1:], 1, out=table[:, 0])
    assert torch.equal(table[:, 0], expected)


@pytest.mark.parametrize(
    ("make_out", "message"),
    [
        (lambda x: x.new_ones(3), r"shape \(3,\), but the result \(4,\)"),
        (lambda x: x.new_ones(4).int(), "dtype torch.int32"),
        (lambda x: x.new_ones(1).expand(4), "overlaps itself"),
        (lambda x: x[:, 0], "overlaps another"),
        (lambda x: x.new_ones(4).requires_grad_(), "requires grad"),
    ],
)
def test_a_bad_out_is_left_untouched(make_out, message):
    x = random(4, 6)
    out = make_out(x)
    before = out.clone()
    with pytest.raises(RuntimeError, match=message):
        tt.amax(x, 1, out=out)
    assert torch.equal(out, before)
