"""A scan as a `Problem`: its tile, and whether a block walks a slice or blocks relay."""

from dataclasses import dataclass

import triton

from tritensor.core.device import Device
from tritensor.core.keys import Key, make_config
from tritensor.core.layout import CACHE_LINE_BYTES, count
from tritensor.core.program import Program
from tritensor.jit.results import Outputs
from tritensor.ops.reduce.launch.job import job_arguments
from tritensor.ops.reduce.plan.splitting import MOST_STEPS
from tritensor.ops.scan.kernel import Order, scan_kernel
from tritensor.ops.slices import tiling
from tritensor.ops.slices.launch import Builder
from tritensor.ops.slices.problem import SliceProblem
from tritensor.ops.slices.tiling import SliceSchedule

_FEW_PIECES = 4  # One block walks these sooner than the host launches a relay.
_OUTER_STAGES = 3
_LONG_LINE = 2**20
_TORCHS_SLOWDOWN = 3


@dataclass(frozen=True)
class ScanProblem(SliceProblem):
    reverse: bool
    exclusive: bool
    is_seeded: bool

    def key(self, device: Device) -> Key | None:
        return self.key_of("scan", f"state{self.reduction.computation.state_bytes}B")

    def heuristic(self, device: Device) -> triton.Config:
        values = 32 if self.reduction.computation.state_bytes <= 4 else 16
        return make_config(BLOCK_SIZE=256, ELEMENTS_PER_THREAD=values, BLOCKS_PER_SM=1)

    def candidates(self, device: Device) -> list[triton.Config]:
        return tiling.candidates((1, 4))

    def plan(self, config: triton.Config, device: Device) -> tuple[SliceSchedule, Program]:
        schedule = self._schedule(config, device)
        builder, tile = Builder(self, schedule, device, True), schedule.tile
        # Elsewhere there are enough blocks, and asynchronous copies would bypass the L1 cache.
        loads_ahead = not (tile.reduces_vector or schedule.is_relayed) and schedule.pieces > 1
        order = Order(
            self.reverse,
            self.exclusive,
            self.is_seeded,
            _OUTER_STAGES if loads_ahead else 1,
        )
        arguments = job_arguments(self.reduction.computation, Outputs((), ()), False, device)
        blocks = schedule.tiles * (schedule.pieces if schedule.is_relayed else 1)
        buffers = [builder.results]
        return schedule, builder.program(scan_kernel, blocks, buffers, arguments | {"ORDER": order})

    def microseconds_in_torch(self, device: Device) -> float:
        """It is near the limit on one long line alone."""
        is_line = self.reduction.path == "full" and count(self.reduction.reduced) >= _LONG_LINE
        is_quick = is_line and self.reduction.computation.is_light
        return self.microseconds(device) * (1 if is_quick else _TORCHS_SLOWDOWN)

    def _schedule(self, config: triton.Config, device: Device) -> SliceSchedule:
        """Walking is cheaper than a relay, if the slices alone fill `BLOCKS_PER_SM`."""
        threads, values = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
        wide = tiling.schedule("scan", self.reduction, threads, values)
        if wide.pieces <= _FEW_PIECES:
            return wide
        if not self.is_invariant:
            narrow = tiling.schedule("scan", self.reduction, threads, values, CACHE_LINE_BYTES // 2)
            # Such powers of two as 128 tiles come close enough to 132 SMs.
            blocks = device.sm_count * config.kwargs["BLOCKS_PER_SM"] * 0.95
            for each in (wide, narrow):
                if each.tiles >= blocks and each.pieces <= MOST_STEPS:
                    return each
        return wide._replace(is_relayed=True)
