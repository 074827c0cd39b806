"""Puts kernels in front of torch's own, and gives each call to tritensor or back to torch.

The dispatcher has one table for all threads, so each kernel first asks whether its thread is in a
block. Changing the table takes milliseconds, so it is put back only after some calls outside any.
"""

import contextlib
import threading
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.compiler import is_compiling

from tritensor.api.accelerating import verdicts
from tritensor.api.accelerating.report import Reason
from tritensor.api.accelerating.substitutes import SUBSTITUTES, Substitute
from tritensor.compat import checkpoints as running
from tritensor.compat.dispatcher import Kernel, Overrides, backward_pass, set_grad_enabled
from tritensor.pytorch import checkpoints, invariance
from tritensor.pytorch.autocast import KERNEL_DEVICE
from tritensor.pytorch.context import is_watched

_IDLE_CALLS = 256
_BACKEND = KERNEL_DEVICE.upper()
_AUTOGRAD = f"Autograd{_BACKEND}"


class _Entry(NamedTuple):
    outer: Any
    """The block around this one, or None."""
    backward_pass: int
    undo: contextlib.ExitStack


class _Thread(threading.local):
    def __init__(self) -> None:
        self.block: Any = None
        self.entries: list[_Entry] = []


class _Table:
    def __init__(self) -> None:
        self._overrides, self._lock = Overrides(), threading.Lock()
        self._blocks = self._idle_calls = 0

    def hold(self) -> None:
        with self._lock:
            self._blocks, self._idle_calls = self._blocks + 1, 0
            if not self._overrides:
                self._fill()

    def _fill(self) -> None:
        for overload, substitute in SUBSTITUTES.items():
            # It comes apart here, except in inference mode. This goes first, since torch stops
            # taking an operator apart for autograd once a back end has a kernel for it.
            if substitute.is_composite:
                self._overrides.add(overload, _AUTOGRAD, partial(_kernel, substitute, True))
            self._overrides.add(overload, _BACKEND, partial(_kernel, substitute, False))

    def release(self) -> None:
        with self._lock:
            self._blocks -= 1

    def note_idle_call(self) -> None:
        self._idle_calls += not self._blocks
        if self._idle_calls >= _IDLE_CALLS:
            with self._lock:
                if not self._blocks:
                    self._overrides.clear()


_thread, _table, _checkpoints = _Thread(), _Table(), checkpoints.Block("accelerate")


def enter(block: Any) -> None:
    _table.hold()
    _checkpoints.enter()
    undo = contextlib.ExitStack()
    # On autograd's own threads, a backward pass could not be told from another thread's.
    undo.enter_context(torch.autograd.set_multithreading_enabled(False))
    _thread.entries.append(_Entry(_thread.block, backward_pass(), undo))
    _thread.block = block


def leave() -> None:
    _thread.block, _, undo = _thread.entries.pop()
    undo.close()
    _checkpoints.exit()
    _table.release()


def _kernel(substitute: Substitute, records: bool, torchs: Kernel) -> Kernel:
    """Unless it `records`, autograd has dealt with the call already."""
    signature, setting = substitute.signature, invariance.setting

    def kernel(*args: Any, **kwargs: Any) -> Any:
        if (block := _thread.block) is None or (records and is_compiling()):
            _table.note_idle_call()
            return torchs(*args, **kwargs)
        try:
            ruled_out, counts = block.tallies[substitute, signature(*args)]
        except TypeError:  # A tracer's sizes are symbols.
            return torchs(*args, **kwargs)
        if ruled_out and not (setting.is_on or (substitute.is_atomic and substitute.is_required)):
            counts[ruled_out] += 1
            return torchs(*args, **kwargs)
        had_grad = torch.is_grad_enabled()
        set_grad_enabled(had_grad and records)
        try:
            reason, result = _obstacle() or verdicts.attempt(substitute, args, kwargs, block.wait)
        finally:
            set_grad_enabled(had_grad)
        counts[reason] += 1
        if reason is not Reason.TAKEN:
            return torchs(*args, **kwargs)
        _checkpoints.extend(block)
        return result

    return kernel


def _obstacle() -> tuple[Reason, None] | None:
    if is_watched():
        return Reason.WATCHED, None
    if running.is_recomputing() and backward_pass() != _thread.entries[-1].backward_pass:
        return Reason.RECOMPUTED, None
    return None
