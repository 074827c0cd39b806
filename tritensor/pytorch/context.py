"""What is in force around a call, and so which layers of torch must see it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tritensor.compat import torch_internals
from tritensor.compat.torch_internals import has_dispatch_mode, has_forward_mode, has_transform
from tritensor.core.tensors import TensorSpec, spec_of
from tritensor.engine.dispatch import interceptor

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def is_watched() -> bool:
    """Whether anything but backward autograd may need to see an operation on plain tensors."""
    return bool(has_dispatch_mode() or has_transform() or has_forward_mode() or interceptor.get())


def plain_specs(tensors: Sequence[Any]) -> tuple[TensorSpec, ...] | None:
    """None unless all are plain tensors with data."""
    specs: tuple[TensorSpec, ...] = ()
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES or tensor.is_meta:
            return None
        try:
            specs += (spec_of(tensor),)
        except NotImplementedError:  # It may wrap another, as a batched gradient does.
            return None
    return specs


def is_traced(tensors: Sequence[Tensor]) -> bool:
    """Whether torch's dispatcher must see what is done: for a mode, or tensors with no data."""
    if interceptor.get() and any(tensor.is_meta for tensor in tensors):
        return False  # They stand in for real ones.
    if has_dispatch_mode() or torch_internals.is_before_dispatch():
        return True
    return any(
        tensor.is_meta
        or type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
        or torch_internals.is_functional(tensor)
        for tensor in tensors
    )


def is_recorded(tensors: Sequence[Tensor]) -> bool:
    """Whether autograd, backward or forward, follows what is computed from these tensors."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
        return True
    return has_forward_mode() and any(map(_has_tangent, tensors))


def _has_tangent(tensor: Tensor) -> bool:
    # A tensor of vmap cannot be unpacked. The one that it wraps is asked in its turn.
    if torch_internals.is_batched(tensor) or torch_internals.is_legacy_batched(tensor):
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None
