"""A reduction as a `Problem`: joins its data to its plan and its launches."""

from collections.abc import Sequence

import triton

from tritensor.core.device import Device
from tritensor.core.keys import Key
from tritensor.core.layout import count
from tritensor.core.program import Program
from tritensor.core.rates import streaming_time
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.launch import builder
from tritensor.ops.reduce.plan import fixed_plan, planner, space
from tritensor.ops.reduce.problem import fixed_order
from tritensor.ops.reduce.problem.reduction import Reduction

_TORCHS_SLOWDOWN = 2


class ReductionProblem(Reduction):
    """One with a fixed order has a plan of its own, which no tuning changes."""

    @property
    def operands(self) -> Sequence[TensorSpec]:
        return self.inputs

    @property
    def is_invariant(self) -> bool:
        return self.computation.is_invariant

    def misfits(self) -> Sequence[int]:
        return () if self.fixed is None else fixed_order.misfits(self.inputs, self.fixed)

    def key(self, device: Device) -> Key | None:
        return space.key(self) if self.fixed is None else None

    def heuristic(self, device: Device) -> triton.Config:
        return space.heuristic(self) if self.fixed is None else fixed_plan.configuration(self)

    def candidates(self, device: Device) -> list[triton.Config]:
        return space.candidates(self)

    def plan(
        self, config: triton.Config, device: Device
    ) -> tuple[planner.ReductionSchedule, Program]:
        schedule = (planner if self.fixed is None else fixed_plan).plan(self, config, device)
        program = builder.program(schedule, device)
        return schedule, program.without_fusing() if self.computation.rounds_alike else program

    def microseconds(self, device: Device) -> float:
        return streaming_time((*self.inputs, *self.results), device)

    def microseconds_in_torch(self, device: Device) -> float:
        is_elementwise = count(self.reduced) <= 1
        return self.microseconds(device) * (1 if is_elementwise else _TORCHS_SLOWDOWN)
