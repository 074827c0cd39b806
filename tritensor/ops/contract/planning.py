"""A contraction as a `Problem`: joins its data to its plan and its launches."""

import math
from collections.abc import Sequence

import triton

from tritensor.core.device import H100, Device
from tritensor.core.keys import Key
from tritensor.core.program import Program
from tritensor.core.tensors import TensorSpec
from tritensor.ops.contract.launch import builder
from tritensor.ops.contract.plan import costs, cublas, heads, planner, space
from tritensor.ops.contract.problem.contraction import Contraction
from tritensor.ops.reduce.plan.planner import ReductionSchedule
from tritensor.ops.reduce.planning import ReductionProblem


class ContractionProblem(Contraction):
    @property
    def operands(self) -> Sequence[TensorSpec]:
        return self.inputs

    @property
    def is_invariant(self) -> bool:
        return self.computation.is_invariant

    def misfits(self) -> Sequence[int]:
        return ()

    def key(self, device: Device) -> Key | None:
        return None if self.is_per_head else space.key(self, device)

    def heuristic(self, device: Device) -> triton.Config:
        return (heads.configuration if self.is_per_head else space.heuristic)(self, device)

    def candidates(self, device: Device) -> list[triton.Config]:
        return space.candidates(self)

    def plan(
        self, config: triton.Config, device: Device
    ) -> tuple[planner.ContractionSchedule, Program]:
        schedule = (heads if self.is_per_head else planner).plan(self, config, device)
        program = builder.program(schedule, device)
        return schedule, program.without_fusing() if self.is_invariant else program

    def microseconds(self, device: Device) -> float:
        times = costs.estimates(costs.on_device(self, device), device)
        return min(times.values(), default=math.inf)

    def microseconds_in_torch(self, device: Device) -> float:
        return cublas.microseconds(self, device)


class ThinProblem(ReductionProblem):
    """A contraction that the reduction kernels do faster than tensor cores."""

    contraction: Contraction

    def plan(self, config: triton.Config, device: Device) -> tuple[ReductionSchedule, Program]:
        schedule, program = super().plan(config, device)
        return schedule._replace(notes=self._estimates), program

    def microseconds(self, device: Device) -> float:
        return costs.as_reduction(self.contraction, device)

    def microseconds_in_torch(self, device: Device) -> float:
        return cublas.microseconds(self.contraction, device)

    def _estimates(self) -> dict[str, str]:
        return {"estimates": costs.summary(self.contraction, H100)}
