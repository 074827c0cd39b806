"""The one `autograd.Function`, which gives every operation both modes of autograd and vmap."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tritensor.contraction.problem.operation import Contract
from tritensor.derivatives import contractions, reductions
from tritensor.derivatives.record import Metadata, Record, is_recorded
from tritensor.integration.execution import execute
from tritensor.operation import Operation, Out
from tritensor.reduction.problem.operation import Reduce

_RULES: dict[type, Any] = {Reduce: reductions, Contract: contractions}
_OUTERMOST_LEVEL = 1


def apply(operation: Operation, inputs: Sequence[Tensor], out: Out = None) -> Sequence[Tensor]:
    """The results of an operation, as autograd and `torch.func` would have them."""
    is_transformed = torch._C._are_functorch_transforms_active() and not _only_functionalizes()
    if any(map(torch._C._functorch.is_legacy_batchedtensor, inputs)):
        return _apply_to_batched_gradients(operation, inputs)
    if not (is_transformed or is_recorded([*inputs, *(out or ())])):
        return execute(operation, inputs, out)

    rules = _RULES[type(operation)]
    recorded = rules.recorded(operation)
    if recorded is None and not is_transformed and not is_recorded(out or ()):
        return execute(operation, [tensor.detach() for tensor in inputs], out)
    if out is not None:
        raise RuntimeError(
            "out= does not support autograd or torch.func, but a tensor of the call requires grad "
            "or is being transformed"
        )
    if recorded is not None and is_recorded(inputs):
        rules.check(operation, inputs)
    operation, shown = recorded or (operation, None)
    if is_transformed:
        results = _Function.apply(operation, *inputs)
    else:
        # `Function.apply` inspects the signature at every call, which takes longer than the rest.
        inputs = [torch._C._functorch.unwrap_if_dead(tensor) for tensor in inputs]
        results = super(torch.autograd.Function, _Function).apply(operation, *inputs)  # type: ignore[misc]
    return results if shown is None else [results[i] for i in shown]


def _only_functionalizes() -> bool:
    """torch cannot functionalize a Function, but it can the operator below it."""
    kinds = {own.key() for own in torch._C._functorch.get_interpreter_stack()}
    return kinds == {torch._C._functorch.TransformType.Functionalize}


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(operation: Operation, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(execute(operation, inputs, None))

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], results: tuple[Tensor, ...]) -> None:
        operation, *inputs = arguments
        ctx.operation, ctx.rules = operation, _RULES[type(operation)]
        ctx.input_metadata = [Metadata(own.shape, own.stride(), own.dtype) for own in inputs]
        of_inputs, of_results = ctx.rules.needed(operation, ctx.needs_input_grad[1:])
        pairs = zip((*inputs, *results), of_inputs + of_results, strict=True)
        ctx.save_for_backward(*[tensor if is_needed else None for tensor, is_needed in pairs])
        if forward_ad._current_level >= 0:  # A checkpoint that stops early never releases these.
            ctx.save_for_forward(*inputs, *results)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        record = _record(ctx, ctx.saved_tensors)
        ctx.maybe_clear_saved_tensors()  # Unless the graph is kept, the record now owns them.
        return None, *ctx.rules.pull_back(record, gradients, ctx.needs_input_grad[1:])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        # torch turns forward mode off here, so an enclosing `jvp` would silently get zeros.
        with forward_ad._set_fwd_grad_enabled(True):
            primals = [torch._unpack_dual(own, 0)[0] for own in ctx.saved_tensors]
            return tuple(ctx.rules.push_forward(_record(ctx, primals), tangents))

    @staticmethod
    def vmap(
        info: Any, axes: tuple[Any, ...], operation: Operation, *inputs: Tensor
    ) -> tuple[tuple[Tensor, ...], int]:
        pairs = zip(inputs, axes[1:], strict=True)
        batches = [own[None] if axis is None else own.movedim(axis, 0) for own, axis in pairs]
        return tuple(apply(*operation.batched(batches))), 0


def _record(ctx: Any, saved: Sequence[Tensor | None]) -> Record:
    count = len(ctx.input_metadata)
    return Record(ctx.operation, list(saved[:count]), saved[count:], ctx.input_metadata, apply)


def _apply_to_batched_gradients(operation: Operation, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`is_grads_batched` and `vectorize` use an older vmap, which asks no Function for its rule."""
    batches = [torch._remove_batch_dim(own, _OUTERMOST_LEVEL, 1, 0) for own in inputs]
    if any(map(torch._C._functorch.is_legacy_batchedtensor, batches)):
        raise NotImplementedError("batched gradients cannot be nested; use torch.func.vmap")
    results = apply(*operation.batched(batches))
    return [torch._add_batch_dim(own, 0, _OUTERMOST_LEVEL) for own in results]
