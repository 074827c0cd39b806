"""Sizes past what 32-bit indices, one axis of a grid, or an expanded copy could serve."""

import pytest
import torch
from support import DEVICE, assert_close, assert_einsum, random, wide

import tritensor as tt

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def room():
    if torch.cuda.mem_get_info()[0] < 20 * 2**30:
        pytest.skip("needs 20 GiB of free GPU memory")
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("rows", [2**15 + 1, 2**16 + 1], ids=["2^31", "2^32"])
def test_each_path_finds_a_last_one_with_no_widened_copy(rows):
    x = torch.zeros(rows * 2**16, dtype=torch.bool, device=DEVICE)
    x[-1] = True
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.max_memory_allocated()
    assert tt.argmax(x).item() == x.numel() - 1
    assert tt.sum(x[1:]).item() == 1
    matrix = x.view(rows, 2**16)
    assert tt.argmax(matrix, 1)[-2:].tolist() == [0, 2**16 - 1]
    assert tt.argmax(matrix, 0)[-2:].tolist() == [0, rows - 1]
    assert tt.argmax(x.view(-1, 4), 0).tolist() == [0, 0, 0, x.numel() // 4 - 1]
    assert torch.cuda.max_memory_allocated() - before < 32 * 2**20
    product = tt.matmul(matrix, torch.ones(2**16, 32, dtype=torch.bool, device=DEVICE))
    assert product[-1].tolist() == [1] * 32 and tt.sum(product).item() == 32


@pytest.mark.parametrize("rows", [2**15 + 8, 2**16 + 8], ids=["2^31", "2^32"])
def test_results_as_large(rows):
    a, b = (random(n, 32, dtype=torch.bfloat16) for n in (rows, 2**16))
    product = tt.matmul(a, b.T)
    assert_einsum(product[-3:], "ik,jk", a[-3:], b)
    assert torch.equal(
        tt.amax(product.view(torch.int8).view(-1, 2), 1)[-99:],
        product[-1, -99:, None].view(torch.int8).amax(1),
    )


@pytest.mark.parametrize("dim", [0, 1, (0, 1)])
def test_a_gradient_as_large(dim):
    x = torch.zeros(2**15 + 1, 2**16, dtype=torch.bfloat16, device=DEVICE)
    x[-1, -1] = 1
    peaks = tt.max(x.requires_grad_(), dim).values
    (gradient,) = torch.autograd.grad(peaks, x, peaks)
    assert gradient[-1, -1] == 1 and tt.count_nonzero(gradient) == 1


@pytest.mark.parametrize("shape", [(2**31 + 2**16,), (2**15 + 1, 2**16), (2**19 + 16, 2**12)])
def test_scans_and_write_backs_as_large(shape):
    x = torch.zeros(shape, dtype=torch.bfloat16, device=DEVICE)
    x.view(-1)[-2:] = 40
    for dim in range(x.dim()):
        is_along = dim == x.dim() - 1
        assert tt.cumsum(x, dim).view(-1)[-3:].tolist() == [0, 40, 40 + 40 * is_along]
        assert tt.cumsum(x, dim, reverse=True).view(-1)[0] == 80 * (x.dim() == 1)
        assert tt.softmax(x, dim).view(-1)[-1] == (0.5 if is_along else 1)


def test_a_million_rows_of_bfloat16():
    x = torch.randn(1, 1_000_000, 4096, dtype=torch.bfloat16, device=DEVICE)
    assert_close(tt.var(x, 2)[:, -9:], wide(x[:, -9:]).var(2))
    column = wide(x[..., -2:])
    assert_close(tt.sum(x, 1)[:, -2:], column.sum(1), column.abs().sum(1))
    assert_einsum(tt.matmul(x, x[0, :64].T)[0, -3:], "ik,jk", x[0, -3:], x[0, :64])


def test_more_than_65535_batches():
    a, b = random(70000, 20, 16, dtype=torch.float16), random(70000, 16, 18, dtype=torch.float16)
    assert_einsum(tt.matmul(a, b)[-3:], "bij,bjk->bik", a[-3:], b[-3:])
    assert_close(tt.amax(a, 1), wide(a).amax(1))


def test_a_broadcast_batch_is_not_expanded():
    a, b = torch.randn(4096, 256, 1, 100, device=DEVICE), random(256, 100, 100)
    assert tt.explain(tt.matmul, a, b).scratch_bytes <= 2 * (a.nbytes + b.nbytes)
    assert_einsum(tt.matmul(a, b)[-2:], "abij,bjk->abik", a[-2:], b)


def test_28_permuted_axes_of_two():
    order = torch.randperm(28).tolist()
    a = torch.randn([2] * 28, dtype=torch.complex64, device=DEVICE).permute(order)
    b, dims = random(*[2] * 6, dtype=torch.complex64), ([15, 21, 27], [4, 0, 2])
    corner = (1,) * 14
    result, part = tt.tensordot(a, b, dims)[corner], wide(a[corner])
    dims = ([axis - len(corner) for axis in dims[0]], dims[1])
    assert_close(
        result,
        torch.tensordot(part, wide(b), dims),
        torch.tensordot(part.abs(), wide(b).abs(), dims),
    )


def test_eigens_largest_maximum():
    x = torch.randn(72, 53, 97, 113, device=DEVICE)
    assert torch.equal(tt.amax(x, (1, 3)), x.amax((1, 3)))
