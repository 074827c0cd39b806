"""Checks and times a problem's candidate configurations, and picks the winner."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import torch
import triton
from torch import Tensor

from tritensor.compat import torch_internals
from tritensor.core.device import Device
from tritensor.core.problem import Problem
from tritensor.core.tensors import TensorSpec
from tritensor.engine.planning import Plan, make_plan
from tritensor.runtime import launcher, signatures
from tritensor.tools import timing

_ROUNDS, _GRAPH_MICROSECONDS = 3, 300
_MARGIN = 1.015  # Timing the same code twice differs by nearly this much.


class Trial(NamedTuple):
    config: triton.Config
    microseconds: float | None
    rejection: str = ""


def candidate_plans(problem: Problem, device: Device) -> list[Plan]:
    """The heuristic's plan, then each candidate's."""
    configs = [problem.heuristic(device), *problem.candidates(device)]
    return [make_plan(problem, device, config) for config in configs]


def launch_identity(plan: Plan) -> Hashable:
    """Equal for configurations that come to the same launches."""
    return tuple(
        (signatures.specialisation(launch), launch.grid) for launch in plan.program.launches
    )


def run_trials(
    plans: Sequence[Plan],
    input_sets: timing.InputSets,
    is_right: Callable[[Sequence[Tensor]], bool],
) -> list[Trial]:
    """Trials write to results of their own, never to a caller's `out=`."""
    identities = [launch_identity(plan) for plan in plans]
    functions, rejections = {}, {}
    for identity, plan in zip(identities, plans, strict=True):
        if identity in functions or identity in rejections:
            continue
        try:
            function = _as_function(plan, input_sets[0][0])
        except triton.OutOfResources as error:
            rejections[identity] = str(error)
            continue
        if is_right(function(*input_sets[0], poison=True)):
            functions[identity] = function
        else:
            rejections[identity] = "wrong result"
    times = {}
    if functions:
        measured = timing.device_times(
            [*functions.values()], input_sets, _ROUNDS, _GRAPH_MICROSECONDS
        )
        times = dict(zip(functions, measured, strict=True))
    return [
        Trial(plan.config, times.get(identity), rejections.get(identity, ""))
        for identity, plan in zip(identities, plans, strict=True)
    ]


def winner(trials: Sequence[Trial]) -> triton.Config:
    """The first trial that is as fast as any, within the noise; so the heuristic wins ties."""
    timed = [(trial.microseconds, trial.config) for trial in trials if trial.microseconds]
    if not timed:
        reasons = sorted({trial.rejection for trial in trials})
        raise RuntimeError(f"every candidate was rejected: {'; '.join(reasons)}")
    best = min(time for time, _ in timed)
    return next(config for time, config in timed if time <= best * _MARGIN)


def _as_function(plan: Plan, example: Tensor) -> Callable[..., Sequence[Tensor]]:
    specs, device = plan.problem.results, example.device
    launch = launcher.prepare(plan.program, device)

    def function(*inputs: Tensor, poison: bool = False) -> Sequence[Tensor]:
        results = [allocate_like(spec, device) for spec in specs]
        for result in results if poison else ():
            # The allocator hands back the last candidate's right answer, which must not count.
            result.new_empty(0, dtype=torch.uint8).set_(result.untyped_storage()).fill_(0xFF)
        return launch(inputs, results)

    return function


def allocate_like(spec: TensorSpec, device: torch.device) -> Tensor:
    """A tensor that a plan for `spec` can use, down to its alignment and sign bits."""
    lead = spec.misalignment // spec.dtype.itemsize
    storage = torch.empty(lead + spec.extent, dtype=spec.dtype, device=device)
    tensor = storage.as_strided(spec.shape, spec.strides, lead)
    tensor = tensor.conj() if spec.conjugated else tensor
    return torch_internals.negated_view(tensor) if spec.negated else tensor
