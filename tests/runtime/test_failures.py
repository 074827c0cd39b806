"""A call that fails leaves later calls right."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_close, assert_einsum, force_config, random, wide

import tritensor as tt
from tritensor.core.device import INTERPRETED
from tritensor.core.keys import make_config
from tritensor.runtime import interpreter, launcher


@triton.jit
def broken(x):
    return tl.no_such_function(x)


def check_split_calls(x):
    assert_close(tt.var(x, 0), wide(x).var(0))
    assert_einsum(tt.matmul(x.T, x), "ki,kj", x, x)


def test_after_running_out_of_memory():
    x = random(1200, 20)
    huge = x[0, 0].expand(2**23, 64)
    with pytest.raises(RuntimeError, match=r"out of memory|can't allocate"):
        tt.matmul(huge, huge.T)
    check_split_calls(x)


def test_after_a_bad_user_function():
    x = random(1200, 20)
    for _ in range(2):
        with pytest.raises(triton.TritonError) as error:
            tt.reduce(x, "var", map=broken)
        assert "no_such_function" in str(error.getrepr(chain=True))
        with pytest.raises(triton.TritonError):
            tt.matmul(x.T, x, epilogue=broken)
    check_split_calls(x)


@pytest.mark.parametrize("moment", ["while preparing", "between launches"])
def test_after_an_interrupt(moment, monkeypatch):
    interrupts, make_binders = [KeyboardInterrupt], launcher._binders

    def interrupt(now):
        if now == moment and interrupts:
            raise interrupts.pop()

    def interruptible(launches, device):
        *others, last = make_binders(launches, device)
        interrupt("while preparing")
        return [*others, lambda *place: lambda: interrupt("between launches") or last(*place)()]

    monkeypatch.setattr(launcher, "_binders", interruptible)
    x = random(2400 if INTERPRETED else 24000, 20)
    with pytest.raises(KeyboardInterrupt):
        tt.var(x, 0)
    check_split_calls(x)


def test_a_plan_that_does_not_fit_is_made_smaller(monkeypatch):
    def prepare(program, *arguments):
        tiles.append(program.launches[0].arguments["ELEMENTS_PER_THREAD"])
        if tiles[-1] > most:
            raise triton.OutOfResources(768, 512, "tensor memory")
        return real_prepare(program, *arguments)

    a, real_prepare = (
        random(512 if INTERPRETED else 2**16, 128, dtype=torch.float16),
        launcher.prepare,
    )
    monkeypatch.setattr(launcher, "prepare", prepare)
    sizes = {"BLOCK_SIZE": 128, "ELEMENTS_PER_THREAD": 64, "BLOCK_DEPTH": 64, "BLOCKS_PER_SM": 1}
    force_config(monkeypatch, make_config(3, **sizes, PERSISTENT=0))
    tiles, most = [], 16
    assert_einsum(tt.matmul(a, a[:128]), "ij,jk", a, a[:128])
    assert tiles[0] > most == tiles[-1]
    most = 0
    with pytest.raises(triton.OutOfResources):
        tt.matmul(a, a[:128].T)


@pytest.mark.skipif(not INTERPRETED, reason="a GPU runs out of real memory in test_on_gpu.py")
def test_scratch_that_cannot_be_had_is_done_without(monkeypatch):
    def empty(shape, strides, dtype):
        if dtype == torch.uint8 and shape[0] > 100:
            refused.append(shape)
            raise torch.OutOfMemoryError
        return torch.empty_strided(shape, strides, dtype=dtype)

    refused = []
    monkeypatch.setattr(interpreter, "empty", empty)
    check_split_calls(random(2400, 20))
    assert refused
