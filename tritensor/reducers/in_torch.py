"""Runs a derivative's formula as torch operations."""

import functools
import math
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def _largest_exponent(dtype: torch.dtype) -> int:
    """The largest for which a power of two and its inverse are both normal numbers."""
    return -round(math.log2(torch.finfo(dtype).smallest_normal))


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    most = _largest_exponent(x.dtype)
    exponent = x.detach().abs().log2().floor().nan_to_num().clamp(-most, most)
    return x * torch.exp2(-exponent), exponent


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    most = _largest_exponent(x.dtype)
    exponent = exponent.clamp(-3 * most, 3 * most)
    third = (exponent / 3).round()
    return x * third.exp2() * third.exp2() * (exponent - 2 * third).exp2()


# Their kernels' forms work on bits, or on real numbers alone.
_TWINS: dict[str, Callable[..., Any]] = {
    "sign": torch.sgn,
    "divide": torch.div,
    "frexp": _frexp,
    "ldexp": _ldexp,
}


@functools.cache
def in_torch(formula: triton.JITFunction) -> Callable[..., Tensor]:
    code, scope = formula.fn.__code__, formula.fn.__globals__

    def twin(value: Any) -> Any:
        if isinstance(value, triton.KernelInterface):
            return _TWINS.get(value.__name__) or in_torch(value)
        return torch if value is tl else value.value if isinstance(value, tl.constexpr) else value

    return FunctionType(code, scope | {k: twin(scope[k]) for k in code.co_names if k in scope})
