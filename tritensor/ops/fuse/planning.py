"""A fused reduction as a `Problem`: joins its data to its plan and its launches."""

import math
from collections.abc import Sequence

import triton

from tritensor.core import rates
from tritensor.core.device import Device
from tritensor.core.keys import Key, bucket
from tritensor.core.program import Program
from tritensor.core.tensors import TensorSpec
from tritensor.ops.contract.plan import costs
from tritensor.ops.contract.plan.tiling import Tile
from tritensor.ops.fuse import launch, planner
from tritensor.ops.fuse.problem import FusedReduction
from tritensor.ops.reduce.pairwise.planning import pairwise_time

_TORCHS_PASSES = 3  # Over the stored product: to write it, to map it and to reduce it.


class FusedProblem(FusedReduction):
    @property
    def operands(self) -> Sequence[TensorSpec]:
        return self.inputs

    @property
    def is_invariant(self) -> bool:
        return self.computation.is_invariant

    def misfits(self) -> Sequence[int]:
        return ()

    def key(self, device: Device) -> Key | None:
        if self.is_invariant or not math.prod(self.sizes):
            return None
        product, (batch, rows, columns, depth) = planner.on_cores(self, device), self.sizes
        maker = product.arithmetic.name if product else "pairs"
        way = "columns" if self.groups.folds_columns else "turns"
        sizes = min(batch * rows * columns, 2**30), min(rows, 256), min(columns, 1024), depth
        return Key(f"fused/{maker}/{way}/{self.computation.weight}", tuple(map(bucket, sizes)))

    def heuristic(self, device: Device) -> triton.Config:
        return planner.heuristic(self, device)

    def candidates(self, device: Device) -> list[triton.Config]:
        return planner.candidates()

    def plan(self, config: triton.Config, device: Device) -> tuple[planner.FusedSchedule, Program]:
        if not math.prod(self.sizes):
            nothing = planner.FusedSchedule(self, 0, 0, Tile(1, 1), None, None)
            return nothing, Program((), len(self.inputs), self.results, 0)
        schedule = planner.plan(self, config, device)
        program = launch.program(schedule, device)
        return schedule, program.without_fusing() if self.computation.rounds_alike else program

    def microseconds(self, device: Device) -> float:
        if product := planner.on_cores(self, device):
            return min(costs.estimates(product, device).values(), default=math.inf)
        return pairwise_time(math.prod(self.sizes), device)

    def microseconds_in_torch(self, device: Device) -> float:
        stored = TensorSpec.dense(self.sizes[:3], self.inputs[0].dtype)
        return self.microseconds(device) + rates.streaming_time([stored] * _TORCHS_PASSES, device)
