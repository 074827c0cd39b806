"""Decides once for each kind of call whether to take it, and runs those that are taken."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from tritensor.api.accelerating import background, payoff, trials
from tritensor.api.accelerating.descriptions import Description, describe
from tritensor.api.accelerating.report import Reason
from tritensor.api.accelerating.substitutes import SUBSTITUTES, Substitute
from tritensor.compat import checkpoints
from tritensor.core import device as devices
from tritensor.core.tensors import one_device
from tritensor.engine import dispatch


@dataclass
class _Verdict:
    reason: Reason
    function: Callable[..., Any] = lambda: None
    is_recorded: bool = False
    compilation: background.Compilation | None = None


def attempt(
    substitute: Substitute, args: tuple[Any, ...], kwargs: dict[str, Any], wait: bool
) -> tuple[Reason, Any]:
    """The result if the call is taken. Otherwise nothing has been written."""
    try:
        verdict = _verdict(describe(substitute, args, kwargs))
    except NotImplementedError:
        return Reason.SUBCLASS, None
    if verdict.reason is not Reason.TAKEN:
        return verdict.reason, None
    # A checkpoint needs the same tensors saved both times, whatever modes and blocks have ended.
    if verdict.is_recorded and checkpoints.has_saved_tensors_hooks():
        return Reason.HOOKED, None
    if not wait and verdict.compilation:
        if verdict.is_recorded:
            return Reason.RECORDED, None
        if not verdict.compilation.poll():
            return Reason.COMPILING, None
    try:
        return Reason.TAKEN, verdict.function(*args, **kwargs)
    except torch.OutOfMemoryError:
        return Reason.NO_MEMORY, None
    except Exception:
        # An `out=` may overlap an operand, which says nothing about other such calls.
        verdict.reason = verdict.reason if "out" in kwargs else Reason.FAILED
        return Reason.FAILED, None


@dispatch.holds_plans
def _verdict(call: Description) -> _Verdict:
    try:
        device = one_device(spec.device for spec, _ in call.operands)
        gpu, trial = devices.describe(device), trials.run(call)
    except (RuntimeError, TypeError, ValueError, IndexError):
        return _Verdict(Reason.UNSERVED)
    is_recorded = any(operand.is_recorded for operand in call.operands)
    pays = partial(payoff.pays, SUBSTITUTES[call.overload], trial.problems, is_recorded, gpu)
    if not (trial.problems and (call.is_required or pays())):
        return _Verdict(Reason.AS_FAST)
    # Repeatable bits come first, so such a call waits.
    compilation = None if call.is_required else background.Compilation(call, trial.problems, device)
    return _Verdict(Reason.TAKEN, trial.function, is_recorded, compilation)
