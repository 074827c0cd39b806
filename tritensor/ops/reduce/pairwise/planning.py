"""A pairwise reduction as a `Problem`: its configurations, its grid and its launches."""

import itertools
import math
from typing import NamedTuple

import triton

from tritensor.core import rates
from tritensor.core.device import Device
from tritensor.core.keys import Key, bucket, make_config
from tritensor.core.layout import ceil_div, count, select
from tritensor.core.program import Launch, Program, Scratch, tensor_pointers
from tritensor.jit.indexing import View, group_argument, sized_integer
from tritensor.ops.reduce.launch.job import inputs_argument
from tritensor.ops.reduce.launch.target import destination
from tritensor.ops.reduce.pairwise.grouping import groups_of
from tritensor.ops.reduce.pairwise.kernel import Pairs, pairwise_kernel
from tritensor.ops.reduce.pairwise.tiling import Tiler, step_of
from tritensor.ops.reduce.plan.splitting import split_count
from tritensor.ops.reduce.planning import ReductionProblem

_PAIRS_PER_MICROSECOND = 1.2e7  # On an H100, of two instructions each.
_TORCHS_SLOWDOWN = 10
_BLOCK_COST = 8  # In steps: starting, and storing a tile.


class PairwiseSchedule(NamedTuple):
    pairs: Pairs
    tiles: int
    splits: int
    path: str = "pairwise"

    def details(self) -> dict[str, str]:
        step, down, across = self.pairs.patch
        rows, columns = self.pairs.shape
        return {
            "tile": f"{rows} x {columns} x {step}, of which a thread has {down} x {across}",
            "grid": f"{self.tiles} tiles x {self.splits} splits",
        }


class PairwiseProblem(ReductionProblem):
    def key(self, device: Device) -> Key:
        batch, *sides = map(count, groups_of(self))
        sizes = batch * math.prod(sides), min(*sides, 256), count(self.reduced)
        family = f"pairwise/{len(self.inputs)} inputs/{self.computation.weight} parts"
        return Key(family, tuple(map(bucket, sizes)))

    def heuristic(self, device: Device) -> triton.Config:
        return make_config(BLOCK_SIZE=128, ELEMENTS_PER_THREAD=64, BLOCKS_PER_SM=3)

    def candidates(self, device: Device) -> list[triton.Config]:
        return [
            make_config(BLOCK_SIZE=threads, ELEMENTS_PER_THREAD=area, BLOCKS_PER_SM=blocks)
            for threads, area, blocks in itertools.product((64, 128), (16, 32, 64), (3, 6))
        ]

    def plan(self, config: triton.Config, device: Device) -> tuple[PairwiseSchedule, Program]:  # type: ignore[override]
        batch, rows, columns = groups = groups_of(self)
        threads, area = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
        computation, depth, first = self.computation, count(self.reduced), len(self.inputs)
        tiler = Tiler(self.inputs, (self.reduced, rows, columns), computation)
        pairs = tiler.pairs(tiler.best_patch(threads, area), threads, batch)
        sides = count(rows), count(columns)
        tiles = count(batch) * math.prod(map(ceil_div, sides, pairs.shape))
        splits, steps = self._splits(sides, config, device), ceil_div(depth, step_of(computation))
        split_depth = ceil_div(steps, splits) * step_of(computation)
        splits = ceil_div(depth, split_depth)

        scratch, (inputs, outputs) = Scratch(), tensor_pointers(self.inputs, self.outputs)
        of_outputs = [select(axes, slice(first, None)) for axes in groups]
        written = destination(
            outputs, self.outputs, of_outputs, splits, depth, computation, scratch, device
        )
        extents = [spec.extent for spec in self.inputs]
        indices = sum((axis.size - 1) * axis.strides[-1] for axis in self.reduced)
        arguments = written.arguments | {
            "view": View(*(group_argument(select(axes, slice(first)), extents) for axes in groups)),
            "depth": group_argument(self.reduced, [*extents, indices]),
            "split_depth": sized_integer(split_depth, depth),
            "first_index": sized_integer(self.first_index or 0),
            "PAIRS": pairs,
            "INPUTS": inputs_argument(self.inputs, computation, device),
        }
        buffers = inputs, written.pointers
        launch = Launch(pairwise_kernel, (tiles, splits), buffers, arguments, threads)
        launch = launch._replace(resident_blocks=min(config.kwargs["BLOCKS_PER_SM"], 3))
        program = Program((launch, *written.merge), first, self.results, scratch.size)
        schedule = PairwiseSchedule(pairs, tiles, splits)
        return schedule, program.without_fusing() if computation.rounds_alike else program

    def _splits(self, sides: tuple[int, int], config: triton.Config, device: Device) -> int:
        """From the statistics that are shown alone, so that autograd changes no result's bits."""
        threads, area = config.kwargs["BLOCK_SIZE"], config.kwargs["ELEMENTS_PER_THREAD"]
        weight, results = self.computation.weight, count(self.kept)
        area = min(max(area // weight, 1), 8 if min(sides) == 1 else area)
        return split_count(
            ceil_div(results, min(threads * area, math.prod(sides))),
            ceil_div(count(self.reduced), step_of(self.computation)),
            _BLOCK_COST,
            device.sm_count * config.kwargs["BLOCKS_PER_SM"],
            results * weight * self.computation.part_dtypes[0].itemsize,
            device,
        )

    def microseconds(self, device: Device) -> float:
        computing = pairwise_time(count(self.kept + self.reduced), device)
        return max(super().microseconds(device), computing)

    def microseconds_in_torch(self, device: Device) -> float:
        return _TORCHS_SLOWDOWN * self.microseconds(device)


def pairwise_time(pairs: int, device: Device) -> float:
    return pairs / (_PAIRS_PER_MICROSECOND * rates.relative(device).float32)
