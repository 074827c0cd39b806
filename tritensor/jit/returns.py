"""Finds the dtype that a user's function returns, by running Triton's front end on it."""

import functools
import warnings

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tritensor.core import dtypes
from tritensor.core.device import INTERPRETED, WARP_SIZE
from tritensor.jit.elements import Element, convert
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
def _report(real: tl.dtype, parts: int) -> None:
    raise _Returned(real, parts)


@triton.jit
def _kernel(CALL: tl.constexpr) -> None:
    arguments: tl.tuple = ()
    for i in tl.static_range(len(CALL.arguments)):
        arguments += (convert(tl.full((2, 2, 2, 2), 1, tl.int32), static(CALL.arguments[i])),)
    result = CALL.function(*arguments)
    if isinstance(result, tl.tensor):
        _report(result.dtype, 1)
    else:
        _report(result[0].dtype, len(result))


@functools.lru_cache(1024)
def returned_dtype(function: triton.JITFunction, arguments: tuple[torch.dtype, ...]) -> torch.dtype:
    """A pair counts as a complex number."""
    call = _Call(function, tuple(map(Element, arguments)))
    try:
        if INTERPRETED:
            with warnings.catch_warnings(action="ignore"):
                _kernel[1,](call)
        else:
            triton.compile(ASTSource(_kernel, {"CALL": "constexpr"}, {"CALL": call}), _TARGET)
    except triton.TritonError as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, _Returned):
            cause = cause.__cause__ or cause.__context__
        if cause is None:
            raise
        real, parts = cause.args
    if parts > 2:
        raise TypeError(f"{function.__name__} returns {parts} values, but a map must return one")
    dtype = _DTYPES.get(real, torch.float32)
    return dtypes.promote(dtype, torch.complex64) if parts == 2 else dtype
