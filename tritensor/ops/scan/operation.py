"""A scan as an `Operation`."""

import math
from collections.abc import Sequence
from typing import Self

from torch import Tensor

from tritensor.core.graph import Apply
from tritensor.core.labelling import Labelling
from tritensor.core.layout import broadcast_shapes
from tritensor.core.operation import Dtypes, Record, Recording, Shards
from tritensor.core.tensors import TensorSpec
from tritensor.ops.reduce.operation import AroundReduction
from tritensor.ops.scan import derivatives
from tritensor.ops.scan.arguments import ScanArguments
from tritensor.ops.scan.planning import ScanProblem
from tritensor.ops.scan.steps import Steps
from tritensor.ops.slices.problem import arranged, result_layout


class Scan(ScanArguments, AroundReduction):
    def labelling(self, ranks: Sequence[int]) -> Labelling:
        labels = self.reduction.labelling(ranks).inputs
        return Labelling(labels, tuple(range(max(ranks))), self.reduction.axes)

    def describe(
        self, inputs: tuple[TensorSpec, ...], out: tuple[TensorSpec, ...] | None
    ) -> ScanProblem:
        reduction, shape = self.reduction, broadcast_shapes([spec.shape for spec in inputs])
        length = math.prod([shape[axis] for axis in reduction.axes])
        operands = self.without_key([spec.dtype for spec in inputs])
        computation = reduction.computation(operands, length).indexed
        computation = computation.keyed if self.is_keyed else computation
        layout = result_layout(reduction, inputs, shape)
        results = out or tuple(
            [TensorSpec.dense(shape, d, layout) for d in computation.result_dtypes]
        )
        walk = arranged(reduction, computation, shape, inputs, results)
        return ScanProblem(
            walk,
            inputs,
            results,
            reduction.is_invariant,
            self.reverse,
            self.exclusive,
            self.is_seeded,
        )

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
        if not derivatives.has_derivative(self, dtypes := self.without_key(dtypes)):
            return None
        return Recording(self, len(self.reduction.computation(dtypes, 0).result_dtypes))

    def require_derivative(self, dtypes: Dtypes) -> None:
        derivatives.require_derivative(self, self.without_key(dtypes))

    def saved(self, dtypes: Dtypes, wanted: Sequence[bool]) -> Sequence[bool]:
        saved, count = (
            derivatives.saved(self, self.without_key(dtypes), wanted),
            len(dtypes) - self.is_keyed,
        )
        return *saved[:count], *[True] * self.is_keyed, *saved[count:]

    def pull_back(
        self, record: Record, gradients: Sequence[int | None], wanted: Sequence[bool]
    ) -> Sequence[int | None]:
        found = derivatives.pull_back(self._steps(record), gradients[0], self.without_key(wanted))
        return *found, *[None] * self.is_keyed

    def push_forward(self, record: Record, tangents: Sequence[int | None]) -> Sequence[int | None]:
        pushed = derivatives.push_forward(self._steps(record), self.without_key(tangents))
        return [pushed, *[None] * (len(record.results) - 1)]

    def _steps(self, record: Record) -> Steps:
        specs, inputs = self.without_key(record.input_specs), self.without_key(record.inputs)
        keys = record.inputs[len(inputs) :]
        return Steps(self, record._replace(input_specs=specs, inputs=inputs), keys)
