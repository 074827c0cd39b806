"""Finds the activation checkpoints that are running. torch offers no hook for that."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import checkpoint

_REENTRANT = checkpoint.CheckpointFunction.forward.__code__
_top_hooks = torch._C._autograd._top_saved_tensors_default_hooks  # type: ignore[attr-defined]


def has_saved_tensors_hooks() -> bool:
    return _top_hooks(True) is not None


def is_recomputing() -> bool:
    """Whether a checkpoint that is not reentrant is running its function again."""
    hooks = _top_hooks(True)
    name = getattr(hooks[0], "__qualname__", "") if hooks else ""
    return name.startswith(checkpoint._recomputation_hook.__name__)


def running_checkpoints() -> Iterator[tuple[Any, str]]:
    """Each checkpoint's state, and the name under which that holds the function to run again."""
    hooks = _top_hooks(True)
    cells = getattr(hooks[0], "__closure__", None) if hooks else None
    for cell in cells or ():
        if isinstance(cell.cell_contents, checkpoint._CheckpointFrame):
            yield cell.cell_contents, "recompute_fn"
    frame = None if torch._C._is_fwd_grad_enabled() else inspect.currentframe()
    while frame is not None:  # Forward mode is off inside an autograd.Function.
        if frame.f_code is _REENTRANT:
            yield frame.f_locals["ctx"], "run_function"
        frame = frame.f_back
