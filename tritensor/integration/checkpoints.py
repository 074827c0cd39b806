"""Carries a `with` block over to the activation checkpoints that start inside it.

A checkpoint computes its function again in the backward pass, outside the block, and must then take
the same route. torch offers no hook for that, so this reads the checkpoints' own state.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import checkpoint

_REENTRANT = checkpoint.CheckpointFunction.forward.__code__


class Block(threading.local):
    def __init__(self, name: str) -> None:
        self._mark = f"_tritensor_{name}"
        self._enclosing: list[list[Any]] = []
        """For each entry, the checkpoints around it. Those enter the block again by themselves."""

    def enter(self) -> None:
        if not torch.compiler.is_compiling():  # A compiler recomputes what it traced.
            self._enclosing.append([own for own, _ in _running()])

    def exit(self) -> None:
        if not torch.compiler.is_compiling():
            self._enclosing.pop()

    def extend(self, decorator: Callable[[Any], Any]) -> None:
        """Have the running checkpoints recompute under `decorator`, which enters the block."""
        enclosing = self._enclosing[0] if self._enclosing else []
        for own, attribute in _running():
            if own not in enclosing and not hasattr(own, self._mark):
                setattr(own, attribute, decorator(getattr(own, attribute)))
                setattr(own, self._mark, True)


def _running() -> Iterator[tuple[Any, str]]:
    """Each checkpoint's state, and the name under which that holds the function to run again."""
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)  # type: ignore[attr-defined]
    cells = getattr(hooks[0], "__closure__", None) if hooks else None
    for cell in cells or ():
        if isinstance(cell.cell_contents, checkpoint._CheckpointFrame):
            yield cell.cell_contents, "recompute_fn"
    frame = None if torch._C._is_fwd_grad_enabled() else inspect.currentframe()
    while frame is not None:  # Forward mode is off inside an autograd.Function.
        if frame.f_code is _REENTRANT:
            yield frame.f_locals["ctx"], "run_function"
        frame = frame.f_back
