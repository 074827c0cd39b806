"""The one route from a public function to the GPU: call -> problem -> plan -> launch.

A public function supplies `describe(input specs, out specs or None, *arguments)`, which checks
the call and returns its problem. A warm call skips that, and all planning, by one look-up.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from tritensor import operands
from tritensor.operands import Signature, signature
from tritensor.planning import Problem, make_plan
from tritensor.runtime import device as devices
from tritensor.runtime import launcher

Describe = Callable[..., Problem]
Arguments = tuple[Hashable, ...]
Interceptor = Callable[[Problem, Sequence[Tensor]], Sequence[Tensor] | None]
"""Sees each call's problem and inputs first. If it returns results, nothing is launched."""

_interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)

_CACHED_CALLS = 4096


def run(
    describe: Describe,
    inputs: Sequence[Tensor],
    arguments: Arguments,
    out: Tensor | Sequence[Tensor] | None = None,
) -> Sequence[Tensor]:
    """The results of a call. `inputs` are its operands, then its epilogue's inputs."""
    if torch.compiler.is_compiling():  # Addresses cannot be traced, so the graph breaks here.
        return torch.compiler.disable(run)(describe, inputs, arguments, out)
    signatures = tuple(map(signature, inputs))
    if out is not None or _interceptor.get() is not None:
        return _run_with_checks(describe, inputs, signatures, arguments, out)
    launch = _prepare(describe, signatures, None, arguments)
    if launch is None:
        return run(describe, [operands.with_memory(tensor) for tensor in inputs], arguments)
    return launch(inputs, None)


@contextlib.contextmanager
def intercepting(intercept: Interceptor) -> Iterator[None]:
    token = _interceptor.set(intercept)
    try:
        yield
    finally:
        _interceptor.reset(token)


def forget_plans() -> None:
    """Make later calls look their configuration up again."""
    _problem.cache_clear()
    _prepare.cache_clear()


def integers(values: Iterable[Any], role: str) -> tuple[int, ...]:
    """Plain ints, which look-ups can tell from the floats and bools that equal them."""
    values = tuple(values)
    if any(isinstance(value, bool) or not hasattr(value, "__index__") for value in values):
        raise TypeError(f"{role} must consist of ints, got {values}")
    return tuple(map(operator.index, values))


def _run_with_checks(
    describe: Describe,
    inputs: Sequence[Tensor],
    signatures: tuple[Signature, ...],
    arguments: Arguments,
    out: Tensor | Sequence[Tensor] | None,
) -> Sequence[Tensor]:
    problem = _problem(describe, signatures, None, arguments)
    results = written = None
    if out is not None:
        results = tuple(out) if isinstance(out, list | tuple) else (out,)
        written = tuple(map(signature, results))
        operands.check_out(results, problem.results)
        _check_overlap(results, inputs, len(problem.inputs))
        written = tuple(
            own if tensor.shape == spec.shape else operands.of_new(spec.shape, tensor)
            for own, tensor, spec in zip(written, results, problem.results, strict=True)
        )
        problem = _problem(describe, signatures, written, arguments)

    intercept = _interceptor.get()
    if intercept is not None and (stand_ins := intercept(problem, inputs)) is not None:
        return stand_ins
    launch = _prepare(describe, signatures, written, arguments)
    if launch is None:
        return run(describe, [operands.with_memory(tensor) for tensor in inputs], arguments, out)
    if results is not None:
        for tensor, spec in zip(results, problem.results, strict=True):
            if tensor.shape != spec.shape:
                # New storage, since an empty view's own may hold the inputs or other live data.
                tensor.set_(tensor.new_empty(spec.shape))
        torch.autograd.graph.increment_version(results)
    return launch(inputs, results)


def _check_overlap(results: Sequence[Tensor], inputs: Sequence[Tensor], operand_count: int) -> None:
    for i, result in enumerate(results):
        for other in (*results[:i], *inputs[:operand_count]):
            operands.check_disjoint(result, other)
        # An epilogue reads each element just before it is written, so it may read `out` itself.
        for other in inputs[operand_count:]:
            if not operands.is_same_view(result, other):
                operands.check_disjoint(result, other)


@functools.lru_cache(_CACHED_CALLS)
def _problem(
    describe: Describe,
    inputs: tuple[Signature, ...],
    out: tuple[Signature, ...] | None,
    arguments: Arguments,
) -> Problem:
    out_specs = None if out is None else tuple(map(operands.spec, out))
    return describe(tuple(map(operands.spec, inputs)), out_specs, *arguments)


@functools.lru_cache(_CACHED_CALLS)
def _prepare(
    describe: Describe,
    inputs: tuple[Signature, ...],
    out: tuple[Signature, ...] | None,
    arguments: Arguments,
) -> launcher.Runner | None:
    """Everything about a call but its addresses, or None if an input has no memory."""
    device = operands.common_device(inputs + (out or ()))
    gpu = devices.describe(device)
    if any(map(operands.lacks_memory, inputs)):
        return None
    plan = make_plan(_problem(describe, inputs, out, arguments), gpu)
    return launcher.prepare(plan.program, device)
