"""What a derivative knows of the operation that it differentiates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C._functorch import is_batchedtensor, is_legacy_batchedtensor
from torch.autograd import forward_ad

from tritensor.operation import Apply


class Metadata(NamedTuple):
    """Known even of an input that is not saved. Sizes and strides may be symbolic."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class Record(NamedTuple):
    operation: Any
    inputs: list[Any]
    """Tensors, or None where the derivative has no need of them, or no longer has."""
    results: Sequence[Any]
    metadata: Sequence[Metadata]
    apply: Apply
    """Runs further operations, differentiably."""


class MissingDerivativeError(RuntimeError):
    def __init__(self, function: str, remedy: str) -> None:
        super().__init__(
            f"an input requires grad, but {function} has no derivative: {remedy}, or call it "
            "under torch.no_grad()"
        )


def is_recorded(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd, backward or forward, follows what is computed from these tensors."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    return forward_ad._current_level >= 0 and any(map(_has_tangent, tensors))


def _has_tangent(tensor: Tensor) -> bool:
    # A tensor of vmap cannot be unpacked. The one that it wraps is asked in its turn.
    is_batched = is_batchedtensor(tensor) or is_legacy_batchedtensor(tensor)
    return not is_batched and forward_ad.unpack_dual(tensor).tangent is not None


def in_kind_of(gradient: Tensor, dtype: torch.dtype) -> Tensor:
    """A real tensor's gradient is real. Autograd itself sees to the precision."""
    return gradient.real if gradient.is_complex() and not dtype.is_complex else gradient
