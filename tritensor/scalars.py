"""Takes a call's numbers in a form that caches can compare."""

from typing import Any

import numpy as np
import torch
from torch.compiler import is_dynamo_compiling


class ExactFloat(float):
    """`==` compares bits, as a cache must. Every other operator, `!=` included, is a float's."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExactFloat) and self.hex() == other.hex()

    def __hash__(self) -> int:
        return hash(self.hex())


def number(value: Any, role: str) -> float:
    """A tensor is read at every call, as torch reads one that is given for a number."""
    if type(value) is int:
        return value
    if isinstance(value, torch.Tensor):
        if value.numel() != 1:
            raise TypeError(f"{role} must be one number, got a tensor of shape {(*value.shape,)}")
        if value.requires_grad and torch.is_grad_enabled():
            raise RuntimeError(f"{role} is read as a number and gets no gradient: detach it")
    plain = value.item() if isinstance(value, (torch.Tensor, np.generic, np.ndarray)) else value
    if not isinstance(plain, (int, float)):
        raise TypeError(f"{role} must be a real number, got {value!r}")
    # Dynamo could not trace the class, so `integration.dynamo` applies it.
    return plain if isinstance(plain, int) or is_dynamo_compiling() else ExactFloat(plain)


def optional(value: Any, role: str) -> float | None:
    return None if value is None else number(value, role)
