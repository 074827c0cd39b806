"""One rank's part of `test_sharding.py`. Arguments: rank, number of ranks, rendezvous file."""

import sys
from datetime import timedelta
from functools import partial
from math import nan

import conftest  # noqa: F401 - It chooses between the GPU and the interpreter.
import pytest
import torch
import torch.distributed as dist
import triton
import triton.language as tl
from support import DEVICE, assert_close, assert_einsum, floating, gradients, random
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.utils._python_dispatch import TorchDispatchMode

import tritensor as tt
from tritensor.tools.cases import as_tuple


@triton.jit
def bias_and_relu(accumulator, bias):
    return tl.maximum(accumulator + bias, 0)


@triton.jit
def difference(x, y):
    return x - y


class Traffic(TorchDispatchMode):
    """Counts the elements that this rank hands to collectives."""

    elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in function.namespace and function.__name__.startswith(("all_", "reduce_")):
            self.elements += args[0].numel()
        return function(*args, **kwargs or {})


def shard(tensor, *placements):
    placements = [Shard(place) if isinstance(place, int) else place for place in placements]
    return distribute_tensor(
        tensor, MESH, placements * (MESH.ndim // len(placements)), src_data_rank=None
    )


def whole(results):
    return [result.full_tensor() for result in as_tuple(results)]


def assert_like_unsharded(function, sharded, traffic=None):
    plain = whole(sharded)
    with Traffic() as seen:
        results = function(*sharded)
    expected = list(as_tuple(function(*plain)))
    torch.testing.assert_close(whole(results), expected, equal_nan=True)
    assert traffic is None or seen.elements <= traffic, f"{seen.elements} elements moved"


def check_statistics():
    wanted = ("sum", "mean", "prod", "var", "logsumexp", "max", "nanargmin", "vector_norm", "any")
    function = partial(tt.reduce, statistics=wanted)
    # Uneven shards, then empty ones. Values are rounded, so that some tie.
    for shape in ((7, 5, 40), (1, 2, 40)):
        x = (random(*shape, dtype=torch.float64) * 2).round()
        x[0, 1, 3] = nan
        for axis, dim in ((0, None), (0, 0), (1, (1, 2)), (2, (0, 2)), (0, 1)):
            assert_like_unsharded(partial(function, dim=dim), [shard(x, axis)])


def check_traffic():
    x = random(3000, 4)
    assert_like_unsharded(partial(tt.var, dim=0), [shard(x, 0)], traffic=4 * 5 * MESH.size())
    assert_like_unsharded(partial(tt.argmax, dim=0), [shard(x, 0)], traffic=4 * 2 * MESH.size())
    assert_like_unsharded(partial(tt.logsumexp, dim=1, keepdim=True), [shard(x, 0)], traffic=0)


def check_masks_and_maps():
    def function(x, y, mask):
        return tt.reduce((x, y), ("mean", "argmax"), 1, map=difference, where=mask)

    x, y, mask = random(4, 11), random(11), random(11) > 0
    assert_like_unsharded(function, [shard(x, 1), shard(y, Replicate()), shard(mask, 0)])
    assert_like_unsharded(lambda x: function(x, y, mask), [shard(x, 1)])


def check_contractions():
    a, b, bias = random(9, 20), random(20, 5), random(5)
    for placements, traffic in (((1, 0), 45), ((0, Replicate()), 0), ((Replicate(), 0), 45)):
        operands = [shard(a, placements[0]), shard(b, placements[1])]
        assert_like_unsharded(tt.matmul, operands, traffic * MESH.ndim)
    biased = partial(tt.matmul, epilogue=bias_and_relu, epilogue_inputs=[bias])
    assert_like_unsharded(biased, [shard(a, 1), shard(b, 0)])
    assert_like_unsharded(tt.matmul, [shard(a[:, :1], 1), shard(b[:1], 0)])
    assert_like_unsharded(lambda a: tt.einsum("ij,kj,kl->l", a, b.T, b.T), [shard(a, 1)])
    for dtype in (torch.bfloat16, torch.complex64, torch.int8):
        a, b = random(4, 50, dtype=dtype), random(50, 3, dtype=dtype)
        assert_einsum(tt.matmul(shard(a, 1), shard(b, 0)).full_tensor(), "ij,jk", a, b)


def check_fused_products():
    function = partial(tt.matmul, reduce=("logsumexp", "argmax"), dim=1)
    a, b = random(9, 4), random(4, 50)
    assert_like_unsharded(function, [shard(a, 0), shard(b, Replicate())], traffic=0)
    for columns in (b, b[:, :2]):
        operands = [shard(a, Replicate()), shard(columns, 1)]
        assert_like_unsharded(function, operands, traffic=9 * 4 * MESH.size())
    assert_like_unsharded(partial(tt.matmul, semiring="max-plus"), [shard(a, 1), shard(b, 0)])
    with pytest.raises(RuntimeError, match="a contracted axis is sharded"):
        function(shard(a, 1), shard(b, 0))


def check_write_backs_and_scans():
    x, w = random(7, 11), random(11)
    for axis in (0, 1):
        assert_like_unsharded(
            partial(tt.softmax, dim=1), [shard(x, axis)], 7 * 2 * MESH.size() * axis
        )
        assert_like_unsharded(lambda x: tt.layer_norm(x, 11, w), [shard(x, axis)])
    assert_like_unsharded(
        partial(tt.cross_entropy, reduction="sum"), [shard(x, 1), shard(x.argmin(1), Replicate())]
    )
    assert_like_unsharded(partial(tt.cumsum, dim=1), [shard(x, 0)], traffic=0)
    with pytest.raises(RuntimeError, match="a scan needs whole slices on each rank"):
        tt.cumsum(shard(x, 1), 1)


def check_segments():
    x, offsets = random(9, 5), torch.tensor([0, 2, 2, 9], device=DEVICE)
    for function in (tt.logsumexp, tt.softmax, tt.cumsum):
        assert_like_unsharded(partial(function, dim=0, offsets=offsets), [shard(x, 1)], traffic=0)
    with pytest.raises(RuntimeError, match="segments need their whole axis on each rank"):
        tt.sum(shard(x, 0), 0, offsets=offsets)


def check_partial_inputs():
    x = random(4, 6)
    partial_sums = DTensor.from_local(x, MESH, [Partial()] * MESH.ndim)
    assert_close(tt.amax(partial_sums, 1).full_tensor(), (x * MESH.size()).amax(1).double().cpu())


def check_gradients():
    x, w = random(61, 40, dtype=torch.float64), random(40, 2, dtype=torch.float64)
    names = ("sum", "var", "logsumexp", "amax", "max", "prod")
    cases = [(partial(getattr(tt, name), dim=dim), [x], [0]) for name in names for dim in (0, 1)]
    cases += [(tt.matmul, [x, w], placements) for placements in ([1, 0], [0, Replicate()])]
    cases += [(partial(tt.matmul, reduce="logsumexp", dim=0), [x, w], [0, Replicate()])]
    for function, dim in ((tt.softmax, 0), (tt.normalize, 0), (tt.logcumsumexp, 1)):
        cases += [(lambda x, f=function, dim=dim: tt.var(f(x, dim=dim), 0), [x], [0])]
    for function, inputs, placements in cases:
        sharded = list(map(shard, inputs, placements))
        with Traffic() as seen:
            results = gradients(
                lambda *tensors, f=function: floating(f(*tensors))[0].full_tensor(), *sharded
            )
        torch.testing.assert_close(whole(results), list(gradients(function, *inputs)))
        assert seen.elements < x.numel() / (2 * MESH.size()), f"a shard moved for {function}"


def check_refusals():
    a = random(6, 6)
    with pytest.raises(RuntimeError, match="would have to move between ranks"):
        tt.matmul(shard(a, 0), shard(a, 0))
    with pytest.raises(IndexError, match="it is empty"):
        tt.amax(shard(a[:0], 0), 0)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        tt.matmul(shard(a, 1), shard(a[:4], 0))
    misshapen = DTensor.from_local(a, MESH, [Shard(0)], shape=torch.Size((3, 6)), stride=(6, 1))
    with pytest.raises(RuntimeError, match=r"has one of shape \(6, 6\)"):
        tt.sum(misshapen)


RANK, RANKS = map(int, sys.argv[1:3])
BACKEND = "nccl" if DEVICE.type == "cuda" else "gloo"
if DEVICE.type == "cuda":
    torch.cuda.set_device(RANK)
dist.init_process_group(BACKEND, f"file://{sys.argv[3]}", timedelta(seconds=120), RANKS, RANK)
torch.manual_seed(0)
MESH = init_device_mesh(DEVICE.type, (RANKS,))
for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()

MESH = init_device_mesh(DEVICE.type, (2, RANKS // 2) if RANKS % 2 == 0 else (1, RANKS))
for placements in ((0, 1), (1, 0), (0, 0), (Replicate(), 1)):
    grid = shard(random(5, 7), *placements)
    assert_like_unsharded(lambda x: tt.reduce(x, ("std", "argmax")) + tt.min(x, 0), [grid])
dist.destroy_process_group()
print("passed")
