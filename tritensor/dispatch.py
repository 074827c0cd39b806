"""Runs an operation on plain tensors: operation -> problem -> plan -> launch.

A warm call skips the checks and all planning by one look-up.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from tritensor import fitting, operands
from tritensor.operands import Signature, signature
from tritensor.operation import Form, Operation, Out, Steps, View, run_steps
from tritensor.planning import Problem
from tritensor.reduction.problem import fixed_order
from tritensor.runtime import device as devices
from tritensor.runtime import launcher

Interceptor = Callable[[Problem, Sequence[Tensor]], Sequence[Tensor] | None]
"""Sees each operation's problem and inputs first. If it returns results, nothing is launched."""

interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)

CACHED_CALLS = 4096


def run(operation: Operation, inputs: Sequence[Tensor], out: Out = None) -> Sequence[Tensor]:
    signatures = tuple(map(signature, inputs))
    written = None if out is None else _check_out(operation, inputs, signatures, out)
    if intercept := interceptor.get():
        stand_ins = intercept(_problem(operation, signatures, written), inputs)
        if stand_ins is not None:
            return stand_ins
    launch = _prepare(operation, signatures, written)
    if out is not None:
        for tensor, spec in zip(out, _problem(operation, signatures, written).results, strict=True):
            if tensor.shape != spec.shape:
                # New storage, since an empty view's own may hold the inputs or other live data.
                tensor.set_(tensor.new_empty(spec.shape))  # type: ignore[call-overload]
        torch.autograd.graph.increment_version(out)
    return launch(inputs, out)


@functools.lru_cache(CACHED_CALLS)
def steps_of(
    call: Callable[..., Any], arguments: tuple[Any, ...], forms: tuple[Form, ...], invariant: bool
) -> Steps:
    return call(*arguments).steps(forms, invariant)


@functools.lru_cache(CACHED_CALLS)
def shortcut(
    call: Callable[..., Any], arguments: tuple[Any, ...], invariant: bool, *inputs: Signature
) -> launcher.Runner | None:
    """All steps of a call as one function of its inputs, or None if they are meta tensors."""
    forms = tuple(Form(spec.shape, spec.dtype) for spec in map(operands.spec, inputs))
    steps = steps_of(call, arguments, forms, invariant)
    if operands.common_device(inputs).type == "meta":
        return None
    if isinstance(steps, View) or [step.inputs for step in steps] != [tuple(range(len(inputs)))]:
        return functools.partial(run_steps, steps, run)
    return _prepare(steps[0].operation, inputs, None)


@contextlib.contextmanager
def intercepting(intercept: Interceptor) -> Iterator[None]:
    token = interceptor.set(intercept)
    try:
        yield
    finally:
        interceptor.reset(token)


def forget_plans() -> None:
    """Make later calls look their configuration up again."""
    for cache in (shortcut, _problem, _prepare):
        cache.cache_clear()


def _check_out(
    operation: Operation,
    inputs: Sequence[Tensor],
    signatures: tuple[Signature, ...],
    out: Sequence[Tensor],
) -> tuple[Signature, ...]:
    """The signatures that `out` will have once empty ones are resized."""
    problem = _problem(operation, signatures, None)
    operands.check_fit(out, problem.results)
    for i, result in enumerate(out):
        operands.check_writable(result)
        for other in (*out[:i], *inputs[: len(problem.inputs)]):
            operands.check_disjoint(result, other)
        # An epilogue reads each element just before it is written, so it may read `out` itself.
        for other in inputs[len(problem.inputs) :]:
            if not operands.is_same_view(result, other):
                operands.check_disjoint(result, other)
    return tuple(
        signature(tensor) if tensor.shape == spec.shape else operands.of_new(spec.shape, tensor)
        for tensor, spec in zip(out, problem.results, strict=True)
    )


@functools.lru_cache(CACHED_CALLS)
def _problem(
    operation: Operation, inputs: tuple[Signature, ...], out: tuple[Signature, ...] | None
) -> Problem:
    out_specs = None if out is None else tuple(map(operands.spec, out))
    return operation.describe(tuple(map(operands.spec, inputs)), out_specs)


@functools.lru_cache(CACHED_CALLS)
def _prepare(
    operation: Operation, inputs: tuple[Signature, ...], out: tuple[Signature, ...] | None
) -> launcher.Runner:
    """Everything about an operation but its addresses."""
    device = operands.common_device(inputs + (out or ()))
    gpu = devices.describe(device)
    problem = _problem(operation, inputs, out)
    if any(map(operands.lacks_memory, inputs)):
        return lambda tensors, out: run(operation, [*map(operands.with_memory, tensors)], out)
    if misfits := fixed_order.misfits(problem):
        return lambda tensors, out: run(operation, fixed_order.with_copies(tensors, misfits), out)
    return fitting.prepare(problem, gpu, device)
