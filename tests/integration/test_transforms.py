"""`torch.func`, whose transforms nest in any order."""

from functools import partial

import pytest
import torch
import triton
import triton.language as tl  # noqa: F401 - The interpreter looks for it beside a jit function.
from support import random
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

import tritensor as tt

FUNCTIONS = {
    "var": lambda lib, x: lib.var(x, 0).sum(),
    "logsumexp": lambda lib, x: lib.logsumexp(x, (0, 1)),
    "prod": lambda lib, x: lib.prod(x, 1).sum(),
    "max": lambda lib, x: lib.max(x * x, 1).values.sum(),
    "einsum": lambda lib, x: lib.einsum("ij,kj,k->", x, x, x[:, 0]),
    "log_softmax": lambda lib, x: lib.log_softmax(lib.logcumsumexp(x, 1), 0)[0].sum(),
}
TRANSFORMS = {
    "grad": grad,
    "jvp": lambda f: lambda x: jvp(f, (x,), (x.cos(),)),
    "vmap": lambda f: lambda x: vmap(f, 1)(torch.stack([x, x.sin()], 1)),
    "vmap of grad": lambda f: lambda x: vmap(grad(f))(torch.stack([x, x.sin()])),
    "grad of vmap": lambda f: grad(lambda x: vmap(f)(torch.stack([x, x.sin()])).sum()),
    "hessian": hessian,
    "forward twice": lambda f: jacfwd(jacfwd(f)),
    "backward twice": lambda f: jacrev(jacrev(f)),
    "backward over forward": lambda f: jacrev(jacfwd(f)),
    "vectorized": lambda f: partial(torch.autograd.functional.hessian, f, vectorize=True),
}


@triton.jit
def add(a, b):
    return a + b


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_transform_gives_what_it_gives_for_torch(name, transform):
    x = random(2, 3, dtype=torch.float64)
    result, expected = (
        TRANSFORMS[transform](partial(FUNCTIONS[name], lib))(x) for lib in (tt, torch)
    )
    torch.testing.assert_close(result, expected)


def test_any_one_input_may_be_the_batched_one():
    x, w, masks, biases = random(4, 6), random(6, 5), random(3, 6) > 0, random(3, 5)
    sums = vmap(lambda mask: tt.sum(x, 1, where=mask))(masks)
    torch.testing.assert_close(sums, masks.float() @ x.T)
    shifted = vmap(lambda bias: tt.matmul(x, w, epilogue=add, epilogue_inputs=[bias]))(biases)
    torch.testing.assert_close(shifted, x @ w + biases[:, None])
    peaks = vmap(lambda y: tt.reduce((w, y), "argmax", map=add))(biases)
    assert torch.equal(peaks, (w + biases[:, None]).flatten(1).argmax(1))


def test_batches_of_scalars_and_empty_batches():
    x = random(5)
    assert torch.equal(vmap(partial(tt.sum, dim=0))(x), x)
    assert vmap(tt.amax)(random(0, 3)).shape == (0,)
    assert vmap(tt.matmul, (None, 0))(x, random(0, 5)).shape == (0,)


def test_functionalize():
    x = random(4, 6)
    result = torch.func.functionalize(lambda x: tt.amax(x.clone().add_(1), 0))(x)
    assert torch.equal(result, (x + 1).amax(0))
