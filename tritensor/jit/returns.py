"""Finds the dtype that a user's function returns, by running Triton's front end on it."""

import functools
import warnings

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tritensor.compat.triton_internals import cause_of
from tritensor.core import dtypes
from tritensor.core.device import INTERPRETED, WARP_SIZE
from tritensor.core.operation import Dtypes
from tritensor.jit.elements import Element, as_parts, convert
from tritensor.jit.static import Static, static

_TARGET = GPUTarget("cuda", 90, WARP_SIZE)  # No code is made for it.
_DTYPES = {tl.int1: torch.bool} | {
    storage: dtype
    for dtype, storage in dtypes.STORAGE.items()
    if dtype not in (torch.bool, *dtypes.FLOAT8) and not dtype.is_complex
}


class _Call(Static):
    function: triton.JITFunction
    arguments: tuple[Element, ...]


class _Returned(Exception):
    """Carries the answer out of the compiler, which then has no more to do."""


@triton.constexpr_function
def _report(parts: tl.tuple) -> None:
    raise _Returned(*[part.dtype for part in parts])


@triton.jit
def _kernel(CALL: tl.constexpr) -> None:
    arguments: tl.tuple = ()
    for i in tl.static_range(len(CALL.arguments)):
        arguments += (convert(tl.full((2, 2, 2, 2), 1, tl.int32), static(CALL.arguments[i])),)
    _report(as_parts(CALL.function(*arguments)))


@functools.lru_cache(1024)
def returned_dtypes(function: triton.JITFunction, arguments: Dtypes) -> Dtypes:
    """One for each tensor that it returns."""
    call = _Call(function, tuple(map(Element, arguments)))
    try:
        if INTERPRETED:
            with warnings.catch_warnings(action="ignore"):
                _kernel[1,](call)
        else:
            triton.compile(ASTSource(_kernel, {"CALL": "constexpr"}, {"CALL": call}), _TARGET)
    except triton.TritonError as error:
        return tuple(_DTYPES.get(part, torch.float32) for part in cause_of(error, _Returned).args)
    raise AssertionError("the kernel reports, or fails to compile")
