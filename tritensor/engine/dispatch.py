"""Runs operations and graphs on plain tensors: operation -> problem -> plan -> launch.

A warm call skips the checks and all planning by one look-up.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import torch
import triton
from torch import Tensor

from tritensor.compat import torch_internals
from tritensor.core import device as devices
from tritensor.core.graph import Graph, Out
from tritensor.core.problem import Launchable, Problem
from tritensor.core.program import Launch
from tritensor.core.tensors import TensorSpec, one_device, require_served, spec_of
from tritensor.engine import fitting, outputs
from tritensor.engine.planning import Plan, make_plan
from tritensor.runtime import compiler, signatures
from tritensor.runtime.launcher import Runner

Specs = tuple[TensorSpec, ...]

Interceptor = Callable[[Problem, Sequence[Tensor]], Sequence[Tensor] | None]
"""Sees each operation's problem and inputs first. If it returns results, nothing is launched."""

interceptor: ContextVar[Interceptor | None] = ContextVar("interceptor", default=None)

CACHED_CALLS = 4096

_forgetters: list[Callable[[], None]] = []
on_forgetting_plans = _forgetters.append


def holds_plans[F: Callable[..., Any]](function: F, size: int = CACHED_CALLS) -> F:
    """Cache a function whose results depend on the tuning."""
    cached: Any = functools.lru_cache(size)(function)
    on_forgetting_plans(cached.cache_clear)
    return cached


def forget_plans() -> None:
    """Make later calls look their configuration up again."""
    for forget in _forgetters:
        forget()


@contextlib.contextmanager
def intercepting(intercept: Interceptor) -> Iterator[None]:
    token = interceptor.set(intercept)
    try:
        yield
    finally:
        interceptor.reset(token)


def run(operation: Launchable, inputs: Sequence[Tensor], out: Out = None) -> Sequence[Tensor]:
    specs, written = tuple(map(spec_of, inputs)), None
    if out is not None:
        written = outputs.checked_specs(out, inputs, problem_of(operation, specs, None))
    if intercept := interceptor.get():
        stand_ins = intercept(problem_of(operation, specs, written), inputs)
        if stand_ins is not None:
            return stand_ins
    launch = prepare(operation, specs, written)
    if out is not None and written is not None:
        for tensor, spec in zip(out, written, strict=True):
            if tensor.shape != spec.shape:
                # New storage, since an empty view's may hold the inputs or other live data.
                tensor.set_(tensor.new_empty(spec.shape))  # type: ignore[call-overload]
        torch.autograd.graph.increment_version(out)
    return launch(inputs, out)


@holds_plans
def problem_of(operation: Launchable, inputs: Specs, out: Specs | None) -> Problem:
    require_served(inputs + (out or ()))
    return operation.describe(inputs, out)


@holds_plans
def prepare(operation: Launchable, inputs: Specs, out: Specs | None) -> Runner:
    """Everything about an operation but its addresses."""
    device = one_device([spec.device for spec in inputs + (out or ())])
    gpu, problem = devices.describe(device), problem_of(operation, inputs, out)
    if any([spec.lacks_memory for spec in inputs]):  # noqa: C419 - A list is faster.
        return lambda tensors, out: run(operation, [*map(_with_memory, tensors)], out)
    if misfits := problem.misfits():
        return lambda tensors, out: run(operation, _with_copies(tensors, misfits), out)
    return fitting.prepare(plan_of(problem, gpu), gpu, device)


def prepare_graph(graph: Graph, inputs: Specs) -> Callable[..., Any]:
    """A function of the list of inputs, which must have these specs at every call.

    So do all later values then, and each step keeps the runner that it finds at its first call.
    """

    def runner_of(operation: Launchable) -> Runner:
        def run_step(tensors: Sequence[Tensor], out: Out) -> Sequence[Tensor]:
            if not found:
                found.append(prepare(operation, tuple(map(spec_of, tensors)), None))
            return found[0](tensors, None)

        found: list[Runner] = []
        return run_step

    if not devices.INTERPRETED and len(graph.steps) > 1:
        _compile_together(graph, inputs)
    return graph.bind(runner_of)


def _compile_together(graph: Graph, inputs: Specs) -> None:
    """The kernels of all steps whose inputs' specs are known without running torch's functions."""
    specs, place = dict(enumerate(inputs)), inputs[0].device
    device = one_device([place])
    launches: list[Launch] = []
    for action, values, results in graph.steps:
        if not callable(action) and specs.keys() >= set(values):
            problem = problem_of(action, tuple([specs[value] for value in values]), None)
            made = [spec._replace(device=place) for spec in problem.results]
            specs.update(zip(results, made, strict=False))
            if not problem.misfits():
                launches += plan_of(problem, devices.describe(device)).program.launches
    with contextlib.suppress(triton.OutOfResources):  # `fitting` sees to that.
        compiler.load(launches, map(signatures.specialisation, launches), device)


@functools.partial(holds_plans, size=16)  # Kept for longer, they would keep the collector busy.
def plan_of(problem: Problem, gpu: devices.Device) -> Plan:
    return make_plan(problem, gpu)


def _with_memory(tensor: Tensor) -> Tensor:
    """The tensor itself, or a stand-in for one of autograd's zero tensors, which have none."""
    if not spec_of(tensor).lacks_memory:
        return tensor
    if not torch_internals.is_zero_tensor(tensor):
        raise RuntimeError(f"the storage of a tensor of shape {tuple(tensor.shape)} was freed")
    return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)


def _with_copies(tensors: Sequence[Tensor], copied: Sequence[int]) -> list[Tensor]:
    return [
        tensor.detach().clone(memory_format=torch.contiguous_format) if i in copied else tensor
        for i, tensor in enumerate(tensors)
    ]
