"""Autocast, as for torch's operation of the same name. torch's lists differ by device."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor import dispatch
from tritensor.contraction.call import pairings
from tritensor.contraction.call.steps import ContractionCall
from tritensor.operation import Form
from tritensor.reduction.call.steps import ReductionCall
from tritensor.runtime.device import INTERPRETED

KERNEL_DEVICE = "cpu" if INTERPRETED else "cuda"
CAST_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_IN_FLOAT32 = {"cuda": ("sum", "prod", "logsumexp", "vector_norm"), "cpu": ("prod",)}
_TENSORDOTS = (pairings.of_tensordot, pairings.of_contract)


def cast(call: Any, inputs: Sequence[Tensor]) -> tuple[tuple[Any, ...], Sequence[Tensor]]:
    """The call's arguments and inputs under autocast. One with `dtype=` stays as it is."""
    device = inputs[0].device.type if inputs else ""
    if device == "meta" and dispatch.interceptor.get():  # They stand in for real tensors.
        device = KERNEL_DEVICE
    if device not in _IN_FLOAT32 or not torch.is_autocast_enabled(device) or call.dtype:
        return call, inputs
    if isinstance(call, ReductionCall):
        widens = len(call.wanted) == 1 and call.wanted[0] in _IN_FLOAT32[device]
        loaded = [own.dtype for own in inputs[: len(inputs) - call.masked]]
        if widens and {*loaded, call.mapped_dtype(loaded)} <= {*CAST_DTYPES, None}:
            call = call._replace(dtype=torch.float32)
        return call, inputs
    count = len(inputs) - call.extras
    dtype = _operand_dtype(call, inputs[:count], device)
    operands = [
        own.to(dtype) if dtype and own.dtype in CAST_DTYPES else own for own in inputs[:count]
    ]
    return call, [*operands, *inputs[count:]]


def _operand_dtype(
    call: ContractionCall, operands: Sequence[Tensor], device: str
) -> torch.dtype | None:
    lower = torch.get_autocast_dtype(device)
    if device == "cuda":
        is_wide = any(own.dtype == torch.float32 for own in operands)
        return torch.float32 if call.pairing in _TENSORDOTS and is_wide else lower
    # On the CPU, torch casts only the matrix products that it turns these functions into.
    equation = call.pairing(call.axes, [Form.of(own).shape for own in operands])
    return lower if equation.contracts or call.pairing is not pairings.of_einsum else None
