"""The route of every public call: the short one for plain tensors, or else the long one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
    is_grad_enabled,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from tritensor import dispatch
from tritensor.dispatch import interceptor, shortcut
from tritensor.integration import autocast, autograd, dlpack, invariance, library
from tritensor.integration.invariance import setting
from tritensor.operands import is_sharded, is_traced, signature
from tritensor.operation import Form, run_steps

PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def call(
    kind: Callable[..., Any], arguments: tuple[Any, ...], inputs: Sequence[Tensor], out: Any
) -> Sequence[Tensor]:
    """The results of `kind(*arguments)`, which a warm call does not take the time to build."""
    if is_dynamo_compiling():
        from tritensor.integration import dynamo  # Importing Dynamo takes a second.

        return dynamo.call(kind, arguments, inputs, out, setting.is_on)
    has_mode = _is_torch_function_mode_enabled()
    if has_mode and all(type(own) in PLAIN_TYPES for own in inputs) and not is_traced(()):
        with torch._C.DisableTorchFunction():  # A default device would see each query of a tensor.
            return call(kind, arguments, inputs, out)
    if is_invariant := setting.is_on:
        invariance.block.extend(invariance.batch_invariant())
    if not (
        out is not None
        or has_mode
        or _is_any_autocast_enabled()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or interceptor.get()
    ):
        key = [kind, arguments, is_invariant]
        for tensor in inputs:
            if type(tensor) not in PLAIN_TYPES or (tensor.requires_grad and is_grad_enabled()):
                break
            key.append(signature(tensor))
        else:
            if launch := shortcut(*key):
                return launch(inputs, None)
    return long_route(kind, arguments, inputs, out, is_invariant)


def long_route(
    kind: Callable[..., Any],
    arguments: tuple[Any, ...],
    inputs: Sequence[Tensor],
    out: Any,
    is_invariant: bool,
) -> Sequence[Tensor]:
    inputs = [dlpack.as_tensor(own) for own in inputs]
    if out is not None:
        out = [dlpack.as_writable(own) for own in (out if isinstance(out, list | tuple) else [out])]
    elif _is_any_autocast_enabled():
        arguments, inputs = autocast.cast(kind(*arguments), inputs)
    steps = dispatch.steps_of(kind, arguments, tuple(map(Form.of, inputs)), is_invariant)
    results = run_steps(steps, autograd.apply, inputs, out)
    # Its backward pass moves each gradient to the result's placement, so that no input must move.
    return [
        own.redistribute(placements=own.placements)  # type: ignore[attr-defined]
        if type(own) is not Tensor and own.requires_grad and is_sharded(own)
        else own
        for own in results
    ]


def _with_autograd(inputs: list[Tensor], name: str) -> list[Tensor]:
    """For a graph that holds the operator itself, as an exported one does."""
    return list(autograd.apply(library.named(name), inputs))


library.LIBRARY.impl("run", _with_autograd, "Autograd")
