"""From a problem to its launches."""

from dataclasses import dataclass

import triton

from tritensor.core.device import Device
from tritensor.core.keys import config_fields
from tritensor.core.problem import Problem, Schedule
from tritensor.core.program import Program
from tritensor.engine import store


@dataclass
class Plan:
    """How a call runs. Print it for a summary."""

    problem: Problem
    config: triton.Config
    source: str
    """Where the configuration came from."""
    schedule: Schedule
    program: Program
    earlier: tuple["Plan", ...] = ()
    """The steps that come first, in an einsum of several operands."""

    @property
    def path(self) -> str:
        """The main kernel, such as "inner" or "contraction"."""
        return self.schedule.path

    @property
    def details(self) -> dict[str, str]:
        return self.schedule.details()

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
        summary = "\n".join(f"{name + ':':<15}{text}" for name, text in rows.items())
        return "\n\n".join([*map(str, self.earlier), summary])


def make_plan(problem: Problem, device: Device, config: triton.Config | None = None) -> Plan:
    """The plan with `config`, or by default with the tuned or else the heuristic one."""
    source = "given"
    if (key := problem.key(device)) is None:
        config = problem.heuristic(device)
        source = "batch invariant" if problem.is_invariant else "heuristic"
    elif config is None:
        config, source = store.find(device.name, key) or (problem.heuristic(device), "heuristic")
    return Plan(problem, config, source, *problem.plan(config, device))
