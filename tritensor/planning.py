"""From a problem to its launches, for reductions and contractions alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import triton

from tritensor.autotuning import store
from tritensor.autotuning.keys import Key, config_fields
from tritensor.contraction.launch import builder as contraction_launch
from tritensor.contraction.plan import planner as contraction_plan
from tritensor.contraction.plan import space as contraction_space
from tritensor.contraction.problem.contraction import Contraction
from tritensor.reduction.launch import builder as reduction_launch
from tritensor.reduction.plan import fixed_plan
from tritensor.reduction.plan import planner as reduction_plan
from tritensor.reduction.plan import space as reduction_space
from tritensor.reduction.problem.reduction import Reduction
from tritensor.runtime.device import Device
from tritensor.runtime.program import Program

Problem = Reduction | Contraction


class Planner(NamedTuple):
    """What each kind of problem supplies."""

    key: Callable[[Any, Device], Key]
    heuristic: Callable[[Any, Device], triton.Config]
    candidates: Callable[[Any, Device], list[triton.Config]]
    plan: Callable[[Any, triton.Config, Device], Any]
    program: Callable[[Any, Device], Program]


_PLANNERS = {
    Reduction: Planner(
        reduction_space.key,
        reduction_space.heuristic,
        reduction_space.candidates,
        reduction_plan.plan,
        reduction_launch.program,
    ),
    Contraction: Planner(
        contraction_space.key,
        contraction_space.heuristic,
        contraction_space.candidates,
        contraction_plan.plan,
        contraction_launch.program,
    ),
}


def planner(problem: Problem) -> Planner:
    return _PLANNERS[type(problem)]


@dataclass(frozen=True)
class Plan:
    """How a call runs. Print it for a summary."""

    path: str
    """"full", "inner", "outer" or "contraction"."""
    problem: Problem
    config: triton.Config
    source: str
    """Where the configuration came from."""
    layout: Any
    """The planner's own result."""
    program: Program
    earlier: tuple["Plan", ...] = ()
    """The steps that come first, in an einsum of several operands."""

    def after(self, earlier: list["Plan"]) -> "Plan":
        return replace(self, earlier=tuple(earlier))

    @property
    def details(self) -> dict[str, str]:
        return self.layout.details()

    @property
    def scratch_bytes(self) -> int:
        return self.program.scratch_bytes

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={n}" for name, n in config_fields(self.config).items())
        rows = {
            "path": self.path,
            **self.details,
            "configuration": f"{settings} ({self.source})",
            "kernels": ", ".join(launch.kernel.__name__ for launch in self.program.launches),
            "scratch": f"{self.scratch_bytes} bytes",
        }
        own = "\n".join(f"{name + ':':<15}{text}" for name, text in rows.items())
        return "\n\n".join([*map(str, self.earlier), own])


def make_plan(problem: Problem, device: Device, config: triton.Config | None = None) -> Plan:
    """The plan with `config`, or by default with the tuned or else the heuristic one."""
    steps = planner(problem)
    source = "given"
    if isinstance(problem, Reduction) and problem.fixed is not None:
        steps = steps._replace(plan=fixed_plan.plan)
        config, source = fixed_plan.configuration(problem, device), "batch invariant"
    elif config is None:
        tuned = store.find(device.name, steps.key(problem, device))
        config, source = tuned or (steps.heuristic(problem, device), "heuristic")
    plan = steps.plan(problem, config, device)
    program = steps.program(plan, device)
    if problem.computation.rounds_alike:
        launches = tuple(replace(launch, fuses=False) for launch in program.launches)
        program = replace(program, launches=launches)
    return Plan(plan.path, problem, config, source, plan, program)
