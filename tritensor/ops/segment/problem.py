"""What the two schedules of a reduction by segments have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tritensor.core.device import Device
from tritensor.core.keys import Key, bucket
from tritensor.core.layout import Axes, Axis, ceil_power_of_2, count, largest
from tritensor.core.program import Pointer, Scratch
from tritensor.core.rates import streaming_time
from tritensor.core.tensors import TensorSpec
from tritensor.jit.indexing import group_argument
from tritensor.ops.reduce.launch.loads import load_arguments
from tritensor.ops.reduce.launch.target import Destination, destination
from tritensor.ops.reduce.plan import space
from tritensor.ops.reduce.plan.access import Access
from tritensor.ops.reduce.plan.tiling import Tile
from tritensor.ops.reduce.problem.reduction import Reduction
from tritensor.ops.slices.tiles import Walk

_TORCHS_SLOWDOWN = 4


class SegmentSchedule(NamedTuple):
    path: str
    tile: Tile
    grid: str

    def details(self) -> dict[str, str]:
        tile = f"{self.tile.shape} as (unroll, rows, lanes, columns, vector)"
        return {"tile": tile, "grid": self.grid}


@dataclass(frozen=True)
class SegmentedProblem:
    reduction: Reduction
    """Of the whole axis, on the outer path. All other axes are its columns."""
    operands: tuple[TensorSpec, ...]
    segments: Axis
    """With the results' strides."""

    @property
    def results(self) -> Sequence[TensorSpec]:
        return self.reduction.outputs

    @property
    def is_invariant(self) -> bool:
        return self.reduction.computation.is_invariant

    @property
    def length(self) -> int:
        return self.reduction.reduced[0].size

    @property
    def width(self) -> int:
        return count(self.reduction.kept)

    def microseconds(self, device: Device) -> float:
        return streaming_time((*self.operands, *self.results), device)

    def microseconds_in_torch(self, device: Device) -> float:
        return SegmentedProblem.microseconds(self, device) * _TORCHS_SLOWDOWN

    def key_of(self, kernel: str) -> Key | None:
        itemsize = self.operands[0].dtype.itemsize
        family = f"{kernel}/{itemsize}B/{space.weight_class(self.reduction)}"
        sizes = bucket(self.length * self.width), bucket(self.width)
        return None if self.is_invariant else Key(family, sizes)

    def column_lanes(self, vector: int, most: int) -> int:
        """One, if the segments' axis is the faster in memory."""
        lead, (along,), across = (
            largest(self.reduction.inputs),
            self.reduction.reduced,
            self.reduction.run,
        )
        if 0 < along.strides[lead] < across.strides[lead]:
            return 1
        return min(ceil_power_of_2(self.width // vector), most)

    def walking(self, access: Access, device: Device) -> dict[str, Any]:
        """The arguments with which a kernel loads values."""
        arguments = load_arguments(self.reduction, access, device)
        kept = group_argument(self.reduction.kept, [spec.extent for spec in self.reduction.inputs])
        return arguments | {"walk": Walk(kept, arguments["slots"], arguments["run"])}

    def destination(
        self, outputs: tuple[Pointer, ...], splits: int, scratch: Scratch, device: Device
    ) -> Destination:
        reduction, first = self.reduction, len(self.reduction.inputs)
        columns: Axes = tuple([Axis(size, strides[first:]) for size, strides in reduction.kept])
        fields = splits, self.length, reduction.computation, scratch, device
        return destination(outputs, reduction.outputs, [(), (self.segments,), columns], *fields)
