"""Gives every operation both modes of autograd, and vmap."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from tritensor.compat import torch_internals
from tritensor.compat.torch_internals import has_transform, is_legacy_batched
from tritensor.core import dtypes
from tritensor.core.graph import Out
from tritensor.core.operation import Operation, in_kind_of
from tritensor.core.tensors import spec_of, traced_spec_of
from tritensor.engine import dispatch
from tritensor.pytorch import warm
from tritensor.pytorch.context import is_recorded
from tritensor.pytorch.execution import execute
from tritensor.pytorch.nodes import Node
from tritensor.runtime.launcher import Runner

REFUSES_OUT = (
    "out= does not support autograd or torch.func, but a tensor of the call requires grad or is "
    "being transformed"
)


def apply(operation: Operation, inputs: Sequence[Tensor], out: Out = None) -> Sequence[Tensor]:
    """The results of an operation, as autograd and `torch.func` would have them."""
    is_transformed = has_transform() and not torch_internals.only_functionalizes()
    if any(map(is_legacy_batched, inputs)):
        return _apply_to_batched_gradients(operation, inputs)
    if not (is_transformed or is_recorded([*inputs, *(out or ())])):
        return execute(operation, inputs, out)

    input_dtypes = tuple(tensor.dtype for tensor in inputs)
    recording = operation.recording(input_dtypes)
    if recording is None and not is_transformed and not is_recorded(out or ()):
        return execute(operation, [tensor.detach() for tensor in inputs], out)
    if out is not None:
        raise RuntimeError(REFUSES_OUT)
    if recording is not None and is_recorded(inputs):
        operation.require_derivative(input_dtypes)
    operation, shown = recording or (operation, None)
    if is_transformed:
        return _Function.apply(operation, *inputs)[:shown]
    alive = map(torch_internals.without_dead_wrapper, inputs)
    return _apply_untransformed(operation, *alive)[:shown]


def apply_to_plain(operation: Operation, inputs: Sequence[Tensor], out: None) -> Sequence[Tensor]:
    """`apply`, for plain tensors in grad mode, where nothing else watches."""
    wanted = tuple([tensor.requires_grad for tensor in inputs])
    return prepare(operation, tuple(map(spec_of, inputs)), wanted)(inputs, None)


@dispatch.holds_plans
def prepare(operation: Operation, specs: dispatch.Specs, wanted: tuple[bool, ...]) -> Runner:
    """`apply_to_plain` for inputs with these specs, of which the wanted ones require grad."""
    input_dtypes = tuple([spec.dtype for spec in specs])
    if True not in wanted or (recording := operation.recording(input_dtypes)) is None:
        return dispatch.prepare(operation, specs, None)
    operation.require_derivative(input_dtypes)
    operation, shown = recording
    prepared = Node(operation, specs, wanted, apply), dispatch.prepare(operation, specs, None)
    return lambda inputs, out: _apply_prepared(prepared, *inputs)[:shown]


def _backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    if is_dynamo_compiling():  # Compiled autograd would trace the planning and the launches.
        return torch.compiler.disable(_backward)(ctx, *gradients)
    node, values = ctx.node, [*ctx.saved_tensors]
    ctx.maybe_clear_saved_tensors()  # Unless the graph is kept, the list now owns them.
    present: tuple[bool, ...] = ()
    for gradient in gradients:
        present += (gradient is not None,)
        if gradient is not None:
            values.append(gradient)
    run = warm.find((node, present), values) or node.gradient_function(values, present)
    return None, *run(values)


class _Prepared(torch.autograd.Function):
    """For plain tensors. torch.func needs `setup_context`, which costs microseconds."""

    @staticmethod
    def forward(ctx: Any, prepared: tuple[Node, Runner], *inputs: Tensor) -> tuple[Tensor, ...]:
        node, run = prepared
        results = (*run(inputs, None),)
        node.save(ctx, inputs + results)
        return results

    backward = staticmethod(_backward)


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(execute(operation, inputs, None))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        operation, *inputs = arguments
        specs, wanted = [*map(traced_spec_of, inputs)], ctx.needs_input_grad[1:]
        Node(operation, specs, wanted, apply).save(ctx, (*inputs, *results))
        if torch_internals.has_forward_mode():  # A checkpoint that stops early never frees these.
            ctx.save_for_forward(*inputs, *results)

    backward = staticmethod(_backward)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # With forward mode off, an enclosing `jvp` would silently get zeros.
        with torch_internals.with_forward_mode():
            primals = [*map(torch_internals.primal, ctx.saved_tensors)]
            pushed = ctx.node.push_forward(primals, tangents)
            return tuple(map(_tangent_of, primals[len(tangents) :], pushed))

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], operation: Operation, *inputs: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        pairs = zip(inputs, axes[1:], strict=True)
        batches = [t[None] if axis is None else t.movedim(axis, 0) for t, axis in pairs]
        return tuple(apply(*operation.batched(batches))), 0


_apply_prepared, _apply_untransformed = map(
    torch_internals.untransformed_apply, (_Prepared, _Function)
)


def _tangent_of(result: Tensor, tangent: Tensor | None) -> Tensor | None:
    if dtypes.is_integral(result.dtype):
        return None
    if tangent is None:
        return torch.zeros_like(result)
    return in_kind_of(tangent, result.dtype).to(result.dtype)


def _apply_to_batched_gradients(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`is_grads_batched` and `vectorize` use an older vmap, which asks no Function for its rule."""
    batches = torch_internals.from_legacy_batches(inputs)
    if any(map(is_legacy_batched, batches)):
        raise NotImplementedError("batched gradients cannot be nested; use torch.func.vmap")
    return torch_internals.to_legacy_batches(apply(*operation.batched(batches)))
