"""opt_einsum drives tritensor, and other libraries' arrays come in through DLPack."""

import numpy as np
import opt_einsum
import pytest
import torch
from support import assert_close, assert_einsum, random, wide

import tritensor as tt
from tritensor.core.device import INTERPRETED
from tritensor.pytorch.dlpack import as_tensor


@pytest.mark.parametrize("equation", ["ij,jk,kl->li", "ij,ij,jk->k", "ii,ij,jk->ki", "ij,kl,li->"])
def test_opt_einsum_takes_it_as_a_back_end(equation):
    operands = [random(6, 6) for _ in range(3)]
    result = opt_einsum.contract(equation, *operands, backend="tritensor")
    assert_einsum(result, equation, *operands)
    expression = opt_einsum.contract_expression(equation, *[(6, 6)] * 3)
    assert torch.equal(expression(*operands, backend="tritensor"), result)


@pytest.fixture(params=["numpy"] if INTERPRETED else ["cupy", "jax.numpy"])
def library(request, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return pytest.importorskip(request.param)


def test_arrays_are_read_in_place(library):
    x = random(30, 20)
    array = library.asarray(x.cpu().numpy())
    assert as_tensor(array).data_ptr() == torch.from_dlpack(array).data_ptr()
    assert_close(tt.var(array[1::2].T, 0), wide(x)[1::2].T.var(0))
    assert torch.equal(tt.amax(x, 1, where=array < 1), x.where(x < 1, -np.inf).amax(1))
    assert_einsum(tt.einsum("ij,kj", array, x), "ij,kj", x, x)


def test_negative_strides_are_refused_before_torch_aborts(library):
    array = library.arange(10.0)[::-1]
    if library.__name__ == "jax.numpy":  # It has no views.
        assert tt.argmax(array) == 0
    else:
        with pytest.raises(ValueError, match=r"negative strides \(-8,\)"):
            tt.sum(array)


def test_only_a_writable_array_serves_as_out(library):
    x, out = random(4, 6), library.zeros(4, dtype="float32")
    if library.__name__ != "jax.numpy":
        tt.amax(x, 1, out=out)
        assert out.tolist() == x.amax(1).tolist()
        with pytest.raises(ValueError, match="cannot be resized"):
            tt.amax(x, 1, out=out[:0])
    if library.__name__ == "numpy":
        out.flags.writeable = False
    if library.__name__ != "cupy":  # It has no read-only arrays.
        before = out.tolist()
        with pytest.raises(ValueError, match="read-only"):
            tt.amin(x, 1, out=out)
        assert out.tolist() == before
