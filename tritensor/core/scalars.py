"""Takes a call's numbers in a form that caches can compare."""

import operator
from collections.abc import Iterable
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


def is_number(value: Any) -> bool:
    return isinstance(value, (int, float, np.number))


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
    # Dynamo could not trace the class, so `pytorch.dynamo` applies it.
    return plain if isinstance(plain, int) or is_dynamo_compiling() else ExactFloat(plain)


def integers(values: Iterable[Any], role: str) -> tuple[int, ...]:
    """Plain ints, which look-ups can tell from the floats and bools that equal them."""
    values = tuple(values)
    for value in values:
        # Dynamo can tell that a symbolic size is an int, but not what attributes it has.
        if isinstance(value, bool) or not (isinstance(value, int) or hasattr(value, "__index__")):
            raise TypeError(f"{role} must consist of ints, got {values}")
    return tuple(map(operator.index, values))
