"""The elementwise formulas of the reductions' derivatives.

Each is written once, in the part of `triton.language` that torch has under the same names. It runs
in a kernel where that is all that is asked, and as torch operations where it is to be
differentiated again, fused by a compiler, or applied to complex numbers.

A slope takes a value `x` and a gradient `g`, and is linear in `g`.
"""

import functools
from collections.abc import Callable
from types import FunctionType

import torch
import triton
import triton.language as tl


@functools.cache
def in_torch(formula: triton.JITFunction) -> Callable[..., torch.Tensor]:
    return FunctionType(formula.fn.__code__, globals() | {"tl": torch, "_sign": torch.sgn})


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return tl.where(x > 0, 1, tl.where(x < 0, -1, 0))


@triton.jit
def itself(x: tl.tensor) -> tl.tensor:
    return x


@triton.jit
def magnitude(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def is_present(x: tl.tensor) -> tl.tensor:
    return (x == x) | (x != x)


@triton.jit
def is_zero(x: tl.tensor) -> tl.tensor:
    return x == 0


@triton.jit
def one_for_zero(x: tl.tensor) -> tl.tensor:
    return tl.where(x == 0, 1, x)


@triton.jit
def only_zeros(x: tl.tensor) -> tl.tensor:
    return tl.where(x == 0, x, 0)


@triton.jit
def equals(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return x == peak


@triton.jit
def attains(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return (x == peak) | (x != x)


@triton.jit
def magnitude_attains(x: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return (tl.abs(x) == peak) | (x != x)


@triton.jit
def constant_slope(x: tl.tensor, g: tl.tensor) -> tl.tensor:
    return g


@triton.jit
def zero_slope(x: tl.tensor, g: tl.tensor) -> tl.tensor:
    return tl.zeros_like(g)


@triton.jit
def equal_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return g * (x == peak)


@triton.jit
def attained_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return tl.where((x == peak) | (x != x), g, 0)


@triton.jit
def chosen_slope(x: tl.tensor, g: tl.tensor, index: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.where(index == chosen, g, 0)


@triton.jit
def spread_slope(x: tl.tensor, g: tl.tensor, mean: tl.tensor) -> tl.tensor:
    return g * (x - mean)


@triton.jit
def softmax_slope(x: tl.tensor, g: tl.tensor, logsumexp: tl.tensor) -> tl.tensor:
    return g * tl.exp(x - logsumexp)


@triton.jit
def product_slope(
    x: tl.tensor, g: tl.tensor, nonzero: tl.tensor, zeros: tl.tensor, zero_sum: tl.tensor
) -> tl.tensor:
    """The product of the other values, given that of those that are not zero.

    `zero_sum` is the sum of the zeros. It is 0, but carries the second derivative by a lone zero.
    """
    other_zeros = zeros - tl.where(x == 0, 1, 0)
    lone_zero = tl.where(other_zeros == 1, zero_sum - tl.where(x == 0, x, 0), 0)
    return g * tl.where(other_zeros == 0, 1, lone_zero) * (nonzero / tl.where(x == 0, 1, x))


@triton.jit
def sign_slope(x: tl.tensor, g: tl.tensor) -> tl.tensor:
    return g * _sign(x)


@triton.jit
def euclidean_slope(x: tl.tensor, g: tl.tensor, norm: tl.tensor) -> tl.tensor:
    return tl.where(norm == 0, 0, g * (x / tl.where(norm == 0, 1, norm)))


@triton.jit
def power_slope(x: tl.tensor, g: tl.tensor, norm: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    is_flat = (x == 0) | (norm == 0)
    share = tl.abs(tl.where(is_flat, 1, x)) / tl.where(is_flat, 1, norm)
    return tl.where(is_flat, 0, g * _sign(x) * tl.exp(tl.log(share) * exponent))


@triton.jit
def peak_slope(x: tl.tensor, g: tl.tensor, peak: tl.tensor) -> tl.tensor:
    return tl.where((tl.abs(x) == peak) | (x != x), g * _sign(x), 0)
