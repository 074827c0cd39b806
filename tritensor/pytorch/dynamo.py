"""Puts a call into a `torch.compile` graph as one node, for the later stages to trace through.

Dynamo traces all of this but `_text`, and guards the graph on what it reads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from tritensor.compat.dynamo_internals import guarded_text
from tritensor.core.scalars import ExactFloat
from tritensor.engine import serial
from tritensor.jit.pinning import pinned
from tritensor.pytorch.autograd import REFUSES_OUT
from tritensor.pytorch.execution import copy_into
from tritensor.pytorch.library import text_of

_SPELLED = "tritensor:"


def call_in_graph(
    kind: Callable[..., Any],
    arguments: tuple[Any, ...],
    inputs: Sequence[Tensor],
    out: Any,
    is_invariant: bool,
) -> Sequence[Tensor]:
    text = _text(kind, _specialised(arguments), is_invariant, out is None)
    results = torch.ops.tritensor.call.default(list(inputs), text)
    if out is None:
        return results
    out = out if isinstance(out, (list, tuple)) else [out]
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*results, *out)):
        raise RuntimeError(REFUSES_OUT)
    return copy_into(out, results)


def spelled(value: Any) -> str:
    """Stands for a value that Dynamo cannot hand over, or cannot guard on."""
    return guarded_text(value, _spell)


def _spell(value: Any) -> str:
    """A guard asks at every call of the compiled function."""
    return _SPELLED + text_of(ExactFloat(value) if isinstance(value, float) else pinned(value))


def _specialised(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple([_specialised(item) for item in argument])
    if isinstance(argument, float) and argument == 0:
        return spelled(argument)
    return guard_scalar(argument) if isinstance(argument, (int, float)) else argument


@torch.compiler.assume_constant_result
def _text(*call: Any) -> str:
    return serial.dumps(_unspelled(call))


def _unspelled(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_unspelled, argument))
    is_spelled = isinstance(argument, str) and argument.startswith(_SPELLED)
    return serial.loads(argument.removeprefix(_SPELLED)) if is_spelled else argument
