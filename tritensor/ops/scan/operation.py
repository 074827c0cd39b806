"""A scan as an `Operation`."""

import math
from collections.abc import Sequence
from typing import Self

from torch import Tensor

from tritensor.core.graph import Apply
from tritensor.core.labelling import Labelling
from tritensor.core.layout import broadcast_shapes
from tritensor.core.operation import Dtypes, Record, Recording, Shards
from tritensor.core.tensors import Layout, TensorSpec
from tritensor.ops.scan import derivatives
from tritensor.ops.scan.arguments import ScanArguments
from tritensor.ops.scan.planning import ScanProblem
from tritensor.ops.slices.problem import arranged, result_layout


class Scan(ScanArguments):
    @property
    def layout(self) -> Layout | None:
        return self.reduction.layout

    def laid_out(self, layout: Layout) -> Self:
        return self._replace(reduction=self.reduction.laid_out(layout))

    def labelling(self, ranks: Sequence[int]) -> Labelling:
        labels = self.reduction.labelling(ranks).inputs
        return Labelling(labels, tuple(range(max(ranks))), self.reduction.axes)

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> ScanProblem:
        reduction, shape = self.reduction, broadcast_shapes([spec.shape for spec in inputs])
        length = math.prod([shape[axis] for axis in reduction.axes])
        computation = reduction.computation(tuple([spec.dtype for spec in inputs]), length).indexed
        layout = result_layout(reduction, inputs, shape)
        results = out or tuple(
            [TensorSpec.dense(shape, d, layout) for d in computation.result_dtypes]
        )
        walk = arranged(reduction, computation, shape, inputs, results)
        return ScanProblem(walk, inputs, results, reduction.is_invariant, *self[1:])

    def batched(self, inputs: Sequence[Tensor]) -> tuple[Self, Sequence[Tensor]]:
        reduction, inputs = self.reduction.batched(inputs)
        return self._replace(reduction=reduction), inputs

    def across_shards(
        self, inputs: Sequence[Tensor], shards: Shards, apply: Apply
    ) -> Sequence[Tensor]:
        raise RuntimeError(
            f"a scan needs whole slices on each rank, but axis {self.reduction.axes[0]} is "
            "sharded: redistribute the input"
        )

    def recording(self, dtypes: Dtypes) -> Recording | None:
        if not derivatives.has_derivative(self, dtypes):
            return None
        return Recording(self, len(self.reduction.computation(dtypes, 0).result_dtypes))

    def require_derivative(self, dtypes: Dtypes) -> None:
        derivatives.require_derivative(self, dtypes)

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        return derivatives.saved(self, dtypes, wanted)

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        return derivatives.pull_back(self, record, gradients[0], wanted)

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        pushed = derivatives.push_forward(self, record, tangents)
        return [pushed, *[None] * (len(record.results) - 1)]
