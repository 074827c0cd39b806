"""Carries a `with` block over to the activation checkpoints that start inside it.

A checkpoint computes its function again in the backward pass, outside the block, and must then take
the same route.
"""

import threading
from collections.abc import Callable
from typing import Any

import torch

from tritensor.compat.checkpoints import running_checkpoints


class Block(threading.local):
    def __init__(self, name: str) -> None:
        self._mark = f"_tritensor_{name}"
        self._enclosing: list[list[Any]] = []
        """For each entry, the checkpoints around it. Those enter the block again by themselves."""

    def enter(self) -> None:
        if not torch.compiler.is_compiling():  # A compiler recomputes what it traced.
            self._enclosing.append([checkpoint for checkpoint, _ in running_checkpoints()])

    def exit(self) -> None:
        if not torch.compiler.is_compiling():
            self._enclosing.pop()

    def extend(self, decorator: Callable[[Any], Any]) -> None:
        """Have the running checkpoints recompute under `decorator`, which enters the block."""
        enclosing = self._enclosing[0] if self._enclosing else []
        for checkpoint, attribute in running_checkpoints():
            if checkpoint not in enclosing and not hasattr(checkpoint, self._mark):
                setattr(checkpoint, attribute, decorator(getattr(checkpoint, attribute)))
                setattr(checkpoint, self._mark, True)
