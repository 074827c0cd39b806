"""The dtypes that tritensor serves, and the dtype in which each is worked on."""

import torch
import triton.language as tl

FLOAT8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_UNMIXED = (*FLOAT8, torch.uint16, torch.uint32, torch.uint64)

# What a kernel's pointer points at. Triton has no complex types, and older GPUs no float8, so
# those are read as bits, or as two reals.
STORAGE: dict[torch.dtype, tl.dtype] = {
    torch.bool: tl.uint8,
    torch.uint8: tl.uint8,
    torch.int8: tl.int8,
    torch.uint16: tl.uint16,
    torch.int16: tl.int16,
    torch.uint32: tl.uint32,
    torch.int32: tl.int32,
    torch.uint64: tl.uint64,
    torch.int64: tl.int64,
    torch.float8_e4m3fn: tl.uint8,
    torch.float8_e5m2: tl.uint8,
    torch.float16: tl.float16,
    torch.bfloat16: tl.bfloat16,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
    torch.complex64: tl.uint64,
    torch.complex128: tl.float64,
}


def require_served(dtype: torch.dtype) -> None:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"dtype must be a torch.dtype, got {dtype!r}")
    if dtype not in STORAGE:
        served = ", ".join(map(name, STORAGE))
        raise NotImplementedError(f"tritensor does not serve {dtype}; it serves {served}")


def name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_integral(dtype: torch.dtype) -> bool:
    """Whether `dtype` is an integer or bool."""
    return not (dtype.is_floating_point or dtype.is_complex)


def working(dtype: torch.dtype) -> torch.dtype:
    """The dtype of at least 32 bits that holds every value of `dtype` in registers."""
    if dtype == torch.uint32:
        return torch.int64
    if dtype.itemsize >= 4:
        return dtype
    return torch.float32 if dtype.is_floating_point else torch.int32


def arithmetic(dtype: torch.dtype) -> torch.dtype:
    """The dtype of a sum of `dtype` values."""
    if is_integral(dtype):
        return torch.int64
    return torch.float32 if dtype in FLOAT8 else dtype


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which a sum of `dtype` values is carried."""
    return working(arithmetic(dtype))


def promote(*dtypes: torch.dtype) -> torch.dtype:
    """torch's common dtype. One that torch cannot mix with another counts as its sum's there."""
    common, *others = dict.fromkeys(dtypes)
    for other in others:
        pair = [arithmetic(dtype) if dtype in _UNMIXED else dtype for dtype in (common, other)]
        common = torch.promote_types(*pair)
    return common
