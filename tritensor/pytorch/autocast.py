"""Autocast, as for torch's operation of the same name. A kind of call may have a rule."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tritensor.core.device import INTERPRETED
from tritensor.core.operation import Call, under_autocast
from tritensor.core.tensors import concrete_shape
from tritensor.engine import dispatch

KERNEL_DEVICE = "cpu" if INTERPRETED else "cuda"


def cast(
    kind: Callable[..., Call], arguments: tuple[Any, ...], inputs: Sequence[Tensor]
) -> tuple[tuple[Any, ...], Sequence[Tensor]]:
    """The call's arguments and inputs under autocast."""
    device = inputs[0].device.type if inputs else ""
    if device == "meta" and dispatch.interceptor.get():  # They stand in for real tensors.
        device = KERNEL_DEVICE
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return arguments, inputs
    shapes = tuple([concrete_shape(tensor.shape) for tensor in inputs])
    dtypes = tuple([tensor.dtype for tensor in inputs])
    lower = torch.get_autocast_dtype(device)
    arguments, wanted = _rule(kind, arguments, shapes, dtypes, device, lower)
    return arguments, inputs if wanted == dtypes else [*map(Tensor.to, inputs, wanted)]


@functools.lru_cache(dispatch.CACHED_CALLS)
def _rule(kind: Callable[..., Call], arguments: tuple[Any, ...], *setting: Any) -> Any:
    return under_autocast(kind(*arguments), *setting)
